"""Checks that a table's rows make the texts that its author meant. The warnings are signs of a slip, not proof."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from nextword.data.columns import key, number
from nextword.data.stimuli import Piece, Stimuli
from nextword.diagnostics import warn
from nextword.errors import UserError

# Names of columns that count through a text, and of those that hold its condition.
COUNTERS = {"region", "regionnumber", "zone", "position", "order", "wordnumber", "wordposition", "wordindex", "wordid"}
CONDITIONS = {"condition", "conditionname", "cond"}
MAX_STARTS = 100  # an order with more different starts counts through all the texts


def check_groups(stimuli: Stimuli, repeats: bool = False) -> None:
    """Refuse an order with ties, and warn of likely slips. With `repeats`, a piece may have several rows."""
    slips: dict[str, str] = {}  # the first message of each kind
    starts = Counter[tuple[float, ...]]()
    first_pieces: dict[tuple[float, ...], Piece] = {}  # of the first text with each start
    rows = empty_rows = 0
    for text in stimuli.texts():
        if stimuli.order:
            _refuse_ties(stimuli, text, repeats)
        for kind, piece, message in _slips(stimuli, text):
            slips.setdefault(kind, f"{stimuli.where} {piece.line}: {message}")
        start = text[0].order
        if start in starts or len(starts) < MAX_STARTS:
            starts[start] += 1
            first_pieces.setdefault(start, text[0])
        rows += len(text)
        empty_rows += sum(not piece.text for piece in text)
    for message in slips.values():
        warn(message)
    for usual_start, count in starts.most_common(1):
        latest = first_pieces[max(starts)]
        if count > max(1, starts.total() / 2) and latest.order > usual_start:
            warn(
                f"{stimuli.where} {latest.line}: {stimuli.name(latest)} begins at a later "
                f"{stimuli.header[stimuli.order[-1]]} than most texts. "
                "Are its first rows missing, or labelled otherwise?"
            )
    for one, other in stimuli.twins():
        warn(
            f'{stimuli.where} {one.line} and {other.line}: "{stimuli.name(one)}" and "{stimuli.name(other)}" are read '
            "as two texts. Is one a typing error?"
        )
    if empty_rows > rows / 2:
        column = stimuli.header[stimuli.places["text"]]
        warn(f"{column} is empty in {empty_rows:,} of {rows:,} rows. Is it the right {stimuli.prefix}column?")


def _refuse_ties(stimuli: Stimuli, text: Sequence[Piece], repeats: bool) -> None:
    for one, other in pairwise(text):
        if one.order == other.order and not (repeats and one.text == other.text):
            position = ", ".join(f"{stimuli.header[place]} {other.cells[place]}" for place in stimuli.order)
            raise UserError(
                f"{stimuli.where} {other.line}: {stimuli.name(one)} has {position} twice, here and in "
                f"{stimuli.where.rpartition(' ')[2]} {one.line}. Does {stimuli.prefix}group lack a column?"
            )


def _slips(stimuli: Stimuli, text: Sequence[Piece]) -> Iterator[tuple[str, Piece, str]]:
    """Yield the kind, the piece and the message of each likely slip within a text."""
    name = stimuli.name(text[0])
    prefix = stimuli.prefix
    for piece in after_gaps(text):
        column = stimuli.header[stimuli.order[-1]]
        yield "gap", piece, f"{column} skips a number. The model does not see words that have no row."
    for piece in text:
        if piece.text in ("NA", "#N/A"):
            yield "NA", piece, f"{piece.text} is read as a word. Where a region has none, leave its cell empty."
    if stimuli.order:
        return
    if text[-1].number - text[0].number >= len(text):
        message = f"the rows of {name} are not together, and are read in the table's order. Is {prefix}order missing?"
        yield "order", text[0], message
    for place, column in enumerate(stimuli.header):
        if key(column) in CONDITIONS:
            for one, other in pairwise(text):
                if one.cells[place] != other.cells[place]:
                    message = f"{column} changes within {name}, which is read as one text. Does {prefix}group lack it?"
                    yield "condition", other, message
        if key(column) in COUNTERS:
            for one, other in pairwise(text):
                before = number(one.cells[place])
                after = number(other.cells[place])
                if before is not None and after is not None and after < before:
                    message = f"{column} goes back within {name}. Is {prefix}order missing, or part of {prefix}group?"
                    yield "order", other, message


def after_gaps(text: Sequence[Piece]) -> list[Piece]:
    """Return the pieces before which the order's last column skips a whole number, if it otherwise counts by ones."""
    steps = [
        (piece.order[-1] - previous.order[-1], piece)
        for previous, piece in pairwise(text)
        if piece.order and piece.order[:-1] == previous.order[:-1]
    ]
    counts_by_ones = any(step == 1 for step, _ in steps)
    return [piece for step, piece in steps if counts_by_ones and step >= 2]
