"""Puzzles that are drawn from a seed. Each is a line of symbols, of which those with a question mark are asked.

    k3 v7 k1 v2 _ k1? _ k3?<TAB>v2 v7

The model reads the symbols without the marks, and is never shown an answer.
"""

import random
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from nextword import Example, ExampleData, Tokenizer, UserError
from nextword.data.base import Data
from nextword.data.cache import cached
from nextword.data.columns import Role
from nextword.data.records import Table
from nextword.data.text import read_lines, squeeze
from nextword.data.tokenizers import Word
from nextword.errors import require, require_positive
from nextword_plugins.sheets import idle_sheet

Drawn = tuple[list[str], list[str]]  # the symbols and the answers
ROLES = [
    Role("symbols", "the header", None, "symbols | puzzle, input, source", spelt=True),
    Role("answers", "the header", None, "answers | answer, output, target"),
]


class Puzzle(ExampleData):
    """Subclasses fill in `draw`. Training and validation are at one `length`, and the test also at its multiples."""

    file_options = (*Data.file_options, "sheet")

    def __init__(
        self,
        length: int = 16,
        longer: list[int] | None = None,
        draws: int = 32_000,
        held_out: int = 500,
        seed: int = 0,
        sheet: int | str | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            length: The number of symbols in a training puzzle.
            longer: Also test at these multiples of that length. By default 2 and 4.
            draws: How many puzzles to draw for training.
            held_out: How many for validation, and for each length of the test. None of them is trained on.
            seed: The puzzles' seed. They stay the same under every --seed_everything, so that runs can be compared.
            sheet: The sheet of an Excel workbook that has several, by name or counted from 1.
        """
        super().__init__(**kwargs)
        self.sheet = sheet
        require_positive(length=length, draws=draws, held_out=held_out)
        self.longer = sorted({2, 4} if longer is None else set(longer))
        require(all(factor > 1 for factor in self.longer), f"longer takes multiples above 1, not {longer}.")
        self.length = length
        self.draws = draws
        self.held_out = held_out
        self.seed = seed

    def draw(self, rng: random.Random, length: int) -> Drawn:
        """Draw one puzzle of this many symbols, and return its symbols and its answers."""
        raise UserError("Name your own puzzles with --data.path, or a kind to generate with --data, such as Recall.")

    @classmethod
    def example(cls, folder: Path) -> Self:
        if cls.draw is not Puzzle.draw:
            return cls(draws=24, held_out=4)
        (folder / "train.tsv").write_text("".join(f"{'a ' * n}b? a?\t{n % 2} {n % 3}\n" for n in [*range(6)] * 4))
        return cls(path=folder)

    def idle_options(self, command: str) -> dict[str, str]:
        drawing = ["length", "longer", "draws", "held_out", "seed"]
        idle = dict.fromkeys(drawing if self.path else [], "the puzzles come from --data.path")
        return idle | idle_sheet(self, command)

    def locate(self) -> Path:
        if self.path:
            return super().locate()
        splits = {name: "".join(lines) for name, lines in self._draw_splits().items()}

        def fill(folder: Path) -> None:
            for name, text in splits.items():
                (folder / f"{name}.tsv").write_text("symbols\tanswers\n" + text, "utf-8")

        return cached("puzzles", splits, fill)  # keyed by content, since a plugin's `draw` may change at any time

    def _draw_splits(self) -> dict[str, list[str]]:
        """Draw each split's lines. No held-out puzzle is among those for training."""

        def lines(name: str, length: int, count: int) -> list[str]:
            rng = random.Random(f"{self.seed} {name} {length}")
            return ["\t".join(map(" ".join, self.draw(rng, length))) + "\n" for _ in range(count)]

        test = [line for factor in (1, *self.longer) for line in lines("test", factor * self.length, self.held_out)]
        valid = lines("valid", self.length, self.held_out)
        held_out = {*test, *valid}
        train = [line for line in lines("train", self.length, self.draws) if line not in held_out]
        require(
            len(train) >= self.draws / 2,
            f"There are too few puzzles of length {self.length} to hold {self.held_out:,} out. "
            "Raise --data.length, or lower --data.held_out.",
        )
        return {"train": train, "valid": valid, "test": test}

    def alphabet(self) -> list[Example]:
        """Return the examples that define the symbols and the answers.

        Of drawn puzzles these are all splits, since a small training set need not show every symbol.
        """
        splits = ["train"] if self.path else self.files
        return [example for name in splits for example in self.in_files(name)]

    @cached_property
    def tokenizer(self) -> Tokenizer:
        text = "".join(unmarked(example.source) + "\n" for example in self.alphabet())
        return Word.learn(lambda: [text], None, 1)

    def read(self, path: Path) -> Iterator[Example]:
        table = Table(path, ROLES, self.encoding, lambda columns: ["symbols", "answers"], sheet=self.sheet)
        for line, (symbols, answers) in table:
            yield Example(squeeze(symbols), squeeze(answers), str(path), [line])

    def read_input(self, path: Path | str) -> Iterator[Example]:
        for number, line in enumerate(read_lines(path, self.encoding), 1):
            symbols = squeeze(line.partition("\t")[0])
            is_header = number == 1 and symbols == "symbols"
            if symbols and not is_header:
                yield Example(symbols, None, str(path), [number])


def unmarked(symbols: str) -> str:
    """Remove the question mark from the end of each symbol."""
    return f"{symbols} ".replace("? ", " ")[:-1]
