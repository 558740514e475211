"""Dao & Gu (2024), "Transformers are SSMs: Generalized Models and Efficient Algorithms Through Structured State
Space Duality".

    S = a S₋ + Δ B xᵀ        for each head: x [e]; B, C [N], which all heads share; a and Δ are numbers
    y = Sᵀ C + D x
    output = W RMSNorm(y ⊙ silu(z))

This is attention without the softmax, whose past therefore fits in one matrix S, and which forgets at a chosen rate.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nextword import Backbone, Output
from nextword.errors import require_positive
from nextword_plugins.architectures.parts import Decay, RMSNorm, ShortConvolution, by_head, joined, projection
from nextword_plugins.architectures.stack import Stack
from nextword_plugins.kernels.scan import scan


class Mamba2(Stack):
    """A selective state-space model (Dao & Gu, 2024)."""

    def __init__(self, width: int, layers: int = 2, dropout: float = 0.0, **kwargs: Any) -> None:
        """
        Args:
            layers: The number of layers. There are no feed-forward layers between them.
            dropout: The rate on the input, the output and what each layer adds.
        """
        require_positive(layers=layers)
        super().__init__(width, [lambda width: Mamba2Layer(width, **kwargs)], layers, dropout)


class Mamba2Layer(Backbone):
    """One Mamba-2 layer, for a Stack. Its state is S [B,n,N,e] and the convolution's last inputs."""

    no_decay = ("skip",)

    def __init__(
        self,
        width: int,
        heads: int = 4,
        expansion: int = 2,
        state_size: int = 32,
        convolution: int = 4,
        chunk: int = 64,
        reference: bool = False,
    ) -> None:
        """
        Args:
            heads: The number of heads. Each forgets at a separate rate.
            expansion: The heads together are this many times as wide as the model.
            state_size: N, how many numbers each channel remembers.
            convolution: How many tokens the short convolution sees.
            chunk: Tokens that are computed at once. This affects only the speed.
            reference: Use the plain recurrence below instead of the chunked form.
        """
        super().__init__()
        require_positive(heads=heads, expansion=expansion, state_size=state_size, convolution=convolution, chunk=chunk)
        self.heads = heads
        self.chunk = chunk
        self.reference = reference
        inner = heads * -(-expansion * width // heads)
        self.sizes = [inner, state_size, state_size]  # of x, B and C
        self.project = projection(width, sum(self.sizes))
        self.gate = projection(width, inner)
        self.step = projection(width, heads)
        self.decay = Decay(heads)
        self.roles = {"step.weight": "rest"}
        self.convolution = ShortConvolution(sum(self.sizes), convolution, bias=True)
        self.skip = nn.Parameter(torch.ones(heads))  # D
        self.norm = RMSNorm(inner)
        self.merge = projection(inner, width)

    def forward(self, u: Tensor, state: tuple[Tensor, Tensor] | None = None) -> Output:
        inner, N, _ = self.sizes
        S, last_inputs = state or (self.skip.new_zeros(len(u), self.heads, N, inner // self.heads), None)
        mixed, last_inputs = self.convolution(self.project(u), last_inputs)
        x, B, C = mixed.split(self.sizes, 2)
        x = by_head(x, self.heads)  # [B,n,T,e]
        B = B[:, None]  # [B,1,T,N]
        C = C[:, None]
        step, log_a = self.decay(self.step(u))  # [B,n,T] each
        inputs = C, B, step[..., None] * x, log_a, S
        y, S = recurrence(*inputs) if self.reference else scan(*inputs, self.chunk)
        y = joined(torch.addcmul(y, self.skip[:, None, None], x))
        return Output(self.merge(self.norm(y * F.silu(self.gate(u)))), (S, last_inputs))


def recurrence(C: Tensor, B: Tensor, x: Tensor, log_a: Tensor, S: Tensor) -> tuple[Tensor, Tensor]:
    """Apply the rule token by token, as a reference for `scan`. Return every Sᵀ C [B,n,T,e] and the last S."""
    outputs = []
    for t in range(x.size(2)):
        S = log_a[:, :, t, None, None].exp() * S + B[:, :, t, :, None] * x[:, :, t, None, :]
        outputs.append((S * C[:, :, t, :, None]).sum(2))
    return torch.stack(outputs, 2), S
