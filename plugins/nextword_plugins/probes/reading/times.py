"""Smith & Levy (2013), "The effect of word predictability on reading time is logarithmic"; Wilcox et al. (2023).

A model is measured by the log-likelihood that a regression of reading times gains when its surprisal is added.
"""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from nextword import Findings, LanguageModel, load
from nextword.data.columns import Role
from nextword.data.stimuli import Stimuli, listed
from nextword.errors import require, require_package
from nextword.surprisal import Scoring, Surprisal
from nextword_plugins.probes.reading import frequencies
from nextword_plugins.probes.reading.analysis import Analysis, in_words
from nextword_plugins.probes.reading.corpus import (
    INTERACTION,
    OF_THE_WORD,
    Columns,
    Corpus,
    design,
    with_spillover,
    word_terms,
)
from nextword_plugins.probes.reading.filters import Exclusions, Filters, Skips, any_missing
from nextword_plugins.probes.reading.gains import Fit, Flip, Sample
from nextword_plugins.probes.reading.mixed import MixedFit, fit_mixed
from nextword_plugins.probes.reading.readings import MISSING, Readings, doubt_residuals, numbers_in
from nextword_plugins.probes.reading.times_report import TimesReport
from nextword_plugins.sheets import TableSource, require_workbook, table_path
from nextword_plugins.targets import Target, score_targets
from nextword_plugins.texts import column_index


class WordScores(NamedTuple):
    """A model's figures [words]."""

    surprisal: np.ndarray
    entropy: np.ndarray
    unknown: np.ndarray


class ReadingTimes(Analysis[WordScores]):
    """How much surprisal adds to length, frequency and position in predicting reading times (Smith & Levy, 2013)."""

    panels = ("delta_log_likelihood",)
    pictures = ("shape",)
    prefix = "--probe."  # of its options, in messages

    def __init__(
        self,
        path: TableSource,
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
        leading_space: bool = False,
        entropy: bool = False,
        keep: list[str] | None = None,
        skips: Skips = "drop",
        min_time: float | None = None,
        max_time: float | None = None,
        edges: str | None = None,
        drop_punctuation: bool = False,
        flip: Flip = "texts",
        reader: str | None = None,
        item: str | None = None,
        slopes: bool = False,
        context: str | None = None,
    ) -> None:
        """
        Args:
            path: A table with a row for each word, or for each word and reader; or a folder of the readers' files.
            time: The column of reading times in milliseconds, or several with commas between them.
            column: The column of words.
            group: The columns, with commas between them, that say which text a word is in.
            order: The column that numbers a text's words. By default the table's order.
            baseline: Some of length, frequency, length:frequency and position, and any numeric columns.
            spillover: How many earlier words' length, frequency and surprisal also count.
            frequency: A column of counts. By default the frequencies are wordfreq's.
            log_frequency: That column holds logarithms already.
            language: For wordfreq, such as de or nl.
            known_to: Drop the words that any of these runs does not know.
            respell: For a word model, spell the text as its vocabulary does: marks apart, lower case, N for numbers.
                By default, unless the model was trained on raw text.
            boundary: Charge a subword model's word for its own end, and not the next word.
            sheet: The sheet of an Excel workbook that has several, by name or counted from 1.
            encoding: The file's encoding, where that is not UTF-8 or UTF-16.
            missing_up_to: Times of this or less count as missing. With null all are fitted, as residuals must be.
            accept: What looks like a slip in the table and is meant, with commas between them, as in NA,repeats.
            leading_space: Put a space before each text's first word.
            entropy: Also fit each model with its entropy as a further predictor.
            keep: Conditions that a row must meet, such as "correct > 4" or "type = filler".
            skips: A time that is missing or 0 is dropped, or counts as 0 ms.
            min_time: Drop the rows with a shorter time.
            max_time: Drop the rows with a longer time.
            edges: Drop the first and last word of each text, sentence, or value of a column, as in sentence,line.
            drop_punctuation: Drop the words that begin or end with a mark.
            flip: Whose signs the permutation test flips together.
            reader: The column of readers. With it, a mixed model is fitted to all rows too.
            item: The columns that give that model's items. By default each word of each text is one.
            slopes: In that model, give each reader slopes for surprisal.
            context: A column with all the text before each word, for a table that lacks some words.
        """
        require(0 <= spillover <= 10, f"spillover must be from 0 to 10 words, not {spillover}.")
        require(
            group or order, "Say which text each word is in with --probe.group, or for one text give --probe.order."
        )
        self.path = table_path(path, self)
        self.measures = listed(time)
        self.column = column
        self.group = group
        self.order = order
        self.baseline = [name for name in listed(baseline) if name]
        self.spillover = spillover
        self.frequency = frequency
        self.log_frequency = log_frequency
        self.language = language
        self.known_to = known_to or []
        self.scoring = Scoring(respell=respell, boundary=boundary, leading_space=leading_space)
        self.sheet = sheet
        self.encoding = encoding
        self.accept = accept
        self.entropy = entropy
        conditions = [keep] if isinstance(keep, str) else keep or []
        self.filters = Filters(conditions, skips, missing_up_to, min_time, max_time, listed(edges), drop_punctuation)
        self.flip = flip
        self.reader = reader
        self.item = listed(item)
        self.slopes = slopes
        self.context = context

        self.uses_frequency = bool({"frequency", INTERACTION} & {*self.baseline})
        for name in self.baseline:
            require(not name.startswith(("surprisal", "entropy")), f"{name} cannot be in the baseline. Rename it.")
        require(frequency or not log_frequency, "--probe.log_frequency needs the column that --probe.frequency names.")
        require(self.uses_frequency or not frequency, "--probe.frequency needs frequency in --probe.baseline.")
        require(reader or not (item or slopes), "--probe.item and --probe.slopes need --probe.reader.")
        require_workbook(sheet, "--probe.sheet", [self.path])
        if reader:
            require_package("mixedlm", "mixed")

    @classmethod
    def example(cls, folder: Path) -> Self:
        rows = (f"{n // 20}\t{word}\t{300 + n * n % 37}\n" for n, word in enumerate("abcac" * 4 + "bacca" * 4))
        (folder / "times.tsv").write_text("item\tword\tms\n" + "".join(rows))
        return cls(str(folder / "times.tsv"), "ms", group="item", baseline="position")

    # Without a model

    def _read(self) -> Readings:
        prefix = self.prefix
        roles = Stimuli.roles(self.column, self.group, self.order, prefix)
        roles += [Role(f"time {name}", f"{prefix}time", name) for name in self.measures]
        if self.frequency:
            roles.append(Role("frequency", f"{prefix}frequency", self.frequency))
        roles += [
            Role(f"baseline {name}", f"{prefix}baseline", name) for name in self.baseline if name not in OF_THE_WORD
        ]
        stimuli = Stimuli.read(self.path, roles, prefix, self.accept, encoding=self.encoding, sheet=self.sheet)
        reader = column_index(stimuli.header, self.reader, f"{prefix}reader") if self.reader else None
        stimuli.keep()
        require(next(iter(stimuli), None), f"{self.path} has no rows.")
        return Readings(stimuli, reader, is_complete=not self.context)

    @cached_property
    def corpus(self) -> Corpus:
        readings = self._read()
        stimuli = readings.stimuli

        def numbers(role: str) -> np.ndarray:
            return numbers_in(stimuli, readings.rows, stimuli.places[role])

        cells = {stimuli.header[stimuli.places[f"time {name}"]]: numbers(f"time {name}") for name in self.measures}
        for column in cells.values() if self.filters.missing_up_to == 0 else []:
            doubt_residuals(readings, column)
        times = {name: self.filters.times(column) for name, column in cells.items()}

        by_row = {name: numbers(f"baseline {name}") for name in self.baseline if name not in OF_THE_WORD}
        doubt = partial(_doubt, readings)
        frequency = None
        if self.frequency:
            frequency = readings.mean(numbers("frequency"))
            frequency = frequency if self.log_frequency else frequencies.log_counts(frequency, doubt)
        elif self.uses_frequency:
            words = [word.text for word in readings.words]
            frequency = frequencies.zipf_frequencies(words, self.language, doubt, f"a {self.prefix}frequency column")
        terms = word_terms([[word.text for word in text] for text in readings.texts], frequency)
        terms |= {name: readings.mean(column) for name, column in by_row.items()}
        lagged = readings.lagged(self.spillover)
        baseline = with_spillover({name: terms[name] for name in self.baseline}, lagged)

        row_exclusions = self.filters.of_rows(readings, np.array([*times.values()]))
        if self.reader and by_row:
            row_exclusions["it lacks a value of the baseline"] = any_missing(by_row.values())
        word_exclusions = self.filters.of_words(readings)
        word_exclusions["it has too few words before it for the spillover"] = lagged[-1] < 0
        if baseline:
            word_exclusions["it or a spillover word lacks a value of the baseline"] = any_missing(baseline.values())
        return Corpus(readings, times, lagged, baseline, by_row, row_exclusions, word_exclusions)

    @cached_property
    def readers_and_items(self) -> tuple[np.ndarray, np.ndarray]:
        """[rows] each: the numbers of the mixed model's two groups."""
        assert self.reader
        readings = self.corpus.readings
        stimuli = readings.stimuli
        reader = column_index(stimuli.header, self.reader, f"{self.prefix}reader")
        item = [column_index(stimuli.header, name, f"{self.prefix}item") for name in self.item]
        for row in readings.rows:
            for place in reader, *item:
                if row.cells[place].casefold() in MISSING:
                    stimuli.doubt("NA", row.line, f"{stimuli.header[place]} is missing, which would count as a label.")
        return readings.labels([reader]), readings.labels(item) if item else readings.word_of_row

    def check(self, task: LanguageModel) -> None:
        assert self.corpus  # reads the file, so that an error in it shows before training
        assert not self.reader or self.readers_and_items

    # With each model

    def _targets(self) -> Iterator[Target]:
        assert self.context
        readings = self.corpus.readings
        place = column_index(readings.stimuli.header, self.context, f"{self.prefix}context")
        for word in readings.words:
            row = word.rows[0]
            yield Target.within(row.cells[place], word.text, f"{readings.stimuli.where} {row.line}")

    def score(self, surprisal: Surprisal) -> WordScores:
        texts = ([word.text for word in text] for text in self.corpus.readings.texts)
        rows = list(score_targets(surprisal, self._targets()) if self.context else chain(*surprisal.of_pieces(texts)))
        scores = WordScores(*(np.array([row[name] or 0 for row in rows], float) for name in WordScores._fields))
        message = "The model gives some words zero probability, so the regression cannot be fitted."
        require(np.isfinite(scores.surprisal).all(), message)
        return scores

    @cached_property
    def unknown_elsewhere(self) -> Exclusions:
        """The words that a model of `known_to` lacks, and those that they spill over to."""
        unknown = np.zeros(len(self.corpus.readings.words), bool)
        for model in map(load, self.known_to):
            if model.task.tokenizer.unk is not None:
                unknown |= self.score(Surprisal(model.language_model, model.segment, self.scoring)).unknown > 0
        return {"it or a spillover word is unknown to a model of known_to": unknown[self.corpus.lagged].any(0)}

    def sample(self, reasons: np.ndarray, terms: int) -> Sample:
        """Return the words that these `reasons` [rows] leave. Refuse too few for a regression with so many terms."""
        corpus = self.corpus
        words = corpus.used_words(reasons)
        why = "".join(" A row is dropped when {}: {:,}.".format(*row.values()) for row in corpus.dropped(reasons, []))
        require(len(words) > terms + 2, f"{self.path} has only {len(words)} words for the regression.{why}")
        for name, times in corpus.means.items():
            require(np.ptp(times[words]), f"All that is left of {name} in {self.path} is {times[words[0]]:g}.{why}")
        return Sample.of(words, corpus.readings.text_of_word, self.flip)

    def mixed(self, added: Columns, times: np.ndarray, reasons: np.ndarray, slopes: Columns) -> MixedFit:
        """Fit the mixed model to the `times` [rows] that have no reason to be dropped. The columns are [words]."""
        corpus = self.corpus
        rows = np.flatnonzero(reasons == "")
        words = corpus.readings.word_of_row
        readers, items = (labels[rows] for labels in self.readers_and_items)
        for name, labels in ("reader", readers), ("item", items):
            require(
                1 < len(np.unique(labels)) < len(rows),
                f"A mixed model needs several {name}s, and several rows for some. Check {self.prefix}{name}.",
            )
        columns = {name: column[words] for name, column in (corpus.baseline | added).items()} | corpus.by_row
        slopes = {name: column[words[rows]] for name, column in slopes.items()} if self.slopes else {}
        return fit_mixed(design(columns, rows), times[rows], readers, items, slopes)

    # With all models

    def analyse(self, scores: dict[str, WordScores]) -> Findings:
        corpus = self.corpus
        surprisals = {}
        predictors: dict[str, Columns] = {}  # the terms that are added to the baseline, by the label of the fit
        for model, words in scores.items():
            surprisals[model] = predictors[model] = with_spillover({"surprisal": words.surprisal}, corpus.lagged)
            if self.entropy:
                both = predictors[model] | with_spillover({"entropy": words.entropy}, corpus.lagged)
                predictors[f"{model} + entropy"] = both
                surprisals[f"{model} + entropy"] = predictors[model]
        reasons = corpus.reasons(self.unknown_elsewhere)
        sample = self.sample(reasons, len(corpus.baseline) + max(map(len, predictors.values())))

        report = TimesReport(sample)
        for measure, times in corpus.times.items():
            baseline = Fit(corpus.baseline, corpus.means[measure], sample)
            mixed_baseline = None
            for label, added in predictors.items():
                report.add(label, measure, Fit(corpus.baseline | added, corpus.means[measure], sample), baseline)
                if self.reader:
                    if self.slopes or not mixed_baseline:  # the readers' slopes are in both, and differ by model
                        mixed_baseline = self.mixed({}, times, reasons, surprisals[label])
                    report.add_mixed(
                        label, measure, self.mixed(added, times, reasons, surprisals[label]), mixed_baseline
                    )
        findings = report.findings()
        self._add_rows(findings, scores, reasons, sample.words)
        findings.methods = f"{self.rows_in_words(reasons)} {self.terms_in_words()} {findings.methods}"
        return findings

    def _add_rows(
        self, findings: Findings, scores: dict[str, WordScores], reasons: np.ndarray, used: np.ndarray
    ) -> None:
        """Add the counts of the rows, and the rows themselves with the regression's terms."""
        corpus = self.corpus
        readings = corpus.readings
        unknown = sum(words.unknown for words in scores.values())[used] > 0  # type: ignore[index]
        findings.numbers |= {
            "rows": len(used),
            "dropped": len(readings.words) - len(used),
            "unknown": int(unknown.sum()),
        }
        if self.reader:
            findings.numbers["mixed_rows"] = int(np.sum(reasons == ""))
        asked_for = [*corpus.row_exclusions, *self.filters.of_words(readings)]
        asked_for = [reason for reason in asked_for if not reason.startswith(("it has no", "it lacks"))]
        findings.tables["dropped"] = corpus.dropped(reasons, asked_for)

        columns = dict(corpus.baseline)
        for model, words in scores.items():
            terms = {"surprisal": words.surprisal} | ({"entropy": words.entropy} if self.entropy else {})
            own = with_spillover(terms, corpus.lagged) | {"unknown": words.unknown.astype(int)}
            columns |= {f"{model}.{name}" if len(scores) > 1 else name: column for name, column in own.items()}
        by_row = {name: column for name, column in corpus.by_row.items() if self.reader}
        if self.filters.skips == "zero":
            by_row |= {f"{name}_with_skips": times for name, times in corpus.times.items()}
        by_word = {name: column for name, column in columns.items() if name not in by_row}
        findings.sheets["rows"] = readings.annotated(by_word, by_row | {"dropped": reasons})
        if unknown.any():
            findings.notes.append("Unknown words are kept at the surprisal of <unk>. --probe.known_to drops them.")

    def rows_in_words(self, reasons: np.ndarray) -> str:
        """Return the part of a methods paragraph that is about the rows."""
        corpus = self.corpus
        readings = corpus.readings
        dropped = ["{} ({:,})".format(*row.values()) for row in corpus.dropped(reasons, [])]
        sentences = [
            f"The reading times ({in_words([*corpus.times])}) were those of {len(readings.words):,} words in "
            f"{len(readings.texts):,} texts, in {len(readings.rows):,} rows.",
            f"The model read each word after its {self.context}."
            if self.context
            else "The model read all these words.",
            self.filters.in_words(),
            f"A row was then dropped if {'; or if '.join(dropped)}." if dropped else "No row was dropped.",
        ]
        if len(corpus.times) > 1:
            sentences.append("A row that one measure lost was dropped for all.")
        if len(readings.rows) > len(readings.words):
            sentences.append("A word's time was the mean of its remaining rows.")
        return " ".join(sentences)

    def terms_in_words(self) -> str:
        """Return the part that is about the baseline and the mixed model."""
        sentences = []
        spillover = f", with a spillover of {self.spillover} word{'s' * (self.spillover > 1)}" if self.spillover else ""
        sentences.append(f"The baseline had {in_words(['an intercept', *self.baseline])}{spillover}.")
        if self.uses_frequency:
            of_column = f"the column {self.frequency}{'' if self.log_frequency else ', as log(count + 1)'}"
            of_wordfreq = f"the Zipf value in wordfreq ({self.language}; Speer, 2022)"
            sentences.append(f"Frequency was {of_column if self.frequency else of_wordfreq}.")
        if self.reader:
            items = in_words(self.item) or "words"
            slopes = ", and uncorrelated slopes of surprisal for readers" if self.slopes else ""
            sentences.append(
                "A linear mixed model was fitted to the remaining rows by maximum likelihood (mixedlm), with "
                f"intercepts for readers and for items ({items}){slopes}."
            )
        return " ".join(sentences)


def _doubt(readings: Readings, kind: str, message: str) -> None:
    readings.stimuli.doubt(kind, readings.rows[0].line, message)
