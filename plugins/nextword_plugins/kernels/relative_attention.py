"""Transformer-XL's attention on a CPU, a block of queries at a time.

A block's scores stay in the cache, keys that none of its queries can see are never scored, and the shift
from distances to keys is a view, not a copy.
"""

import torch
from torch import Tensor

from nextword_plugins.kernels.dropout import dropout

BLOCK = 128  # queries


def blocked_attention(
    content: Tensor, position: Tensor, key: Tensor, value: Tensor, distance_key: Tensor, reach: int | None, rate: float
) -> Tensor:
    """As `transformer_xl.attention`."""
    (B, n, T, _), S = content.shape, key.size(2)
    key, value = key.flatten(0, 1), value.flatten(0, 1)  # [B·n,S,e]
    distance_key = distance_key.expand(B, -1, -1, -1).flatten(0, 1)  # [B·n,S+1,e]
    heads, end = [], S - T
    for u, v in zip(content.flatten(0, 1).split(BLOCK, 1), position.flatten(0, 1).split(BLOCK, 1), strict=True):
        t = u.size(1)
        start, end = max(0, end + 1 - reach) if reach else 0, end + t  # the keys that the block can see
        s = end - start
        by_distance = torch.bmm(v, distance_key[:, -s - 1 :].mT)  # [B·n,t,s+1], for distances s down to 0
        # Row i must move left by t − i. Reading the same memory in rows that are one shorter does that.
        by_key = by_distance.flatten(1)[:, t:].view(B * n, t, s)

        hidden = torch.full((t, s), -torch.inf, dtype=by_key.dtype)
        mask = hidden.triu(s - t + 1) + hidden.tril(s - t - reach) if reach else hidden.triu(s - t + 1)
        scores = (by_key + mask).baddbmm_(u.to(mask.dtype), key[:, start:end].mT.to(mask.dtype))
        heads.append(torch.bmm(dropout(scores.softmax(-1), rate), value[:, start:end]))
    return torch.cat(heads, 1).unflatten(0, (B, n))
