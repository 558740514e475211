"""Examples that each have a right answer, and their batches."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from nextword.data import overlap
from nextword.data.batches import Batch, Plan

Encoding = Mapping[str, np.ndarray]
"""An example as ids: "targets" [T], and under other names the inputs that they depend on, each [length,...]."""


class Example(NamedTuple):
    """What a model is given, the right answer, and where the two were read."""

    source: Any  # what the model is given: a sentence, its words, a pair of sentences
    target: Any = None  # the right answer, where that is known
    file: str = "input"
    lines: Sequence[int] = (1,)  # the line that it is on, or the line of each of its targets

    def place(self, target: int = 0) -> str:
        """Return the file and line of one of its targets, for an error message."""
        return f"{self.file}, line {self.lines[min(target, len(self.lines) - 1)]}"


@dataclass
class Examples:
    """A split of examples, raw and encoded. Its length is its number of targets."""

    raw: Sequence[Example]
    encoded: Sequence[Encoding]
    bos: int
    fingerprint: str = ""
    sketch: np.ndarray = field(default_factory=lambda: overlap.EMPTY)  # of its sources; see `overlap`

    def __post_init__(self) -> None:
        self.lengths = np.array([len(encoding["targets"]) for encoding in self.encoded], np.int64)  # targets only
        self.starts = self.lengths.cumsum() - self.lengths
        self.sizes = np.array([sum(map(len, encoding.values())) for encoding in self.encoded])  # with the inputs

    def __len__(self) -> int:
        return int(self.lengths.sum())

    def batch(self, rows: Sequence[int]) -> Batch:
        """Build a batch of these examples. With no rows, it is one row without targets, for an idle process."""
        chosen = [self.encoded[row] for row in rows or [0]]
        given = {name: _padded([encoding[name] for encoding in chosen]) for name in chosen[0] if name != "targets"}
        batch = Batch.of([encoding["targets"] for encoding in chosen], self.bos)
        if not rows:
            return replace(batch, mask=torch.zeros_like(batch.mask), given=given)
        positions = torch.from_numpy(self.starts[rows])[:, None] + torch.arange(batch.mask.size(1))
        return replace(batch, positions=positions * batch.mask, given=given, examples=list(rows))


def _padded(rows: list[np.ndarray]) -> torch.Tensor:
    """Stack arrays of different lengths, padded with -1."""
    padded = np.full((len(rows), max(map(len, rows)), *rows[0].shape[1:]), -1, np.int64)
    for index, row in enumerate(rows):
        padded[index, : len(row)] = row
    return torch.from_numpy(padded)


class Bucket(NamedTuple):
    """The examples of one batch."""

    rows: list[int]
    size: int  # targets, over all processes


@dataclass
class ExampleBatches(Plan):
    """Batches of examples that have similar lengths.

    A batch has `rows` examples on average, and more where they are short, so that all updates weigh the same.
    """

    split: Examples = field(repr=False)
    rows: int
    rank: int = 0
    processes: int = 1
    seed: int | None = None

    def plan(self, epoch: int) -> list[Bucket]:
        lengths = self.split.lengths
        generator = np.random.default_rng([self.seed or 0, epoch])
        # Sort by the number of targets, then by the total size. Noise on the size keeps a batch's examples varied.
        noisy_sizes = self.split.sizes * generator.uniform(0.8, 1.25, len(lengths))
        order = np.lexsort((noisy_sizes, lengths))
        # Cut that order into batches with about equally many targets.
        costs = lengths[order].clip(1)
        batch_count = math.ceil(len(order) / (self.rows * self.processes))
        batch_numbers = (costs.cumsum() - costs) * batch_count // costs.sum()
        buckets = np.split(order, np.flatnonzero(np.diff(batch_numbers)) + 1)
        if self.seed is not None:
            buckets = [buckets[index] for index in generator.permutation(len(buckets))]
        return [Bucket(rows.tolist(), int(lengths[rows].sum())) for rows in buckets]

    def load(self, bucket: Bucket) -> Batch:
        return self.split.batch(bucket.rows[self.rank :: self.processes])
