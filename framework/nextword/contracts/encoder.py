"""The contract of a model that reads a whole sentence at once."""

from abc import ABC, abstractmethod

from torch import Tensor, nn


class Encoder(nn.Module, ABC):
    """A sequence model in which each position may see its whole row, and never the padding.

    The constructor's first argument is the width D, which the task supplies. The others are its options.
    """

    output_width: int
    """H, the width of the output."""

    @abstractmethod
    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """Encode `x` [B,T,D] as [B,T,H]. `mask` [B,T] is false on the padding after a row's end."""

    def summary(self, hidden: Tensor, mask: Tensor) -> Tensor:
        """Pool `hidden` [B,T,H] into one vector for each row, [B,H]. By default the mean of the real positions."""
        return hidden.masked_fill(~mask[..., None], 0).sum(1) / mask.sum(1, keepdim=True)
