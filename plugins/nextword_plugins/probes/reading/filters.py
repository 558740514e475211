"""Which rows of a table of reading times are analysed. The model has read the others all the same."""

import operator
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from nextword.data.columns import number
from nextword.errors import UserError, require
from nextword_plugins.probes.reading.readings import Readings, numbers_in
from nextword_plugins.texts import column_index

Skips = Literal["drop", "zero"]
Exclusions = dict[str, np.ndarray]  # for each reason, whether it applies to each row or word
CONDITION = re.compile(r"\s*(.+?)\s*(==|!=|<=|>=|=|<|>)\s*(.*?)\s*")
ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
ENDS_SENTENCE = re.compile(r"""[.!?。！？]["'”’»)\]]*$""")
TITLE = re.compile(r"\W*(Mr|Mrs|Ms|Dr|Prof|St)\.")  # whose full stop ends no sentence


@dataclass
class Filters:
    """The options of `ReadingTimes` that drop rows."""

    keep: Sequence[str]
    skips: Skips
    missing_up_to: float | None
    min_time: float | None
    max_time: float | None
    edges: Sequence[str]
    drop_punctuation: bool

    def __post_init__(self) -> None:
        for condition in self.keep:
            require(CONDITION.fullmatch(condition), f'keep takes a condition such as "correct > 4", not "{condition}".')
        limits = self.min_time, self.max_time
        require(None in limits or limits[0] < limits[1], "min_time must be less than max_time.")  # type: ignore[operator]

    def times(self, cells: np.ndarray) -> np.ndarray:
        """Return the times for the numbers of a column, with NaN for a missing one."""
        times = cells if self.missing_up_to is None else np.where(cells > self.missing_up_to, cells, np.nan)
        return np.where(np.isnan(cells) | (cells == 0), 0, times) if self.skips == "zero" else times

    def of_rows(self, readings: Readings, times: np.ndarray) -> Exclusions:
        """Return the exclusions [rows] that differ between readers, given the `times` [measures,rows]."""
        exclusions: Exclusions = {f"it fails {condition}": ~_holds(readings, condition) for condition in self.keep}
        exclusions["it has no reading time"] = any_missing(times)
        if self.min_time is not None:
            is_skip = (times == 0) & (self.skips == "zero")
            is_short = (times < self.min_time) & ~is_skip
            exclusions[f"its time is under {self.min_time:g} ms"] = np.logical_or.reduce(is_short)
        if self.max_time is not None:
            exclusions[f"its time is over {self.max_time:g} ms"] = np.logical_or.reduce(times > self.max_time)
        return exclusions

    def of_words(self, readings: Readings) -> Exclusions:
        """Return the exclusions [words] that hold for all readers."""
        exclusions = {f"it is first or last in its {unit}": _at_edges(readings, unit) for unit in self.edges}
        if self.drop_punctuation:
            exclusions["it bears a punctuation mark"] = np.array([_has_mark(word.text) for word in readings.words])
        return exclusions

    def in_words(self) -> str:
        """Return what a methods paragraph must say besides the reasons for dropping."""
        floor = "" if self.missing_up_to is None else f" Times of {self.missing_up_to:g} or less counted as missing."
        return "Skipped words counted as 0 ms." if self.skips == "zero" else f"Skipped words were left out.{floor}"


def any_missing(columns: Iterable[np.ndarray]) -> np.ndarray:
    """Return for each row or word whether any of the columns is NaN."""
    return np.logical_or.reduce([np.isnan(column) for column in columns])


def first_reasons(exclusions: Exclusions) -> np.ndarray:
    """Return the first reason that applies to each row or word, or "" if none does."""
    first = np.select([*exclusions.values()], range(len(exclusions)), -1)
    return np.array([*exclusions, ""], object)[first]


def _holds(readings: Readings, condition: str) -> np.ndarray:
    """Return [rows]: whether a condition such as "correct > 4" or "type = filler" holds. It is never run as code."""
    stimuli = readings.stimuli
    option = f"{stimuli.prefix}keep"
    name, sign, value = CONDITION.fullmatch(condition).groups()  # type: ignore[union-attr]
    place = column_index(stimuli.header, name, option)
    value = value.strip("'\"")
    if sign in ORDERINGS:
        if (limit := number(value)) is None:
            raise UserError(f'{option}: {sign} compares numbers, and "{value}" is none. Give one condition at a time.')
        return ORDERINGS[sign](numbers_in(stimuli, readings.rows, place), limit)
    cells = [row.cells[place] for row in readings.rows]
    equals = {
        cell for cell in set(cells) if cell == value or (number(value) is not None and number(cell) == number(value))
    }
    require(equals, f'{option}: {name} is never "{value}". It has {", ".join(sorted(set(cells))[:8])}.')
    return np.array([cell in equals for cell in cells]) ^ (sign == "!=")


def _at_edges(readings: Readings, unit: str) -> np.ndarray:
    """Return [words]: whether each is first or last in its text, its sentence, or a run of one value of a column."""
    header = readings.stimuli.header
    is_column = unit not in ("text", "sentence")
    place = column_index(header, unit, f"{readings.stimuli.prefix}edges") if is_column else 0
    filled = [index for index, word in enumerate(readings.words) if word.text]
    edges = np.zeros(len(readings.words), bool)
    edges[filled[:1] + filled[-1:]] = True
    for one, other in pairwise(filled):
        before = readings.words[one]
        breaks = readings.text_of_word[one] != readings.text_of_word[other]
        if is_column:
            breaks |= before.rows[0].cells[place] != readings.words[other].rows[0].cells[place]
        elif unit == "sentence":
            breaks |= bool(ENDS_SENTENCE.search(before.text)) and not TITLE.fullmatch(before.text)
        edges[[one, other]] |= breaks
    return edges


def _has_mark(text: str) -> bool:
    """Return whether a word begins or ends with punctuation. An apostrophe or a hyphen within it is spelling."""
    ends = (character for word in text.split() for character in (word[0], word[-1]))
    return any(unicodedata.category(character).startswith("P") for character in ends)
