"""Least squares, with the likelihoods and intervals that reading-time studies report."""

import math

import numpy as np
from scipy import special

MIN_CLUSTERS = 5  # with fewer, errors that are clustered by text are too noisy
MAX_FOLDS = 10


class Regression:
    """An ordinary least-squares fit of `y` [n] on `x` [n,k], which must include a column of ones."""

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        self.x = x
        self.y = y
        self.weights, _, self.rank, _ = np.linalg.lstsq(x, y)  # [k]
        self.residuals = y - x @ self.weights  # [n]
        self.variance = max(float(np.mean(self.residuals**2)), 1e-300)

    def log_likelihood(self, x: np.ndarray, y: np.ndarray) -> float:
        squares = float(np.sum((y - x @ self.weights) ** 2))
        return -0.5 * (len(y) * math.log(2 * math.pi * self.variance) + squares / self.variance)

    def interval(self, contrast: np.ndarray, texts: np.ndarray) -> tuple[float, float, float]:
        """Return `contrast` [k] times the weights, and its 95% interval. `texts` [n] count from 0 without gaps."""
        influence = contrast @ np.linalg.pinv(self.x)  # [n]: of each observation on the estimate
        count = len(self.y)
        clusters = int(texts.max()) + 1
        if clusters < MIN_CLUSTERS:
            degrees_of_freedom = count - self.rank
            variance = np.sum(influence**2) * self.variance * count / degrees_of_freedom
        else:  # Liang & Zeger (1986), with the usual correction for few clusters
            degrees_of_freedom = clusters - 1
            sums = np.bincount(texts, influence * self.residuals)
            variance = np.sum(sums**2) * clusters / degrees_of_freedom * (count - 1) / (count - self.rank)
        estimate = float(contrast @ self.weights)
        half_width = float(special.stdtrit(degrees_of_freedom, 0.975) * math.sqrt(variance))
        return estimate, estimate - half_width, estimate + half_width


def contiguous_folds(count: int) -> np.ndarray:
    """Return [count]: the fold of each word in reading order. The first folds are longer by a word, if any are."""
    sizes = [len(fold) for fold in np.array_split(np.arange(count), MAX_FOLDS)]
    return np.repeat(np.arange(MAX_FOLDS), sizes)


def held_out_log_densities(x: np.ndarray, y: np.ndarray, folds: np.ndarray) -> np.ndarray | None:
    """Return [n]: each word's log-density under a fit to the other folds, as in Wilcox et al. (2023).

    The deviation is that fit's residual standard error. It is None if a fold leaves too few words to fit.
    """
    densities = np.zeros(len(y))
    for fold in np.unique(folds):
        held_out = folds == fold
        if np.sum(~held_out) <= x.shape[1]:
            return None
        fit = Regression(x[~held_out], y[~held_out])
        variance = fit.variance * len(fit.y) / (len(fit.y) - fit.rank)
        errors = y[held_out] - x[held_out] @ fit.weights
        densities[held_out] = -0.5 * (math.log(2 * math.pi * variance) + errors**2 / variance)
    return densities


def held_out_log_likelihood(x: np.ndarray, y: np.ndarray, texts: np.ndarray) -> float | None:
    """Return the log-likelihood, cross-validated by text. It is None if a fold leaves too few words to fit."""
    folds = [texts % MAX_FOLDS == fold for fold in range(min(MAX_FOLDS, int(texts.max()) + 1))]
    if any(np.sum(~held_out) <= x.shape[1] for held_out in folds):
        return None
    return sum(Regression(x[~held_out], y[~held_out]).log_likelihood(x[held_out], y[held_out]) for held_out in folds)
