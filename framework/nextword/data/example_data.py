"""The LightningDataModule for tasks that learn from examples."""

import hashlib
import json
import logging
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from nextword.data import overlap
from nextword.data.base import Data
from nextword.data.corpus import find_files
from nextword.data.examples import Encoding, Example, ExampleBatches, Examples
from nextword.data.text import squeeze
from nextword.errors import require, require_positive

log = logging.getLogger(__name__)

HELD_OUT = 10  # a split that is cut from the training examples gets one in this many


class ExampleData(Data):
    """Examples that are held in memory and read whole. Subclasses fill in `tokenizer`, `read` and `read_input`."""

    segment = sys.maxsize
    file_options: tuple[str, ...] = ("encoding", "column", "format")
    encode: Callable[[Example], Encoding]  # the task's

    def __init__(self, path: str | Path | None = None, batch_size: int = 32, encoding: str | None = None) -> None:
        """
        Args:
            path: A folder whose file names say train, valid (or dev) and test, or one file, which is split.
            batch_size: Examples per device, on average. A batch of short ones has more.
            encoding: The files' encoding, where that is not UTF-8 or UTF-16.
        """
        require_positive(batch_size=batch_size)
        super().__init__(path, batch_size, encoding)
        self._read: dict[str, list[Example]] = {}
        self._splits: dict[str, Examples] = {}

    @classmethod
    def example(cls, folder: Path) -> Self:
        """An instance with some twenty examples, for `nextword.testing`. Its files go into `folder`."""
        raise NotImplementedError(f"{cls.__name__}.example must write some examples for the checks.")

    def read(self, path: Path) -> Iterable[Example]:
        """The examples of one file, with their answers."""
        raise NotImplementedError

    def read_input(self, path: Path | str) -> Iterable[Example]:
        """What `predict` is asked. "-" is standard input."""
        raise NotImplementedError

    def as_source(self, given: Any) -> Any:
        """What `Model.predict` is given for one example, in the form that `read` gives."""
        return squeeze(given)

    def read_split(self, name: str) -> list[Example]:
        """All that the files of one split hold."""
        return [example for path in self.files[name] for example in self.read(path)]

    def find(self, folder: Path) -> dict[str, tuple[Path, ...]]:
        """The files of each split."""
        return find_files(folder)

    @cached_property
    def files(self) -> dict[str, tuple[Path, ...]]:
        if self.location.is_dir():
            return self.find(self.location)
        return dict.fromkeys(["valid", "test"] if self.is_new_file() else ["train"], (self.location,))

    def in_files(self, name: str) -> list[Example]:
        """A split's examples before any are held out."""
        require(name in self.files, f"{self.path} has no file with {name} in its name.")
        if name not in self._read:
            self._read[name] = self.read_split(name)
            require(self._read[name], f"{self.files[name][0]} holds no examples.")
        return self._read[name]

    def examples(self, name: str) -> list[Example]:
        """The examples of "train", "valid" or "test"."""
        cut = "train" in self.files and "valid" not in self.files and (name == "train" or name not in self.files)
        return self._held_out[name] if cut else self.in_files(name)

    @cached_property
    def _held_out(self) -> dict[str, list[Example]]:
        """Drawn from all over, since files are often sorted by label or length, and the same under every seed."""
        examples, missing = self.in_files("train"), [name for name in ("valid", "test") if name not in self.files]
        require(
            len(examples) > len(missing),
            f"{self.path} was read as {len(examples)} example(s), too few to hold some out.",
        )
        share = max(1, len(examples) // HELD_OUT)
        purposes = ", and as many for ".join(missing)
        log.info(f"Holding out {share:,} of the {len(examples):,} training examples for {purposes}.")
        parts = np.split(np.random.RandomState(0).permutation(len(examples)), share * np.arange(1, len(missing) + 1))
        return {
            name: [examples[i] for i in sorted(rows)] for name, rows in zip([*missing, "train"], parts, strict=True)
        }

    def split(self, name: str) -> Examples:
        if name not in self._splits:
            self._splits[name] = self.encoded(self.examples(name))
        return self._splits[name]

    def encoded(self, examples: Sequence[Example]) -> Examples:
        fingerprint = hashlib.sha256(json.dumps([example[:2] for example in examples]).encode()).hexdigest()[:16]
        sources = (e.source if isinstance(e.source, str) else " ".join(map(str, e.source)) for e in examples)
        sketch = overlap.sketch(overlap.of_texts(sources))
        return Examples(examples, list(map(self.encode, examples)), self.tokenizer.bos, fingerprint, sketch)

    def training_batches(self, rank: int, processes: int, seed: int) -> ExampleBatches:
        return ExampleBatches(self.split("train"), self.batch_size, rank, processes, seed)

    def evaluation_batches(self, name: str, rank: int = 0, processes: int = 1, fitting: bool = False) -> ExampleBatches:
        return ExampleBatches(self.split(name), self.batch_size, rank, processes)
