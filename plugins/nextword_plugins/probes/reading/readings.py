"""A table of reading times, with a row for each word or for each word and reader."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from nextword.data.columns import THOUSANDS, key, number
from nextword.data.doubts import after_gaps, check_groups
from nextword.data.stimuli import Piece, Stimuli
from nextword.diagnostics import collect
from nextword.errors import UserError, require
from nextword.types import Record
from nextword_plugins.texts import by_position, unique_names

MISSING = {"", ".", "na", "nan", "null"}  # EyeLink writes the full stop, and Ibex NULL
READERS = re.compile(r"(reader|subject|subj|participant|pp)(id|nr|no|number)?|workerid|recordingsessionlabel")
MAX_CODES = 3  # negative times such as -1 and -999; more different ones are measurements


class Reading(NamedTuple):
    """One word or region, and the rows of all who read it."""

    rows: list[Piece]
    follows_gap: bool

    @property
    def text(self) -> str:
        return self.rows[0].text


class Readings:
    """The texts of a table. `words` and `rows` are in reading order, and arrays have an entry for each of them."""

    def __init__(self, stimuli: Stimuli, reader: int | None = None, is_complete: bool = True) -> None:
        """
        Args:
            reader: The column of readers. By default they are known by the columns' names.
            is_complete: Whether the model will read only these words, so that none may be missing.
        """
        self.stimuli = stimuli
        named = [place for place, name in enumerate(stimuli.header) if READERS.fullmatch(key(name))]
        readers = named if reader is None else [reader]
        for place in readers:
            require(
                stimuli.order and place not in stimuli.group,
                f"{stimuli.header[place]} looks like the readers. So that each word counts once, leave it out of "
                f"{stimuli.prefix}group, and give {stimuli.prefix}order.",
            )
        if not is_complete:
            stimuli.accepted += ["start", "repeats"]
        with collect(quiet=not is_complete):  # the warnings of gaps
            check_groups(stimuli, repeats=True)
        self.texts = []
        for pieces in stimuli.texts():
            gaps = {piece.order for piece in after_gaps(pieces)}
            self.texts.append([Reading(rows, rows[0].order in gaps) for rows in by_position(pieces)])
        self.words = list(chain(*self.texts))
        for word in self.words if readers else []:
            _check_readers(stimuli, word.rows, readers)
        _check_repeats(stimuli, self.texts)
        _check_first_words(stimuli, self.texts)
        self.rows = [row for word in self.words for row in word.rows]
        self.word_of_row = np.repeat(np.arange(len(self.words)), [len(word.rows) for word in self.words])
        self.text_of_word = np.repeat(np.arange(len(self.texts)), [*map(len, self.texts)])

    def labels(self, places: Sequence[int]) -> np.ndarray:
        """Return [rows]: a number from 0 for each different combination of cells in these columns."""
        numbers: dict[tuple[str, ...], int] = {}
        labels = (tuple(row.cells[place] for place in places) for row in self.rows)
        return np.array([numbers.setdefault(label, len(numbers)) for label in labels])

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Return [words]: the mean of each word's `values` [rows] that are not NaN, or else NaN."""
        present = ~np.isnan(values)
        sums = np.bincount(self.word_of_row, np.where(present, values, 0))
        counts = np.bincount(self.word_of_row, present)
        return np.divide(sums, counts, out=np.full(len(sums), np.nan), where=counts > 0)

    def by_label(self) -> np.ndarray:
        """Return [words]: their indices with the texts sorted by their labels, whatever the order of the file."""

        def sort_key(index: int) -> list[tuple[float, str]]:
            return [(number(label) or 0, label) for label in self.words[index].rows[0].group]

        return np.array(sorted(range(len(self.words)), key=sort_key))

    def lagged(self, spillover: int) -> np.ndarray:
        """Return [1+spillover,words]: the index of each word and those just before it, or -1 for none."""
        return lagged_indices(([(word.text, word.follows_gap) for word in text] for text in self.texts), spillover)

    def annotated(self, by_word: Mapping[str, np.ndarray], by_row: Mapping[str, np.ndarray]) -> list[Record]:
        """Return every row of the file, in its order, with these columns added."""
        names = [*unique_names(self.stimuli.header, [*by_word, *by_row]), *by_word, *by_row]
        word_cells = list(zip(*map(as_cells, by_word.values()), strict=True))
        rows = zip(self.rows, self.word_of_row.tolist(), *map(as_cells, by_row.values()), strict=True)
        return [
            dict(zip(names, [*row.cells, *word_cells[word], *own_cells], strict=True))
            for row, word, *own_cells in sorted(rows, key=lambda entry: entry[0].number)
        ]


def as_cells(values: np.ndarray) -> list[object]:
    """Return a column for a sheet that R will read."""
    if values.dtype.kind != "f":
        return values.tolist()
    return ["NA" if math.isnan(value) else round(value, 6) for value in values.tolist()]


def lagged_indices(texts: Iterable[Sequence[tuple[str, bool]]], spillover: int) -> np.ndarray:
    """Do `Readings.lagged` for texts whose words each come with whether they follow a gap."""
    indices: list[list[int]] = []
    missing = [-1] * (spillover + 1)
    for text in texts:
        recent = missing
        for word, follows_gap in text:
            if follows_gap:
                recent = missing
            if word:
                recent = [len(indices), *recent[:-1]]
            indices.append(recent if word else missing)
    return np.array(indices).T


def numbers_in(stimuli: Stimuli, rows: Sequence[Piece], place: int) -> np.ndarray:
    """Return [rows]: a column's numbers, with NaN for a missing one. Refuse a mark that may set off thousands."""
    name = stimuli.header[place]
    lines: dict[str, int] = {}  # each different cell, and its first line
    for row in sorted(rows, key=lambda row: row.number):
        lines.setdefault(row.cells[place], row.line)
    values = {cell: number(cell) for cell in lines}
    for cell, value in values.items():
        if value is None and cell.casefold() not in MISSING:
            raise UserError(
                f'{stimuli.where} {lines[cell]}: {name} is "{cell[:40]}", which is no number. '
                "Where there is none, leave the cell empty or write NA."
            )
    # A mark is a decimal one if every number has it, or if any has it where no thousands could be.
    cells = [cell for cell, value in values.items() if value]
    for mark in ",.":
        marked = [cell for cell in cells if mark in cell]
        if 0 < len(marked) < len(cells) and all(map(THOUSANDS.fullmatch, marked)):
            message = f"{name} {marked[0]} would be a fraction. Write thousands without a mark."
            stimuli.doubt("decimals", lines[marked[0]], message)
    return np.array([values[row.cells[place]] for row in rows], float)


def doubt_residuals(readings: Readings, times: np.ndarray) -> None:
    """Refuse negative times that are too many to be codes for missing ones."""
    if len(np.unique(times[times < 0])) > MAX_CODES:
        stimuli = readings.stimuli
        message = (
            f"the negative times would count as missing. To fit residuals, pass {stimuli.prefix}missing_up_to null."
        )
        stimuli.doubt("negative", readings.rows[int(np.argmax(times < 0))].line, message)


def _check_readers(stimuli: Stimuli, rows: list[Piece], readers: list[int]) -> None:
    """Refuse the rows of a word if two are one reader's."""
    first_lines: dict[str, int] = {}
    for row in rows:
        reader = ", ".join(f"{stimuli.header[place]} {row.cells[place]}" for place in readers)
        if reader in first_lines:
            message = f"{reader} has this word in line {first_lines[reader]} too, and would count twice. Keep one row."
            stimuli.doubt("rereading", row.line, message)
        first_lines[reader] = row.line


def _check_first_words(stimuli: Stimuli, texts: list[list[Reading]]) -> None:
    """Refuse a text that begins later than the column `sentence` does."""
    for place in (place for place, name in enumerate(stimuli.header) if key(name) == "sentence"):
        for text in texts:
            row = text[0].rows[0]
            sentence = key(row.cells[place])
            opening = key("".join(word.text for word in text[:2]))
            if opening in sentence and not sentence.startswith(opening) and " " in row.cells[place]:
                message = (
                    f'the words before "{row.text}" have no rows, so the model would not see them. '
                    f"Add those rows, or name a column of the text before each word with {stimuli.prefix}context."
                )
                stimuli.doubt("start", row.line, message)


def _check_repeats(stimuli: Stimuli, texts: list[list[Reading]]) -> None:
    """Refuse two texts that have the same words."""
    first_rows: dict[tuple[str, ...], Piece] = {}
    for text in texts:
        row = text[0].rows[0]
        first = first_rows.setdefault(tuple(word.text for word in text), row)
        if first is not row:
            message = (
                f"{stimuli.name(row)} repeats {stimuli.name(first)} word for word, and would count as new evidence. "
                f"If they are readers or trials, leave that column out of {stimuli.prefix}group."
            )
            stimuli.doubt("repeats", row.line, message)
