"""Bahdanau et al. (2015), "Neural Machine Translation by Jointly Learning to Align and Translate".

e_j = v · tanh(W s₋ + U h_j)    h [B,S,M] is the encoder's output, s₋ [B,H] the decoder's before this step
c = Σ_j softmax(e)_j h_j        without attention, c is one fixed summary of the source (Cho et al., 2014)
s = backbone(x + C c)
output = maxout(linear [s; x; c])

The paper starts its GRU from the source. Any backbone fits here, so it starts as at the beginning of a text, and
only the first s₋ comes from the source.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from nextword import Backbone, Output, State
from nextword_plugins.kernels.dropout import Dropout


class Conditioned(Backbone):
    """Wraps a backbone, and gives it the same summary of the source at every step."""

    attends = False

    def __init__(self, width: int, source_width: int, backbone: Callable[[int], Backbone], dropout: float) -> None:
        super().__init__()
        self.inner = backbone(width)
        self.hidden = self.inner.output_width or width
        self.feed = nn.Linear(source_width, width, bias=False)
        self.readout = nn.Linear(self.hidden + width + source_width, 2 * width)
        self.dropout = Dropout(dropout)

    def begin(self, source: Tensor, mask: Tensor, summary: Tensor) -> State:
        """Return the state before the first word, from the encoder's output [B,S,M] and its summary [B,M]."""
        return summary, None

    def forward(self, x: Tensor, state: Any = None) -> Output:
        summary, inner_state = state
        output = self.inner(x + self.feed(summary)[:, None], inner_state)
        contexts = summary[:, None].expand(-1, x.size(1), -1)
        return Output(self.read_out(output.hidden, x, contexts), (summary, output.state))

    def read_out(self, hidden: Tensor, x: Tensor, contexts: Tensor) -> Tensor:
        """[B,T,H], [B,T,D], [B,T,M] -> [B,T,D], by a maxout layer."""
        joined = torch.cat([hidden, self.dropout(x), self.dropout(contexts)], 2)
        return self.dropout(torch.maximum(*self.readout(joined).chunk(2, 2)))


class Attending(Conditioned):
    """Wraps a backbone, and lets it look back at the source before each step. `extras["attention"]` is [B,T,S]."""

    attends = True

    def __init__(self, width: int, source_width: int, backbone: Callable[[int], Backbone], dropout: float) -> None:
        super().__init__(width, source_width, backbone, dropout)
        self.first = nn.Linear(source_width, self.hidden)
        self.query = nn.Linear(self.hidden, width, bias=False)
        self.key = nn.Linear(source_width, width)
        self.energy = nn.Linear(width, 1, bias=False)

    def begin(self, source: Tensor, mask: Tensor, summary: Tensor) -> State:
        encoded = source, self.key(source), self.feed(source), mask
        return encoded, self.first(summary).tanh(), None

    def forward(self, x: Tensor, state: Any = None) -> Output:
        encoded, previous, inner_state = state  # `previous` is s₋
        source, keys, values, mask = encoded  # [B,S,M], [B,S,D], [B,S,D], [B,S]
        hidden = []
        weights = []
        for word in x.split(1, 1):
            energies = self.energy((keys + self.query(previous)[:, None]).tanh_())[..., 0]  # [B,S]
            weights.append(energies.masked_fill(~mask, -math.inf).softmax(1)[:, None])
            output = self.inner(word + weights[-1] @ values, inner_state)
            previous = output.extras.get("undropped", output.hidden)[:, 0]
            inner_state = output.state
            hidden.append(output.hidden)
        attention = torch.cat(weights, 1)
        top = self.read_out(torch.cat(hidden, 1), x, attention @ source)
        return Output(top, (encoded, previous, inner_state), {"attention": attention})
