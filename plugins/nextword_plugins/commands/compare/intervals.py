"""A 95% interval for the difference of two means over seeds, which were all measured on one text.

variance = Welch's, from the seeds + the jackknife's, from the text's lines - what both have counted
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

UPPER_QUANTILE = 0.975


class Sample(NamedTuple):
    """The seeds of one model. Of two samples that are compared, both have deltas for the same lines, or neither has."""

    figures: np.ndarray  # [seeds]
    deltas: np.ndarray = np.empty(0)  # [seeds,lines]: each figure, less what it would be without that line


class Interval(NamedTuple):
    difference: float
    low: float | None
    high: float | None
    covers: str  # the sources of variation that it accounts for


def interval(first: Sample, other: Sample) -> Interval:
    """Return the interval of `other` minus `first`."""
    difference = float(other.figures.mean() - first.figures.mean())
    unit = float(np.abs([*first.figures, *other.figures]).max()) or 1.0  # a diverged run's square would overflow
    first, other = (Sample(figures / unit, deltas / unit) for figures, deltas in (first, other))
    repeated = [sample for sample in (first, other) if len(sample.figures) > 1]
    # A single seed shows no spread. If the models are equal, it has the spread of the other side.
    one_sided = len(repeated) == 1
    variances = []  # each with its degrees of freedom
    counted_twice = 0.0
    for figures, deltas in repeated:
        weight = 1 / len(figures) + one_sided
        variances.append((weight * figures.var(ddof=1), len(figures) - 1))
        if deltas.size:  # the part of a seed's variance that comes from chance on single lines
            counted_twice += weight * (sum(map(_jackknife_variance, deltas - deltas.mean(0))) / (len(deltas) - 1))
    if first.deltas.size:
        by_line = other.deltas.mean(0) - first.deltas.mean(0)
        variances.append((max(_jackknife_variance(by_line) - counted_twice, 0), len(by_line) - 1))
        covers = "seeds and text" if repeated else "text alone (one seed)"
    elif repeated:
        covers = "seeds alone"
    else:
        return Interval(difference, None, None, "nothing (one seed, no figures by line)")
    if one_sided:
        covers += " (spread of one side)"
    half = unit * _half_width(variances, one_sided)
    return Interval(difference, difference - half, difference + half, covers)


def paired(first: Sample, other: Sample) -> Interval:
    """Return the interval where both have the same seeds in the same order, so that the effect of a seed cancels."""
    changes = Sample(other.figures - first.figures, other.deltas - first.deltas)
    result = interval(Sample(0 * changes.figures, 0 * changes.deltas), changes)
    # The text adds degrees of freedom as well as variance, and must not make the interval narrower.
    of_seeds = interval(Sample(0 * changes.figures), Sample(changes.figures))
    widest = max(result, of_seeds, key=lambda each: each.high or 0)
    return widest._replace(covers=f"{result.covers} (paired)")


def _jackknife_variance(deltas: np.ndarray) -> float:
    """Return the variance of a figure over texts like this one."""
    return float((len(deltas) - 1) * deltas.var())


def _half_width(variances: list[tuple[float, int]], cautious: bool) -> float:
    """Return half of the interval's width for a sum of variances, each with its degrees of freedom."""
    total = sum(variance for variance, _ in variances)
    if not total:
        return 0.0
    weights = [(variance / total, freedom) for variance, freedom in variances]
    if cautious:  # Cochran and Cox's quantile. Satterthwaite's errs up to 13% of the time on one seed against two.
        quantile = sum(weight * stdtrit(freedom, UPPER_QUANTILE) for weight, freedom in weights)
    else:
        quantile = stdtrit(1 / sum(weight**2 / freedom for weight, freedom in weights), UPPER_QUANTILE)
    return float(quantile) * math.sqrt(total)
