"""`score` for pandas: it takes a data frame and returns one."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from nextword.data.stimuli import Columns, Stimuli
from nextword.errors import require
from nextword.surprisal.measures import Scoring
from nextword.surprisal.table import ModelLoader, ScoreTable

if TYPE_CHECKING:
    from pandas import DataFrame


def is_frame(value: object) -> bool:
    """Return whether `value` is a data frame, without importing pandas."""
    return hasattr(value, "columns") and hasattr(value, "iloc")


def scored_frame(
    frame: "DataFrame",
    models: Mapping[str, ModelLoader],
    long: bool,
    column: str | None = None,
    group: Columns = None,
    order: Columns = None,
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
    role_columns = {}
    for role in Stimuli.roles(None if column is None else str(column), group, order, ""):
        matches = [index for index, name in enumerate(header) if name == role.chosen] or role.named(header)
        require(len(matches) == 1, f"{role.option}={role.chosen!r} must name one of the columns: {', '.join(header)}.")
        role_columns[role.name] = matches[0]

    cells = frame.astype(object).where(frame.notna(), None).itertuples(index=False)
    stimuli = Stimuli("The frame, row", header, enumerate(cells), role_columns, "", accept=accept)
    table = ScoreTable(stimuli, Scoring(**options), models, long, totals, blank_lines)
    rows = list(table.rows())

    inputs = frame.iloc[[piece.line for _, piece, _ in rows], table.kept]
    # A column that is not renamed keeps its label, which need not be a string.
    inputs.columns = [
        frame.columns[index] if name == header[index] else name
        for index, name in zip(table.kept, table.names, strict=True)
    ]
    computed = pandas.DataFrame([figures for _, _, figures in rows], columns=table.own)
    copied = inputs.reset_index(drop=True)
    result = pandas.concat([copied, computed] if stimuli.grouped else [computed, copied], axis=1)
    if long:
        result.insert(0, "model", [model for model, _, _ in rows])
    elif stimuli.grouped:  # there is one row for each of the frame's, so its index still fits
        result.index = inputs.index
    return result
