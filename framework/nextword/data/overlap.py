"""Estimates how much of a held-out text was in the training text, from a small sketch of each.

A text is cut into passages: at its line ends, and in long lines wherever two tokens hash to a multiple of 256, so that
the cuts do not depend on where a copy begins. A sketch is the smallest hashes of its passages, which are a fair sample.
"""

import hashlib
from collections.abc import Iterable

import numpy as np

SKETCH = 20_000  # the number of hashes in a sketch
SHORTEST = 40  # characters in a passage; shorter ones recur by chance
NOTABLE = 0.1  # the overlap that gets a warning; real corpora repeat a few per cent of themselves
EMPTY = np.zeros(0, np.int64)


def of_tokens(tokens: np.ndarray, characters: int, eos: int, unk: int | None) -> np.ndarray:
    """Return the hashes of the passages in a block of tokens, whose text has this many `characters`."""
    if not len(tokens):
        return EMPTY
    ids = np.concatenate([[eos], tokens]).astype(np.uint64)
    pair_hashes = _mix(ids[:-1] << 32 | ids[1:])  # of each token with the one before it
    ends_passage = (tokens == eos) | (pair_hashes.astype(np.uint8) == 0)
    starts = np.concatenate([[0], np.flatnonzero(ends_passage[:-1]) + 1])
    lengths = np.diff(starts, append=len(tokens))
    long_enough = lengths * characters >= SHORTEST * len(tokens)
    mostly_known = 2 * np.add.reduceat(tokens == unk, starts) < lengths if unk is not None else True
    hashes = _mix(np.add.reduceat(pair_hashes, starts)[long_enough & mostly_known])
    return (hashes >> 1).astype(np.int64)


def of_texts(texts: Iterable[str]) -> np.ndarray:
    """Return the hashes of whole examples, except the short ones."""
    digests = (hashlib.sha256(text.encode(errors="replace")).digest() for text in texts if len(text) >= SHORTEST)
    return np.array([int.from_bytes(digest[:8]) >> 1 for digest in digests], np.int64)


def sketch(*hashes: np.ndarray) -> np.ndarray:
    """Merge hashes or sketches into one sketch."""
    return np.unique(np.concatenate(hashes))[:SKETCH]


def share(held_out: np.ndarray, training: np.ndarray) -> float | None:
    """Return the fraction of the held-out passages that training has seen, or None if there are too few to tell."""
    if len(training) == SKETCH:  # a full sketch says nothing about hashes above its largest
        held_out = held_out[held_out <= training[-1]]
    seen = np.isin(held_out, training)
    is_clear = len(seen) >= 5 or (seen.any() and seen.all())
    return float(seen.mean()) if is_clear and len(training) else None


def _mix(x: np.ndarray) -> np.ndarray:
    """Scramble 64-bit integers in place, with SplitMix64's finaliser (Steele et al., 2014)."""
    x ^= x >> 30
    x *= 0xBF58476D1CE4E5B9
    x ^= x >> 27
    x *= 0x94D049BB133111EB
    x ^= x >> 31
    return x
