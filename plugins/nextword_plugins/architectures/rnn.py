"""Elman (1990), "Finding Structure in Time".

h = tanh(W x + U h₋ + b)        x [B,D], h [B,H]
"""

from torch import nn

from nextword_plugins.architectures.recurrent import Recurrent, TorchLayer


class RNN(Recurrent):
    """The simple recurrent network (Elman, 1990)."""

    def make_layer(self, inputs: int, outputs: int) -> nn.Module:
        return TorchLayer(nn.RNN(inputs, outputs, batch_first=True))
