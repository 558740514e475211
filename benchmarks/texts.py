"""Large texts for the benchmarks, drawn from a seed, and a way to measure a command."""

import os
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow
from pyarrow import compute

WORDS = 200_000
LINE = 24  # words
CHUNK = 1_200_000  # words


def write_words(path: Path, count: int, seed: int = 0, line_end: str = "\n") -> Path:
    """Write words that are drawn one by one from Zipf's law, about 5 bytes each. The vocabulary has seed 0."""
    letters = np.random.default_rng(0)
    ranks = np.arange(WORDS)
    lengths = (1.3 + np.log(ranks + 2) / 1.7).astype(int)
    vocabulary = pyarrow.array([bytes(letters.integers(97, 123, size=n).tolist()).decode() for n in lengths.tolist()])
    shares = np.cumsum(1 / (ranks + 1))
    draw = np.random.default_rng([seed, 1])
    with open(path, "w") as file:
        for start in range(0, count, CHUNK):
            size = min(CHUNK, count - start)
            words = vocabulary.take(np.searchsorted(shares, draw.random(size) * shares[-1]))
            lines = pyarrow.ListArray.from_arrays([*range(0, size, LINE), size], words)
            file.write(line_end.join(compute.binary_join(lines, " ").to_pylist()) + line_end)
    return path


class Usage(NamedTuple):
    seconds: float
    megabytes: float  # the peak of its resident memory
    output: bytes  # the start of it


def run(*command: object) -> Usage:
    """Run a command, which must succeed. This needs Linux."""
    began = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        assert child.stdout is not None
        output = child.stdout.read(100)
        while child.stdout.read(1 << 20):
            pass
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, command
    return Usage(time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6, output)
