"""A whole ON-LSTM layer on a CPU, with a hand-written backward pass through time.

Only the recurrent product and one fused gate kernel run at each step. The input product and every weight
gradient are each one large product over all steps.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from nextword_plugins.kernels.compiled import compiled
from nextword_plugins.kernels.products import fastest, linear, repeated_linear


@torch.compiler.disable
def fused_recurrence(
    x: Tensor, h: Tensor, c: Tensor, weight_ih: Tensor, weight_hh: Tensor, bias: Tensor, scale: float
) -> tuple[Tensor, ...]:
    """Compute `architectures.onlstm.recurrence`. This keeps the weights' precision under autocast."""
    with torch.autocast("cpu", enabled=False):
        x, h, c = (tensor.to(bias.dtype) for tensor in (x, h, c))
        hidden, c, masters = _Layer.apply(x.transpose(0, 1), h, c, weight_ih, weight_hh, bias, scale)
    return hidden.transpose(0, 1), c, masters.transpose(0, 1)


class _Layer(torch.autograd.Function):
    """The layer on time-major tensors: x is [T,B,D]. `cells` and `hidden` [T+1,B,H] begin with the initial state."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, h: Tensor, c: Tensor, w_ih: Tensor, w_hh: Tensor, bias: Tensor, scale: float
    ) -> tuple[Tensor, ...]:
        T, B, _ = x.shape
        H = h.size(1)
        x = x.contiguous()
        gates = linear(x.flatten(0, 1), w_ih, bias).view(T, B, -1)  # [T,B,2K+4H]
        masters = x.new_empty(T, B, 2, (len(bias) - 4 * H) // 2)
        tanh_cells = x.new_empty(T, B, H)
        cells = x.new_empty(T + 1, B, H)
        hidden = x.new_empty(T + 1, B, H)
        cells[0] = c
        hidden[0] = h
        step = compiled("onlstm_gates").forward
        multiply = repeated_linear(w_hh, T)
        z, *outputs = (tensor.numpy() for tensor in (gates, masters, cells, tanh_cells, hidden))  # shared memory
        for t, previous in enumerate(hidden[:T]):
            recurrent = multiply(previous if scale == 1 else previous * scale)  # [B,2K+4H]
            step(t, z, recurrent.numpy(), *outputs)
        ctx.scale = scale
        ctx.save_for_backward(x, w_ih, w_hh, hidden, gates, masters, cells, tanh_cells)
        return hidden[1:].clone(), cells[T].clone(), masters

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_hidden: Tensor, d_c: Tensor, d_masters: Tensor) -> tuple[Tensor | None, ...]:
        x, w_ih, w_hh, hidden, gates, *saved = ctx.saved_tensors
        d_h = torch.cat([torch.zeros_like(hidden[:1]), d_hidden]).contiguous()  # [T+1,B,H], like `hidden`
        d_c = d_c.clone(memory_format=torch.contiguous_format)
        d_gates = torch.empty_like(gates)
        arrays = [tensor.detach().numpy() for tensor in (gates, *saved, d_masters.contiguous())]
        step = compiled("onlstm_gates").backward
        dh = d_h.numpy()
        dc = d_c.numpy()
        dz = d_gates.numpy()
        with torch.autocast("cpu", enabled=False):
            multiply = repeated_linear(w_hh.T, len(x))
            for t in reversed(range(len(x))):
                step(t, *arrays, dh[t + 1], dc, dz)
                d_h[t].add_(multiply(d_gates[t]), alpha=ctx.scale)
            flat = d_gates.flatten(0, 1)
            with fastest(flat, x.size(2)):
                d_w_hh = flat.T @ (hidden[:-1].flatten(0, 1) * ctx.scale)
                d_x = d_gates @ w_ih
                d_w_ih = flat.T @ x.flatten(0, 1)
                return d_x, d_h[0], d_c, d_w_ih, d_w_hh, flat.sum(0), None
