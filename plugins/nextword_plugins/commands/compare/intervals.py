"""A 95% interval for the difference of two means over seeds, which were all measured on one text.

variance = Welch's, from the seeds + the jackknife's, from the text's lines - what both have counted
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

FEWEST_LINES = 10  # fewer say too little about other texts


class Sample(NamedTuple):
    figures: np.ndarray  # [seeds]
    jackknife_deltas: np.ndarray | None = None  # [seeds,lines]: each figure, less what it would be without that line


class Interval(NamedTuple):
    difference: float
    low: float | None
    high: float | None
    covers: str


def interval(first: Sample, other: Sample) -> Interval:
    """`other` minus `first`."""
    difference = float(other.figures.mean() - first.figures.mean())
    unit = float(np.abs([*first.figures, *other.figures]).max()) or 1.0  # a diverged run's square would overflow
    first, other = (
        Sample(s.figures / unit, None if s.jackknife_deltas is None else s.jackknife_deltas / unit)
        for s in (first, other)
    )
    repeated = [sample for sample in (first, other) if len(sample.figures) > 1]
    # A lone seed shows no spread of its own. If the models are equal, it has that of the other side.
    lone = len(repeated) == 1
    shares = [1 / len(sample.figures) + lone for sample in repeated]
    parts = [
        (share * sample.figures.var(ddof=1), len(sample.figures) - 1)
        for share, sample in zip(shares, repeated, strict=True)
    ]
    a, b = first.jackknife_deltas, other.jackknife_deltas
    if a is not None and b is not None and a.shape[1] == b.shape[1] >= FEWEST_LINES:
        twice = sum(share * _scatter(sample) for share, sample in zip(shares, repeated, strict=True))
        parts.append((max(_jackknife(b.mean(0) - a.mean(0)) - twice, 0), a.shape[1] - 1))
        covers = "seeds and text" if repeated else "text alone (one seed)"
    elif repeated:
        covers = "seeds alone"
    else:
        return Interval(difference, None, None, "nothing (one seed, no figures by line)")
    half = unit * _half_width(parts, lone)
    return Interval(difference, difference - half, difference + half, covers + " (spread of one side)" * lone)


def paired(first: Sample, other: Sample) -> Interval:
    """The same where both test the same weights, seed by seed. A seed's luck then cancels."""
    jackknife_deltas = (
        None
        if first.jackknife_deltas is None or other.jackknife_deltas is None
        else other.jackknife_deltas - first.jackknife_deltas
    )
    changes = Sample(other.figures - first.figures, jackknife_deltas)
    found = interval(Sample(0 * changes.figures, None if jackknife_deltas is None else 0 * jackknife_deltas), changes)
    return found._replace(covers=f"{found.covers} (paired)")


def _jackknife(jackknife_deltas: np.ndarray) -> float:
    """The variance of a figure over texts like this one."""
    return float((len(jackknife_deltas) - 1) * jackknife_deltas.var())


def _scatter(sample: Sample) -> float:
    """The variance of one seed's figure that comes from its luck on single lines."""
    assert sample.jackknife_deltas is not None
    return sum(map(_jackknife, sample.jackknife_deltas - sample.jackknife_deltas.mean(0))) / (
        len(sample.jackknife_deltas) - 1
    )


def _half_width(parts: list[tuple[float, int]], cautious: bool) -> float:
    """For a sum of variances, each with its degrees of freedom."""
    total = sum(variance for variance, _ in parts)
    if not total:
        return 0.0
    weights = [(variance / total, freedom) for variance, freedom in parts]
    if cautious:  # Cochran and Cox's quantile. Satterthwaite's errs up to 13% of the time on one seed against two.
        quantile = sum(weight * stdtrit(freedom, 0.975) for weight, freedom in weights)
    else:
        quantile = stdtrit(1 / sum(weight**2 / freedom for weight, freedom in weights), 0.975)
    return float(quantile) * math.sqrt(total)
