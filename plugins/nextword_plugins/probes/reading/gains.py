"""What surprisal adds to a regression of reading times: for the words' means, and for all rows in a mixed model."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from nextword.types import Record
from nextword_plugins.probes.reading.corpus import Columns, design
from nextword_plugins.probes.reading.inference import mean_interval, sign_flip_test
from nextword_plugins.probes.reading.mixed import MixedFit
from nextword_plugins.probes.reading.regression import (
    MAX_FOLDS,
    Regression,
    contiguous_folds,
    held_out_log_densities,
    held_out_log_likelihood,
)

Flip = Literal["texts", "words"]
Numbers = dict[str, float | None]


class Sample(NamedTuple):
    """The words that every regression is fitted on."""

    words: np.ndarray  # [n]: their indices, in the order of the folds
    texts: np.ndarray  # [n]: each one's text, numbered from 0 without gaps
    flipped: np.ndarray  # [n]: the unit, numbered likewise, whose differences change their sign together
    flipped_name: str

    @classmethod
    def of(cls, words: np.ndarray, text_of_word: np.ndarray, flip: Flip) -> "Sample":
        texts = np.unique(text_of_word[words], return_inverse=True)[1]
        if flip == "words":
            return cls(words, texts, np.arange(len(words)), "single words")
        if texts.max() + 1 < MAX_FOLDS:  # so few could never give a small p-value
            return cls(words, texts, contiguous_folds(len(words)), "whole folds")
        return cls(words, texts, texts, "whole texts")

    def test(self, first: np.ndarray | None, second: np.ndarray | None) -> Numbers:
        """Return the mean of the log-densities `first` less `second` [n], with its interval and p-value."""
        if first is None or second is None:
            return dict.fromkeys(["gain", "low", "high", "p"])
        differences = first - second
        gain, low, high = mean_interval(differences, self.flipped)
        return {"gain": gain, "low": low, "high": high, "p": sign_flip_test(np.bincount(self.flipped, differences))}


class Fit:
    """A regression of the words' mean times, with each word's log-density when it is held out."""

    def __init__(self, columns: Columns, times: np.ndarray, sample: Sample) -> None:
        self.terms = ["intercept", *columns]
        self.sample = sample
        x = design(columns, sample.words)
        y = times[sample.words]
        self.regression = Regression(x, y)
        self.in_sample = self.regression.log_likelihood(x, y)
        self.by_text = held_out_log_likelihood(x, y, sample.texts)
        self.densities = held_out_log_densities(x, y, contiguous_folds(len(y)))

    def over(self, baseline: "Fit") -> Numbers:
        """Return what this gains over the fit without surprisal."""
        gain = self.in_sample - baseline.in_sample
        by_text = None if self.by_text is None or baseline.by_text is None else self.by_text - baseline.by_text
        slope, low, high = self.regression.interval(surprisal_sum(self.terms), self.sample.texts)
        held_out = self.sample.test(self.densities, baseline.densities)
        return {
            "delta_log_likelihood": gain,
            "delta_log_likelihood_cross_validated": by_text,
            "delta_log_likelihood_per_word": gain / len(self.sample.words),
            "ms_per_bit": slope,
            "ms_per_bit_low": low,
            "ms_per_bit_high": high,
            "held_out_gain": held_out["gain"],
            "held_out_gain_low": held_out["low"],
            "held_out_gain_high": held_out["high"],
            "held_out_p": held_out["p"],
        }

    def coefficients(self) -> list[Record]:
        intervals = (self.regression.interval(contrast, self.sample.texts) for contrast in np.eye(len(self.terms)))
        return coefficient_rows(self.terms, list(intervals))


def surprisal_sum(terms: Sequence[str]) -> np.ndarray:
    """Return [terms]: the contrast that sums the slopes of this word's surprisal and of the spillover."""
    return np.array([term.rstrip("0123456789").removesuffix("_") == "surprisal" for term in terms], float)


def coefficient_rows(terms: Sequence[str], intervals: Sequence[tuple[float, float, float]]) -> list[Record]:
    rows = zip(terms, intervals, strict=True)
    return [{"term": term, "estimate": estimate, "low": low, "high": high} for term, (estimate, low, high) in rows]


def mixed_gain(full: MixedFit, baseline: MixedFit, terms: Sequence[str]) -> Numbers:
    """Return what a mixed model with these `terms` gains, with the p-value of the likelihood-ratio test."""
    from scipy import stats

    gain = full.log_likelihood - baseline.log_likelihood
    added_terms = np.count_nonzero(full.covariance.diagonal()) - np.count_nonzero(baseline.covariance.diagonal())
    slope, low, high = full.interval(surprisal_sum(terms))
    return {
        "mixed_delta_log_likelihood": gain,
        "mixed_p": float(stats.chi2.sf(2 * gain, added_terms)) if added_terms else None,
        "mixed_ms_per_bit": slope,
        "mixed_ms_per_bit_low": low,
        "mixed_ms_per_bit_high": high,
        "mixed_singular": int(full.singular or baseline.singular),
        "mixed_converged": int(full.converged and baseline.converged),
    }
