"""Puts rows into places that are known, in bounded memory. This is all the sorting that `bounded` needs."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nextword_plugins.kernels import kneser_ney as kernels
from nextword_plugins.models.counting.storage import Buckets, Tape, allocated


class Scatter:
    """An array [length,width] of uint32 that is written in any order, and then read once from its start.

    If it is larger than `memory`, each row waits on disk in the bucket of its block, with its place within the block.
    """

    def __init__(self, length: int, width: int, memory: int, block_memory: int, folder: Path) -> None:
        """`block_memory` is what it may take while it is read, if it does not fit in `memory`."""
        self.width = width
        self.bytes = 4 * length * width  # the memory that it takes while it is read
        self.buckets: Buckets | None = None
        if self.bytes <= memory:
            self.rows = allocated(length, width)
            return
        self.block_bits = min(max(block_memory // (4 * width), 2).bit_length() - 1, 31)
        block = 1 << self.block_bits
        self.rows = allocated(min(block, length), width)
        self.bytes = self.rows.nbytes
        sizes = np.diff(np.arange(0, length, block), append=length)
        self.buckets = Buckets(Tape(folder, np.uint32, 1 + width), sizes)

    def put(self, places: np.ndarray, rows: np.ndarray) -> None:
        if self.buckets is None:
            kernels.place(places, rows, self.rows)
        else:
            self.buckets.add(*kernels.group_by_block(places, rows, self.block_bits, len(self.buckets.starts)))

    def chunks(self, size: int) -> Iterator[np.ndarray]:
        """Yield the rows in order. A chunk is valid until the next one is asked for."""
        for block in self._blocks(size):
            for start in range(0, len(block), size):
                yield block[start : start + size]

    def _blocks(self, size: int) -> Iterator[np.ndarray]:
        if self.buckets is None:
            yield self.rows
            return
        for start, stop in self.buckets.spans():
            for chunk in self.buckets.tape.chunks(size, start, stop):
                kernels.place(chunk[:, 0], chunk[:, 1:], self.rows)
            yield self.rows[: stop - start]
