"""Attention over a sliding window, for training on a CPU.

torch's fused kernel there scores the keys that a mask hides, and is slower in bfloat16 than in float32.
"""

import torch
from torch import Tensor

from nextword_plugins.kernels.products import matmul

BLOCK = 128  # queries at a time, each block with the keys that it can see


def blocked_attention(query: Tensor, key: Tensor, value: Tensor, visible: Tensor, window: int) -> Tensor:
    """As `F.scaled_dot_product_attention`, where visible [T,S] is a band of this width that ends in the last corner."""
    (B, n, T, e), (_, g, S, _) = query.shape, key.shape
    bias = query.new_zeros(T, S).masked_fill_(~visible, -torch.inf)
    key, value, heads, end = key.contiguous(), value.contiguous(), [], S - T
    for block, rows in zip((query * e**-0.5).split(BLOCK, 2), bias.split(BLOCK), strict=True):
        seen = slice(max(0, end + 1 - window), end := end + len(rows))
        scores = matmul(block.reshape(B, g, -1, e), key[:, :, seen].mT)  # the heads that share keys, end to end
        weights = (scores + rows[:, seen].repeat(n // g, 1)).softmax(3)
        heads.append(matmul(weights, value[:, :, seen]).view(B, n, -1, e))
    return torch.cat(heads, 2) if heads[1:] else heads[0]
