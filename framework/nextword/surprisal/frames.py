"""`score` for pandas: a data frame in, and a data frame out."""

from collections.abc import Mapping
from typing import Any

from nextword.data.stimuli import Columns, Stimuli
from nextword.diagnostics import warn
from nextword.errors import require
from nextword.surprisal.measures import Scoring
from nextword.surprisal.table import ModelLoader, ScoreTable


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "iloc")


def scored_frame(
    frame: Any,
    models: Mapping[str, ModelLoader],
    long: bool,
    column: str | None = None,
    group: Columns = None,
    order: Columns = None,
    totals: bool = False,
    blank_lines: bool = False,
    **options: Any,
) -> Any:
    import pandas

    require(is_frame(frame), f"Expected a pandas DataFrame, not {type(frame).__name__}.")
    require("plot" not in options, "The command draws the figure: save the frame, and use `nextword score --plot`.")
    header, places = [*map(str, frame.columns)], dict[str, int]()
    for role in Stimuli.roles(None if column is None else str(column), group, order, ""):
        found = [at for at, name in enumerate(header) if name == role.chosen] or role.named(header)
        require(len(found) == 1, f"{role.option}={role.chosen!r} must name one of the columns: {', '.join(header)}.")
        places[role.name] = found[0]
    if missing := int(frame.iloc[:, places["text"]].isna().sum()):
        advice = 'If they were words such as "null" or "NA", read the file with keep_default_na=False.'
        warn(f"{column} is missing in {missing:,} rows, which count as empty. {advice}")
    cells = frame.astype(object).where(frame.notna(), None).itertuples(index=False)
    stimuli = Stimuli("The frame, row", header, enumerate(cells), places, "")
    sheet = ScoreTable(stimuli, Scoring(**options), models, long, totals, blank_lines)
    rows = [*sheet.rows()]
    kept = frame.iloc[[piece.line for _, piece, _ in rows], sheet.kept]
    kept.columns = [
        frame.columns[at] if new == header[at] else new for at, new in zip(sheet.kept, sheet.names, strict=True)
    ]
    own = pandas.DataFrame([figures for *_, figures in rows], columns=sheet.own)
    parts = [kept.reset_index(drop=True), own]
    result = pandas.concat(parts if stimuli.grouped else parts[::-1], axis=1)
    if long:
        result.insert(0, "model", [name for name, *_ in rows])
    return result.set_axis(kept.index) if stimuli.grouped and not long else result
