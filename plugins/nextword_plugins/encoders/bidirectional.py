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
        self.forwards, self.backwards = backbone(width), backbone(width)
        self.output_width = 2 * (self.forwards.output_width or width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        # Only a row's text is turned round, so in both directions the padding comes last and is never seen.
        time = torch.arange(x.size(1), device=x.device)
        rows, turned = (
            torch.arange(len(x), device=x.device)[:, None],
            (mask.sum(1, keepdim=True) - 1 - time).where(mask, time),
        )
        return torch.cat([self.forwards(x).hidden, self.backwards(x[rows, turned]).hidden[rows, turned]], 2)

    def summary(self, hidden: Tensor, mask: Tensor) -> Tensor:
        """Each direction's last state."""
        forwards, backwards = hidden.chunk(2, 2)
        return torch.cat([forwards[torch.arange(len(hidden)), mask.sum(1) - 1], backwards[:, 0]], 1)
