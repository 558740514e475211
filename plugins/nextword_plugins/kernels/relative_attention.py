"""Transformer-XL's attention on a CPU, a block of queries at a time.

A block's scores stay in the cache, keys that none of its queries can see are never scored, and the shift
from distances to keys is a view, not a copy.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from nextword_plugins.kernels.dropout import dropout

BLOCK = 128  # queries


def blocked_attention(
    content: Tensor, position: Tensor, key: Tensor, value: Tensor, distance_key: Tensor, reach: int | None, rate: float
) -> Tensor:
    """As `transformer_xl.attention`."""
    heads, end = [], key.size(2) - content.size(2)
    for u, v in zip(content.split(BLOCK, 2), position.split(BLOCK, 2), strict=True):
        t = u.size(2)
        start, end = max(0, end + 1 - reach) if reach else 0, end + t  # the keys that the block can see
        s, keys, values = end - start, key[:, :, start:end], value[:, :, start:end]
        by_distance = v @ distance_key[:, :, -s - 1 :].mT  # [B,n,t,s+1], for distances s down to 0
        if (farther := s + 1 - by_distance.size(3)) > 0:
            by_distance = torch.cat([by_distance[..., :1].expand(-1, -1, -1, farther), by_distance], 3)
        # Row i must move left by t − i. Reading the same memory in rows that are one shorter does that.
        bias = by_distance.flatten(2)[:, :, t:].unflatten(2, (t, s))

        if torch.is_grad_enabled() or rate:  # the fused kernel has no gradient for its bias
            scores = (bias + _hide(bias.new_zeros(t, s), reach)).flatten(0, 1)
            scores.baddbmm_(u.flatten(0, 1).to(bias.dtype), keys.flatten(0, 1).mT.to(bias.dtype))
            heads.append(dropout(scores.softmax(-1), rate).view_as(bias) @ values)
        else:
            heads.append(F.scaled_dot_product_attention(u, keys, values, _hide(bias, reach), scale=1))
    return torch.cat(heads, 2) if len(heads) > 1 else heads[0]


def _hide(bias: Tensor, reach: int | None) -> Tensor:
    """Put −∞ into the two corners of [...,t,s]: the future, and what lies out of reach."""
    t, s = bias.shape[-2:]
    if t > 1:
        corner = torch.ones(t, t, dtype=torch.bool)
        bias[..., -t:].masked_fill_(corner.triu(1), -torch.inf)
        if reach and s > reach:
            bias[..., :t].masked_fill_(corner.tril(s - t - reach), -torch.inf)
    return bias
