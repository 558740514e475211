"""Beck et al. (2024), "xLSTM: Extended Long Short-Term Memory", in the block of their xLSTM 7B (2025).

    C = f C₋ + i k vᵀ        n = f n₋ + i k        for each head: q, k [K], v [e]; f = σ(f̃) and i = exp(ĩ) are numbers
    h = Cᵀ q / max(|nᵀ q|, 1)
    output = W (σ(õ) ⊙ LayerNorm(h))

An LSTM whose cell is a matrix, and whose gates do not see h, so that all steps can be trained at once. exp(ĩ) would
overflow, so C and n are kept divided by exp(m), where m is the logarithm of their largest term.
"""

from functools import partial
from math import ceil
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nextword import Backbone, Output
from nextword.errors import require_positive
from nextword.machine import in_float64
from nextword_plugins.architectures.feed_forward import FeedForward
from nextword_plugins.architectures.parts import by_head, projection
from nextword_plugins.architectures.stack import Stack
from nextword_plugins.kernels.scan import scan

CAP = 15.0  # a tanh keeps the gates' pre-activations within ± this
EPS = 1e-6


class MLSTM(Stack):
    """The LSTM with a matrix for its cell and an exponential input gate (Beck et al., 2024)."""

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
            width, [lambda width: MLSTMLayer(width, **kwargs), partial(FeedForward, inner=inner)], layers, dropout
        )


class MLSTMLayer(Backbone):
    """One mLSTM layer, for a Stack. Its state is C with n as one more column [B,heads,K,e+1], and m [B,heads]."""

    no_decay = ("gate_bias", "gain")

    def __init__(
        self, width: int, heads: int = 4, input_bias: float = -10.0, chunk: int = 32, reference: bool = False
    ) -> None:
        """
        Args:
            heads: The number of heads. Each has a separate cell, and queries and keys half as wide as its values.
            input_bias: The initial bias of the input gate ĩ.
            chunk: Tokens that are computed at once. This affects only the speed.
            reference: Use the plain recurrence below instead of the chunked form.
        """
        super().__init__()
        require_positive(heads=heads, chunk=chunk)
        self.heads = heads
        self.chunk = chunk
        self.reference = reference
        keys = heads * ceil(width / (2 * heads))
        values = heads * ceil(width / heads)
        self.sizes = [keys, keys, values]
        self.project = projection(width, sum(self.sizes))
        self.output_gate = projection(width, values)
        self.gates = nn.Parameter(torch.zeros(2 * heads, width))  # input, forget
        self.gate_bias = nn.Parameter(torch.cat([torch.full((heads,), input_bias), torch.linspace(3, 6, heads)]))
        self.roles = {"gates": "rest"}
        self.gain = nn.Parameter(torch.ones(values))
        self.merge = projection(values, width)

    def forward(self, x: Tensor, state: tuple[Tensor, Tensor] | None = None) -> Output:
        q, k, v = (by_head(part, self.heads) for part in self.project(x).split(self.sizes, 2))
        B, heads, _, K = q.shape
        e = v.size(3)
        C, m = state or (self.gain.new_zeros(B, heads, K, e + 1), self.gain.new_zeros(B, heads))
        gates = (F.linear(x, self.gates) + self.gate_bias).mT  # [B,2·heads,T]
        log_i, f = (CAP * (gates / CAP).tanh()).chunk(2, 1)
        v = F.pad(v, (0, 1), value=1)  # the normaliser n is the cell's column for a value that is always 1
        inputs = q / K**0.5, k, v, log_i, F.logsigmoid(f), C, m
        read, C, m = recurrence(*inputs) if self.reference else chunked(*inputs, self.chunk)
        values, weight = read.split([e, 1], 3)
        h = values / (torch.maximum(weight.abs(), (-m[..., None]).exp()) + EPS)
        h = F.layer_norm(h.transpose(1, 2), [e], eps=EPS).flatten(2) * self.gain
        return Output(self.merge(self.output_gate(x).sigmoid() * h), (C, m[..., -1]))


def recurrence(
    q: Tensor, k: Tensor, v: Tensor, log_i: Tensor, log_f: Tensor, C: Tensor, m: Tensor
) -> tuple[Tensor, ...]:
    """Go token by token. Return every Cᵀ q [B,heads,T,e+1], the last C, and every m [B,heads,T]."""
    reads = []
    scales = []
    for t in range(q.size(2)):
        kept = log_f[..., t] + m
        written = log_i[..., t]
        m = torch.maximum(kept, written)
        f = (kept - m).exp()[..., None, None]
        i = (written - m).exp()[..., None, None]
        C = f * C + i * k[:, :, t, :, None] * v[:, :, t, None, :]
        reads.append((C * q[:, :, t, :, None]).sum(2))
        scales.append(m)
    return torch.stack(reads, 2), C, torch.stack(scales, 2)


def chunked(
    q: Tensor, k: Tensor, v: Tensor, log_i: Tensor, log_f: Tensor, C: Tensor, m: Tensor, chunk: int
) -> tuple[Tensor, ...]:
    """Compute `recurrence` in chunks. Each m follows from the gates alone, and the rest is Mamba-2's recurrence."""
    total = F.pad(in_float64(log_f).cumsum(2), (1, 0))  # float32 could not take differences of a long sum
    lead = (in_float64(torch.cat([m[..., None], log_i], 2)) - total).cummax(2).values  # m − total
    m = (lead + total)[..., 1:].to(C.dtype).to(C.device)
    log_decay = -lead.diff().to(C.dtype).to(C.device)
    return *scan(q, k * (log_i - m).exp()[..., None], v, log_decay, C, chunk), m
