"""Matrix products through oneDNN, at the shapes where that beats torch's default on a CPU. Each equals `F.linear`."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nextword_plugins.kernels.frozen import Frozen

FEW = 128  # rows
ONEDNN = hasattr(torch.ops.mkldnn, "_linear_pointwise")


def _suits_onednn(weight: Tensor) -> bool:
    """Its products record no gradient, so they serve evaluation and hand-written passes."""
    plain = torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling()
    return ONEDNN and torch.backends.mkldnn.enabled and not plain and weight.is_cpu and weight.dtype == torch.float32


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


def _pack(weight: Tensor) -> Tensor:
    """In the layout that oneDNN computes in. With few rows, much of a product's time goes on rearranging it."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), FEW)


def _few_rows(x: Tensor, weight: Tensor) -> bool:
    return weight.numel() >= 1 << 18 and 0 < x.numel() <= FEW * x.size(-1)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """For a few rows the default reads a large matrix with one thread, and it passes over a large result twice."""
    better = _few_rows(x, weight) or x.numel() // x.size(-1) * len(weight) > 3_000_000
    return (_product if better and _suits_onednn(weight) else F.linear)(x, weight, bias)


def repeated_linear(weight: Tensor, times: int) -> Callable[[Tensor], Tensor]:
    """[rows,D] -> [rows,V], for use `times` over."""
    if times >= 16 and _suits_onednn(weight):
        return partial(_product, weight=_pack(weight))
    return partial(linear, weight=weight)


class Linear(nn.Linear):
    """Keeps a packed copy of its weight while it evaluates a few rows at a time."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__(inputs, outputs, bias)
        self.packed = Frozen()

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        if not self.training and _suits_onednn(weight) and _few_rows(input, weight):
            return _product(input, self.packed.get(partial(_pack, weight), [weight]), self.bias)
        return linear(input, weight, self.bias)
