"""How evenly a set of vectors [N,D] fills its space. Nothing here holds an N × N matrix."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

EXACT = 20_000  # up to this many vectors every pair is counted; beyond it, the pairs of a sample


def mean_cosine(vectors: Tensor) -> float:
    """Over all pairs of different vectors: the sum of their cosines is ‖Σ ŵ‖² − Σ ‖ŵ‖²."""
    unit = F.normalize(vectors.double(), dim=1)
    return ((unit.sum(0).square().sum() - unit.square().sum()) / (len(unit) * (len(unit) - 1))).item()


def positive_share(vectors: Tensor) -> float:
    """The share of pairs at an acute angle."""
    vectors = vectors[torch.randperm(len(vectors))[:EXACT]]
    positive, rows = 0, 256
    for start in range(0, len(vectors), rows):
        positive += int((vectors[start : start + rows] @ vectors[start:].T > 0).triu(1).count_nonzero())
    return positive / (len(vectors) * (len(vectors) - 1) / 2)


def spectrum(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """The singular values [K], largest first, and their directions [D,K], each turned towards the vectors' mean."""
    vectors = vectors.double()
    squares, directions = (part.flip(-1)[..., : len(vectors)] for part in torch.linalg.eigh(vectors.T @ vectors))
    return squares.clamp(min=0).sqrt(), directions * torch.where(vectors.mean(0) @ directions < 0, -1, 1)


def isotropy(vectors: Tensor, directions: Tensor) -> tuple[float, float]:
    """With Z(a) = Σ exp(a·w) along ± each direction: min Z / max Z (Mu & Viswanath, 2018), and std Z / mean Z."""
    along = vectors.double() @ directions  # [N,K]
    log_z = torch.cat([along.logsumexp(0), (-along).logsumexp(0)])
    z = (log_z - log_z.max()).exp()
    return z.min().item(), (z.std(correction=0) / z.mean()).item()


def negative_margin(vectors: Tensor) -> float:
    """The largest m for which some direction has a cosine of at most −m with every vector; 0 if there is none.

    That direction points away from the point of the unit vectors' convex hull that is nearest to the origin.
    """
    from scipy.optimize import nnls

    unit = F.normalize(vectors.double(), dim=1).numpy()
    shares, _ = nnls(np.vstack([unit.T, np.ones(len(unit))]), np.eye(unit.shape[1] + 1)[-1])  # Σ a·ŵ ≈ 0, Σ a ≈ 1
    nearest = shares @ unit / shares.sum()
    length = np.linalg.norm(nearest)
    return max(0.0, float((unit @ nearest).min() / length)) if length > 1e-9 else 0.0
