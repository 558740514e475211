"""Hochreiter & Schmidhuber (1997), "Long Short-Term Memory", with a forget gate.

i, f, o = σ(W x + U h₋ + b)     x [B,D]; h, c [B,H]
c = f ⊙ c₋ + i ⊙ tanh(W x + U h₋ + b)
h = o ⊙ tanh c
"""

from torch import nn

from nextword_plugins.architectures.recurrent import Recurrent, TorchLayer


class LSTM(Recurrent):
    """Long short-term memory (Hochreiter & Schmidhuber, 1997)."""

    gates = ("input", "forget", "candidate", "output")

    def make_layer(self, inputs: int, outputs: int) -> nn.Module:
        return TorchLayer(nn.LSTM(inputs, outputs, batch_first=True))
