"""RMSNorm with a short backward pass. On a CPU, autograd's goes over the input nine times."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F


def rms_norm(x: Tensor, gain: Tensor, eps: float) -> Tensor:
    """Compute `F.rms_norm` over the last dimension."""
    if x.is_cpu and x.element_size() >= 4 and torch.is_grad_enabled() and not torch.compiler.is_compiling():
        return _Norm.apply(x.contiguous(), gain, eps)
    return F.rms_norm(x, gain.shape, gain, eps)


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, eps: float) -> Tensor:
        scale = (torch.linalg.vector_norm(x, dim=-1, keepdim=True).square() / len(gain) + eps).rsqrt()
        ctx.save_for_backward(x, gain, scale)
        return (x * scale).mul_(gain)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d: Tensor) -> tuple[Tensor, Tensor, None]:
        """Use LayerNorm's fused kernel with a mean of zero, and add back the term that it subtracts for the mean."""
        x, gain, scale = ctx.saved_tensors
        d = d.contiguous()
        d_x, d_gain, _ = torch.ops.aten.native_layer_norm_backward(
            d, x, gain.shape, torch.zeros_like(scale), scale, gain, None, [True, True, False]
        )
        with torch.autocast("cpu", enabled=False):
            return d_x.add_((d @ gain)[..., None] * scale / len(gain)), d_gain, None
