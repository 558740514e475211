"""Bradbury et al. (2017), "Quasi-Recurrent Neural Networks".

The gates come from a convolution over the last two inputs, so they are computed for all steps at once.
Only an element-wise average runs through time.
"""

from typing import Any

import torch
from torch import Tensor, nn

from nextword import Backbone, Output


class QRNN(Backbone):
    """The quasi-recurrent network with fo-pooling (Bradbury et al., 2017)."""

    def __init__(self, width: int, layers: int = 2, dropout: float = 0.1) -> None:
        """
        Args:
            layers: The number of layers.
            dropout: The rate on each layer's input and on the output.
        """
        super().__init__()
        self.convolutions = nn.ModuleList(nn.Linear(2 * width, 3 * width) for _ in range(layers))
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, state: Any = None) -> Output:
        states = []
        for index, convolution in enumerate(self.convolutions):
            # A layer remembers its last input and its cell, [B,D] each.
            before, cell = state[index] if state else (torch.zeros_like(x[:, 0]),) * 2
            x = self.dropout(x)
            previous = torch.cat([before[:, None], x[:, :-1]], 1)
            z, f, o = convolution(torch.cat([previous, x], -1)).chunk(3, -1)  # [B,T,D] each
            cells = []
            for candidate, forget in zip(z.tanh().unbind(1), f.sigmoid().unbind(1), strict=True):
                cell = forget * cell + (1 - forget) * candidate
                cells.append(cell)
            states.append((x[:, -1], cell))
            x = o.sigmoid() * torch.stack(cells, 1)
        return Output(self.dropout(x), tuple(states))
