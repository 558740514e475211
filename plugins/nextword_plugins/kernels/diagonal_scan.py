"""Computes h = a ⊙ h₋ + b for all steps in about 2 √T operations, without logarithms, whose sums lose precision."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F


def diagonal_scan(a: Tensor, b: Tensor, h: Tensor) -> Tensor:
    """Return every h [B,T,D], given a and b [B,T,D] and the initial h [B,D]."""
    return _Scan.apply(a, b, h)


def _chunked(a: Tensor, b: Tensor, h: Tensor) -> Tensor:
    T = a.size(1)
    size = math.isqrt(T)
    a, b = (F.pad(x, (0, 0, 0, -T % size)).unflatten(1, (-1, size)) for x in (a, b))  # copies, [B,chunks,size,D]
    decays = a.unbind(2)
    values = b.unbind(2)
    for t in range(1, size):  # all chunks side by side, each as if it began from zero
        values[t].addcmul_(decays[t], values[t - 1])
        decays[t].mul_(decays[t - 1])
    for decay, chunk in zip(a.unbind(1), b.unbind(1), strict=True):  # then add what each chunk inherits from the last
        h = chunk.addcmul_(decay, h[:, None])[:, -1]
    return b.flatten(1, 2)[:, :T]


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, h: Tensor) -> Tensor:
        hidden = _chunked(a, b, h)
        ctx.save_for_backward(a, h, hidden)
        return hidden

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_hidden: Tensor) -> tuple[Tensor, ...]:
        """Run the same recurrence on the gradient, from the last step to the first."""
        a, h, hidden = ctx.saved_tensors
        d_b = _chunked(a.flip(1).roll(1, 1), d_hidden.flip(1), torch.zeros_like(h)).flip(1)
        d_a = d_b * torch.cat([h[:, None], hidden[:, :-1]], 1)
        d_h = d_b[:, 0] * a[:, 0]
        return d_a, d_b, d_h
