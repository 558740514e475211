"""Checks that a table's rows make the texts that its author meant."""

from collections import Counter
from collections.abc import Sequence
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
    """Refuse ties in the order and likely slips, and note gaps. With `repeats`, a piece may have several rows."""
    starts = Counter[tuple[float, ...]]()
    first_pieces: dict[tuple[float, ...], Piece] = {}  # of the first text with each start
    rows = empty_rows = 0
    for text in stimuli.texts():
        if stimuli.order:
            _refuse_ties(stimuli, text, repeats)
        else:
            _check_table_order(stimuli, text)
        for piece in after_gaps(text):
            warn(
                f"{stimuli.where} {piece.line}: {stimuli.header[stimuli.order[-1]]} skips a number. "
                "The model does not see words that have no row.",
                key=("gap", stimuli.where),
            )
        start = text[0].order
        if start in starts or len(starts) < MAX_STARTS:
            starts[start] += 1
            first_pieces.setdefault(start, text[0])
        rows += len(text)
        empty_rows += sum(not piece.text for piece in text)
    for usual_start, count in starts.most_common(1):
        earliest = first_pieces[min(starts)]
        latest = first_pieces[max(starts)]
        if len(starts) < MAX_STARTS and max(earliest.order, default=0) > 1:
            message = "no text begins at 0 or 1, so the model would not see their first words. Add those rows."
            stimuli.doubt("start", earliest.line, message)
        if count > max(1, starts.total() / 2) and latest.order > usual_start:
            warn(
                f"{stimuli.where} {latest.line}: {stimuli.name(latest)} begins at a later "
                f"{stimuli.header[stimuli.order[-1]]} than most texts. "
                "Are its first rows missing, or labelled otherwise?"
            )
    for one, other in stimuli.twins():
        message = f'"{stimuli.name(one)}" and "{stimuli.name(other)}" would be two texts. Spell them alike.'
        stimuli.doubt("twins", other.line, message)
    if empty_rows > rows / 2:
        column = stimuli.header[stimuli.places["text"]]
        message = f"{column} is empty in {empty_rows:,} of {rows:,} rows. Choose another {stimuli.prefix}column."
        stimuli.doubt("empty", earliest.line, message)


def _refuse_ties(stimuli: Stimuli, text: Sequence[Piece], repeats: bool) -> None:
    for one, other in pairwise(text):
        if one.order == other.order and not (repeats and one.text == other.text):
            position = ", ".join(f"{stimuli.header[place]} {other.cells[place]}" for place in stimuli.order)
            raise UserError(
                f"{stimuli.where} {other.line}: {stimuli.name(one)} has {position} twice, here and in "
                f"{stimuli.where.rpartition(' ')[2]} {one.line}. Does {stimuli.prefix}group lack a column?"
            )


def _check_table_order(stimuli: Stimuli, text: Sequence[Piece]) -> None:
    """Refuse the signs that a text's rows, for which no order is given, are not one text as they stand."""
    name = stimuli.name(text[0])
    advice = f"Give {stimuli.prefix}order, or add a column to {stimuli.prefix}group."
    if text[-1].number - text[0].number >= len(text):
        stimuli.doubt("scattered", text[0].line, f"the rows of {name} are not together. {advice}")
    for place, column in enumerate(stimuli.header):
        if key(column) in CONDITIONS:
            for one, other in pairwise(text):
                if one.cells[place] != other.cells[place]:
                    stimuli.doubt("condition", other.line, f"{column} changes within {name}. {advice}")
        if key(column) in COUNTERS:
            for one, other in pairwise(text):
                before = number(one.cells[place])
                after = number(other.cells[place])
                if before is not None and after is not None and after < before:
                    stimuli.doubt("backward", other.line, f"{column} goes back within {name}. {advice}")


def after_gaps(text: Sequence[Piece]) -> list[Piece]:
    """Return the pieces before which the order's last column skips a whole number, if it otherwise counts by ones."""
    steps = [
        (piece.order[-1] - previous.order[-1], piece)
        for previous, piece in pairwise(text)
        if piece.order and piece.order[:-1] == previous.order[:-1]
    ]
    counts_by_ones = any(step == 1 for step, _ in steps)
    return [piece for step, piece in steps if counts_by_ones and step >= 2]
