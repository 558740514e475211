"""Attention over a sliding window, for training on a CPU.

torch's fused kernel there scores the keys that a mask hides, and is slower in bfloat16 than in float32.
"""

from typing import Any

import torch
from torch import Tensor

from nextword_plugins.kernels.products import matmul

BLOCK = 128  # queries at a time, each block with the keys that it can see


def blocked_attention(query: Tensor, key: Tensor, value: Tensor, visible: Tensor, window: int) -> Tensor:
    """Compute `F.scaled_dot_product_attention`, where visible [T,S] is a band `window` wide that ends bottom right."""
    B, n, T, e = query.shape
    _, g, S, _ = key.shape
    bias = query.new_zeros(T, S).masked_fill_(~visible, -torch.inf)
    slices = [slice(max(0, first + 1 - window), min(first + BLOCK, S)) for first in range(S - T, S, BLOCK)]
    queries = (query * e**-0.5).split(BLOCK, 2)
    key_blocks, value_blocks = (_Slices.apply(x, slices) if T > BLOCK else [x[:, :, slices[0]]] for x in (key, value))
    heads = []
    for block, keys, values, rows, seen in zip(
        queries, key_blocks, value_blocks, bias.split(BLOCK), slices, strict=True
    ):
        scores = matmul(block.reshape(B, g, -1, e), keys.mT)  # the heads that share keys, end to end
        weights = scores.add_(rows[:, seen].repeat(n // g, 1)).softmax(3)
        heads.append(matmul(weights, values).view(B, n, -1, e))
    return torch.cat(heads, 2) if len(heads) > 1 else heads[0]


class _Slices(torch.autograd.Function):
    """Copies x[:, :, span] for each span. Autograd would give every slice a gradient as large as the whole of x."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, slices: list[slice]) -> tuple[Tensor, ...]:
        ctx.shape = x.shape
        ctx.slices = slices
        return tuple(x[:, :, span].clone(memory_format=torch.contiguous_format) for span in slices)

    @staticmethod
    def backward(ctx: Any, *d_slices: Tensor) -> tuple[Tensor, None]:
        d_x = d_slices[0].new_zeros(ctx.shape)
        for span, d_slice in zip(ctx.slices, d_slices, strict=True):
            d_x[:, :, span].add_(d_slice)
        return d_x, None
