"""Beck et al. (2024), "xLSTM: Extended Long Short-Term Memory", in the block of their xLSTM 7B (2025).

    h = the matrix memory, read with q, k, v and gates that are all linear in x
    output = W (σ(õ) ⊙ LayerNorm(h))

A feed-forward layer follows. Without a convolution, this block does not learn to look up keys at a small size.
"""

from functools import partial
from math import ceil
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nextword import Backbone, Output
from nextword.errors import require_positive
from nextword_plugins.architectures.feed_forward import FeedForward
from nextword_plugins.architectures.parts import by_head, projection
from nextword_plugins.architectures.stack import Stack
from nextword_plugins.kernels.matrix_memory import EPS, Memory, matrix_memory

CAP = 15.0  # a tanh keeps the gates' pre-activations within ± this


class MLSTM(Stack):
    """The mLSTM in the block of xLSTM 7B, which has no convolution (Beck et al., 2025)."""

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
            reference: Use the plain recurrence instead of the chunked form.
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

    def forward(self, x: Tensor, state: Memory | None = None) -> Output:
        q, k, v = (by_head(part, self.heads) for part in self.project(x).split(self.sizes, 2))
        B, heads, _, K = q.shape
        e = v.size(3)
        memory = state or (self.gain.new_zeros(B, heads, K, e + 1), self.gain.new_zeros(B, heads))
        gates = F.linear(x, self.gates) + self.gate_bias  # [B,T,2·heads]
        gates = CAP * (gates / CAP).tanh()
        h, memory = matrix_memory(q, k, v, gates, memory, None if self.reference else self.chunk)
        h = F.layer_norm(h.transpose(1, 2), [e], eps=EPS).flatten(2) * self.gain
        return Output(self.merge(self.output_gate(x).sigmoid() * h), memory)
