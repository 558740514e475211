"""Reads cloze norms: sentence frames, and the share of people who gave each answer."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from nextword.data.columns import Choice, Role, key, number
from nextword.data.records import Table
from nextword.data.text import squeeze
from nextword.errors import UserError, require
from nextword_plugins.targets import Target
from nextword_plugins.texts import column_index

MOST = 1.2  # that a frame's shares may sum to, since each is rounded


class Answer(NamedTuple):
    """A completion of a frame."""

    frame: str
    target: Target
    cloze: float  # the share of people who gave it


class Norms(NamedTuple):
    answers: dict[str, list[Answer]]  # by frame
    dropped: Counter[str]  # the answers that are left out, by the reason
    source: str  # how the shares came about, for a methods paragraph


def read_norms(
    path: Path,
    frame: Choice,
    answer: str,
    share: str | None,
    counts: bool,
    exclude: Collection[str],
    encoding: str | None,
    sheet: Choice,
    accepts_repeats: bool,
) -> Norms:
    """Read a row for each response, a row for each answer with its `share`, or a row for each frame.

    In the last, `answer` and `share` are patterns such as Answer_*, whose columns are paired in their order.
    """
    roles = [Role("frame", "--probe.frame", frame, "frame, context, question | sentence, prompt", spelt=True)]
    if "*" not in answer:
        roles.append(Role("answer", "--probe.answer", answer, spelt=True))
    table = Table(path, roles, encoding, sheet=sheet)
    lines: dict[str, str] = {}  # where each frame first stands
    by_row: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)  # of each answer to each frame
    for where, text, typed, weight in _responses(table, answer, share):
        lines.setdefault(text, where)
        by_row[text, typed][where] += weight  # type: ignore[assignment]  # one row may list an answer twice
    weights: dict[str, dict[str, float]] = defaultdict(dict)
    for (text, typed), rows in by_row.items():
        require(
            not share or accepts_repeats or len(set(rows.values())) == 1,
            f'{[*rows][-1]}: "{typed}" has another share in this frame. For their mean, pass --probe.accept repeats.',
        )
        weights[text][typed] = fmean(rows.values()) if share else rows.total()
    require(weights, f"{path} has no answers.")

    is_percent = bool(share) and not counts and any(weight > 1 for each in weights.values() for weight in each.values())
    excluded = {*map(key, exclude)} - {""}
    norms = Norms({}, Counter(), "as the table gives them" if share and not counts else "of all responses to a frame")
    for text, by_answer in weights.items():
        total = sum(by_answer.values()) if counts or not share else 100 if is_percent else 1
        require(
            sum(by_answer.values()) <= MOST * total,
            f"{lines[text]}: this frame's shares sum to over 100%. If they are counts, pass --probe.counts true.",
        )
        for typed, weight in by_answer.items():
            if key(typed) in excluded or not key(typed):
                norms.dropped["it stands for no answer"] += 1
            elif "*" in typed:
                norms.dropped["it is masked with asterisks"] += 1
            else:
                found = Answer(text, Target.within(text, typed, lines[text]), weight / (total or 1))
                norms.answers.setdefault(text, []).append(found)
    if is_percent:
        sums = [sum(each.values()) for each in weights.values()]
        is_complete = min(map(len, weights.values())) > 1
        require(
            not is_complete or max(sums) > 100 / MOST,
            f"{path}: no frame's shares sum to 100%. Give shares from 0 to 1, or for counts pass --probe.counts true.",
        )
    return norms


def _responses(table: Table, answer: str, share: str | None) -> Iterator[tuple[str, str, str, float]]:
    """Yield where each answer stands, its frame, itself, and its share or 1."""
    answers = _columns(table.header, answer, "--probe.answer")
    shares = _columns(table.header, share, "--probe.share") if share else []
    require(
        len(shares) in (0, len(answers)), f"There are {len(answers)} columns of answers, and {len(shares)} of shares."
    )
    for line, values in table.rows():
        where = f"{table.path}, line {line}"
        cells = ["" if value is None else squeeze(str(value)) for value in values]
        for index, place in enumerate(answers if cells else []):
            frame = cells[table.places["frame"]]
            weight = number(cells[shares[index]].removesuffix("%")) if shares else 1
            if len(answers) > 1 and cells[place] in ("", "NA") and not (shares and weight):
                continue  # a frame with fewer answers than there are columns
            require(frame, f"{where}: the frame is empty. Merged cells fill only their first row.")
            if weight is None or weight < 0:
                raise UserError(
                    f'{where}: the share of "{cells[place]}" is "{cells[shares[index]][:20]}", which is no share.'
                )
            yield where, frame, cells[place], weight


def _columns(header: list[str], pattern: str, option: str) -> list[int]:
    if "*" not in pattern:
        return [column_index(header, pattern, option)]
    places = [place for place, name in enumerate(header) if fnmatchcase(name.casefold(), pattern.casefold())]
    require(places, f"{option}: no column is named like {pattern}. There are {', '.join(header[:20])}.")
    return places
