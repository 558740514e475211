"""Lays out the regressions of `ReadingTimes` as tables, numbers and figures."""

from collections import defaultdict
from itertools import combinations

import numpy as np

from nextword import Findings
from nextword.diagnostics import warn
from nextword.types import Record
from nextword_plugins.probes.reading.analysis import flattened
from nextword_plugins.probes.reading.gains import Fit, Numbers, Sample, coefficient_rows, mixed_gain, surprisal_sum
from nextword_plugins.probes.reading.inference import with_interval
from nextword_plugins.probes.reading.mixed import MixedFit
from nextword_plugins.probes.reading.regression import MIN_CLUSTERS

Key = tuple[str, str]  # the model and the measure


class TimesReport:
    """Gathers the fit of each model to each measure."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.fits: dict[Key, Fit] = {}
        self.mixed_fits: dict[Key, MixedFit] = {}
        self.numbers: dict[Key, Numbers] = {}

    def add(self, model: str, measure: str, fit: Fit, baseline: Fit) -> None:
        self.fits[model, measure] = fit
        self.numbers[model, measure] = fit.over(baseline)

    def add_mixed(self, model: str, measure: str, fit: MixedFit, baseline: MixedFit) -> None:
        self.mixed_fits[model, measure] = fit
        self.numbers[model, measure] |= mixed_gain(fit, baseline, self.fits[model, measure].terms)

    def findings(self) -> Findings:
        from nextword_plugins.probes.reading import figures

        tables: dict[str, list[Record]] = defaultdict(list)
        for key, numbers in self.numbers.items():
            row = {
                "held-out gain per word": _shown(numbers, "held_out_gain", 4),
                "p": numbers["held_out_p"],
                "gain in sample": numbers["delta_log_likelihood"],
                "ms per bit": _shown(numbers, "ms_per_bit", 2),
            }
            tables["gains"].append(_labelled(key, row))
        for (first, measure), (second, other_measure) in combinations(self.fits, 2):
            if measure == other_measure:
                test = self.sample.test(self.fits[second, measure].densities, self.fits[first, measure].densities)
                shown = with_interval(test["gain"], test["low"], test["high"], 4)
                row = {
                    "model": second,
                    "over": first,
                    "measure": measure,
                    "held-out gain per word": shown,
                    "p": test["p"],
                }
                tables["models compared"].append(row)
        findings = Findings(flattened(self.numbers))
        if self.mixed_fits:
            self._add_mixed(tables, findings)
        several = len(self.fits) > 1
        for key, fit in self.fits.items():
            tables["coefficients"] += [_labelled(key, row) if several else row for row in fit.coefficients()]
        findings.tables = dict(tables)

        titles = {
            key: ", ".join(key) if len({measure for _, measure in self.fits}) > 1 else key[0] for key in self.fits
        }
        shapes = {
            titles[key]: (fit.regression, np.flatnonzero(surprisal_sum(fit.terms)).tolist())
            for key, fit in self.fits.items()
        }
        findings.figures["shape"] = figures.shape(shapes)
        gains = {
            titles[key]: (gain, numbers["held_out_gain_low"], numbers["held_out_gain_high"])
            for key, numbers in self.numbers.items()
            if (gain := numbers["held_out_gain"]) is not None
        }
        if len(gains) > 1:
            findings.figures["gains"] = figures.gains(gains)
        if any(fit.regression.rank < len(fit.terms) for fit in self.fits.values()):
            findings.notes.append("Some terms are constant or repeat others, so their own coefficients mean nothing.")
        findings.methods = " ".join([self._methods(), *findings.notes])
        return findings

    def _add_mixed(self, tables: dict[str, list[Record]], findings: Findings) -> None:
        for key, fit in self.mixed_fits.items():
            numbers = self.numbers[key]
            faults = ["singular"] * bool(numbers["mixed_singular"]) + ["not converged"] * (
                not numbers["mixed_converged"]
            )
            row: Record = {
                "gain": numbers["mixed_delta_log_likelihood"],
                "p": numbers["mixed_p"],
                "ms per bit": _shown(numbers, "mixed_ms_per_bit", 2),
                "fit": " and ".join(faults) or "converged",
            }
            tables["mixed model"].append(_labelled(key, row))
            deviations = ({"effect": name, "standard deviation": value} for name, value in fit.deviations.items())
            tables["random effects"] += [_labelled(key, row) for row in deviations]
            terms = self.fits[key].terms
            coefficients = coefficient_rows(terms, [fit.interval(contrast) for contrast in np.eye(len(terms))])
            tables["fixed effects"] += [_labelled(key, row) for row in coefficients]
            if faults:
                findings.notes.append(f"The mixed model of {key[1]} with {key[0]}, or its baseline, was {row['fit']}.")
                warn(findings.notes[-1])

    def _methods(self) -> str:
        is_clustered = self.sample.texts.max() + 1 >= MIN_CLUSTERS
        errors = (
            "clustered by text" if is_clustered else "that take the words as independent, since there are few texts"
        )
        mixed = " The mixed model has Wald intervals, and a likelihood-ratio test." if self.mixed_fits else ""
        return (
            f"The {len(self.sample.words):,} remaining words were fitted by least squares, with and without surprisal "
            "and its spillover. The held-out gain is the mean difference in their log-density, in nats, over ten "
            "contiguous folds. Its two-sided p-value is from a paired permutation test that flips the signs of "
            f"{self.sample.flipped_name}, and its 95% interval is over the same units. Milliseconds per bit sum the "
            f"slopes of the word and the spillover, with errors {errors}.{mixed}"
        )


def _labelled(key: Key, row: Record) -> Record:
    return {"model": key[0], "measure": key[1]} | row


def _shown(numbers: Numbers, name: str, digits: int) -> str:
    return with_interval(numbers[name], numbers[f"{name}_low"], numbers[f"{name}_high"], digits)
