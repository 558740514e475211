"""Bengio et al. (2003), "A Neural Probabilistic Language Model".

    logits = b + W x + U tanh(d + H x)        x: the last n − 1 embeddings, side by side

With direct connections the backbone returns [tanh(d + H x); x], so the lexicon's output matrix is [U W].
"""

import torch
from torch import Tensor, nn

from nextword import Backbone, Output
from nextword.errors import require, require_fraction, require_positive
from nextword_plugins.architectures.window import Window
from nextword_plugins.kernels.dropout import Dropout


class NPLM(Backbone):
    """The feed-forward neural language model (Bengio et al., 2003)."""

    def __init__(
        self, width: int, order: int = 5, hidden: int | None = None, direct: bool = False, dropout: float = 0.0
    ) -> None:
        """
        Args:
            order: The n of the n-gram: it sees n − 1 tokens.
            hidden: The width of the tanh layer. By default the embedding's, so that the lexicon can be tied.
            direct: Also connect the embeddings straight to the output. This needs an untied lexicon.
            dropout: The rate on the embeddings and on the tanh layer. The paper has none.
        """
        super().__init__()
        require(order >= 2, f"An NPLM's order is at least 2, not {order}.")
        require_positive(hidden=hidden)
        require_fraction(dropout=dropout)
        self.window = Window(width, order - 1)
        self.direct = direct
        self.layer = nn.Linear((order - 1) * width, hidden or width)
        self.dropout = Dropout(dropout)
        self.output_width = self.layer.out_features
        if direct:
            self.output_width += self.layer.in_features

    def forward(self, x: Tensor, state: Tensor | None = None) -> Output:
        window = self.window(self.dropout(x), state)  # [B,T,(n−1)·D]
        hidden = self.dropout(self.layer(window.hidden).tanh())
        return Output(torch.cat([hidden, window.hidden], -1) if self.direct else hidden, window.state)
