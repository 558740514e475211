"""Melis et al. (2020), "Mogrifier LSTM".

    x ← 2 σ(Qᵢ h) ⊙ x        in the odd rounds; x [B,D], h [B,H]
    h ← 2 σ(Rᵢ x) ⊙ h        in the even ones
    then one step of an LSTM on that x and h

The word and its context gate each other before they meet, so the same word can be read differently in each context.
"""

from typing import Any

import torch
from torch import Tensor, nn

from nextword import Output
from nextword.errors import require_not_negative, require_positive
from nextword_plugins.architectures.recurrent import Recurrent
from nextword_plugins.kernels.products import linear


class Mogrifier(Recurrent):
    """An LSTM whose input and state gate each other before each step (Melis et al., 2020)."""

    gates = ("input", "forget", "candidate", "output")

    def __init__(
        self, width: int, rounds: int = 5, rank: int | None = None, capped: bool = True, **kwargs: Any
    ) -> None:
        """
        Args:
            rounds: How many times the input or the state is gated. With 0 it is an LSTM.
            rank: Make each Q and R a product of two matrices of this rank. By default they have full rank.
            capped: Limit the input gate to 1 − f, as the authors do, which keeps the cell within ± 1.
        """
        require_not_negative(rounds=rounds)
        require_positive(rank=rank)
        self.rounds = rounds
        self.rank = rank
        self.capped = capped
        super().__init__(width, **kwargs)

    def make_layer(self, inputs: int, outputs: int) -> nn.Module:
        return MogrifierLayer(inputs, outputs, self.rounds, self.rank, self.capped)


class MogrifierLayer(nn.Module):
    """One layer. Its state is h and c, [B,H] each."""

    def __init__(self, inputs: int, outputs: int, rounds: int, rank: int | None, capped: bool) -> None:
        super().__init__()
        self.capped = capped
        shapes = [(inputs, outputs) if index % 2 else (outputs, inputs) for index in range(rounds)]
        self.rounds = nn.ModuleList(gate(*shape, rank) for shape in shapes)
        self.weight_ih, self.weight_hh = (
            nn.Parameter(torch.empty(4 * outputs, size).uniform_(-(outputs**-0.5), outputs**-0.5))
            for size in (inputs, outputs)
        )
        self.bias = nn.Parameter(torch.tensor([0.0, 1, 0, 0]).repeat_interleave(outputs))  # the forget gate's is 1

    @torch.autocast("cpu", enabled=False)  # a step's products are too small to gain from bfloat16
    def forward(self, inputs: Tensor, state: tuple[Tensor, ...] | None) -> Output:
        h, c = state or (self.bias.new_zeros(len(inputs), self.weight_hh.size(1)),) * 2
        weight = torch.cat([self.weight_ih, self.weight_hh], 1)
        hidden = []
        for x in inputs.to(c.dtype).unbind(1):
            for index, matrix in enumerate(self.rounds):
                if index % 2:
                    h = 2 * matrix(x).sigmoid() * h
                else:
                    x = 2 * matrix(h).sigmoid() * x
            i, f, g, o = linear(torch.cat([x, h], 1), weight, self.bias).to(c.dtype).chunk(4, 1)  # [B,H] each
            i = i.sigmoid()
            f = f.sigmoid()
            c = f * c + (torch.minimum(i, 1 - f) if self.capped else i) * g.tanh()
            h = o.sigmoid() * c.tanh()
            hidden.append(h)
        return Output(torch.stack(hidden, 1), (h, c))


def gate(inputs: int, outputs: int, rank: int | None) -> nn.Module:
    """Return one round's Q or R: a linear layer, or two of them if there is a `rank`."""
    last = nn.Linear(rank or inputs, outputs)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, rank, bias=False), last) if rank else last
