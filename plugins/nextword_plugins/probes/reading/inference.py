"""Intervals, correlations and a permutation test."""

import itertools
import math

import numpy as np
from scipy import special, stats

PERMUTATIONS = 9999
SIGNS_AT_ONCE = 1 << 22


def mean_interval(values: np.ndarray, clusters: np.ndarray | None = None) -> tuple[float, float | None, float | None]:
    """Return the mean with Student's 95% interval. Values of one cluster, numbered from 0, need not be independent."""
    mean = float(values.mean())
    sums = values - mean if clusters is None else np.bincount(clusters, values - mean)
    count = len(sums)
    if count < 2:
        return mean, None, None
    error = math.sqrt(np.sum(sums**2) * count / (count - 1)) / len(values)
    half_width = float(special.stdtrit(count - 1, 0.975)) * error
    return mean, mean - half_width, mean + half_width


def sign_flip_test(differences: np.ndarray) -> float:
    """Return the two-sided p-value of paired differences. It is exact where all flips of their signs are few."""
    observed = abs(differences.sum()) - 1e-9 * np.abs(differences).sum()  # so that rounding breaks no tie
    if len(differences) < math.log2(PERMUTATIONS):
        signs = np.array(list(itertools.product([-1, 1], repeat=len(differences))))
        return float(np.mean(np.abs(signs @ differences) >= observed))
    random = np.random.default_rng(0)
    batch = max(1, SIGNS_AT_ONCE // len(differences))
    as_large = 1  # the observed signs count too
    for done in range(0, PERMUTATIONS, batch):
        signs = 2 * random.integers(2, size=(min(batch, PERMUTATIONS - done), len(differences)), dtype=np.int8) - 1
        as_large += int(np.sum(np.abs(signs @ differences) >= observed))
    return as_large / (PERMUTATIONS + 1)


def correlations(x: np.ndarray, y: np.ndarray) -> dict[str, float | None]:
    """Return Pearson's r with Fisher's 95% interval, and Spearman's ρ. They are None where nothing varies."""
    if len(x) < 4 or not (np.ptp(x) and np.ptp(y)):
        return dict.fromkeys(["pearson", "low", "high", "spearman"])
    pearson = stats.pearsonr(x, y)
    low, high = map(float, pearson.confidence_interval())
    return {"pearson": float(pearson.statistic), "low": low, "high": high, "spearman": float(stats.spearmanr(x, y)[0])}


def with_interval(estimate: float | None, low: float | None, high: float | None, digits: int = 2) -> str:
    """Return a figure as a paper's table has it."""
    if estimate is None:
        return ""
    bounds = "" if low is None or high is None else f" [{low:z.{digits}f}, {high:z.{digits}f}]"
    return f"{estimate:z.{digits}f}{bounds}"
