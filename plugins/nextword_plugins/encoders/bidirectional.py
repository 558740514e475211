"""Schuster & Paliwal (1997), "Bidirectional Recurrent Neural Networks", for any causal backbone."""

from collections.abc import Callable

import torch
from torch import Tensor

from nextword import Backbone, Encoder


class Bidirectional(Encoder):
    """Two copies of a backbone, one of which reads each row backwards (Schuster & Paliwal, 1997)."""

    def __init__(self, width: int, backbone: Callable[[int], Backbone]) -> None:
        """
        Args:
            backbone: The architecture of both directions.
        """
        super().__init__()
        self.forwards = backbone(width)
        self.backwards = backbone(width)
        self.output_width = 2 * (self.forwards.output_width or width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        # Only a row's text is reversed, so in both directions the padding comes last and is never seen.
        time = torch.arange(x.size(1), device=x.device)
        rows = torch.arange(len(x), device=x.device)[:, None]
        reverse = (mask.sum(1, keepdim=True) - 1 - time).where(mask, time)  # [B,T]
        forwards = self.forwards(x).hidden
        backwards = self.backwards(x[rows, reverse]).hidden[rows, reverse]
        return torch.cat([forwards, backwards], 2)

    def summary(self, hidden: Tensor, mask: Tensor) -> Tensor:
        """Return the last states of both directions, side by side."""
        forwards, backwards = hidden.chunk(2, 2)
        return torch.cat([forwards[torch.arange(len(hidden)), mask.sum(1) - 1], backwards[:, 0]], 1)
