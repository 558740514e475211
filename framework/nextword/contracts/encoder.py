"""The contract of a model that reads a whole sentence at once."""

from abc import ABC, abstractmethod

from torch import Tensor, nn


class Encoder(nn.Module, ABC):
    """A sequence model in which each position may see its whole row, and never the padding.

    The constructor's first argument is the width D, which the task supplies. The others are the config.
    """

    output_width: int
    """H."""

    @abstractmethod
    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """[B,T,D] -> [B,T,H]. `mask` [B,T] is false on the padding after a row's end."""

    def summary(self, hidden: Tensor, mask: Tensor) -> Tensor:
        """[B,T,H] -> [B,H]: one vector for each row. By default the mean."""
        return hidden.masked_fill(~mask[..., None], 0).sum(1) / mask.sum(1, keepdim=True)
