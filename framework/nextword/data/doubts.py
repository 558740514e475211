"""Signs that a table's rows do not make the texts that its author meant. None of them is proof."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from nextword.data.columns import key, number
from nextword.data.stimuli import Piece, Stimuli
from nextword.diagnostics import warn
from nextword.errors import UserError

COUNTING = {"region", "regionnumber", "zone", "position", "order", "wordnumber", "wordposition", "wordindex", "wordid"}
STARTS = 100  # an order with more different starts counts through all the texts


def check_groups(stimuli: Stimuli, repeats: bool = False) -> None:
    """Refuse an order with ties, and warn of a doubtful one. With `repeats`, a piece may have several rows."""
    doubts = Doubts(stimuli)
    for text in stimuli.texts():
        doubts.add(text)
        for one, other in pairwise(text if stimuli.order else []):
            if one.order == other.order and not (repeats and one.text == other.text):
                place = ", ".join(f"{stimuli.header[at]} {other.cells[at]}" for at in stimuli.order)
                raise UserError(
                    f"{stimuli.where} {other.line}: {stimuli.name(one)} has {place} twice, here and in "
                    f"{stimuli.where.rpartition(' ')[2]} {one.line}. Does {stimuli.prefix}group lack a column?"
                )
    for doubt in doubts:
        warn(doubt)


class Doubts:
    """Is shown each text, and keeps the first case of each kind."""

    def __init__(self, stimuli: Stimuli) -> None:
        self.stimuli, self.found = stimuli, dict[str, str]()
        self.rows = self.empty = 0
        self.starts, self.beginners = Counter[tuple[float, ...]](), dict[tuple[float, ...], Piece]()
        names = [*map(key, stimuli.header)]
        self.counting = [at for at, name in enumerate(names) if name in COUNTING]
        self.conditions = [at for at, name in enumerate(names) if name in ("condition", "conditionname", "cond")]

    def add(self, text: Sequence[Piece]) -> None:
        self.rows, self.empty = self.rows + len(text), self.empty + sum(not piece.text for piece in text)
        if text[0].order in self.starts or len(self.starts) < STARTS:
            self.starts[text[0].order] += 1
            self.beginners.setdefault(text[0].order, text[0])
        for kind, piece, fault in self._within(text):
            self.found.setdefault(kind, f"{self.stimuli.where} {piece.line}: {fault}")

    def _within(self, text: Sequence[Piece]) -> Iterator[tuple[str, Piece, str]]:
        stimuli, name = self.stimuli, self.stimuli.name(text[0])
        header, group, order = stimuli.header, f"{stimuli.prefix}group", f"{stimuli.prefix}order"
        for piece in after_gaps(text)[:1]:
            fault = f"{header[stimuli.order[-1]]} skips a number. The model does not see words that have no row."
            yield "gap", piece, fault
        for piece in [piece for piece in text if piece.text in ("NA", "#N/A")][:1]:
            yield "NA", piece, f"{piece.text} is read as a word. Where a region has none, leave its cell empty."
        if stimuli.order:
            return
        if text[-1].number - text[0].number >= len(text):
            fault = f"the rows of {name} are not together, and are read in the table's order. Is {order} missing?"
            yield "order", text[0], fault
        for one, other in pairwise(text):
            for at in self.conditions:
                if one.cells[at] != other.cells[at]:
                    fault = f"{header[at]} changes within {name}, which is read as one text. Does {group} lack it?"
                    yield "condition", other, fault
            for at in self.counting:
                before, now = number(one.cells[at]), number(other.cells[at])
                if before is not None and now is not None and now < before:
                    fault = f"{header[at]} goes back within {name}. Is {order} missing, or part of {group}?"
                    yield "order", other, fault

    def __iter__(self) -> Iterator[str]:
        stimuli = self.stimuli
        yield from self.found.values()
        for usual, count in self.starts.most_common(1):
            if count > max(1, self.starts.total() / 2) and (late := self.beginners[max(self.starts)]).order > usual:
                fault = f"{stimuli.name(late)} begins at a later {stimuli.header[stimuli.order[-1]]} than most texts"
                yield f"{stimuli.where} {late.line}: {fault}. Are its first rows missing, or labelled otherwise?"
        for one, other in stimuli.twins():
            fault = f'"{stimuli.name(one)}" and "{stimuli.name(other)}" are read as two texts. Is one a slip?'
            yield f"{stimuli.where} {one.line} and {other.line}: {fault}"
        if self.empty > self.rows / 2:
            column = stimuli.header[stimuli.places["text"]]
            yield f"{column} is empty in {self.empty:,} of {self.rows:,} rows. Is it the right {stimuli.prefix}column?"


def after_gaps(text: Sequence[Piece]) -> list[Piece]:
    """The pieces before which the order, or its last column, skips a whole number, if it otherwise counts by ones."""
    steps = [(b.order[-1] - a.order[-1], b) for a, b in pairwise(text) if a.order and a.order[:-1] == b.order[:-1]]
    return [piece for step, piece in steps if step >= 2] if any(step == 1 for step, _ in steps) else []
