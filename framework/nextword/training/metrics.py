"""Loss, perplexity and bits, summed in float64 and exponentiated once."""

import math

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from nextword.data.batches import Batch
from nextword.data.cache import Split

LONG_LINE = 10_000  # tokens
PASSAGE = 1000  # tokens


class Likelihood(Metric):
    """Accumulates the likelihood of a split, independently of the batches and devices that it is scored on.

    Losses are kept line by line, so that two models can be compared with a paired test.
    """

    full_state_update = False
    lines: Tensor  # [2,lines]: the loss, and the number of tokens
    unknown: Tensor  # the number of <unk> targets
    line_starts: Tensor

    def __init__(self, split: Split, unk: int | None, spelling: np.ndarray | None = None) -> None:
        """`spelling` has the nats for spelling each <unk>. They count in every figure that is not per token."""
        super().__init__()
        self.split = split
        self.unk = unk
        starts = passage_starts(split)
        unknown_lines = starts.searchsorted(np.flatnonzero(split.tokens == unk), "right") - 1
        self.spelling = np.bincount(unknown_lines, spelling, len(starts))  # of each line
        self.register_buffer("line_starts", torch.from_numpy(starts), persistent=False)
        self.add_state("lines", torch.zeros(2, len(self.line_starts), dtype=torch.float64), "sum")
        self.add_state("unknown", torch.tensor(0), "sum")

    def update(self, nll: Tensor, batch: Batch) -> None:
        nll = nll.to(self.lines.device)
        batch = batch.to(self.lines.device)
        lines = torch.searchsorted(self.line_starts, batch.real(batch.positions), right=True) - 1
        losses = batch.real(nll).detach().double()
        self.lines.index_add_(1, lines, torch.stack([losses, torch.ones_like(losses)]))
        if self.unk is not None:
            self.unknown += (batch.real(batch.targets) == self.unk).sum()

    def compute(self) -> dict[str, Tensor]:
        total, tokens = self.lines.sum(1)
        nll = total / tokens
        bits = (nll * len(self.split) + self.spelling.sum()) / math.log(2)
        return {
            "tokens": tokens.long(),
            "unknown": self.unknown,
            "nll": nll,
            "perplexity": nll.exp(),
            "bits_per_byte": bits / self.split.bytes,
            "bits_per_character": bits / self.split.characters,
            "lines": self.lines,
        }


def passage_starts(split: Split) -> np.ndarray:
    """Return where each line begins. A text of very long lines, such as text8, is cut into equal passages instead."""
    starts = split.line_starts()
    if len(split) / len(starts) >= LONG_LINE:
        starts = np.arange(0, len(split), PASSAGE)
    return starts if split.documents is None else np.union1d(starts, split.documents)
