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
        """Fit it to `vectors` [N,D], and keep every direction in which they vary."""
        require(len(vectors) > 1, "A whitening needs two or more vectors to be fitted on.")
        mean = vectors.mean(0, np.float64)
        covariance = np.zeros((len(mean), len(mean)))
        for start in range(0, len(vectors), BLOCK):
            centred = vectors[start : start + BLOCK] - mean
            covariance += centred.T @ centred / (len(vectors) - 1)
        directions, variances, _ = np.linalg.svd(covariance, hermitian=True)
        varies = variances > LEAST_VARIANCE * variances[0]
        return cls(mean, directions[:, varies] / np.sqrt(variances[varies]))

    @property
    def dimensions(self) -> int:
        return self.matrix.shape[1]

    def cut_to(self, dimensions: int, option: str) -> Self:
        """Keep this many directions. `option` has asked for them."""
        require(
            0 < dimensions <= self.dimensions,
            f"{option} must be from 1 to {self.dimensions}, the number of directions in which the fitted vectors vary. "
            "More sentences give more, up to the model's width.",
        )
        return self._replace(matrix=self.matrix[:, :dimensions])

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        blocks = np.array_split(vectors, len(vectors) // BLOCK + 1)
        return np.concatenate([((block - self.mean) @ self.matrix).astype(np.float32) for block in blocks])
