"""How evenly a set of vectors [N,D] fills its space. Nothing here holds an N × N matrix."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

EXACT = 20_000  # up to this many vectors every pair is counted; beyond it, the pairs of a sample


def mean_cosine(vectors: Tensor) -> float:
    """Return the mean cosine of all pairs of different vectors. The cosines sum to ‖Σ ŵ‖² − Σ ‖ŵ‖²."""
    unit = F.normalize(vectors.double(), dim=1)
    return ((unit.sum(0).square().sum() - unit.square().sum()) / (len(unit) * (len(unit) - 1))).item()


def positive_share(vectors: Tensor) -> float:
    """Return the share of pairs at an acute angle."""
    vectors = vectors[torch.randperm(len(vectors))[:EXACT]]
    positive = 0
    rows = 256
    for start in range(0, len(vectors), rows):
        products = vectors[start : start + rows] @ vectors[start:].T
        positive += int((products > 0).triu(1).count_nonzero())
    return positive / (len(vectors) * (len(vectors) - 1) / 2)


def spectrum(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Return the singular values [K], largest first, and their directions [D,K], turned towards the vectors' mean."""
    vectors = vectors.double()
    squares, directions = (part.flip(-1)[..., : len(vectors)] for part in torch.linalg.eigh(vectors.T @ vectors))
    return squares.clamp(min=0).sqrt(), directions * torch.where(vectors.mean(0) @ directions < 0, -1, 1)


def isotropy(vectors: Tensor, directions: Tensor) -> tuple[float, float]:
    """Return min Z / max Z (Mu & Viswanath, 2018) and std Z / mean Z, with Z(a) = Σ exp(a·w) along ± each direction."""
    along = vectors.double() @ directions  # [N,K]
    log_z = torch.cat([along.logsumexp(0), (-along).logsumexp(0)])
    z = (log_z - log_z.max()).exp()
    return z.min().item(), (z.std(correction=0) / z.mean()).item()


def negative_margin(vectors: Tensor) -> float:
    """Return the largest m for which some direction has a cosine of at most −m with every vector, or else 0.

    That direction points away from the point of the unit vectors' convex hull that is nearest to the origin.
    """
    from scipy.optimize import nnls

    unit = F.normalize(vectors.double(), dim=1).numpy()
    shares, _ = nnls(np.vstack([unit.T, np.ones(len(unit))]), np.eye(unit.shape[1] + 1)[-1])  # Σ a·ŵ ≈ 0, Σ a ≈ 1
    nearest = shares @ unit / shares.sum()
    length = np.linalg.norm(nearest)
    return max(0.0, float((unit @ nearest).min() / length)) if length > 1e-9 else 0.0
