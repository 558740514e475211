"""Su et al. (2021), "Whitening Sentence Representations for Better Semantics and Faster Retrieval".

With the covariance U S Uᵀ of some vectors, x becomes (x − mean) U S^(−1/2). The results have no mean and the same
variance in every direction, so no cone is left. Only the directions of greatest variance are kept.
"""

from typing import NamedTuple, Self

import numpy as np

from nextword.errors import require

LEAST_VARIANCE = 1e-10  # relative to the greatest; a direction with less holds only float32's rounding
BLOCK = 4096  # vectors that are held in float64 at a time


class Whitening(NamedTuple):
    """A map from vectors [D] to whitened ones [K]."""

    mean: np.ndarray  # [D]
    matrix: np.ndarray  # [D,K], the direction of greatest variance first

    @classmethod
    def fit(cls, vectors: np.ndarray) -> Self:
        """Fit it to `vectors` [N,D], and keep the directions in which they vary.

        There are at most half as many as different vectors. With nearly as many, all would end equally far apart.
        """
        require(len(vectors) > 1, "A whitening needs two or more vectors to be fitted on.")
        mean = vectors.mean(0, np.float64)
        covariance = np.zeros((len(mean), len(mean)))
        for start in range(0, len(vectors), BLOCK):
            centred = vectors[start : start + BLOCK] - mean
            covariance += centred.T @ centred / (len(vectors) - 1)
        directions, variances, _ = np.linalg.svd(covariance, hermitian=True)
        along_first = (vectors @ directions[:, 0].astype(vectors.dtype)) / np.sqrt(variances[0] or 1)
        different = len(np.unique(along_first.round(4)))
        kept = min(np.count_nonzero(variances > LEAST_VARIANCE * variances[0]), different // 2)
        require(kept, "A whitening needs two or more different vectors to be fitted on.")
        return cls(mean, directions[:, :kept] / np.sqrt(variances[:kept]))

    @property
    def dimensions(self) -> int:
        return self.matrix.shape[1]

    def cut_to(self, dimensions: int, option: str) -> Self:
        """Keep this many directions. `option` has asked for them."""
        require(
            0 < dimensions <= self.dimensions,
            f"{option} must be from 1 to {self.dimensions} here. "
            "A whitening needs two different sentences for each dimension, and cannot be wider than the model.",
        )
        return self._replace(matrix=self.matrix[:, :dimensions])

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        blocks = np.array_split(vectors, len(vectors) // BLOCK + 1)
        return np.concatenate([((block - self.mean) @ self.matrix).astype(np.float32) for block in blocks])
