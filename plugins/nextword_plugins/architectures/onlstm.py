"""Shen et al. (2019), "Ordered Neurons: Integrating Tree Structures into Recurrent Neural Networks".

An LSTM whose units are ordered in K chunks of C. Two master gates decide up to which chunk the old cell
is erased and up to which the new input is written, so high chunks can change only when low ones do.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nextword import Output
from nextword.errors import require, require_fraction, require_positive
from nextword_plugins.architectures.recurrent import Recurrent


class ONLSTM(Recurrent):
    """The ordered-neurons LSTM (Shen et al., 2019).

    `extras["distances"]` [B,T,layers] is the share of each layer that a token erases: high where a
    constituent begins. `extras["input_distances"]` is the share that it writes.
    """

    def __init__(self, width: int, chunk_size: int = 10, weight_drop: float = 0.0, **kwargs: Any) -> None:
        """
        Args:
            chunk_size: Units that share one master gate. It must divide every layer's width.
            weight_drop: The authors' dropout on the recurrent matrix, which scales it down in evaluation.
        """
        require_positive(chunk_size=chunk_size)
        require_fraction(weight_drop=weight_drop)
        self.chunk_size, self.weight_drop = chunk_size, weight_drop
        super().__init__(width, **kwargs)

    def make_layer(self, inputs: int, outputs: int) -> nn.Module:
        require(outputs % self.chunk_size == 0, f"chunk_size {self.chunk_size} does not divide the width {outputs}.")
        return OrderedLayer(inputs, outputs // self.chunk_size, self.chunk_size, self.weight_drop)


class OrderedLayer(nn.Module):
    def __init__(self, inputs: int, chunks: int, chunk_size: int, weight_drop: float) -> None:
        super().__init__()
        self.chunks, self.chunk_size, self.weight_drop = chunks, chunk_size, weight_drop
        width = chunks * chunk_size
        gates = 2 * chunks + 4 * width  # master input, master forget; output, candidate, input, forget

        def uniform(fan_in: int, *shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5))

        self.weight_ih, self.bias_ih = uniform(inputs, gates, inputs), uniform(inputs, gates)
        self.weight_hh, self.bias_hh = uniform(width, gates, width), uniform(width, gates)

    def forward(self, x: Tensor, state: Any) -> Output:
        B, K, C = len(x), self.chunks, self.chunk_size
        h, c = state or (x.new_zeros(B, K * C),) * 2
        c = c.reshape(B, K, C)
        weight_hh: Tensor = self.weight_hh
        if self.weight_drop:  # kept entries stay as they are in training; evaluation uses the expectation
            weight_hh = F.dropout(weight_hh, self.weight_drop, self.training) * (1 - self.weight_drop)

        hidden, masters = [], []
        for from_input in F.linear(x, self.weight_ih, self.bias_ih + self.bias_hh).unbind(1):
            z_master, z = torch.addmm(from_input, h, weight_hh.T).to(c.dtype).split([2 * K, 4 * K * C], 1)
            master = z_master.view(B, 2, K, 1).softmax(2).cumsum(2)  # cumax: rises to 1 along the chunks
            unwritten, master_forget = master.unbind(1)  # [B,K,1] each
            master_input = 1 - unwritten
            o, g, i, f = z.view(B, 4, K, C).unbind(1)  # [B,K,C] each

            overlap = master_forget * master_input  # where both apply, the plain LSTM gates decide
            forget = torch.addcmul(master_forget - overlap, f.sigmoid(), overlap)
            write = torch.addcmul(master_input - overlap, i.sigmoid(), overlap)
            c = torch.addcmul(forget * c, write, g.tanh())
            h = (o.sigmoid() * c.tanh()).flatten(1)
            hidden.append(h)
            masters.append(master)

        written, erased = (1 - torch.stack(masters, 1).mean((3, 4))).unbind(2)  # [B,T] each
        return Output(torch.stack(hidden, 1), (h, c.flatten(1)), {"distances": erased, "input_distances": written})
