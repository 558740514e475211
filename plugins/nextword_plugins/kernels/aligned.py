"""Pads attention heads, because a GPU fuses attention with a mask or bias only if their width is a multiple of 8."""

from typing import Any

from torch import Tensor
from torch.nn import functional as F


def aligned_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, rate: float = 0, *, scale: float, **kwargs: Any
) -> Tensor:
    """Compute `F.scaled_dot_product_attention`. The padding is zeros, which change no score."""
    width = query.size(-1)
    if not query.is_cpu and width % 8:
        query, key, value = (F.pad(x, (0, -width % 8)) for x in (query, key, value))
    return F.scaled_dot_product_attention(query, key, value, mask, rate, scale=scale, **kwargs)[..., :width]
