"""Least squares, with the likelihoods and intervals that reading-time studies report."""

import math

import numpy as np
from scipy import special

FEWEST_CLUSTERS = 5  # with fewer, errors that are clustered by text are too noisy
MOST_FOLDS = 10


class Regression:
    """`x` [n,k] has its own column of ones."""

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        self.x, self.y = x, y
        self.weights, _, self.rank, _ = np.linalg.lstsq(x, y)  # [k]
        self.residuals = y - x @ self.weights  # [n]
        self.variance = max(float(np.mean(self.residuals**2)), 1e-300)

    def log_likelihood(self, x: np.ndarray, y: np.ndarray) -> float:
        squares = float(np.sum((y - x @ self.weights) ** 2))
        return -0.5 * (len(y) * math.log(2 * math.pi * self.variance) + squares / self.variance)

    def interval(self, contrast: np.ndarray, texts: np.ndarray) -> tuple[float, float, float]:
        """`contrast` [k] times the weights, and its 95% interval. `texts` [n] are numbered from 0 without gaps."""
        influence = contrast @ np.linalg.pinv(self.x)  # [n]: of each observation on the estimate
        count, clusters = len(self.y), int(texts.max()) + 1
        if clusters < FEWEST_CLUSTERS:
            freedom = count - self.rank
            variance = np.sum(influence**2) * self.variance * count / freedom
        else:  # Liang & Zeger (1986), with the usual correction for few clusters
            freedom, sums = clusters - 1, np.bincount(texts, influence * self.residuals)
            variance = np.sum(sums**2) * clusters / freedom * (count - 1) / (count - self.rank)
        estimate, half = float(contrast @ self.weights), float(special.stdtrit(freedom, 0.975) * math.sqrt(variance))
        return estimate, estimate - half, estimate + half


def held_out_log_likelihood(x: np.ndarray, y: np.ndarray, texts: np.ndarray) -> float | None:
    """Each text's under a regression that has not seen it. None if the other texts are too short for one."""
    folds = [texts % MOST_FOLDS == fold for fold in range(min(MOST_FOLDS, int(texts.max()) + 1))]
    if any(np.sum(~held) <= x.shape[1] for held in folds):
        return None
    return sum(Regression(x[~held], y[~held]).log_likelihood(x[held], y[held]) for held in folds)
