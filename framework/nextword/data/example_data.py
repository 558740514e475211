"""The LightningDataModule for tasks that learn from examples."""

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from nextword.data import overlap
from nextword.data.base import Data
from nextword.data.corpus import find_files
from nextword.data.examples import Encoding, Example, ExampleBatches, Examples
from nextword.data.formats import SplitFiles
from nextword.data.text import squeeze
from nextword.data.tokenizers import short_hash
from nextword.errors import require
from nextword.types import Config

HELD_OUT = 10  # a split that is cut from the training examples gets one in this many


class ExampleData(Data):
    """Examples that are held in memory and read whole. A subclass implements `tokenizer`, `read` and `read_input`."""

    segment = sys.maxsize
    file_options: tuple[str, ...] = (*Data.file_options, "column", "format")
    encode: Callable[[Example], Encoding]  # the task's `encode`, set by `Supervised.attach`

    def __init__(
        self,
        path: str | Path | None = None,
        batch_size: int = 32,
        encoding: str | None = None,
        hold_out: Literal["distinct", "any"] = "distinct",
        allow_seen: bool = False,
        allow_unknown: bool = False,
    ) -> None:
        """
        Args:
            path: A folder whose file names say train, valid (or dev) and test, or one file, which is split.
            batch_size: Examples per device, on average. A batch of short ones has more.
            encoding: The files' encoding, where that is not UTF-8 or UTF-16.
            hold_out: Without a validation file, whether examples with the same input go into one split (distinct),
                or each is drawn by itself (any).
            allow_seen: Measure a trained model on new files although it was trained on much of them.
            allow_unknown: Train on with --init_from although its vocabulary lacks many of the words.
        """
        super().__init__(path, batch_size, encoding, allow_seen, allow_unknown)
        self.hold_out = hold_out
        self._file_examples: dict[str, list[Example]] = {}
        self._splits: dict[str, Examples] = {}

    @classmethod
    def example(cls, folder: Path) -> Self:
        """Write about twenty examples into `folder` for `nextword.testing`, and return an instance that reads them."""
        raise NotImplementedError(f"{cls.__name__}.example must write some examples for the checks.")

    def read(self, path: Path) -> Iterable[Example]:
        """Read the examples of one file, with their right answers."""
        raise NotImplementedError

    def read_input(self, path: Path | str) -> Iterable[Example]:
        """Read the input of `nextword predict`, which has no answers. "-" is standard input."""
        raise NotImplementedError

    def as_source(self, given: Any) -> Any:
        """Convert one input of `Model.predict` into the form that `read` gives to `Example.source`."""
        return squeeze(given)

    def read_split(self, name: str) -> list[Example]:
        """Read all the files of one split."""
        return [example for path in self.files[name] for example in self.read(path)]

    def find(self, folder: Path) -> SplitFiles:
        """Return the files of each split in a folder."""
        return find_files(folder)

    @cached_property
    def files(self) -> SplitFiles:
        if self.location.is_dir():
            return self.find(self.location)
        names = ["valid", "test"] if self.is_new_file() else ["train"]
        return dict.fromkeys(names, (self.location,))

    def in_files(self, name: str) -> list[Example]:
        """Return the examples in a split's files, before any are held out."""
        require(name in self.files, f"{self.path} has no file with {name} in its name.")
        if name not in self._file_examples:
            self._file_examples[name] = self.read_split(name)
            require(self._file_examples[name], f"{self.files[name][0]} holds no examples.")
        return self._file_examples[name]

    def examples(self, name: str) -> list[Example]:
        """Return the examples of "train", "valid" or "test". Without a valid file, some of training's are held out."""
        holds_out = "train" in self.files and "valid" not in self.files
        if holds_out and (name == "train" or name not in self.files):
            return self._divided[name]
        return self.in_files(name)

    @cached_property
    def _divided(self) -> dict[str, list[Example]]:
        """The training files' examples, divided between "train" and the splits that have no file.

        The held-out ones are a random sample, because files are often sorted by label or length. The sample is the
        same under every seed.
        """
        examples = self.in_files("train")
        missing = [name for name in ("valid", "test") if name not in self.files]
        require(
            len(examples) > len(missing),
            f"{self.path} was read as {len(examples)} example(s), too few to hold some out.",
        )
        numbers: dict[str, int] = {}
        groups = [numbers.setdefault(repr(example.source), len(numbers)) for example in examples]  # equal for copies
        if self.hold_out == "any" or len(numbers) < HELD_OUT:  # a few inputs have no tenth that is new
            groups = list(range(len(examples)))
        order = np.random.RandomState(0).permutation(max(groups) + 1)
        size = max(1, len(order) // HELD_OUT)
        samples = np.split(order, size * np.arange(1, len(missing) + 1))
        return {
            name: list(compress(examples, np.isin(groups, sample)))
            for name, sample in zip([*missing, "train"], samples, strict=True)
        }

    def protocol(self, name: str) -> Config:
        return {"held_out": None if name in self.files else f"{1 / HELD_OUT:.0%}, {self.hold_out}"}

    def split(self, name: str) -> Examples:
        if name not in self._splits:
            self._splits[name] = self.encoded(self.examples(name))
        return self._splits[name]

    def encoded(self, examples: Sequence[Example]) -> Examples:
        """Encode examples with the task's `encode`."""
        fingerprint = short_hash([(example.source, example.target) for example in examples])
        sources = (
            example.source if isinstance(example.source, str) else " ".join(map(str, example.source))
            for example in examples
        )
        sketch = overlap.sketch(overlap.of_texts(sources))
        return Examples(examples, list(map(self.encode, examples)), self.tokenizer.bos, fingerprint, sketch)

    def training_batches(self, rank: int, processes: int, seed: int) -> ExampleBatches:
        return ExampleBatches(self.split("train"), self.batch_size, rank, processes, seed)

    def evaluation_batches(self, name: str, rank: int = 0, processes: int = 1, fitting: bool = False) -> ExampleBatches:
        return ExampleBatches(self.split(name), self.batch_size, rank, processes)
