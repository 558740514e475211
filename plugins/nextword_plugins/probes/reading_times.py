"""Smith & Levy (2013), "The effect of word predictability on reading time is logarithmic"; Goodkind & Bicknell (2018).

A model is measured by the log-likelihood that a regression of reading times gains when its surprisal is added.
"""

import math
from collections import Counter
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from nextword import Findings, LanguageModel, Probe, TextData, load
from nextword.data.columns import Role
from nextword.data.stimuli import Stimuli, listed
from nextword.data.text import normalize
from nextword.errors import require
from nextword.surprisal import Scoring, Surprisal
from nextword.types import Record
from nextword_plugins.probes import readings
from nextword_plugins.probes.regression import MIN_CLUSTERS, Regression, held_out_log_likelihood
from nextword_plugins.sheets import require_workbook

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SPILLOVER_TERMS = ("length", "frequency", "surprisal")


class Corpus(NamedTuple):
    """All that is known about the words without a model."""

    header: list[str]
    texts: list[list[readings.Reading]]
    values: dict[str, np.ndarray]  # the time and each term of the baseline, for all words in order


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
        respell: bool | None = None,
        boundary: bool = True,
        sheet: int | str | None = None,
        encoding: str | None = None,
        missing_up_to: float | None = 0,
        accept: str | None = None,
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
                By default, unless the model was trained on raw text.
            boundary: Charge a subword model's word for its own end, and not the next word.
            sheet: The sheet of an Excel workbook that has several, by name or counted from 1.
            encoding: The file's encoding, where that is not UTF-8 or UTF-16.
            missing_up_to: Times of this or less count as missing. With null all are fitted, as residuals must be.
            accept: What looks like a slip in the table and is meant, with commas between them, as in NA,repeats.
        """
        require(0 <= spillover <= 10, f"spillover must be from 0 to 10 words, not {spillover}.")
        require(
            group or order, "Say which text each word is in with --probe.group, or for one text give --probe.order."
        )
        self.path = Path(path).expanduser()
        self.encoding = encoding
        self.sheet = sheet
        self.missing_up_to = missing_up_to
        self.accept = accept
        self.baseline = [name for name in listed(baseline) if name]
        self.spillover = spillover
        self.known_to = known_to or []
        self.log_frequency = log_frequency
        self.language = language
        self.scoring = Scoring(respell=respell, boundary=boundary)
        self.roles = [*Stimuli.roles(column, group, order, "--probe."), Role("time", "--probe.time", time)]
        if frequency:
            self.roles.append(Role("frequency", "--probe.frequency", frequency))
        others = [name for name in self.baseline if name not in ("length", "frequency", "position")]
        require("surprisal" not in others, "A column named surprisal cannot be in the baseline. Rename it.")
        self.roles += [Role(f"baseline {name}", "--probe.baseline", name) for name in others]
        require(frequency or not log_frequency, "--probe.log_frequency needs the column that --probe.frequency names.")
        require("frequency" in self.baseline or not frequency, "--probe.frequency needs frequency in --probe.baseline.")
        require_workbook(sheet, "--probe.sheet", [path])

    @classmethod
    def example(cls, folder: Path) -> Self:
        rows = (f"{n // 20}\t{word}\t{300 + n * n % 37}\n" for n, word in enumerate("abcac" * 4 + "bacca" * 4))
        (folder / "times.tsv").write_text("item\tword\tms\n" + "".join(rows))
        return cls(str(folder / "times.tsv"), "ms", group="item", baseline="position")

    @cached_property
    def corpus(self) -> Corpus:
        stimuli = Stimuli.read(self.path, self.roles, "--probe.", self.accept, encoding=self.encoding, sheet=self.sheet)
        texts = readings.read_texts(stimuli, self.missing_up_to)
        words = list(chain(*texts))
        require(words, f"{self.path} has no rows.")

        def values(term: str) -> list[float]:
            if term == "length":
                return [len(normalize(word.text)) for word in words]
            if term == "position":
                return [position for text in texts for position in range(1, len(text) + 1)]
            if term != "frequency":
                return [word.values[f"baseline {term}"] for word in words]
            if term not in stimuli.places:
                return readings.zipf_frequencies(stimuli, words, self.language)
            if self.log_frequency:
                return [word.values[term] for word in words]
            return readings.log_counts(stimuli, words)

        times = np.array([word.values["time"] for word in words], float)
        terms = {term: np.array(values(term), float) for term in self.baseline}
        return Corpus(stimuli.header, texts, {"time": times} | terms)

    def check(self, task: LanguageModel) -> None:
        assert self.corpus  # reads the file, so that an error in it shows before training

    def _scored(self, task: LanguageModel, segment: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each word's surprisal, and whether the model lacks the word."""
        texts = ([word.text for word in text] for text in self.corpus.texts)
        rows = list(chain(*Surprisal(task, segment, self.scoring).of_pieces(texts)))
        return np.array([row["surprisal"] for row in rows]), np.array([row["unknown"] for row in rows])

    @cached_property
    def unknown_elsewhere(self) -> np.ndarray:
        """For each word, whether any model of `known_to` lacks it."""
        unknown = np.zeros_like(self.corpus.values["time"], bool)
        for model in map(load, self.known_to):
            if model.task.tokenizer.unk is not None:
                unknown |= self._scored(model.language_model, model.segment)[1] > 0
        return unknown

    def measure(self, task: LanguageModel, data: TextData) -> Findings:
        _, texts, values = self.corpus
        surprisal, unknown = self._scored(task, data.segment)
        require(
            np.isfinite(surprisal).all(),
            "The model gives some words zero probability, so the regression cannot be fitted.",
        )
        lagged = _lagged_indices(texts, self.spillover)  # [1+spillover,n]
        terms = {name: values[name] for name in self.baseline} | {"surprisal": surprisal}
        columns = {}
        for name, term in terms.items():
            for lag, indices in enumerate(lagged):
                if lag == 0 or name in SPILLOVER_TERMS:
                    columns[f"{name}_{lag}" if lag else name] = np.where(indices < 0, np.nan, term[indices])

        exclusions = {
            "it is empty": lagged[0] < 0,
            "it has no reading time": np.isnan(values["time"]),
            "it has too few words before it for the spillover": lagged[-1] < 0,
            "it or a spillover word lacks a value of the baseline": np.isnan([*columns.values()]).any(0),
            "it or a spillover word is unknown to a model of known_to": self.unknown_elsewhere[lagged].any(0),
        }
        reasons = np.select([*exclusions.values()], [*exclusions], "")  # the first that applies to each word
        used = reasons == ""
        dropped = Counter(reasons[~used].tolist())
        why = "".join(f" A word is dropped when {reason}: {count:,}." for reason, count in dropped.items())
        require(used.sum() > len(columns) + 2, f"{self.path} has only {used.sum()} words for the regression.{why}")

        text_ids = np.repeat(np.arange(len(texts)), [*map(len, texts)])
        used_columns = {name: column[used] for name, column in columns.items()}
        findings = self._regress(used_columns, values["time"][used], text_ids[used])
        findings.numbers |= {"rows": int(used.sum()), "dropped": dropped.total(), "unknown": int(unknown[used].sum())}
        findings.tables["dropped"] = [{"a word is dropped because": x, "words": n} for x, n in dropped.items()]
        findings.sheets["rows"] = self._annotated_rows(columns | {"unknown": unknown.astype(int), "dropped": reasons})
        if any(len(word.rows) > 1 for word in chain(*texts)):
            findings.notes.append("A word's time is the mean over its readers' rows.")
        if unknown[used].any():
            findings.notes.append("Unknown words are kept at the surprisal of <unk>. --probe.known_to drops them.")
        return findings

    def _regress(self, columns: dict[str, np.ndarray], times: np.ndarray, texts: np.ndarray) -> Findings:
        """Fit the times with and without surprisal, and compare the fits. `texts` has each word's text's number."""
        require(np.ptp(times), f"All the reading times in {self.path} are {times[0]:g}.")
        texts = np.unique(texts, return_inverse=True)[1]  # numbered without gaps
        lags = self.spillover + 1
        x = np.column_stack([np.ones(len(times)), *columns.values()])  # the surprisals come last
        full = Regression(x, times)
        baseline = Regression(x[:, :-lags], times)
        gain = full.log_likelihood(x, times) - baseline.log_likelihood(baseline.x, times)
        with_it = held_out_log_likelihood(x, times, texts)
        without = held_out_log_likelihood(baseline.x, times, texts)
        contrasts = np.eye(x.shape[1])
        slope, low, high = full.interval(contrasts[-lags:].sum(0), texts)
        findings = Findings()
        findings.numbers = {
            "delta_log_likelihood": gain,
            "delta_log_likelihood_cross_validated": None if with_it is None or without is None else with_it - without,
            "delta_log_likelihood_per_word": gain / len(times),
            "ms_per_bit": slope,
            "ms_per_bit_low": low,
            "ms_per_bit_high": high,
        }
        findings.tables["coefficients"] = [
            {"term": name, **dict(zip(["estimate", "low", "high"], full.interval(contrast, texts), strict=True))}
            for name, contrast in zip(["intercept", *columns], contrasts, strict=True)
        ]
        findings.figures["shape"] = _draw_shape(full, lags)
        clustered = texts.max() + 1 >= MIN_CLUSTERS
        errors = "clustered by text" if clustered else "that take the words as independent, since there are few texts"
        findings.notes.append(
            f"ms_per_bit sums this word's and the spillover. Intervals are 95%, with errors {errors}."
        )
        if full.rank < x.shape[1]:
            findings.notes.append("Some terms are constant or repeat others, so their own coefficients mean nothing.")
        return findings

    def _annotated_rows(self, columns: dict[str, np.ndarray]) -> list[Record]:
        """Return every row of the file, in its order, with the regression's terms added."""
        names: list[str] = []
        for name in self.corpus.header:
            while name in columns or name in names:
                name = f"input_{name}"
            names.append(name)
        names += columns
        rows = {}
        lists = [column.tolist() for column in columns.values()]
        for word, *numbers, reason in zip(chain(*self.corpus.texts), *lists, strict=True):
            cells = ["NA" if math.isnan(number) else round(number, 6) for number in numbers]
            for row in word.rows:
                rows[row.number] = dict(zip(names, [*row.cells, *cells, reason], strict=True))
        return [rows[number] for number in sorted(rows)]


def _lagged_indices(texts: list[list[readings.Reading]], spillover: int) -> np.ndarray:
    """Return [1+spillover,n]: the index among all words of each word and those just before it, or -1 for none."""
    indices: list[list[int]] = []
    missing = [-1] * (spillover + 1)
    for text in texts:
        recent = missing
        for word in text:
            if word.follows_gap:
                recent = missing
            if word.text:
                recent = [len(indices), *recent[:-1]]
            indices.append(recent if word.text else missing)
    return np.array(indices).T


def _draw_shape(fit: Regression, lags: int) -> "Figure":
    """Draw the partial residuals of the times against surprisal, in bins of equally many words."""
    from nextword import plots

    figure, axes = plots.canvas()
    for lag, label in enumerate(["this word", "the word before", "two words before"][:lags]):
        bits = fit.x[:, lag - lags]
        slope = fit.weights[lag - lags]
        colour = plots.COLOURS[lag]
        effect = fit.residuals + slope * bits
        bins = np.array_split(bits.argsort(kind="stable"), int(np.clip(len(bits) // 50, 2, 15)))
        xs = np.array([bits[words].mean() for words in bins])
        ys = [effect[words].mean() for words in bins]
        errors = [1.96 * effect[words].std(ddof=1) / math.sqrt(len(words)) for words in bins]
        axes.errorbar(xs, ys, errors, fmt="os^"[lag], color=colour, markersize=3.5, elinewidth=0.8, label=label)
        axes.plot(xs, slope * xs, color=colour, linewidth=0.8)
    axes.set(xlabel="surprisal (bits)", ylabel="slowdown (ms)")
    figure.legend(loc="outside upper center", ncols=3)
    return figure
