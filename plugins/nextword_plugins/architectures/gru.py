"""Cho et al. (2014), "Learning Phrase Representations using RNN Encoder-Decoder".

r, z = σ(W x + U h₋ + b)        x [B,D], h [B,H]
n = tanh(W x + r ⊙ U h₋ + b)    torch resets after U, the paper before it
h = z ⊙ h₋ + (1 − z) ⊙ n
"""

from torch import nn

from nextword_plugins.architectures.recurrent import Recurrent, TorchLayer


class GRU(Recurrent):
    """Gated recurrent units (Cho et al., 2014)."""

    gates = ("reset", "update", "candidate")

    def make_layer(self, inputs: int, outputs: int) -> nn.Module:
        return TorchLayer(nn.GRU(inputs, outputs, batch_first=True))
