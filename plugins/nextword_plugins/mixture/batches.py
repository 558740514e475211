"""The training batches of a mixture."""

from dataclasses import dataclass, field

import numpy as np

from nextword.data.cache import Split
from nextword.data.documents import ShuffledStreams
from nextword_plugins import resident

PASSAGE = 2048  # tokens; plain text is drawn in parts this long, so that the corpora alternate throughout


@dataclass
class Supply:
    """One corpus's part in a mixture."""

    start: int  # of its tokens, in the joined split
    borders: np.ndarray  # of its passages, from 0 to its length
    quota: int  # its tokens in each epoch of the mixture

    def drawn(self, epoch: int, seed: list[int]) -> np.ndarray:
        """Return the starts and the ends [N,2] of this epoch's passages.

        The corpus is read through again and again, each time in a new order, and an epoch takes the next `quota`
        tokens. So no token is read twice before all are read once.
        """
        length = int(self.borders[-1])
        first = epoch * self.quota
        spans = []
        for reading in range(first // length, -(-(first + self.quota) // length)):
            order = np.random.default_rng([*seed, reading]).permutation(len(self.borders) - 1)
            lengths = np.diff(self.borders)[order]
            # Where each passage lies in the endless sequence, and the part of it that this epoch takes.
            starts = reading * length + lengths.cumsum() - lengths
            taken = np.column_stack([starts, starts + lengths]).clip(first, first + self.quota)
            spans.append(taken + (self.start + self.borders[order] - starts)[:, None])
        drawn = np.concatenate(spans)
        return drawn[drawn[:, 1] > drawn[:, 0]]


@dataclass
class MixedStreams(ShuffledStreams):
    """Streams through passages of all the corpora, in random order."""

    supplies: list[Supply] = field(default_factory=list)

    def pieces(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        drawn = [supply.drawn(epoch, [self.seed or 0, number]) for number, supply in enumerate(self.supplies)]
        starts, ends = np.concatenate(drawn).T
        return starts, ends - starts


def passage_borders(split: Split) -> np.ndarray:
    """Return where a corpus may be cut: between its documents, or if it has none, after a line about every PASSAGE."""
    if split.documents is not None:
        return np.append(split.documents, len(split))
    step = min(PASSAGE, max(len(split) // 100, 1))
    borders = [np.array([0, len(split)])]
    start = 0
    for chunk in resident.chunks(split.tokens):
        line_ends = np.append(np.flatnonzero(chunk == split.eos) + 1, len(chunk))
        wanted = np.arange(step, len(chunk), step)
        borders.append(start + np.minimum(line_ends[line_ends.searchsorted(wanted)], wanted + PASSAGE))
        start += len(chunk)
    return np.unique(np.concatenate(borders))
