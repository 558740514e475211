"""The chunked form that the linear recurrences share, after Dao & Gu (2024) and Yang et al. (2024).

    S ← a S + k uᵀ        o = Sᵀ q        u = v, or under the delta rule β (v − a Sᵀ k)

Within a chunk that unrolls into masked attention, which is a few matrix products. Only S passes between chunks.
"""

import torch
from torch import Tensor

FAINTEST = -50.0  # the logarithm of the strongest decay; a stronger one changes nothing, and is slow to compute


def scan(
    q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, memory: Tensor, chunk: int, beta: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """q, k [B,n or 1,T,K], v [B,n,T,V], log a and β [B,n,T], S [B,n,K,V] -> every o [B,n,T,V] and the last S.

    It computes in the precision of S, under autocast too.
    """
    rates = log_decay if beta is None else beta
    chunks = zip(*(x.to(memory.dtype).split(chunk, 2) for x in (q, k, v, log_decay, rates)), strict=True)
    outputs = []
    with torch.autocast("cuda" if q.is_cuda else "cpu", enabled=False):
        for q, k, u, log_decay, rate in chunks:
            q, k, total = q.contiguous(), k.contiguous(), log_decay.cumsum(2)[..., None]  # [B,n,C,1]
            since_start = total.clamp(min=FAINTEST).exp()
            # [B,n,C,C]: what is left at i of a write at j. Above the diagonal the exponent would overflow.
            between = (total - total.mT).tril().clamp(min=FAINTEST).exp()
            if beta is not None:  # each write corrects those before it, which makes a triangular system
                overlaps = (rate[..., None] * k) @ k.mT * between
                errors = rate[..., None] * (u - since_start * (k @ memory))
                u = torch.linalg.solve_triangular(overlaps, errors, upper=False, unitriangular=True)
            outputs.append(torch.addcmul(((q @ k.mT).tril() * between) @ u, since_start, q @ memory))
            memory = torch.addcmul(k.mT @ (between[:, :, -1, :, None] * u), since_start[:, :, -1:], memory)
    return torch.cat(outputs, 2), memory
