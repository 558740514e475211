"""How much of a held-out text was in the training text, from a small sketch of each.

A text is cut into passages: at its line ends, and in long lines wherever two tokens hash to a multiple of 256, so that
the cuts do not depend on where a copy begins. A sketch is the smallest hashes of its passages, which are a fair sample.
"""

import hashlib
from collections.abc import Iterable

import numpy as np

SKETCH = 20_000  # hashes
SHORTEST = 40  # characters in a passage; shorter ones recur by chance
NOTABLE = 0.1  # the share that gets a warning; real corpora repeat a few per cent of themselves
EMPTY = np.zeros(0, np.int64)


def of_tokens(tokens: np.ndarray, characters: int, eos: int, unk: int | None) -> np.ndarray:
    """The hashes of the passages in a block of text."""
    if not len(tokens):
        return EMPTY
    ids = np.concatenate([[eos], tokens]).astype(np.uint64)
    pairs = _mix(ids[:-1] << np.uint64(32) | ids[1:])
    starts = np.concatenate([[0], np.flatnonzero(((tokens == eos) | (pairs % np.uint64(256) == 0))[:-1]) + 1])
    lengths, unknown = np.diff(starts, append=len(tokens)), np.add.reduceat(tokens == unk, starts)
    telling = (lengths * characters >= SHORTEST * len(tokens)) & (2 * unknown < lengths)
    return (_mix(np.add.reduceat(pairs, starts)[telling]) >> np.uint64(1)).astype(np.int64)


def of_texts(texts: Iterable[str]) -> np.ndarray:
    """The hashes of whole examples."""
    digests = (hashlib.sha256(text.encode(errors="replace")).digest() for text in texts if len(text) >= SHORTEST)
    return np.array([int.from_bytes(digest[:8]) >> 1 for digest in digests], np.int64)


def sketch(*hashes: np.ndarray) -> np.ndarray:
    return np.unique(np.concatenate(hashes))[:SKETCH]


def share(held_out: np.ndarray, training: np.ndarray) -> float | None:
    """The share of the held-out passages that training has seen, or None if there are too few to tell."""
    sample = held_out[held_out <= training[-1]] if len(training) == SKETCH else held_out
    return float(np.isin(sample, training).mean()) if len(sample) >= 5 and len(training) else None


def _mix(x: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser (Steele et al., 2014)."""
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)
