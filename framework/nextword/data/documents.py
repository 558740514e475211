"""Training batches of documents: `ShuffledStreams` joins them, and `DocumentBatches` keeps them apart.

The latter has little padding, and no state passes from one document to the next. A model's state cannot be reset
for one row alone, so the rows of a group begin together. They are the longest documents that are left. One that is
much longer than the others is cut, and its remainder joins a later group.
"""

import heapq

import numpy as np

from nextword.data.batches import Batches, Group

MAX_PADDING = 0.02  # the fraction of a group that may be padding
Row = tuple[int, int]  # (start, size)
Piece = tuple[int, int]  # (minus its length, its start), so that a heap gives the longest first


def packed_groups(starts: np.ndarray, total: int, rows: int, segment: int) -> list[Group]:
    """Pack documents into groups of `rows` rows. Documents shorter than a segment are never cut, and get more rows."""
    lengths = np.diff(starts, append=total)
    heap = sorted(zip((-lengths).tolist(), starts.tolist(), strict=True))
    groups = []
    while heap:
        length = -heap[0][0]
        count = min(len(heap), rows * segment // min(length, segment))
        longest = [heapq.heappop(heap) for _ in range(count)]
        taken, left = _fill(longest, count, length)
        # Shorten the rows until they are nearly full.
        while length > segment and sum(size for _, size in taken) < (1 - MAX_PADDING) * rows * length:
            length = max(segment, int(length * (1 - MAX_PADDING / 2)))
            taken, left = _fill(longest, rows, length)
        for piece in left:
            heapq.heappush(heap, piece)
        groups.append(Group(*np.array(taken).T))
    return groups


def _fill(pieces: list[Piece], rows: int, length: int) -> tuple[list[Row], list[Piece]]:
    """Cut up to `rows` rows of at most `length` from the pieces. Return the rows and the pieces that are left."""
    left = list(pieces)
    taken: list[Row] = []
    while left and len(taken) < rows:
        negated_size, start = heapq.heappop(left)
        size = -negated_size
        taken.append((start, min(length, size)))
        if size > length:
            heapq.heappush(left, (length - size, start + length))
    return taken, left


class DocumentBatches(Batches):
    """Batches whose rows of equal length are dealt out to the groups anew in each epoch."""

    def epoch_groups(self, epoch: int) -> list[Group]:
        starts, lengths = np.concatenate(self.groups, axis=1)  # of all rows
        tie_breaks = np.random.default_rng([self.seed or 0, epoch, 1]).random(len(starts))
        starts[np.argsort(lengths, kind="stable")] = starts[np.lexsort((tie_breaks, lengths))]
        borders = np.cumsum([len(group.starts) for group in self.groups])[:-1]
        return list(map(Group, np.split(starts, borders), np.split(lengths, borders)))


class ShuffledStreams(Batches):
    """Streams through all the documents, which are joined in a new order in each epoch."""

    _order: tuple[object, np.ndarray, np.ndarray] = (None, np.zeros(0), np.zeros(0))

    def pieces(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the starts and the lengths of the stretches that make this epoch's text, in any order."""
        assert self.split.documents is not None
        return self.split.documents, np.diff(self.split.documents, append=len(self.split))

    def locate(self, places: np.ndarray, epoch: int) -> np.ndarray:
        if self._order[0] != (self.seed, epoch):
            pieces = np.column_stack(self.pieces(epoch))
            starts, lengths = np.random.default_rng([self.seed or 0, epoch, 1]).permutation(pieces).T
            ends = lengths.cumsum()
            self._order = (self.seed, epoch), ends, starts + lengths - ends
        _, ends, shifts = self._order
        return places + shifts[ends.searchsorted(places, "right")]
