"""`score` for pandas: it takes a data frame and returns one."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from nextword.data.stimuli import Columns
from nextword.errors import require
from nextword.runs.model import ModelLoader
from nextword.surprisal.measures import Scoring
from nextword_plugins.commands.score.layouts import Layout, Wide
from nextword_plugins.commands.score.table import ScoreTable
from nextword_plugins.sheets import is_frame

if TYPE_CHECKING:
    from pandas import DataFrame


def scored_frame(
    frame: "DataFrame",
    models: Mapping[str, ModelLoader],
    long: bool,
    column: Columns = None,
    group: Columns = None,
    order: Columns = None,
    context: str | None = None,
    wide: Wide | None = None,
    totals: bool = False,
    blank_lines: bool = False,
    accept: Columns = None,
    **options: Any,
) -> "DataFrame":
    """Return the table that `nextword score` would write for this frame, with the types of its columns kept.

    With `long`, the first column names the model. `options` go to `Scoring`.
    """
    import pandas

    require(is_frame(frame), f"Expected a pandas DataFrame, not {type(frame).__name__}.")
    require("plot" not in options, "Only the command can plot. Save the frame, and use `nextword score --plot`.")
    header = list(map(str, frame.columns))
    layout = Layout("", column, group, order, context, wide, accept)
    role_columns = {}
    for role in layout.roles():
        matches = [index for index, name in enumerate(header) if name == role.chosen] or role.named(header)
        require(len(matches) == 1, f"{role.option}={role.chosen!r} must name one of the columns: {', '.join(header)}.")
        role_columns[role.name] = matches[0]

    cells = frame.astype(object).where(frame.notna(), None).itertuples(index=False)
    stimuli = layout.stimuli("The frame, row", header, enumerate(cells), role_columns)
    table = ScoreTable(stimuli, Scoring(**options), models, long, totals, blank_lines)
    rows = list(table.rows())

    copied_columns = [column for column in table.kept if column < len(header)]  # a wide sheet gains others
    inputs = frame.iloc[[piece.line for _, piece, _ in rows], copied_columns]
    # A column that is not renamed keeps its label, which need not be a string.
    inputs.columns = [
        frame.columns[index] if name == header[index] else name
        for index, name in zip(copied_columns, table.names, strict=False)
    ]
    computed = pandas.DataFrame([figures for _, _, figures in rows], columns=table.own)
    copied = inputs.reset_index(drop=True)
    for index, name in list(zip(table.kept, table.names, strict=True))[len(copied_columns) :]:
        values = [piece.cells[index] for _, piece, _ in rows]
        copied[name] = [*map(int, values)] if name in ("row", "region") else values
    result = pandas.concat([copied, computed] if table.row_for_row else [computed, copied], axis=1)
    if long:
        result.insert(0, "model", [model for model, _, _ in rows])
    elif table.row_for_row and not wide:  # there is one row for each of the frame's, so its index still fits
        result.index = inputs.index
    return result
