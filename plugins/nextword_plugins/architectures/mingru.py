"""Feng et al. (2024), "Were RNNs All We Needed?"

    z = σ(W x)                            x [B,D], h [B,H]
    h = (1 − z) ⊙ h₋ + z ⊙ g(U x)         g(u) = u + ½ for u ≥ 0, and σ(u) below

A GRU whose gate and candidate no longer see h₋. What is left is linear in h, so all steps can be trained at once.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from nextword import Backbone, Output
from nextword.errors import require_positive
from nextword_plugins.architectures.feed_forward import FeedForward
from nextword_plugins.architectures.parts import projection
from nextword_plugins.architectures.stack import Stack
from nextword_plugins.kernels.diagonal_scan import diagonal_scan
from nextword_plugins.kernels.products import Linear


class MinGRU(Stack):
    """The GRU cut down to a linear recurrence (Feng et al., 2024)."""

    def __init__(
        self, width: int, layers: int = 2, inner: int | None = None, dropout: float = 0.0, **kwargs: Any
    ) -> None:
        """
        Args:
            layers: The number of blocks, each of the recurrence and a feed-forward layer.
            inner: The width of the feed-forward layers. By default 8/3 × width.
            dropout: The rate on the input, the output and what each layer adds.
        """
        require_positive(layers=layers)
        super().__init__(
            width, [lambda width: MinGRULayer(width, **kwargs), partial(FeedForward, inner=inner)], layers, dropout
        )


class MinGRULayer(Backbone):
    """One minGRU layer, for a Stack. Its state is h [B,H]."""

    def __init__(self, width: int, expansion: int = 1, reference: bool = False) -> None:
        """
        Args:
            expansion: h is this many times as wide as the model.
            reference: Use the plain recurrence below instead of the chunked form.
        """
        super().__init__()
        require_positive(expansion=expansion)
        self.reference = reference
        self.project = Linear(width, 2 * expansion * width, bias=False)
        self.merge = projection(expansion * width, width)

    def forward(self, x: Tensor, state: Tensor | None = None) -> Output:
        u, gate = self.project(x).to(self.project.weight.dtype).chunk(2, 2)  # [B,T,H] each
        z = gate.sigmoid()
        candidate = torch.maximum(u + 0.5, u.sigmoid())  # g(u): the line and the curve cross at 0
        h = torch.zeros_like(u[:, 0]) if state is None else state
        scan = recurrence if self.reference else diagonal_scan
        hidden = scan(1 - z, z * candidate, h)
        return Output(self.merge(hidden), hidden[:, -1].clone())


def recurrence(kept: Tensor, written: Tensor, h: Tensor) -> Tensor:
    """Compute h = kept ⊙ h₋ + written token by token, as a reference for `diagonal_scan`. Return every h [B,T,H]."""
    hidden = []
    for t in range(kept.size(1)):
        h = kept[:, t] * h + written[:, t]
        hidden.append(h)
    return torch.stack(hidden, 1)
