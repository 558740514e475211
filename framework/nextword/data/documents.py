"""Training batches of documents, in which no state crosses a border and little is padding.

A model's state cannot be reset for one row alone, so the rows of a group begin together. They are the longest
documents that are left. One that would outlast the others is cut, as a stream is, and its rest joins a later group.
"""

import heapq
from dataclasses import dataclass

import numpy as np

from nextword.data.batches import Batches, Group, Segment

PADDING = 0.02  # the share of a group that may be
Piece = tuple[int, int]  # minus its length, so that a heap gives the longest; and its start


def packed_groups(starts: np.ndarray, total: int, rows: int, segment: int) -> list[Group]:
    """Groups of `rows` rows, or of more where those are shorter than a segment, and so are never cut."""
    heap = sorted(zip((-np.diff(starts, append=total)).tolist(), starts.tolist(), strict=True))
    groups = []
    while heap:
        length = -heap[0][0]
        longest = [heapq.heappop(heap) for _ in range(min(len(heap), rows * segment // min(length, segment)))]
        taken, left = _fill(longest, len(longest), length)
        while length > segment and sum(size for _, size in taken) < (1 - PADDING) * rows * length:
            length = max(segment, int(length * (1 - PADDING / 2)))
            taken, left = _fill(longest, rows, length)
        for piece in left:
            heapq.heappush(heap, piece)
        groups.append(Group(*np.array(taken).T))
    return groups


def _fill(pieces: list[Piece], rows: int, length: int) -> tuple[list[tuple[int, int]], list[Piece]]:
    """The start and size of up to `rows` rows of at most `length`, and the pieces that are left."""
    left, taken = list(pieces), list[tuple[int, int]]()
    while left and len(taken) < rows:
        negative, start = heapq.heappop(left)
        taken.append((start, min(length, -negative)))
        if -negative > length:
            heapq.heappush(left, (negative + length, start + length))
    return taken, left


@dataclass
class Shuffled(Batches):
    """Besides the groups' order, each epoch draws which of the equally long rows meet in one."""

    def plan(self, epoch: int) -> list[Segment]:
        starts, lengths = (np.concatenate(parts) for parts in zip(*self.groups, strict=True))
        luck = np.random.default_rng([self.seed or 0, epoch, 1]).random(len(starts))
        starts[np.argsort(lengths, kind="stable")] = starts[np.lexsort((luck, lengths))]
        shares = np.split(starts, np.cumsum([len(group.starts) for group in self.groups])[:-1])
        return self.segments([Group(own, old.lengths) for own, old in zip(shares, self.groups, strict=True)], epoch)
