"""Labelled pairs of sentences: a user's table, Bowman's files, or pairs of formulas that are generated here."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from nextword import Example
from nextword.data.cache import cached
from nextword.data.records import DELIMITED, LOOK_AHEAD, is_table, read_fields, read_rows, suffix
from nextword.data.text import squeeze
from nextword.errors import require, require_positive
from nextword_plugins.tasks.pairs import logic
from nextword_plugins.tasks.sentences import SentenceData

log = logging.getLogger("nextword.plugins")

HEADERS = [
    ("premise", "hypothesis", "label"),
    ("sentence1", "sentence2", "label"),
    ("sentence1", "sentence2", "gold_label"),
]
TEST_SHARE = 0.15  # of each bin of generated pairs


class PairData(SentenceData):
    """Pairs of sentences with a label each. Without a path, generated pairs of logical formulas."""

    def __init__(
        self, columns: list[str] | None = None, max_operators: int = 6, draws: int = 500_000, **kwargs: Any
    ) -> None:
        """
        Args:
            columns: The names of the two sentences' columns and of the label's. By default premise, hypothesis and
                label; a table without a header has the label first or last.
            max_operators: Where the sentences are logical formulas, train on those with at most this many operators.
            draws: How many pairs to draw, where there is no path. About half are new.
        """
        super().__init__(**kwargs)
        require_positive(draws=draws)
        require(columns is None or len(columns) == 3, "columns takes three names: two sentences and the label.")
        self.headers: list[Sequence[str]] = [columns] if columns else [*HEADERS]
        self.max_operators, self.draws = max_operators, draws

    @classmethod
    def example(cls, folder: Path) -> Self:
        (folder / "train.tsv").write_text("".join("\t".join(row) + "\n" for row in logic.generate(30)))
        return cls(path=folder)

    def sentences(self, example: Example) -> tuple[str, str]:
        return example.source

    def locate(self) -> Path:
        return super().locate() if self.path else cached("logic", self.draws, self._generate)

    def _generate(self, folder: Path) -> None:
        log.info(f"Drawing {self.draws:,} pairs of formulas into {folder.with_suffix('')}.")
        bins = defaultdict(list)
        for row in logic.generate(self.draws):
            bins[logic.operators(row[1:])].append("\t".join(row) + "\n")
        with open(folder / "train.tsv", "w") as train, open(folder / "test.tsv", "w") as test:
            for _, rows in sorted(bins.items()):
                test.writelines(rows[: round(TEST_SHARE * len(rows))])
                train.writelines(rows[round(TEST_SHARE * len(rows)) :])

    def read_split(self, name: str) -> list[Example]:
        examples = super().read_split(name)
        if name == "train" and are_formulas(examples):
            return [example for example in examples if logic.operators(example.source) <= self.max_operators]
        return examples

    def read(self, path: Path) -> Iterator[Example]:
        for line, (first, second, label) in self._rows(path, 3):
            yield Example((first, second), label, str(path), [line])

    def read_input(self, path: Path | str) -> Iterator[Example]:
        return (Example((row[0], row[1]), None, str(path), [line]) for line, row in self._rows(path, 2))

    def as_source(self, given: Sequence[str]) -> tuple[str, ...]:
        pair = tuple(map(squeeze, given))
        require(not isinstance(given, str) and len(pair) == 2 and all(pair), "Each source is a pair of sentences.")
        return pair

    def _rows(self, path: Path | str, width: int) -> Iterator[tuple[int, list[str]]]:
        """The first `width` of premise, hypothesis and label."""
        if is_table(path) and suffix(path) not in DELIMITED:
            rows = list(read_fields(path, self.headers[0][:width], self.encoding))
        else:
            rows = self._arranged(path, list(read_rows(path, self.encoding)), width)
        for line, cells in rows:
            cells = list(map(squeeze, cells))
            require(all(cells), f"{path}, line {line}: a sentence or the label is missing.")
            yield line, cells

    def _arranged(self, path: Path | str, rows: list[tuple[int, list[str]]], width: int) -> list[tuple[int, list[str]]]:
        for index, (_, cells) in enumerate(rows[:LOOK_AHEAD]):
            names = [cell.casefold() for cell in cells]
            for header in ([name.casefold() for name in header[:width]] for header in self.headers):
                if set(header) <= set(names):
                    return _picked(path, rows[index + 1 :], len(names), list(map(names.index, header)))
        if not rows or len(rows[0][1]) == width == 2:
            return _picked(path, rows, 2, [0, 1])
        require(self.headers == HEADERS, f"{path} has no header that names {', '.join(self.headers[0][:width])}.")
        require(
            len(rows[0][1]) == 3,
            f"{path}, line {rows[0][0]}: expected a label and two sentences with tabs between them, or a header that "
            "says premise, hypothesis and label. --data.columns names other columns.",
        )
        first, last = ({cells[column] for _, cells in rows} for column in (0, -1))
        label_last = (len(last), max(map(len, last))) < (len(first), max(map(len, first))) and not last <= logic.WORDS
        labels = Counter(cells[-1 if label_last else 0] for _, cells in rows)
        label = rows[0][1][-1 if label_last else 0]
        require(
            labels[label] > 1 or len(rows) < 5 * len(labels) or label in logic.RELATIONS,
            f"{path}, line {rows[0][0]} looks like a header, since no other row has the label {label[:50]}. "
            "Name the two sentences' columns and the label's, as in --data.columns \"[question, answer, correct]\".",
        )
        return _picked(path, rows, 3, ([0, 1, 2] if label_last else [1, 2, 0])[:width])


def _picked(
    path: Any, rows: list[tuple[int, list[str]]], width: int, columns: list[int]
) -> list[tuple[int, list[str]]]:
    for line, cells in rows:
        require(
            max(columns) < len(cells) <= width, f"{path}, line {line}: {len(cells)} cells, where rows have {width}."
        )
    return [(line, [cells[column] for column in columns]) for line, cells in rows]


def are_formulas(examples: Sequence[Example]) -> bool:
    return all(logic.WORDS.issuperset(sentence.split()) for example in examples for sentence in example.source)
