"""Shen et al. (2019), "Ordered Neurons: Integrating Tree Structures into Recurrent Neural Networks".

An LSTM whose units are ordered in K chunks of C. Two master gates decide up to which chunk the old cell
is erased and up to which the new input is written, so high chunks can change only when low ones do.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nextword import Output
from nextword.errors import require, require_fraction, require_positive
from nextword_plugins.architectures.recurrent import Recurrent
from nextword_plugins.kernels.compiled import compiled
from nextword_plugins.kernels.dropout import dropout
from nextword_plugins.kernels.onlstm import fused_recurrence


class ONLSTM(Recurrent):
    """The ordered-neurons LSTM (Shen et al., 2019).

    `extras["distances"]` [B,T,layers] is the share of each layer that a token erases: high where a
    constituent begins. `extras["input_distances"]` is the share that it writes, and
    `extras["master_forget.0"]` [B,T,K] the first layer's gate itself.
    """

    gates = ("output", "candidate", "input", "forget")

    def __init__(
        self,
        width: int,
        chunk_size: int = 10,
        weight_drop: float = 0.0,
        reference: bool = False,
        triton: bool = False,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            chunk_size: Units that share one master gate. It must divide every layer's width.
            weight_drop: The authors' dropout on the recurrent matrix, which scales it down in evaluation.
            reference: Use the plain code below instead of the fused CPU kernel.
            triton: On a GPU, use the Triton kernel instead of the plain code. It has never run on a real GPU.
        """
        require_positive(chunk_size=chunk_size)
        require_fraction(weight_drop=weight_drop)
        self.chunk_size = chunk_size
        self.weight_drop = weight_drop
        self.reference = reference
        self.triton = triton and not reference
        super().__init__(width, **kwargs)

    def make_layer(self, inputs: int, outputs: int) -> nn.Module:
        require(outputs % self.chunk_size == 0, f"chunk_size {self.chunk_size} does not divide the width {outputs}.")
        return OrderedLayer(
            inputs, outputs // self.chunk_size, self.chunk_size, self.weight_drop, self.reference, self.triton
        )

    def transitions(self) -> dict[str, Tensor]:
        return {name: matrix * (1 - self.weight_drop) for name, matrix in super().transitions().items()}


class OrderedLayer(nn.Module):
    """One layer. Its state is h and c, [B,H] each."""

    def __init__(
        self, inputs: int, chunks: int, chunk_size: int, weight_drop: float, reference: bool, triton: bool
    ) -> None:
        super().__init__()
        self.weight_drop = weight_drop
        self.reference = reference
        self.triton = triton
        width = chunks * chunk_size
        gates = 2 * chunks + 4 * width  # master input, master forget; output, candidate, input, forget

        def uniform(fan_in: int, *shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5))

        self.weight_ih = uniform(inputs, gates, inputs)
        self.bias_ih = uniform(inputs, gates)
        self.weight_hh = uniform(width, gates, width)
        self.bias_hh = uniform(width, gates)

    def forward(self, x: Tensor, state: tuple[Tensor, ...] | None) -> Output:
        h, c = state or (x.new_zeros(len(x), self.weight_hh.size(1)),) * 2
        # Weight drop leaves the kept entries as they are in training, so evaluation uses their expectation.
        weight_hh = dropout(self.weight_hh, self.weight_drop, self.training)
        scale = 1 - self.weight_drop
        fusable = not self.reference and x.is_cpu and weight_hh.dtype in (torch.float32, torch.float64)
        run = fused_recurrence if fusable and compiled("onlstm_gates") else recurrence
        if self.triton and x.is_cuda:
            require(find_spec("triton"), "This needs triton, which is not installed: pip install 'nextword[triton]'")
            run = import_module("nextword_plugins.kernels.onlstm_triton").triton_recurrence
        hidden, c, masters = run(x, h, c, self.weight_ih, weight_hh, self.bias_ih + self.bias_hh, scale)
        written, erased = (1 - masters.mean(3)).unbind(2)  # [B,T] each
        extras = {"distances": erased, "input_distances": written, "master_forget": masters[:, :, 1]}
        if not self.training:
            extras["master_input"] = 1 - masters[:, :, 0]
        return Output(hidden, (hidden[:, -1], c), extras)


def recurrence(
    x: Tensor, h: Tensor, c: Tensor, weight_ih: Tensor, weight_hh: Tensor, bias: Tensor, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Read x [B,T,D] from h, c [B,H]. Return every h [B,T,H], the last c, and the two cumax gates [B,T,2,K]."""
    B, H = h.shape
    K = (len(bias) - 4 * H) // 2
    c = c.reshape(B, K, -1)
    hidden = []
    masters = []
    for from_input in F.linear(x, weight_ih, bias).unbind(1):
        z_master, z = torch.addmm(from_input, h, weight_hh.T, alpha=scale).to(c.dtype).split([2 * K, 4 * H], 1)
        master = z_master.view(B, 2, K, 1).softmax(2).cumsum(2)  # cumax: rises to 1 along the chunks
        master_input = 1 - master[:, 0]  # [B,K,1]
        master_forget = master[:, 1]
        o, g, i, f = z.view(B, 4, K, -1).unbind(1)  # [B,K,C] each

        overlap = master_forget * master_input  # where both apply, the plain LSTM gates decide
        forget = f.sigmoid() * overlap + master_forget - overlap
        write = i.sigmoid() * overlap + master_input - overlap
        c = forget * c + write * g.tanh()
        h = (o.sigmoid() * c.tanh()).flatten(1)
        hidden.append(h)
        masters.append(master[..., 0])
    return torch.stack(hidden, 1), c.flatten(1), torch.stack(masters, 1)
