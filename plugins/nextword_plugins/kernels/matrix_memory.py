"""The mLSTM's cell (Beck et al., 2024), which both of its blocks use.

    C = f C₋ + i k vᵀ        n = f n₋ + i k        for each head: q, k [K], v [e]; f = σ(f̃) and i = exp(ĩ) are numbers
    h = Cᵀ q / max(|nᵀ q|, 1)

An LSTM whose cell is a matrix, and whose gates do not see h, so that all steps can be trained at once. exp(ĩ) would
overflow, so C and n are kept divided by exp(m), where m is the logarithm of their largest term.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from nextword.machine import in_float64
from nextword_plugins.kernels.scan import scan

EPS = 1e-6
LARGEST_EXPONENT = 70  # h is 0 long before, and at 89 float32 overflows, which would make the gradient NaN
Memory = tuple[Tensor, Tensor]  # C, with n as one more column [B,heads,K,e+1], and m [B,heads]


def matrix_memory(
    q: Tensor, k: Tensor, v: Tensor, gates: Tensor, memory: Memory, chunk: int | None
) -> tuple[Tensor, Memory]:
    """Return h [B,heads,T,e] and the new memory. `gates` [B,T,2·heads] has ĩ, then f̃. Without `chunk`, go plainly."""
    log_i, f = gates.mT.chunk(2, 1)  # [B,heads,T] each
    v = F.pad(v, (0, 1), value=1)  # the normaliser n is the cell's column for a value that is always 1
    inputs = q / q.size(3) ** 0.5, k, v, log_i, F.logsigmoid(f), *memory
    read, C, m = chunked(*inputs, chunk) if chunk else recurrence(*inputs)
    values, weight = read.split([read.size(3) - 1, 1], 3)
    one = (-m[..., None]).clamp(max=LARGEST_EXPONENT).exp()  # on the scale of C and n
    h = values / (torch.maximum(weight.abs(), one) + EPS)
    return h, (C, m[..., -1])


def recurrence(
    q: Tensor, k: Tensor, v: Tensor, log_i: Tensor, log_f: Tensor, C: Tensor, m: Tensor
) -> tuple[Tensor, ...]:
    """Go token by token. Return every Cᵀ q [B,heads,T,e+1], the last C, and every m [B,heads,T]."""
    reads = []
    scales = []
    for t in range(q.size(2)):
        kept = log_f[..., t] + m
        written = log_i[..., t]
        m = torch.maximum(kept, written)
        f = (kept - m).exp()[..., None, None]
        i = (written - m).exp()[..., None, None]
        C = f * C + i * k[:, :, t, :, None] * v[:, :, t, None, :]
        reads.append((C * q[:, :, t, :, None]).sum(2))
        scales.append(m)
    return torch.stack(reads, 2), C, torch.stack(scales, 2)


def chunked(
    q: Tensor, k: Tensor, v: Tensor, log_i: Tensor, log_f: Tensor, C: Tensor, m: Tensor, chunk: int
) -> tuple[Tensor, ...]:
    """Compute `recurrence` in chunks. Each m follows from the gates alone, and the rest is Mamba-2's recurrence."""
    total = F.pad(in_float64(log_f).cumsum(2), (1, 0))  # float32 could not take differences of a long sum
    lead = (in_float64(torch.cat([m[..., None], log_i], 2)) - total).cummax(2).values  # m − total
    m = (lead + total)[..., 1:].to(C.dtype).to(C.device)
    log_decay = -lead.diff().to(C.dtype).to(C.device)
    return *scan(q, k * (log_i - m).exp()[..., None], v, log_decay, C, chunk), m
