"""A whole ON-LSTM layer for a GPU: each step is one product and one Triton kernel, forwards and backwards.

A program takes one row of the batch, as K chunks of C units. The backward kernel computes the gates again from their
sums, so only those and the cells are kept. This has run in Triton's interpreter, and never on a GPU.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F


@torch.compiler.disable
def triton_recurrence(
    x: Tensor, h: Tensor, c: Tensor, weight_ih: Tensor, weight_hh: Tensor, bias: Tensor, scale: float
) -> Any:
    """As `onlstm.recurrence`. Under autocast only the input's product is in half precision."""
    sums = F.linear(x.transpose(0, 1), weight_ih, bias)
    with torch.autocast(x.device.type, enabled=False):
        hidden, c, masters = _Layer.apply(sums.float(), h.float(), c.float(), weight_hh.float() * scale)
    return hidden.transpose(0, 1), c, masters.transpose(0, 1)


def sizes(gates: int, width: int) -> dict[str, int]:
    """K and C, and the powers of two that hold them."""
    K = (gates - 4 * width) // 2
    return {"K": K, "C": width // K, "ROWS": triton.next_power_of_2(K), "COLUMNS": triton.next_power_of_2(width // K)}


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, sums: Tensor, h: Tensor, c: Tensor, weight: Tensor) -> Any:
        (T, B, G), H = sums.shape, h.size(1)
        sums, shape = sums.clone(memory_format=torch.contiguous_format), sizes(G, H)
        cells, hidden, masters = h.new_empty(T + 1, B, H), h.new_empty(T + 1, B, H), h.new_empty(T, B, 2, shape["K"])
        cells[0], hidden[0], transposed = c, h, weight.T
        for t, (z, previous) in enumerate(zip(sums, hidden, strict=False)):
            z.addmm_(previous, transposed)
            forward_step[B,](sums, cells, hidden, masters, t * B, B, **shape)
        ctx.save_for_backward(sums, cells, hidden, weight)
        return hidden[1:].clone(), cells[T].clone(), masters

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_hidden: Tensor, d_c: Tensor, d_masters: Tensor) -> Any:
        sums, cells, hidden, weight = ctx.saved_tensors
        (T, B, G), H = sums.shape, hidden.size(2)
        d_h, d_sums = torch.cat([torch.zeros_like(hidden[:1]), d_hidden]).contiguous(), torch.empty_like(sums)
        d_c, d_masters, shape = d_c.clone(memory_format=torch.contiguous_format), d_masters.contiguous(), sizes(G, H)
        with torch.autocast(sums.device.type, enabled=False):
            for t, d_previous, d_z in reversed([*zip(range(T), d_h, d_sums, strict=False)]):
                backward_step[B,](sums, cells, d_h, d_c, d_masters, d_sums, t * B, B, **shape)
                d_previous.addmm_(d_z, weight)
            return d_sums, d_h[0], d_c, d_sums.flatten(0, 1).T @ hidden[:-1].flatten(0, 1)


@triton.jit
def tanh(x):
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def softmax(address, k, K: tl.constexpr):
    z = tl.load(address + k, k < K, other=-float("inf"))
    weights = tl.exp(z - tl.max(z, 0))
    return weights / tl.sum(weights, 0)


@triton.jit
def gates(z, unit, real, H: tl.constexpr):
    """o, g, i and f [K,C]"""
    o, g = tl.sigmoid(tl.load(z + unit, real, other=0)), tanh(tl.load(z + H + unit, real, other=0))
    i, f = tl.sigmoid(tl.load(z + 2 * H + unit, real, other=0)), tl.sigmoid(tl.load(z + 3 * H + unit, real, other=0))
    return o, g, i, f


@triton.jit(do_not_specialize=["first"])
def forward_step(
    sums, cells, hidden, masters, first, B, K: tl.constexpr, C: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    row, k, j = first + tl.program_id(0).to(tl.int64), tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    z, unit, real = sums + row * (2 * K + 4 * K * C), k[:, None] * C + j, (k[:, None] < K) & (j < C)
    unwritten, kept = tl.cumsum(softmax(z, k, K), 0), tl.cumsum(softmax(z + K, k, K), 0)
    tl.store(masters + row * 2 * K + k, unwritten, k < K)
    tl.store(masters + row * 2 * K + K + k, kept, k < K)
    write, keep = 1 - unwritten[:, None], kept[:, None]
    o, g, i, f = gates(z + 2 * K, unit, real, K * C)
    before = tl.load(cells + row * K * C + unit, real, other=0)
    c = keep * (1 + (f - 1) * write) * before + write * (1 + (i - 1) * keep) * g
    tl.store(cells + (row + B) * K * C + unit, c, real)
    tl.store(hidden + (row + B) * K * C + unit, o * tanh(c), real)


@triton.jit
def through_cumax(d_z, d_master, p, k, K: tl.constexpr):
    d_p = tl.cumsum(d_master, 0, reverse=True)
    tl.store(d_z + k, p * (d_p - tl.sum(p * d_p, 0)), k < K)


@triton.jit(do_not_specialize=["first"])
def backward_step(
    sums,
    cells,
    d_h,
    d_c,
    d_masters,
    d_sums,
    first,
    B,
    K: tl.constexpr,
    C: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """Fill this step's d_sums, and move d_c one step back."""
    b, k, j = tl.program_id(0).to(tl.int64), tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    row, unit, real = first + b, k[:, None] * C + j, (k[:, None] < K) & (j < C)
    z, d_z = sums + row * (2 * K + 4 * K * C), d_sums + row * (2 * K + 4 * K * C)
    p_write, p_keep = softmax(z, k, K), softmax(z + K, k, K)
    write, keep = 1 - tl.cumsum(p_write, 0)[:, None], tl.cumsum(p_keep, 0)[:, None]
    o, g, i, f = gates(z + 2 * K, unit, real, K * C)
    before = tl.load(cells + row * K * C + unit, real, other=0)
    squashed = tanh(tl.load(cells + (row + B) * K * C + unit, real, other=0))
    dh = tl.load(d_h + (row + B) * K * C + unit, real, other=0)
    dc = tl.load(d_c + b * K * C + unit, real, other=0) + dh * o * (1 - squashed * squashed)

    d_gates = d_z + 2 * K + unit
    tl.store(d_gates, dh * squashed * o * (1 - o), real)
    tl.store(d_gates + K * C, dc * write * (1 + (i - 1) * keep) * (1 - g * g), real)
    tl.store(d_gates + 2 * K * C, dc * g * keep * write * i * (1 - i), real)
    tl.store(d_gates + 3 * K * C, dc * before * keep * write * f * (1 - f), real)
    tl.store(d_c + b * K * C + unit, dc * keep * (1 + (f - 1) * write), real)
    d_overlap, given = dc * (before * (f - 1) + g * (i - 1)), d_masters + row * 2 * K + k
    through_cumax(d_z, tl.load(given, k < K, other=0) - tl.sum(dc * g + d_overlap * keep, 1), p_write, k, K)
    through_cumax(
        d_z + K, tl.load(given + K, k < K, other=0) + tl.sum(dc * before + d_overlap * write, 1), p_keep, k, K
    )
