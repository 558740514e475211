"""Transformer-XL's attention on a CPU, a block of queries at a time.

A block's scores stay in the cache, keys that none of its queries can see are never scored, and the shift
from distances to keys is a view, not a copy.
"""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from nextword_plugins.kernels.dropout import dropout
from nextword_plugins.kernels.products import matmul

BLOCK = 128  # queries; twice as many for torch's fused kernel, which is a quarter faster from 192 on


def blocked_attention(
    content: Tensor, position: Tensor, key: Tensor, value: Tensor, distance_key: Tensor, reach: int | None, rate: float
) -> Tensor:
    """Compute `transformer_xl.attention`."""
    fused = not (torch.is_grad_enabled() or rate)  # torch's fused kernel has no gradient for its bias
    block = 2 * BLOCK if fused else BLOCK
    heads = []
    end = key.size(2) - content.size(2)
    for u, v in zip(content.split(block, 2), position.split(block, 2), strict=True):
        t = u.size(2)
        start = max(0, end + 1 - reach) if reach else 0  # the block's t queries see the s keys from start to end
        end += t
        s = end - start
        keys = key[:, :, start:end]
        values = value[:, :, start:end]
        far = s - t - (distance_key.size(2) - 1)  # the keys that are beyond the clamp for the whole block
        if fused and far >= t and not torch.is_autocast_enabled("cpu"):
            heads.append(_near_and_far(u, v, keys, values, distance_key, reach, far))
            continue
        bias = _bias(v, distance_key, s)
        if fused:
            heads.append(F.scaled_dot_product_attention(u, keys, values, _mask(bias, reach), scale=1))
        else:
            scores = matmul(u.to(bias.dtype), keys.mT.to(bias.dtype)).add_(bias)  # [B,n,t,s]
            scores.add_(_mask(bias.new_zeros(t, s), reach))
            heads.append(matmul(dropout(scores.softmax(-1), rate), values))
    return torch.cat(heads, 2) if len(heads) > 1 else heads[0]


def _bias(v: Tensor, distance_key: Tensor, s: int) -> Tensor:
    """Return the distance scores [B,n,t,s] of t queries, which are at the positions of the last of s keys."""
    t = v.size(2)
    by_distance = matmul(v, distance_key[:, :, -s - 1 :].mT)  # [B,n,t,s+1], for distances s down to 0
    farther = s + 1 - by_distance.size(3)  # distances beyond the clamp, which all get the same score
    if farther > 0:
        by_distance = torch.cat([by_distance[..., :1].expand(-1, -1, -1, farther), by_distance], 3)
    # Row i must move left by t − i. Reading the same memory in rows that are one shorter does that.
    return by_distance.flatten(2)[:, :, t:].unflatten(2, (t, s))


def _near_and_far(
    u: Tensor, v: Tensor, keys: Tensor, values: Tensor, distance_key: Tensor, reach: int | None, far: int
) -> Tensor:
    """Attend separately to the first `far` keys and to the rest, and mix the two by their total weights.

    The far keys all get one distance score, so they need no bias.
    """
    attend = partial(torch.ops.aten._scaled_dot_product_flash_attention_for_cpu, u, scale=1)  # gives log Σ exp too
    t = u.size(2)
    s = keys.size(2)
    bias = _mask(_bias(v, distance_key, s - far), None)
    near, near_total = attend(keys[:, :, far:], values[:, :, far:], attn_mask=bias)
    far_mask = _mask(u.new_zeros(t, s), reach)[:, :far] if reach else None
    beyond, far_total = attend(keys[:, :, :far], values[:, :, :far], attn_mask=far_mask)
    share = ((far_total - near_total)[..., None] + v @ distance_key[:, :, :1].mT).sigmoid()  # [B,n,t,1]
    return near.lerp(beyond, share.to(near.dtype))


def _mask(bias: Tensor, reach: int | None) -> Tensor:
    """Put −∞ into the two corners of [...,t,s]: the future, and what lies out of reach."""
    t, s = bias.shape[-2:]
    if t > 1:
        corner = torch.ones(t, t, dtype=torch.bool)
        bias[..., -t:].masked_fill_(corner.triu(1), -torch.inf)
        if reach and s > reach:
            bias[..., :t].masked_fill_(corner.tril(s - t - reach), -torch.inf)
    return bias
