"""Yang et al. (2025), "Gated Delta Networks: Improving Mamba2 with Delta Rule".

    S ← a S                        for each head: q, k, v [e], with q and k of length 1; a and β are numbers
    S ← S + β k (v − Sᵀ k)ᵀ        what the key held is replaced, and not added to
    output = W (RMSNorm(Sᵀ q / √e) ⊙ silu(z))

A step multiplies S by I − β k kᵀ. With β up to 2 that has a negative eigenvalue, and can then flip a state, as
parity needs (Grazzi et al., 2025).
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nextword import Backbone, Output
from nextword.errors import require_positive
from nextword_plugins.architectures.feed_forward import FeedForward
from nextword_plugins.architectures.parts import Decay, RMSNorm, ShortConvolution, by_head, projection
from nextword_plugins.architectures.stack import Stack
from nextword_plugins.kernels.norm import rms_norm
from nextword_plugins.kernels.scan import scan


class GatedDeltaNet(Stack):
    """Linear attention that forgets by a gate and overwrites by the delta rule (Yang et al., 2025)."""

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
            width,
            [lambda width: GatedDeltaNetLayer(width, **kwargs), partial(FeedForward, inner=inner)],
            layers,
            dropout,
        )


class GatedDeltaNetLayer(Backbone):
    """One Gated DeltaNet layer, for a Stack. Its state is S [B,n,e,e] and the convolution's last inputs."""

    def __init__(
        self,
        width: int,
        heads: int = 4,
        head_width: int | None = None,
        negative_eigenvalues: bool = False,
        convolution: int = 4,
        chunk: int = 32,
        reference: bool = False,
    ) -> None:
        """
        Args:
            heads: The number of heads. Each has a separate memory.
            head_width: The width of a head. By default width / heads, rounded up.
            negative_eigenvalues: Let β range up to 2 instead of 1.
            convolution: How many tokens the short convolution sees.
            chunk: Tokens that are computed at once. This affects only the speed.
            reference: Use the plain recurrence below instead of the chunked form.
        """
        super().__init__()
        require_positive(heads=heads, head_width=head_width, convolution=convolution, chunk=chunk)
        self.heads = heads
        self.chunk = chunk
        self.reference = reference
        self.head_width = head_width or -(-width // heads)
        self.largest_beta = 2 if negative_eigenvalues else 1
        inner = heads * self.head_width
        self.project = projection(width, 3 * inner)
        self.gate = projection(width, inner)
        self.rates = projection(width, 2 * heads)
        self.decay = Decay(heads)
        self.roles = {"rates.weight": "rest"}
        self.convolution = ShortConvolution(3 * inner, convolution, bias=False)
        self.norm = RMSNorm(self.head_width)
        self.merge = projection(inner, width)

    def forward(self, x: Tensor, state: tuple[Tensor, Tensor] | None = None) -> Output:
        n = self.heads
        e = self.head_width
        S, last_inputs = state or (self.norm.weight.new_zeros(len(x), n, e, e), None)
        mixed, last_inputs = self.convolution(self.project(x), last_inputs)
        q, k, v = by_head(mixed.to(S.dtype), 3 * n).chunk(3, 1)  # [B,n,T,e] each
        writing, forgetting = self.rates(x).chunk(2, 2)  # [B,T,n] each
        beta = self.largest_beta * writing.sigmoid().mT  # [B,n,T]
        _, log_a = self.decay(forgetting)
        inputs = with_length(q, e**-0.5), with_length(k, 1), v, log_a, S
        o, S = recurrence(*inputs, beta) if self.reference else scan(*inputs, self.chunk, beta)
        o = self.norm(o.transpose(1, 2)).flatten(2)  # [B,T,n·e]
        return Output(self.merge(o * F.silu(self.gate(x))), (S, last_inputs))


def with_length(x: Tensor, length: float) -> Tensor:
    """Return x · length / √(Σ x² + 1e-6), which is an RMSNorm."""
    e = x.size(-1)
    return rms_norm(x, x.new_full([e], length / e**0.5), 1e-6 / e)


def recurrence(q: Tensor, k: Tensor, v: Tensor, log_a: Tensor, S: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
    """Apply the rule token by token, as a reference for `scan`. Return every output [B,n,T,e] and the last S."""
    outputs = []
    for t in range(q.size(2)):
        key = k[:, :, t, :, None]  # [B,n,e,1]
        S = log_a[:, :, t, None, None].exp() * S
        error = v[:, :, t] - (S * key).sum(2)
        S = S + beta[:, :, t, None, None] * key * error[:, :, None]
        outputs.append((S * q[:, :, t, :, None]).sum(2))
    return torch.stack(outputs, 2), S
