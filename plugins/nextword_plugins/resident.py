"""Keeps a process small although it reads large mapped files.

Each page that it has read counts as its memory, and a scheduler may kill it for that. A released page stays in the
system's cache while there is room, and comes back when it is next read.
"""

import ctypes
import mmap
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

STATUS = Path("/proc/self/statm")  # Linux alone has it
CHUNK = 1 << 22  # rows
INTERVAL = 0.005  # seconds


def chunks(array: np.ndarray, size: int = CHUNK) -> Iterator[np.ndarray]:
    """Yield an array in parts. If it is a `np.memmap`, release its pages after each."""
    for start in range(0, len(array), size):
        yield array[start : start + size]
        with suppress(AttributeError):  # it is not, or the system has no such call
            array._mmap.madvise(mmap.MADV_DONTNEED)  # type: ignore[attr-defined]


def release_heap() -> None:
    """Give the system the memory that has been freed, which Arrow and glibc would keep."""
    import pyarrow

    pyarrow.default_memory_pool().release_unused()
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


def resident_bytes() -> int:
    return int(STATUS.read_text().split()[1]) * mmap.PAGESIZE


class Limit(threading.Thread):
    """Until `stop`, releases the shared mappings in a list whenever the process has grown by over `memory`."""

    def __init__(self, mappings: Sequence[mmap.mmap], memory: int) -> None:
        super().__init__(daemon=True)
        self.mappings = mappings
        self.stopped = threading.Event()
        if STATUS.exists():
            self.most = resident_bytes() + memory
            self.start()

    def run(self) -> None:
        while not self.stopped.wait(INTERVAL):
            if resident_bytes() > self.most:
                for mapping in self.mappings:
                    mapping.madvise(mmap.MADV_DONTNEED)

    def stop(self) -> None:
        self.stopped.set()
