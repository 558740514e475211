"""The encoder of Vaswani et al. (2017), "Attention Is All You Need", with a layer norm before each sublayer."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nextword import Encoder
from nextword.errors import require, require_fraction, require_positive
from nextword_plugins.architectures.block import Block, initializer
from nextword_plugins.kernels.dropout import Dropout


class EncoderBlock(Block):
    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        z = self.attention_input(x)
        query = self.by_head(self.query(z))  # [B,n,T,e]
        key, value = self.keys_and_values(z)
        return self.finish(x, F.scaled_dot_product_attention(query, key, value, mask[:, None, None]))


class TransformerEncoder(Encoder):
    """Self-attention over the whole sentence, with sinusoidal positions (Vaswani et al., 2017)."""

    def __init__(
        self, width: int, layers: int = 3, heads: int = 4, inner: int | None = None, dropout: float = 0.1
    ) -> None:
        """
        Args:
            layers: The number of blocks.
            heads: Attention heads. They must divide the width.
            inner: The width of the feed-forward layers. By default 4 × width.
            dropout: The rate on the input and within the blocks.
        """
        super().__init__()
        self.output_width = width
        self.blocks = stack(EncoderBlock, width, layers, heads, inner, dropout)
        self.norm = nn.LayerNorm(width)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = self.dropout(with_positions(x))
        for block in self.blocks:
            x = block(x, mask)
        return self.norm(x)


def stack(block: type[Block], width: int, layers: int, heads: int, inner: int | None, dropout: float) -> nn.ModuleList:
    """Check the settings, and return that many initialised pre-norm blocks of the class `block`."""
    require_positive(layers=layers, heads=heads, inner=inner)
    require_fraction(dropout=dropout)
    require(width % heads == 0, f"{heads} heads do not divide the width {width}.")
    blocks = [block(width, heads, width // heads, inner or 4 * width, dropout, True) for _ in range(layers)]
    return nn.ModuleList(blocks).apply(initializer((3 * width) ** -0.5))


def with_positions(x: Tensor, first: int = 0) -> Tensor:
    """Scale embeddings [B,T,D] by √D, and add the sines and cosines of the positions from `first` on."""
    _, length, width = x.shape
    rates = 10_000 ** -(torch.arange(0, width, 2, device=x.device) / width)
    angles = torch.arange(first, first + length, device=x.device)[:, None] * rates  # [T,D/2]
    return x * width**0.5 + torch.cat([angles.sin(), angles.cos()], 1)[:, :width].to(x.dtype)
