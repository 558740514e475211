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
from torch import Tensor, nn

from nextword.data.cache import Split


@dataclass
class Batch:
    """B rows of T targets each, with the inputs that they are predicted from."""

    inputs: Tensor  # [B,T]
    targets: Tensor  # [B,T]
    mask: Tensor  # [B,T]: which targets count. It is false on the padding after a row's end
    positions: Tensor  # [B,T]: each target's index in its split
    places: Tensor = field(default_factory=Tensor)  # [size]: where the mask is true, in a flattened [B,T]
    fresh: bool = True  # whether the rows begin here, or continue the previous batch
    weight: float = 1.0  # the factor on its mean loss, relative to the other batches and processes in one update
    shared_size: int = 0  # in training, the number of targets in this batch over all processes
    given: dict[str, Tensor] = field(default_factory=dict)  # ids that the rows depend on, such as a source; -1 pads
    examples: list[int] = field(default_factory=list)  # which example each row is, where the data has examples
    places_of: Tensor | None = field(default=None, repr=False)  # the mask that `places` was found in

    def __post_init__(self) -> None:
        if self.places_of is not self.mask:  # so that `dataclasses.replace(batch, mask=...)` is all that it takes
            self.places = self.mask.flatten().nonzero()[:, 0]
            self.places_of = self.mask

    @classmethod
    def of(cls, rows: Sequence[Sequence[int] | np.ndarray], bos: int) -> Self:
        """Make a batch whose rows predict the given ids. Each row's first input is `bos`, which is also the padding."""
        tensors = [torch.as_tensor(row).long() for row in rows]
        targets = nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=bos)
        lengths = torch.tensor([len(row) for row in rows])
        mask = torch.arange(targets.size(1)) < lengths[:, None]
        inputs = nn.functional.pad(targets, (1, 0), value=bos)[:, :-1]
        positions = mask.flatten().cumsum(0).view_as(mask) - 1
        return cls(inputs, targets, mask, positions)

    @property
    def size(self) -> int:
        """The number of targets that count."""
        return len(self.places)

    def real(self, values: Tensor) -> Tensor:
        """Keep what counts: [B,T,...] -> [size,...]. Indexing by the mask would make the host wait for a GPU."""
        values = values.flatten(0, 1)
        return values if self.size == len(values) else values.index_select(0, self.places)

    def spread(self, values: Tensor) -> Tensor:
        """Undo `real`: [size] -> [B,T], with zeros outside the mask."""
        if self.size < self.mask.numel():
            values = values.new_zeros(self.mask.numel()).index_copy(0, self.places, values)
        return values.view(self.mask.shape)

    def to(self, device: torch.device, **options: Any) -> Self:
        options.setdefault("non_blocking", torch.device(device).type != "cpu")  # Lightning passes it only to tensors
        batch = replace(self, given={name: ids.to(device, **options) for name, ids in self.given.items()})
        for name, value in vars(self).items():
            if isinstance(value, Tensor) and name != "places_of":
                setattr(batch, name, value.to(device, **options))
        batch.places_of = batch.mask
        return batch


class Group(NamedTuple):
    """Rows that are read side by side, each a range of the split's tokens."""

    starts: np.ndarray  # [rows]
    lengths: np.ndarray  # [rows]


class Segment(NamedTuple):
    """One batch: `length` tokens of each row in a group, from `offset` on."""

    group: Group
    offset: int
    length: int
    epoch: int = 0

    @property
    def size(self) -> int:
        """The number of real targets, over all processes."""
        return int((self.group.lengths - self.offset).clip(0, self.length).sum())


def stream_groups(split: Split, streams: int) -> list[Group]:
    """Return one group of contiguous streams whose lengths differ by at most one."""
    streams = min(streams, len(split))
    borders = np.arange(streams + 1) * len(split) // streams
    return [Group(borders[:-1], np.diff(borders))]


def sentence_groups(split: Split, rows: int, segment: int) -> list[Group]:
    """Group lines or documents of similar length. Each batch has about `rows * segment` tokens, so all weigh alike."""
    starts = split.line_starts() if split.documents is None else split.documents
    lengths = np.diff(starts, append=len(split))
    tie_breaks = np.random.default_rng(0).random(len(starts))
    remaining = np.lexsort((tie_breaks, -lengths))  # longest first
    groups = []
    while len(remaining):
        count = rows * segment // min(lengths[remaining[0]], segment)
        lines = remaining[:count]
        remaining = remaining[count:]
        groups.append(Group(starts[lines], lengths[lines]))
    return groups


Cut = Callable[[int, int, int], list[int]]
"""Maps (a group's length, the segment option, the epoch) to segment lengths. Every epoch must get equally many."""


def fixed_cut(length: int, segment: int, epoch: int) -> list[int]:
    """Cut into full segments, and a shorter last one for what remains."""
    return [min(segment, length - start) for start in range(0, length, segment)]


def balanced_cut(length: int, segment: int, epoch: int) -> list[int]:
    """Like `fixed_cut`, but even out a short last segment with the one before, so that no update has few tokens."""
    lengths = fixed_cut(length, segment, epoch)
    if len(lengths) > 1 and lengths[-1] < segment / 2:
        both = segment + lengths[-1]
        lengths[-2:] = both - both // 2, both // 2
    return lengths


class Plan(ABC):
    """Plans and loads one process's share of each batch. All processes get equally many batches, if need be empty."""

    seed: int | None  # with a seed, each epoch is shuffled differently

    @abstractmethod
    def plan(self, epoch: int) -> list[Any]:
        """Return an entry for each batch, equally many in every epoch. Its `size` counts all processes' targets."""

    @abstractmethod
    def load(self, entry: Any, /) -> Batch:
        """Build this process's rows of the batch that a plan's entry describes."""

    @cached_property
    def _count(self) -> int:
        return len(self.plan(0))

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Batch]:
        return map(self.load, self.plan(0))


@dataclass
class Batches(Plan):
    """The batches of running text: each group in turn, cut into segments."""

    split: Split
    groups: list[Group] = field(repr=False)
    segment: int
    rank: int = 0
    processes: int = 1
    cut: Cut = fixed_cut
    seed: int | None = None
    shift: bool = False  # begin each epoch at a random token, and wrap around the text's end

    def plan(self, epoch: int) -> list[Segment]:
        groups = self.epoch_groups(epoch)
        if self.seed is not None:
            order = np.random.default_rng([self.seed, epoch]).permutation(len(groups))
            groups = [groups[index] for index in order]
        segments = []
        for group in groups:
            offset = 0
            for length in self.cut(int(group.lengths.max()), self.segment, epoch):
                segments.append(Segment(group, offset, length, epoch))
                offset += length
        return segments

    def epoch_groups(self, epoch: int) -> list[Group]:
        """Return the groups of this epoch, before their order is shuffled."""
        if not self.shift:
            return self.groups
        shift = np.random.default_rng([self.seed or 0, epoch]).integers(len(self.split))
        return [Group(starts + shift, lengths) for starts, lengths in self.groups]

    def locate(self, places: np.ndarray, epoch: int) -> np.ndarray:
        """Return the index in the split of the token at each place of this epoch's text."""
        return places

    def load(self, segment: Segment) -> Batch:
        split = self.split
        starts = segment.group.starts[self.rank :: self.processes]  # [B]
        lengths = segment.group.lengths[self.rank :: self.processes]  # [B]
        if not len(starts):  # this process has no row, so it gets one that is all padding
            starts = lengths = np.zeros(1, np.int64)
        time = segment.offset + np.arange(segment.length)  # [T]
        mask = time < lengths[:, None]  # [B,T]
        places = np.where(mask, (starts[:, None] + time) % len(split), 0)  # [B,T]
        positions = self.locate(places, segment.epoch)
        inputs = np.where(places > 0, split.tokens[self.locate(places - 1, segment.epoch)], split.eos)  # [B,T]
        fresh = segment.offset == 0
        if fresh:
            # A row that begins a line has <bos> as its first input. So has one that begins a document, however the
            # previous document ends.
            inputs[inputs[:, 0] == split.eos, 0] = split.bos
            if split.documents is not None:
                document = split.documents.searchsorted(positions[:, 0], "right") - 1
                inputs[split.documents[document] == positions[:, 0], 0] = split.bos
        return Batch(
            inputs=torch.from_numpy(inputs).long(),
            targets=torch.tensor(split.tokens[positions], dtype=torch.long),
            mask=torch.from_numpy(mask),
            positions=torch.from_numpy(positions),
            fresh=fresh,
        )
