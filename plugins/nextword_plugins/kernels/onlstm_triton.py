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
) -> tuple[Tensor, ...]:
    """Compute `architectures.onlstm.recurrence`. Under autocast only the input's product is in half precision."""
    sums = F.linear(x.transpose(0, 1), weight_ih, bias)
    with torch.autocast(x.device.type, enabled=False):
        hidden, c, masters = _Layer.apply(sums.float(), h.float(), c.float(), weight_hh.float() * scale)
    return hidden.transpose(0, 1), c, masters.transpose(0, 1)


def sizes(gates: int, width: int) -> dict[str, int]:
    """Return the kernels' constants: K and C, and the next powers of two."""
    K = (gates - 4 * width) // 2
    return {"K": K, "C": width // K, "ROWS": triton.next_power_of_2(K), "COLUMNS": triton.next_power_of_2(width // K)}


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, sums: Tensor, h: Tensor, c: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
        T, B, G = sums.shape
        H = h.size(1)
        sums = sums.clone(memory_format=torch.contiguous_format)
        shape = sizes(G, H)
        cells = h.new_empty(T + 1, B, H)
        hidden = h.new_empty(T + 1, B, H)
        masters = h.new_empty(T, B, 2, shape["K"])
        cells[0] = c
        hidden[0] = h
        transposed = weight.T
        for t in range(T):
            sums[t].addmm_(hidden[t], transposed)
            forward_step[B,](sums, cells, hidden, masters, t * B, B, **shape)
        ctx.save_for_backward(sums, cells, hidden, weight)
        return hidden[1:].clone(), cells[T].clone(), masters

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_hidden: Tensor, d_c: Tensor, d_masters: Tensor) -> tuple[Tensor, ...]:
        sums, cells, hidden, weight = ctx.saved_tensors
        T, B, G = sums.shape
        H = hidden.size(2)
        d_h = torch.cat([torch.zeros_like(hidden[:1]), d_hidden]).contiguous()
        d_sums = torch.empty_like(sums)
        d_c = d_c.clone(memory_format=torch.contiguous_format)
        d_masters = d_masters.contiguous()
        shape = sizes(G, H)
        with torch.autocast(sums.device.type, enabled=False):
            for t in reversed(range(T)):
                backward_step[B,](sums, cells, d_h, d_c, d_masters, d_sums, t * B, B, **shape)
                d_h[t].addmm_(d_sums[t], weight)
            return d_sums, d_h[0], d_c, d_sums.flatten(0, 1).T @ hidden[:-1].flatten(0, 1)


@triton.jit
def load(address, mask):
    """Load with zeros where the mask is false."""
    return tl.load(address, mask, other=0)


@triton.jit
def tanh(x):
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def softmax(address, k, K: tl.constexpr):
    z = tl.load(address + k, k < K, other=-float("inf"))
    weights = tl.exp(z - tl.max(z, 0))
    return weights / tl.sum(weights, 0)


@triton.jit
def gates(z, real, H: tl.constexpr):
    """Return the activations o, g, i and f [K,C], given the addresses z [K,C] of the sums for o."""
    o = tl.sigmoid(load(z, real))
    g = tanh(load(z + H, real))
    i = tl.sigmoid(load(z + 2 * H, real))
    f = tl.sigmoid(load(z + 3 * H, real))
    return o, g, i, f


@triton.jit(do_not_specialize=["first"])
def forward_step(
    sums, cells, hidden, masters, first, B, K: tl.constexpr, C: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    """Fill one step's masters, cells and hidden states. `first` is the step's first row: t · B."""
    row = first + tl.program_id(0).to(tl.int64)
    k = tl.arange(0, ROWS)
    j = tl.arange(0, COLUMNS)
    unit = k[:, None] * C + j  # [ROWS,COLUMNS]
    real = (k[:, None] < K) & (j < C)  # false for the padding up to powers of two
    z = sums + row * (2 * K + 4 * K * C)
    unwritten = tl.cumsum(softmax(z, k, K), 0)
    kept = tl.cumsum(softmax(z + K, k, K), 0)
    tl.store(masters + row * 2 * K + k, unwritten, k < K)
    tl.store(masters + row * 2 * K + K + k, kept, k < K)
    write = 1 - unwritten[:, None]
    keep = kept[:, None]
    o, g, i, f = gates(z + 2 * K + unit, real, K * C)
    before = load(cells + row * K * C + unit, real)
    c = keep * (1 + (f - 1) * write) * before + write * (1 + (i - 1) * keep) * g
    next_step = (row + B) * K * C + unit
    tl.store(cells + next_step, c, real)
    tl.store(hidden + next_step, o * tanh(c), real)


@triton.jit
def through_cumax(d_z, d_master, p, k, K: tl.constexpr):
    """Store at d_z the gradient of a master gate's sums: back through the cumulative sum, then the softmax p."""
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
    b = tl.program_id(0).to(tl.int64)
    k = tl.arange(0, ROWS)
    j = tl.arange(0, COLUMNS)
    row = first + b
    unit = k[:, None] * C + j
    real = (k[:, None] < K) & (j < C)
    z = sums + row * (2 * K + 4 * K * C)
    d_z = d_sums + row * (2 * K + 4 * K * C)
    p_write = softmax(z, k, K)
    p_keep = softmax(z + K, k, K)
    write = 1 - tl.cumsum(p_write, 0)[:, None]
    keep = tl.cumsum(p_keep, 0)[:, None]
    o, g, i, f = gates(z + 2 * K + unit, real, K * C)
    before = load(cells + row * K * C + unit, real)
    next_step = (row + B) * K * C + unit
    tanh_c = tanh(load(cells + next_step, real))
    dh = load(d_h + next_step, real)
    dc_address = d_c + b * K * C + unit
    dc = load(dc_address, real) + dh * o * (1 - tanh_c * tanh_c)

    d_gates = d_z + 2 * K + unit
    tl.store(d_gates, dh * tanh_c * o * (1 - o), real)
    tl.store(d_gates + K * C, dc * write * (1 + (i - 1) * keep) * (1 - g * g), real)
    tl.store(d_gates + 2 * K * C, dc * g * keep * write * i * (1 - i), real)
    tl.store(d_gates + 3 * K * C, dc * before * keep * write * f * (1 - f), real)
    tl.store(dc_address, dc * keep * (1 + (f - 1) * write), real)
    d_overlap = dc * (before * (f - 1) + g * (i - 1))
    d_master = d_masters + row * 2 * K + k
    through_cumax(d_z, load(d_master, k < K) - tl.sum(dc * g + d_overlap * keep, 1), p_write, k, K)
    through_cumax(d_z + K, load(d_master + K, k < K) + tl.sum(dc * before + d_overlap * write, 1), p_keep, k, K)
