"""Labelled pairs of sentences: a user's table, Bowman's files, or pairs of formulas that are generated here."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from nextword import Example
from nextword.data.base import Data
from nextword.data.cache import cached
from nextword.data.columns import Role, Row
from nextword.data.records import Lines, Table, numbered_lines
from nextword.data.text import squeeze
from nextword.errors import UserError, require, require_positive
from nextword_plugins.sheets import idle_sheet
from nextword_plugins.tasks.pairs import logic
from nextword_plugins.tasks.sentences import SentenceData

log = logging.getLogger("nextword.plugins")

SYNONYMS = {
    "premise": "premise | sentence1, sentence a, text1, text a, question1, s1",
    "hypothesis": "hypothesis | sentence2, sentence b, text2, text b, question2, s2",
    "label": "label | gold label | labels, relation, class, is duplicate",
}
TEST_SHARE = 0.15  # of each bin of generated pairs


class PairData(SentenceData):
    """Pairs of sentences with a label each. Without a path, generated pairs of logical formulas."""

    # The columns stay, so that other files are read as these were, or refused.
    file_options = (*Data.file_options, "sheet")

    def __init__(
        self,
        columns: list[str] | None = None,
        max_operators: int = 6,
        draws: int = 500_000,
        premise_column: int | str | None = None,
        hypothesis_column: int | str | None = None,
        label_column: int | str | None = None,
        sheet: int | str | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            columns: The three columns below at once, as in [question, answer, correct].
            max_operators: Where the sentences are logical formulas, train on those with at most this many operators.
            draws: How many pairs to draw, where there is no path. About half are new.
            premise_column: The first sentences' column, by name or counted from 1.
            hypothesis_column: The second sentences' column.
            label_column: The labels' column. A table without a header has it first or last.
            sheet: The sheet of an Excel workbook that has several, by name or counted from 1.
        """
        super().__init__(**kwargs)
        self.sheet = sheet
        require_positive(draws=draws)
        require(columns is None or len(columns) == 3, "columns takes three names: two sentences and the label.")
        options = premise_column, hypothesis_column, label_column
        self.roles = [
            Role(name, f"--data.{name}_column", listed if chosen is None else chosen, SYNONYMS[name], spelt=True)
            for name, chosen, listed in zip(SYNONYMS, options, columns or (None, None, None), strict=True)
        ]
        self.roles[2] = self.roles[2]._replace(kind="label", spelt=False)
        self.max_operators = max_operators
        self.draws = draws

    @classmethod
    def example(cls, folder: Path) -> Self:
        (folder / "train.tsv").write_text("".join("\t".join(row) + "\n" for row in logic.generate(30)))
        return cls(path=folder)

    def sentences(self, example: Example) -> tuple[str, str]:
        return example.source

    def idle_options(self, command: str) -> dict[str, str]:
        idle = super().idle_options(command) | idle_sheet(self, command)
        if self.path and command != "predict":
            idle["draws"] = "the pairs come from --data.path"
        return idle

    def locate(self) -> Path:
        return super().locate() if self.path else cached("logic", self.draws, self._generate)

    def _generate(self, folder: Path) -> None:
        log.info(f"Drawing {self.draws:,} pairs of formulas into {folder.with_suffix('')}.")
        bins = defaultdict(list)
        for row in logic.generate(self.draws):
            bins[logic.operators(row[1:])].append("\t".join(row) + "\n")
        with open(folder / "train.tsv", "w") as train, open(folder / "test.tsv", "w") as test:
            for _, rows in sorted(bins.items()):
                cut = round(TEST_SHARE * len(rows))
                test.writelines(rows[:cut])
                train.writelines(rows[cut:])

    def read_split(self, name: str) -> list[Example]:
        examples = super().read_split(name)
        if name == "train" and are_formulas(examples):
            return [example for example in examples if logic.operators(example.source) <= self.max_operators]
        return examples

    def read(self, path: Path) -> Iterator[Example]:
        for line, (premise, hypothesis, label) in _rows(self._table(path, self.roles)):
            yield Example((premise, hypothesis), label, str(path), [line])

    def read_input(self, path: Path | str) -> Iterator[Example]:
        roles = self.roles[:2]
        lines = numbered_lines(path, self.encoding)  # standard input can be read only once
        try:
            table = self._table(path, roles, lines)
        except UserError:  # two bare sentences on each line need none of the training files' columns
            table = self._table(path, [role._replace(chosen=None) for role in roles], lines)
            if table.headed or len(table.header) != 2:
                raise
        return (Example(tuple(pair), None, str(path), [line]) for line, pair in _rows(table))

    def _table(self, path: Path | str, roles: Sequence[Role], lines: Lines | None = None) -> Table:
        return Table(path, roles, self.encoding, self._layout, lines, sheet=self.sheet)

    def _layout(self, columns: Sequence[Sequence[str]]) -> list[str]:
        """Without a header, the premise comes before the hypothesis, and the label is first or last.

        The label's column has no more different values than the other end, and no longer ones.
        """
        sentences = ["premise", "hypothesis"]
        if len(columns) != 3:
            return sentences
        first = set(columns[0])
        last = set(columns[-1])
        more_values = len(last) - len(first)
        longer_values = max(map(len, last)) - max(map(len, first))
        if last <= logic.WORDS:  # Bowman's shortest formulas
            return ["label", *sentences]
        if more_values * longer_values < 0 or more_values == longer_values == 0:
            return list(SYNONYMS) if self.roles[2].chosen else []
        return ["label", *sentences] if more_values + longer_values > 0 else [*sentences, "label"]

    def as_source(self, given: Sequence[str]) -> tuple[str, ...]:
        pair = tuple(map(squeeze, given))
        require(not isinstance(given, str) and len(pair) == 2 and all(pair), "Each source is a pair of sentences.")
        return pair


def _rows(table: Table) -> Iterator[Row]:
    for line, cells in table:
        for role, cell in zip(table.roles, cells, strict=True):
            if not cell.strip():
                raise UserError(f"{table.path}, line {line}: the {role.name} is missing. Is {role.option} right?")
        yield line, list(map(squeeze, cells))


def are_formulas(examples: Sequence[Example]) -> bool:
    """Tell whether all the sentences are made of the words of logical formulas."""
    return all(logic.WORDS.issuperset(sentence.split()) for example in examples for sentence in example.source)
