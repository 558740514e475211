"""The residual block around an attention layer (Vaswani et al., 2017), which the classic Transformers share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from nextword.errors import require_not_negative
from nextword_plugins.kernels.dropout import dropout
from nextword_plugins.kernels.products import Linear


class Block(nn.Module):
    """Attention, then a feed-forward layer, each with a residual connection and a layer norm."""

    def __init__(self, width: int, heads: int, head_width: int, inner: int, dropout: float, pre_norm: bool) -> None:
        super().__init__()
        self.heads = heads
        self.head_width = head_width
        self.pre_norm = pre_norm
        self.query = Linear(width, heads * head_width, bias=False)
        self.key_value = Linear(width, 2 * heads * head_width, bias=False)
        self.merge = Linear(heads * head_width, width, bias=False)
        self.expand = Linear(width, inner)
        self.contract = Linear(inner, width)
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = nn.LayerNorm(width)
        self.rate = dropout

    def dropout(self, x: Tensor) -> Tensor:
        return dropout(x, self.rate, self.training)

    def by_head(self, x: Tensor) -> Tensor:
        """Split into heads: [B,T,n·e] -> [B,n,T,e]."""
        return x.view(*x.shape[:2], x.size(2) // self.head_width, self.head_width).transpose(1, 2)

    def keys_and_values(self, z: Tensor) -> tuple[Tensor, ...]:
        """Project z [B,T,D] to keys and values, [B,n,T,e] each."""
        return self.by_head(self.key_value(z)).chunk(2, 1)

    def attention_input(self, x: Tensor) -> Tensor:
        return self.norm1(x) if self.pre_norm else x

    def finish(self, x: Tensor, heads: Tensor) -> Tensor:
        """Add the attention's output `heads` [B,n,T,e] to the block's input x [B,T,D], and run the rest of it."""
        x = x + self.dropout(self.merge(heads.transpose(1, 2).flatten(2)))
        if self.pre_norm:
            return x + self.feed_forward(self.norm2(x))
        x = self.norm1(x)
        return self.norm2(x + self.feed_forward(x))

    def feed_forward(self, x: Tensor) -> Tensor:
        return self.dropout(self.contract(self.dropout(self.expand(x).relu_())))


def initializer(std: float) -> Callable[[nn.Module], None]:
    """Return a function for `Module.apply` that sets small normal weights, gains near 1 and biases near zero.

    With biases of exactly zero, a zero input (a first word under embedding dropout) would stay zero through
    every layer norm, each of which multiplies its gradient by 300, until that overflows.
    """
    require_not_negative(init_std=std)

    def initialize(module: nn.Module) -> None:
        if isinstance(module, nn.Linear | nn.LayerNorm):
            nn.init.normal_(module.weight, float(isinstance(module, nn.LayerNorm)), std)
            if module.bias is not None:
                module.bias.data = torch.linspace(-1e-6, 1e-6, len(module.bias))

    return initialize
