"""Cuts a tokenized text into batches, so that every token is a target exactly once.

A *group* is a set of rows that are read side by side: the streams of a text, or sentences of similar
length. Each group is cut along time into segments, and the model's state runs on between them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from nextword.data.cache import Split


@dataclass
class Batch:
    """B rows of T targets each, with what they are predicted from."""

    inputs: Tensor  # [B,T]
    targets: Tensor  # [B,T]
    mask: Tensor  # [B,T]: false on the padding after a row's end
    positions: Tensor  # [B,T]: where each target stands in its split
    places: Tensor  # [size]: where the real targets are, in a flattened [B,T]
    fresh: bool = True  # whether the rows begin here, or continue the previous batch
    weight: float = 1.0  # of its mean loss, against other batches and processes in the same update
    shared_size: int = 0  # in training, its targets on all processes together
    given: dict[str, Tensor] = field(default_factory=dict)  # ids that the rows depend on, such as a source; -1 pads
    examples: list[int] = field(default_factory=list)  # which example each row is, where the data has examples

    @classmethod
    def of(cls, rows: Sequence[Sequence[int] | np.ndarray], bos: int) -> Self:
        """Make a batch whose rows predict the given ids. Each row is read from the id `bos`, which also pads it."""
        targets = torch.nn.utils.rnn.pad_sequence([torch.as_tensor(row).long() for row in rows], True, bos)
        mask = torch.arange(targets.size(1)) < torch.tensor([len(row) for row in rows])[:, None]
        inputs = torch.nn.functional.pad(targets, (1, 0), value=bos)[:, :-1]
        return cls(inputs, targets, mask, mask.flatten().cumsum(0).view_as(mask) - 1, mask.flatten().nonzero()[:, 0])

    @property
    def size(self) -> int:
        """The number of real targets."""
        return len(self.places)

    def real(self, values: Tensor) -> Tensor:
        """[B,T,...] -> [size,...], without the padding. Indexing by the mask would make the host wait for a GPU."""
        values = values.flatten(0, 1)
        return values if self.size == len(values) else values.index_select(0, self.places)

    def spread(self, values: Tensor) -> Tensor:
        """[size] -> [B,T], with zeros on the padding."""
        if self.size < self.mask.numel():
            values = values.new_zeros(self.mask.numel()).index_copy(0, self.places, values)
        return values.view(self.mask.shape)

    def to(self, device: torch.device, **options: Any) -> Self:
        options.setdefault("non_blocking", torch.device(device).type != "cpu")  # which Lightning tells only a tensor
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        moved: dict[str, Any] = {name: value.to(device, **options) for name, value in tensors.items()}
        return replace(self, **moved, given={name: ids.to(device, **options) for name, ids in self.given.items()})


class Group(NamedTuple):
    starts: np.ndarray  # [rows]
    lengths: np.ndarray  # [rows]


class Segment(NamedTuple):
    group: Group
    offset: int
    length: int

    @property
    def size(self) -> int:
        """Real targets, over all processes."""
        return int((self.group.lengths - self.offset).clip(0, self.length).sum())


def stream_groups(split: Split, streams: int) -> list[Group]:
    """One group of contiguous streams whose lengths differ by at most one."""
    streams = min(streams, len(split))
    borders = np.arange(streams + 1) * len(split) // streams
    return [Group(borders[:-1], np.diff(borders))]


def sentence_groups(split: Split, rows: int, segment: int) -> list[Group]:
    """Lines or documents of similar length, about `rows * segment` tokens at a time, so that updates weigh alike."""
    starts = split.line_starts() if split.documents is None else split.documents
    lengths = np.diff(starts, append=len(split))
    order = np.lexsort((np.random.default_rng(0).random(len(starts)), -lengths))
    groups, done = [], 0
    while done < len(order):
        lines = order[done : done + rows * segment // min(lengths[order[done]], segment)]
        groups.append(Group(starts[lines], lengths[lines]))
        done += len(lines)
    return groups


Cut = Callable[[int, int, int], list[int]]
"""(a group's length, the segment setting, the epoch) -> segment lengths, equally many in every epoch."""


def fixed_cut(length: int, segment: int, epoch: int) -> list[int]:
    whole, rest = divmod(length, segment)
    return [segment] * whole + [rest] * (rest > 0)


def balanced_cut(length: int, segment: int, epoch: int) -> list[int]:
    """Shares a short last segment with the one before, so that no update rests on a handful of tokens."""
    lengths = fixed_cut(length, segment, epoch)
    if len(lengths) > 1 and lengths[-1] < segment / 2:
        both = segment + lengths[-1]
        lengths[-2:] = both - both // 2, both // 2
    return lengths


class Plan(ABC):
    """One process's share of each batch. Every process gets equally many batches, empty ones if need be."""

    seed: int | None  # gives each epoch another order

    @abstractmethod
    def plan(self, epoch: int) -> list[Any]:
        """An entry for each batch, whose `size` counts the targets of all processes. Each epoch has equally many."""

    @abstractmethod
    def load(self, entry: Any, /) -> Batch: ...

    @cached_property
    def _count(self) -> int:
        return len(self.plan(0))

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Batch]:
        return map(self.load, self.plan(0))


@dataclass
class Batches(Plan):
    """Segments of running text."""

    split: Split
    groups: list[Group] = field(repr=False)
    segment: int
    rank: int = 0
    processes: int = 1
    cut: Cut = fixed_cut
    seed: int | None = None
    shift: bool = False  # begin each epoch at another place, and go round the text's end

    def plan(self, epoch: int) -> list[Segment]:
        if not self.shift:
            return self.segments(self.groups, epoch)
        first = np.random.default_rng([self.seed or 0, epoch]).integers(len(self.split))
        return self.segments([Group(starts + first, lengths) for starts, lengths in self.groups], epoch)

    def segments(self, groups: list[Group], epoch: int) -> list[Segment]:
        order = np.arange(len(groups))
        if self.seed is not None:
            np.random.default_rng([self.seed, epoch]).shuffle(order)
        segments = []
        for group in (groups[index] for index in order):
            offset = 0
            for length in self.cut(int(group.lengths.max()), self.segment, epoch):
                segments.append(Segment(group, offset, length))
                offset += length
        return segments

    def load(self, segment: Segment) -> Batch:
        starts, lengths = (rows[self.rank :: self.processes] for rows in segment.group)
        if not len(starts):
            starts = lengths = np.zeros(1, np.int64)
        time = segment.offset + np.arange(segment.length)
        mask = time < lengths[:, None]
        positions = np.where(mask, (starts[:, None] + time) % len(self.split), 0)
        inputs = np.where(positions > 0, self.split.tokens[positions - 1], self.split.eos)
        if segment.offset == 0:  # a row that begins with a line is read from <bos>
            inputs[inputs[:, 0] == self.split.eos, 0] = self.split.bos
            if (documents := self.split.documents) is not None:  # however the one before it ends
                inputs[documents[documents.searchsorted(starts, "right") - 1] == starts, 0] = self.split.bos
        return Batch(
            inputs=torch.from_numpy(inputs).long(),
            targets=torch.tensor(self.split.tokens[positions], dtype=torch.long),
            mask=torch.from_numpy(mask),
            positions=torch.from_numpy(positions),
            places=torch.from_numpy(np.flatnonzero(mask)),
            fresh=segment.offset == 0,
        )
