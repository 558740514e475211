"""Binary search in a large sorted table, compiled by Numba."""

import numba
import numpy as np
from numpy import ndarray

LANES = 64  # searches that go in step, so that the processor waits for their memory at the same time


@numba.njit(cache=True, nogil=True)
def find(keys: ndarray, prefixes: ndarray, words: ndarray, word_count: int) -> ndarray:
    """Return the row of each pair of prefix and word, or -1. A pair with a negative part is not looked for."""
    rows = np.full(len(words), -1)
    asked = np.flatnonzero((prefixes >= 0) & (words >= 0))
    wanted = np.empty(LANES, np.int64)
    lows = np.empty(LANES, np.int64)
    for start in range(0, len(asked), LANES):
        lanes = min(LANES, len(asked) - start)
        for lane in range(lanes):
            wanted[lane] = prefixes[asked[start + lane]] * word_count + words[asked[start + lane]]
            lows[lane] = 0
        span = len(keys)
        while span > 1:
            half = span // 2
            for lane in range(lanes):
                lows[lane] += half * (keys[np.uint64(lows[lane] + half)] <= wanted[lane])
            span -= half
        for lane in range(lanes):
            if keys[lows[lane]] == wanted[lane]:
                rows[asked[start + lane]] = lows[lane]
    return rows
