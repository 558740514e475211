"""Beck et al. (2024), "xLSTM: Extended Long Short-Term Memory": a stack of its mLSTM blocks, or xLSTM[1:0].

    u, z = W_up x                            twice as wide as x, each
    c = SiLU(causal convolution of u)
    h = the matrix memory, with q and k from c, v from u, and gates that are linear in [q; k; v]
    output = W_down ((LayerNorm(h) + s ⊙ c) ⊙ SiLU(z))

The convolution lets a key stand for the tokens before its value, so that one layer can look keys up. The Stack's
RMSNorm takes the place of the LayerNorm before each block.
"""

from math import ceil, lcm
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nextword import Backbone, Output
from nextword.errors import require_positive
from nextword_plugins.architectures.parts import ShortConvolution, by_head, projection
from nextword_plugins.architectures.stack import Stack
from nextword_plugins.kernels.matrix_memory import Memory, matrix_memory

BLOCK = 4  # the channels that each block of the projections to q, k and v mixes


class XLSTM(Stack):
    """The LSTM with a matrix for its cell, an exponential input gate and a short convolution (Beck et al., 2024)."""

    def __init__(self, width: int, layers: int = 2, dropout: float = 0.0, **kwargs: Any) -> None:
        """
        Args:
            layers: The number of blocks. There are no feed-forward layers between them.
            dropout: The rate on the input, the output and what each layer adds.
        """
        require_positive(layers=layers)
        super().__init__(width, [lambda width: XLSTMLayer(width, **kwargs)], layers, dropout)


class XLSTMLayer(Backbone):
    """One mLSTM block of 2024, for a Stack. Its state is the matrix memory and the convolution's last inputs."""

    no_decay = ("gate_bias", "gain", "skip")

    def __init__(
        self,
        width: int,
        inner: int | None = None,
        heads: int = 4,
        convolution: int = 4,
        input_bias: float = 0.0,
        chunk: int = 32,
        reference: bool = False,
    ) -> None:
        """
        Args:
            inner: The width of the heads together. By default twice the model's.
            heads: The number of heads. Each has a separate cell.
            convolution: How many tokens the short convolution sees.
            input_bias: The mean of the input gates' initial biases.
            chunk: Tokens that are computed at once. This affects only the speed.
            reference: Use the plain recurrence instead of the chunked form.
        """
        super().__init__()
        require_positive(inner=inner, heads=heads, convolution=convolution, chunk=chunk)
        self.heads = heads
        self.chunk = chunk
        self.reference = reference
        multiple = lcm(heads, BLOCK)
        inner = multiple * ceil((inner or 2 * width) / multiple)
        std = (2 / (5 * width)) ** 0.5  # the authors' "small init"
        self.up = projection(width, 2 * inner)
        nn.init.normal_(self.up.weight, std=std)
        self.convolution = ShortConvolution(inner, convolution, bias=True)
        self.blocks = nn.Parameter(std * torch.randn(3, inner // BLOCK, BLOCK, BLOCK))  # of q, k and v
        self.gates = nn.Parameter(torch.zeros(2 * heads, 3 * inner))  # input, forget
        self.gate_bias = nn.Parameter(torch.cat([input_bias + 0.1 * torch.randn(heads), torch.linspace(3, 6, heads)]))
        self.roles = {"blocks": "rest", "gates": "rest"}
        self.gain = nn.Parameter(torch.ones(inner))
        self.skip = nn.Parameter(torch.ones(inner))  # s
        self.down = projection(inner, width)

    def forward(self, x: Tensor, state: tuple[Memory, Tensor] | None = None) -> Output:
        B = len(x)
        e = len(self.gain) // self.heads
        empty = self.gain.new_zeros(B, self.heads, e, e + 1), self.gain.new_zeros(B, self.heads)
        memory, last_inputs = state or (empty, None)
        u, z = self.up(x).chunk(2, 2)  # [B,T,inner] each
        c, last_inputs = self.convolution(u, last_inputs)
        qkv = [block_diagonal(part, blocks) for part, blocks in zip((c, c, u), self.blocks, strict=True)]
        gates = F.linear(torch.cat(qkv, 2), self.gates) + self.gate_bias  # [B,T,2·heads]
        q, k, v = (by_head(part, self.heads) for part in qkv)
        h, memory = matrix_memory(q, k, v, gates, memory, None if self.reference else self.chunk)
        h = F.layer_norm(h.transpose(1, 2), [e]).flatten(2) * self.gain
        return Output(self.down((h + self.skip * c) * F.silu(z)), (memory, last_inputs))


def block_diagonal(x: Tensor, blocks: Tensor) -> Tensor:
    """Multiply x [B,T,n·BLOCK] by the matrix that has the blocks [n,BLOCK,BLOCK] on its diagonal."""
    return torch.einsum("btni,noi->btno", x.unflatten(2, (-1, BLOCK)), blocks).flatten(2)
