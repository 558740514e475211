"""The chunked form that the linear recurrences share, after Dao & Gu (2024) and Yang et al. (2024).

    S ← a S + k uᵀ        o = Sᵀ q        u = v, or under the delta rule β (v − a Sᵀ k)

Within a chunk that unrolls into masked attention, which is a few matrix products. Only S passes between chunks.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from nextword_plugins.kernels.products import matmul

MIN_LOG_DECAY = -50.0  # the logarithm of the strongest decay; a stronger one changes nothing, and is slow to compute


def scan(
    q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, memory: Tensor, chunk: int, beta: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return every o [B,n,T,V] and the last S. It computes in the precision of S, under autocast too.

    The shapes are q and k [B,n or 1,T,K], v [B,n,T,V], log a and β [B,n,T], and the memory S [B,n,K,V].
    """
    T = q.size(2)
    size = math.ceil(T / math.ceil(T / chunk))  # chunks of one size need the least padding

    def chunked(x: Tensor) -> Tensor:
        """Cut [B,n,T,e] into [B,n,chunks,C,e]. The padding neither writes nor forgets."""
        if T % size:
            x = F.pad(x, (0, 0, 0, -T % size))
        return x.to(memory.dtype).contiguous().unflatten(2, (-1, size))

    with torch.autocast("cuda" if q.is_cuda else "cpu", enabled=False):
        q = chunked(q)
        k = chunked(k)
        u = chunked(v)
        total = chunked(log_decay[..., None]).cumsum(3)  # [B,n,chunks,C,1]: log decay since the chunk's start
        since_start = decayed(total)
        until_end = decayed(total[:, :, :, -1:] - total)
        causal = total.new_ones(size, size).tril()
        between = decayed(total - total.mT)  # [B,n,chunks,C,C]: what is left at i of a write at j ≤ i
        writing = (k * until_end).mT  # [B,n,chunks,K,C]: the keys, decayed to the chunk's end
        kept = since_start[:, :, :, -1:].unbind(2)  # the share of S that each whole chunk keeps
        starts = []  # S before each chunk
        if beta is None:
            for decay, written in zip(kept, matmul(writing, u).unbind(2), strict=True):
                starts.append(memory)
                memory = torch.addcmul(written, decay, memory)
        else:  # each write corrects those before it in its chunk, which makes a triangular system
            beta = chunked(beta[..., None])
            overlaps = matmul(k, k.mT) * (between * beta)
            solver_dtype = torch.promote_types(k.dtype, torch.float32)  # torch has no solver in half precision
            targets = beta.mT * causal.triu()
            solved = torch.linalg.solve_triangular(
                overlaps.to(solver_dtype), targets.to(solver_dtype), upper=False, unitriangular=True
            ).to(k.dtype)
            values = matmul(solved, u).unbind(2)
            keys = matmul(solved * -since_start.mT, k).unbind(2)
            writes = []  # each chunk's corrected values u
            for decay, value, key, write in zip(kept, values, keys, writing.unbind(2), strict=True):
                starts.append(memory)
                writes.append(value + matmul(key, memory))
                memory = torch.addcmul(matmul(write, writes[-1]), decay, memory)
            u = torch.stack(writes, 2)
        within_chunks = matmul(matmul(q, k.mT) * causal * between, u)
        outputs = within_chunks + matmul(q * since_start, torch.stack(starts, 2))
        return outputs.flatten(2, 3)[:, :, :T], memory


def decayed(logarithm: Tensor) -> Tensor:
    """Return exp of numbers up to 0. Larger ones belong to the future, and are clamped so that they cannot overflow."""
    return F.hardtanh(logarithm, MIN_LOG_DECAY, 1.0).exp()
