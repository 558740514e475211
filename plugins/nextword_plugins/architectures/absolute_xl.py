"""Transformer-XL's recurrence with the absolute positions of Vaswani et al. (2017), which Dai et al. (2019) reject.

A token's position in its segment is added to its embedding. The memory keeps the positions that it had in its own
segment, so a query cannot tell the last segment's third token from this one's.
"""

from typing import Any

import torch
from torch import Tensor

from nextword import Output
from nextword.errors import require, require_positive
from nextword_plugins.architectures.transformer_xl import Memory, TransformerXL


class AbsoluteXL(TransformerXL):
    """Transformer-XL without its relative positions, to measure what they contribute (Dai et al., 2019)."""

    def __init__(self, width: int, period: int = 64, **kwargs: Any) -> None:
        """
        Args:
            period: Positions start again after this many tokens. Set --data.segment to the same.
        """
        super().__init__(width, **kwargs)
        require_positive(period=period)
        require(self.memory % period == 0, f"memory must be a multiple of the period, {period}, not {self.memory}.")
        self.idle = {"clamp": "AbsoluteXL scores no distances"}
        self.period = period
        self.roles = {"content_bias": "rest"}
        del self.distance_bias, self.distance_keys[:]
        self.register_buffer("distance_bias", torch.zeros(self.content_bias.shape), persistent=False)

    def forward(self, x: Tensor, state: Memory | None = None) -> Output:
        remembered = state[0][0].size(1) if state else 0
        positions = torch.arange(remembered, remembered + x.size(1), device=x.device) % self.period
        return super().forward(x + self.sinusoids(positions, x) / x.size(-1) ** 0.5, state)

    def project_distances(self, farthest: int, like: Tensor) -> list[Tensor]:
        """Return keys of zeros, so that distances add nothing to the scores."""
        heads, head_width = self.content_bias.shape[-2:]
        return [like.new_zeros(1, heads, farthest + 1, head_width)] * len(self.blocks)
