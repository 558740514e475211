"""Arrays that lie on disk, for work that does not fit in memory."""

import mmap
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from nextword import UserError


class Tape:
    """An array in a temporary file. The file has no name, so it disappears however the process ends."""

    def __init__(self, folder: Path, dtype: DTypeLike, *row_shape: int) -> None:
        self.folder = folder
        self.row = np.dtype((dtype, row_shape))
        self.length = 0
        try:
            self.file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        except OSError as error:
            raise self._refusal(error) from None

    def __len__(self) -> int:
        return self.length

    def __del__(self) -> None:
        with suppress(AttributeError):  # it could not be opened
            self.file.close()

    def append(self, rows: np.ndarray) -> None:
        self.write(self.length, rows)

    def write(self, start: int, rows: np.ndarray) -> None:
        unwritten = np.ascontiguousarray(rows, self.row.base).reshape(-1).view(np.uint8)
        try:
            self.file.seek(start * self.row.itemsize)
            while len(unwritten):
                unwritten = unwritten[self.file.write(unwritten.data) :]
        except OSError as error:
            raise self._refusal(error) from None
        self.length = max(self.length, start + len(rows))

    def mapping(self) -> mmap.mmap:
        return mmap.mmap(self.file.fileno(), 0)

    def mapped(self) -> np.ndarray:
        """Return all the rows. Those that are read take memory only as long as this array lives, so map it anew."""
        return np.frombuffer(self.mapping(), self.row) if self.length else np.zeros(0, self.row)

    def chunks(self, size: int, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        stop = self.length if stop is None else stop
        for first in range(start, stop, size):
            yield self.mapped()[first : min(first + size, stop)]

    def _refusal(self, error: OSError) -> UserError:
        return UserError(
            f"Cannot write temporary n-grams in {self.folder} ({error.strerror}), "
            "so make room or give --model.temp_dir a folder on another disk."
        )


class Buckets:
    """Collects rows in buckets whose sizes are known, each a stretch of one tape."""

    def __init__(self, tape: Tape, sizes: np.ndarray) -> None:
        self.tape = tape
        self.starts = np.cumsum(sizes) - sizes
        self.ends = self.starts.copy()  # of what each holds so far

    def add(self, rows: np.ndarray, counts: np.ndarray) -> None:
        """Add rows that are grouped by bucket. `counts` says how many go into each."""
        done = 0
        for bucket in np.flatnonzero(counts):
            self.tape.write(int(self.ends[bucket]), rows[done : done + counts[bucket]])
            done += counts[bucket]
        self.ends += counts

    def spans(self) -> Iterator[tuple[int, int]]:
        return zip(self.starts.tolist(), self.ends.tolist(), strict=True)


def allocated(length: int, width: int) -> np.ndarray:
    """Return an array [length,width] of uint32. Unlike the heap's, its memory goes back to the system when it dies."""
    private = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
    memory = mmap.mmap(-1, max(4 * length * width, 1), **private)
    with suppress(AttributeError, OSError):  # large pages make scattered writes much quicker
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint32, length * width).reshape(length, width)
