"""The rows of a table of reading times as a regression needs them: times, terms, and the reasons for dropping some."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nextword.data.text import normalize
from nextword.types import Record
from nextword_plugins.probes.reading.filters import Exclusions, first_reasons
from nextword_plugins.probes.reading.readings import Readings

INTERACTION = "length:frequency"
OF_THE_WORD = ("length", "frequency", "position", INTERACTION)  # the terms that need no column
SPILLING = ("length", "frequency", INTERACTION, "surprisal", "entropy")  # those that earlier words have too
Columns = dict[str, np.ndarray]  # by the name of the term


def word_terms(texts: Sequence[Sequence[str]], frequencies: np.ndarray | None) -> Columns:
    """Return the terms [words] that follow from the words themselves."""
    terms = {
        "length": np.array([len(normalize(word)) for text in texts for word in text], float),
        "position": np.array([position for text in texts for position in range(1, len(text) + 1)], float),
    }
    if frequencies is not None:
        terms |= {"frequency": frequencies, INTERACTION: terms["length"] * frequencies}
    return terms


def with_spillover(terms: Mapping[str, np.ndarray], lagged: np.ndarray) -> Columns:
    """Return the terms [words] and those of the words before, as NAME_1 and so on. They are NaN where there is none."""
    columns = {}
    for name, term in terms.items():
        for lag, indices in enumerate(lagged if name in SPILLING else lagged[:1]):
            columns[f"{name}_{lag}" if lag else name] = np.where(indices < 0, np.nan, term[indices])
    return columns


def design(columns: Mapping[str, np.ndarray], used: np.ndarray) -> np.ndarray:
    """Return [used,1+terms]: the matrix of a regression, whose first column is ones."""
    return np.column_stack([np.ones(len(used)), *(column[used] for column in columns.values())])


@dataclass
class Corpus:
    """All that is known about the words without a model."""

    readings: Readings
    times: Columns  # [rows] for each measure
    lagged: np.ndarray  # [1+spillover,words]
    baseline: Columns  # [words], with the spillover
    by_row: Columns  # [rows]: the terms of the baseline that are columns of the table
    row_exclusions: Exclusions  # [rows]
    word_exclusions: Exclusions  # [words]

    @cached_property
    def means(self) -> Columns:
        """[words] for each measure: the mean over the rows that no `row_exclusions` drop."""
        kept = first_reasons(self.row_exclusions) == ""
        return {name: self.readings.mean(np.where(kept, times, np.nan)) for name, times in self.times.items()}

    def reasons(self, more: Exclusions) -> np.ndarray:
        """Return [rows]: why each is dropped, or "". `more` [words] apply last."""
        word_of_row = self.readings.word_of_row
        of_words = {reason: words[word_of_row] for reason, words in (self.word_exclusions | more).items()}
        return first_reasons({"it is empty": self.lagged[0][word_of_row] < 0} | self.row_exclusions | of_words)

    def used_words(self, reasons: np.ndarray) -> np.ndarray:
        """Return the indices of the words that have a row left, with the texts sorted by their labels."""
        order = self.readings.by_label()
        return order[np.isin(order, self.readings.word_of_row[reasons == ""])]

    def dropped(self, reasons: np.ndarray, always: Sequence[str]) -> list[Record]:
        """Return a table of the rows that each reason drops, and the words that have no row left for it.

        The reasons in `always` are listed even if they drop nothing.
        """
        word_of_row = self.readings.word_of_row
        lost = ~np.isin(word_of_row, word_of_row[reasons == ""])
        ranks = ["it is empty", *self.row_exclusions, *self.word_exclusions]
        rank = {reason: ranks.index(reason) if reason in ranks else len(ranks) for reason in set(reasons)}
        # A word is lost to the filter that takes its last row.
        in_turn = sorted(zip(word_of_row[lost].tolist(), reasons[lost], strict=True), key=lambda row: rank[row[1]])
        words = Counter(dict(in_turn).values())
        rows = Counter(reasons[reasons != ""])
        listed = [reason for reason in dict.fromkeys([*ranks, *rows]) if rows[reason] or reason in always]
        return [{"a row is dropped because": reason, "rows": rows[reason], "words": words[reason]} for reason in listed]
