"""Smith & Levy (2013), "The effect of word predictability on reading time is logarithmic"; Goodkind & Bicknell (2018).

A model is measured by the log-likelihood that a regression of reading times gains when its surprisal is added.
"""

import math
from collections import Counter
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np

from nextword import Findings, LanguageModel, Probe, TextData, load
from nextword.data.columns import Role
from nextword.data.stimuli import Stimuli, listed
from nextword.data.text import normalize
from nextword.diagnostics import warn
from nextword.errors import require
from nextword.surprisal import Scoring, Surprisal
from nextword_plugins.probes import readings
from nextword_plugins.probes.regression import FEWEST_CLUSTERS, Regression, held_out_log_likelihood

SPILLS_OVER = ("length", "frequency", "surprisal")


class ReadingTimes(Probe):
    """How much surprisal adds to length, frequency and position in predicting reading times (Smith & Levy, 2013)."""

    panels = ("delta_log_likelihood",)
    pictures = ("shape",)

    def __init__(
        self,
        path: str,
        time: str,
        column: str = "word",
        group: str | None = None,
        order: str | None = None,
        baseline: str = "length,frequency,position",
        spillover: int = 1,
        frequency: str | None = None,
        log_frequency: bool = False,
        language: str = "en",
        known_to: list[str] | None = None,
        respell: bool = False,
        boundary: bool = True,
        sheet: str | None = None,
        encoding: str | None = None,
    ) -> None:
        """
        Args:
            path: A table with a row for each word, or for each word and reader.
            time: The column of reading times, in milliseconds.
            column: The column of words.
            group: The columns, with commas between them, that say which text a word is in.
            order: The column that numbers a text's words. By default the table's order.
            baseline: Some of length, frequency and position, and any numeric columns, with commas between them.
            spillover: How many earlier words' length, frequency and surprisal also count.
            frequency: A column of counts. By default the frequencies are wordfreq's.
            log_frequency: That column holds logarithms already.
            language: For wordfreq, such as de or nl.
            known_to: Drop the words that any of these runs does not know. Give each model the same list.
            respell: For a word model, spell the text as its vocabulary does: marks apart, lower case, N for numbers.
            boundary: Charge a subword model's word for its own end, and not the next word.
            sheet: Of an Excel workbook. By default the first.
            encoding: The file's encoding, where that is not UTF-8 or UTF-16.
        """
        require(0 <= spillover <= 10, f"spillover must be from 0 to 10 words, not {spillover}.")
        require(
            group or order, "Say which text each word is in with --probe.group, or for one text give --probe.order."
        )
        self.path, self.file = Path(path).expanduser(), {"encoding": encoding, "sheet": sheet}
        self.baseline, self.spillover, self.known_to = [*filter(None, listed(baseline))], spillover, known_to or []
        self.log_frequency, self.language = log_frequency, language
        self.scoring = Scoring(respell=respell, boundary=boundary)
        self.roles = [*Stimuli.roles(column, group, order, "--probe."), Role("time", "--probe.time", time)]
        self.roles += [Role("frequency", "--probe.frequency", frequency)] * bool(frequency)
        others = [name for name in self.baseline if name not in ("length", "frequency", "position")]
        require("surprisal" not in others, "A column named surprisal cannot be in the baseline. Rename it.")
        self.roles += [Role(f"baseline {name}", "--probe.baseline", name) for name in others]
        if log_frequency and not frequency:
            warn("--probe.log_frequency has no effect: it describes the column that --probe.frequency names.")
        if frequency and "frequency" not in self.baseline:
            warn("--probe.frequency has no effect: frequency is not in the baseline.")

    @classmethod
    def example(cls, folder: Path) -> Self:
        rows = (f"{n // 20}\t{word}\t{300 + n * n % 37}\n" for n, word in enumerate("abcac" * 8))
        (folder / "times.tsv").write_text("item\tword\tms\n" + "".join(rows))
        return cls(str(folder / "times.tsv"), "ms", group="item", baseline="position")

    @cached_property
    def corpus(self) -> tuple[list[str], list[list[readings.Reading]], dict[str, np.ndarray]]:
        """The header, the texts, and all that no model decides, for each word of them in turn."""
        stimuli = Stimuli.read(self.path, self.roles, "--probe.", **self.file)
        texts = readings.read_texts(stimuli)
        words = [*chain(*texts)]
        require(words, f"{self.path} has no rows.")
        known: dict[str, Any] = {"time": [word.values["time"] for word in words]}
        for name in self.baseline:
            if name == "length":
                known[name] = [len(normalize(word.text)) for word in words]
            elif name == "position":
                known[name] = [place for text in texts for place in range(1, len(text) + 1)]
            elif name != "frequency":
                known[name] = [word.values[f"baseline {name}"] for word in words]
            elif name not in stimuli.places:
                known[name] = readings.zipf_frequencies(words, self.language)
            else:
                given = [word.values[name] for word in words]
                known[name] = given if self.log_frequency else readings.log_counts(stimuli, words)
        return stimuli.header, texts, {name: np.array(values, float) for name, values in known.items()}

    def check(self, task: LanguageModel) -> None:
        assert self.corpus  # so that a fault in the file shows before training

    def _scored(self, task: LanguageModel, segment: int) -> tuple[np.ndarray, np.ndarray]:
        """Each word's surprisal, and whether it is unknown."""
        texts = ([word.text for word in text] for text in self.corpus[1])
        rows = [*chain(*Surprisal(task, segment, self.scoring).of_pieces(texts))]
        return np.array([row["surprisal"] for row in rows]), np.array([row["unknown"] for row in rows])

    @cached_property
    def unknown_elsewhere(self) -> np.ndarray:
        models = map(load, self.known_to)
        tokenizers = ((model.language_model, model.segment) for model in models if model.task.tokenizer.unk is not None)
        return np.any(
            [np.zeros(len(self.corpus[2]["time"]), bool), *(self._scored(*each)[1] for each in tokenizers)], 0
        )

    def measure(self, task: LanguageModel, data: TextData) -> Findings:
        _, texts, known = self.corpus
        surprisal, unknown = self._scored(task, data.segment)
        require(np.isfinite(surprisal).all(), "The model gives some words no probability, so there is no regression.")
        earlier = _earlier(texts, self.spillover)  # [1+spillover,n]
        columns = {
            f"{name}_{lag}" if lag else name: np.where(places < 0, np.nan, values[places])
            for name, values in [*((name, known[name]) for name in self.baseline), ("surprisal", surprisal)]
            for lag, places in enumerate(earlier if name in SPILLS_OVER else earlier[:1])
        }
        faults = {
            "it is empty": earlier[0] < 0,
            "it has no reading time": np.isnan(known["time"]),
            "it has too few words before it for the spillover": earlier[-1] < 0,
            "it or a spillover word lacks a value of the baseline": np.isnan([*columns.values()]).any(0),
            "it or a spillover word is unknown to a model of known_to": self.unknown_elsewhere[earlier].any(0),
        }
        reasons = np.select([*faults.values()], [*faults], "")
        used, dropped = reasons == "", Counter(reasons[reasons != ""].tolist())
        why = "".join(f" A word is dropped when {reason}: {count:,}." for reason, count in dropped.items())
        require(used.sum() > len(columns) + 2, f"{self.path} has only {used.sum()} words for the regression.{why}")

        numbered = np.repeat(np.arange(len(texts)), [*map(len, texts)])
        found = self._regress({n: x[used] for n, x in columns.items()}, known["time"][used], numbered[used])
        found.numbers |= {"rows": int(used.sum()), "dropped": dropped.total(), "unknown": int(unknown[used].sum())}
        found.tables["dropped"] = [{"a word is dropped because": x, "words": n} for x, n in dropped.items()]
        found.sheets["rows"] = self._joined(columns | {"unknown": unknown.astype(int), "dropped": reasons})
        if any(len(word.rows) > 1 for word in chain(*texts)):
            found.notes.append("A word's time is the mean over its readers' rows.")
        if unknown[used].any():
            found.notes.append("Unknown words are kept at the surprisal of <unk>. --probe.known_to drops them.")
        return found

    def _regress(self, columns: dict[str, np.ndarray], times: np.ndarray, texts: np.ndarray) -> Findings:
        require(np.ptp(times), f"All the reading times in {self.path} are {times[0]:g}.")
        texts, lags = np.unique(texts, return_inverse=True)[1], self.spillover + 1
        x = np.column_stack([np.ones(len(times)), *columns.values()])  # the surprisals come last
        full, baseline = Regression(x, times), Regression(x[:, :-lags], times)
        gain = full.log_likelihood(x, times) - baseline.log_likelihood(x[:, :-lags], times)
        with_it, without = (held_out_log_likelihood(each.x, times, texts) for each in (full, baseline))
        contrasts = np.eye(x.shape[1])
        slope, low, high = full.interval(contrasts[-lags:].sum(0), texts)
        found, clustered = Findings(), texts.max() + 1 >= FEWEST_CLUSTERS
        found.numbers = {
            "delta_log_likelihood": gain,
            "delta_log_likelihood_cross_validated": None if with_it is None or without is None else with_it - without,
            "delta_log_likelihood_per_word": gain / len(times),
            "ms_per_bit": slope,
            "ms_per_bit_low": low,
            "ms_per_bit_high": high,
        }
        found.tables["coefficients"] = [
            {"term": name, **dict(zip(["estimate", "low", "high"], full.interval(contrast, texts), strict=True))}
            for name, contrast in zip(["intercept", *columns], contrasts, strict=True)
        ]
        found.figures["shape"] = _draw_shape(full, lags)
        errors = "clustered by text" if clustered else "that take the words as independent, since there are few texts"
        found.notes.append(f"ms_per_bit sums this word's and the spillover. Intervals are 95%, with errors {errors}.")
        if full.rank < x.shape[1]:
            found.notes.append("Some terms are constant or repeat others, so their own coefficients mean nothing.")
        return found

    def _joined(self, columns: dict[str, np.ndarray]) -> list[dict[str, Any]]:
        """Every row of the file, in its order, with the regression's terms."""
        header, texts, _ = self.corpus
        names: list[str] = []
        for name in header:
            while name in columns or name in names:
                name = f"input_{name}"
            names.append(name)
        rows: dict[int, dict[str, Any]] = {}
        for word, *values in zip(chain(*texts), *(column.tolist() for column in columns.values()), strict=True):
            shown = ["NA" if math.isnan(x) else round(x, 6) for x in values[:-1]] + values[-1:]
            rows |= {row.number: dict(zip([*names, *columns], row.cells + shown, strict=True)) for row in word.rows}
        return [rows[number] for number in sorted(rows)]


def _earlier(texts: list[list[readings.Reading]], spillover: int) -> np.ndarray:
    """[1+spillover,n]: where each word and those just before it stand among all the words, or -1."""
    places: list[list[int]] = []
    for text in texts:
        latest = nothing = [-1] * (spillover + 1)
        for word in text:
            latest = nothing if word.follows_gap else latest
            latest = [len(places), *latest[:-1]] if word.text else latest
            places.append(latest if word.text else nothing)
    return np.array(places).T


def _draw_shape(fit: Regression, lags: int) -> Any:
    """What is left of the times when all other terms are taken out, in bins of equally many words."""
    from nextword import plots

    figure, axes = plots.canvas()
    for lag in range(min(lags, 3)):
        bits, slope, colour = fit.x[:, lag - lags], fit.weights[lag - lags], plots.COLOURS[lag]
        effect = fit.residuals + slope * bits
        bins = np.array_split(bits.argsort(kind="stable"), int(np.clip(len(bits) // 50, 2, 15)))
        xs, ys = (np.array([each[own].mean() for own in bins]) for each in (bits, effect))
        errors = [1.96 * effect[own].std(ddof=1) / math.sqrt(len(own)) for own in bins]
        label = ["this word", "the word before", "two words before"][lag]
        axes.errorbar(xs, ys, errors, fmt="os^"[lag], color=colour, markersize=3.5, elinewidth=0.8, label=label)
        axes.plot(xs, slope * xs, color=colour, linewidth=0.8)
    axes.set(xlabel="surprisal (bits)", ylabel="slowdown (ms)")
    figure.legend(loc="outside upper center", ncols=3)
    return figure
