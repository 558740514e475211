"""Sets an experiment's sentences against a table of reading times, and predicts their times from the fillers'."""

from collections.abc import Iterable
from functools import cached_property
from itertools import chain

import numpy as np

from nextword import Findings
from nextword.data.stimuli import Stimuli
from nextword.data.text import normalize
from nextword.diagnostics import inform, warn
from nextword.errors import require
from nextword_plugins.probes.reading import frequencies
from nextword_plugins.probes.reading.corpus import OF_THE_WORD, Columns, design, with_spillover, word_terms
from nextword_plugins.probes.reading.filters import first_reasons
from nextword_plugins.probes.reading.gains import Fit, surprisal_sum
from nextword_plugins.probes.reading.inference import with_interval
from nextword_plugins.probes.reading.items import Sentence
from nextword_plugins.probes.reading.readings import lagged_indices
from nextword_plugins.probes.reading.times import ReadingTimes, WordScores


class Experiment:
    """The sentences, and the times of a table in which they are known by their letters. Arrays are [words]."""

    def __init__(self, stimuli: Stimuli, sentences: list[Sentence], times: ReadingTimes | None) -> None:
        self.stimuli = stimuli
        self.sentences = sentences
        self.times = times
        self.observed = np.full(sum(len(sentence.pieces) for sentence in sentences), np.nan)  # the readers' means
        self.has_fillers = False
        if times:
            require(len(times.measures) == 1, "--probe.times.time takes one measure.")
            require(not times.entropy, "Leave out --probe.times.entropy: times are predicted from surprisal.")
            self._match(times)

    def _match(self, times: ReadingTimes) -> None:
        readings = times.corpus.readings
        (means,) = times.corpus.means.values()
        texts = {_letters(word.text for word in text): index for index, text in enumerate(readings.texts)}
        starts = np.searchsorted(readings.text_of_word, range(len(readings.texts)))
        matched = set()
        unread = []
        start = 0
        for sentence in self.sentences:
            index = texts.get(_letters(sentence.pieces))
            if index is None:
                unread.append(sentence)
            else:
                text = readings.texts[index]
                ours = [start + place for place, piece in enumerate(sentence.pieces) if piece]
                theirs = [starts[index] + place for place, word in enumerate(text) if word.text]
                require(
                    [_letters([piece]) for piece in sentence.pieces if piece]
                    == [_letters([word.text]) for word in text if word.text],
                    f"{readings.stimuli.where} {text[0].rows[0].line}: item {sentence.item} is cut into other words or "
                    "regions than in --probe.path. Give that table the same rows, with --probe.order.",
                )
                self.observed[ours] = means[theirs]
                matched.add(index)
            start += len(sentence.pieces)
        if matched and unread:
            warn(
                f"{len(unread):,} sentences have no times, such as item {unread[0].item} in {unread[0].condition}. "
                "One that is spelt otherwise among the times counts as a filler."
            )
        inform(
            f"{times.path}: {len(matched):,} of {len(readings.texts):,} texts are experimental, and the rest fillers."
        )
        self._is_experimental = np.isin(readings.text_of_word, list(matched))
        self.has_fillers = not self._is_experimental.all()
        if self.has_fillers:
            require(
                {*times.baseline} <= {*OF_THE_WORD} and not times.frequency,
                "Times are predicted from words alone, so --probe.times.baseline and .frequency can name no columns.",
            )

    @cached_property
    def _reasons(self) -> np.ndarray:
        """Why each row of the times is no part of the fit."""
        assert self.times
        return self.times.corpus.reasons(self.times.unknown_elsewhere | {"it is no filler": self._is_experimental})

    def _terms(self, surprisal: np.ndarray) -> Columns:
        """Return the regression's terms for the experiment's words."""
        times = self.times
        assert times
        texts = [sentence.pieces for sentence in self.sentences]
        frequency = None
        if times.uses_frequency:  # the fillers have shown that the language is right
            frequency = frequencies.zipf_frequencies(list(chain(*texts)), times.language, lambda *_: None, "")
        terms = word_terms(texts, frequency)
        lagged = lagged_indices(([(piece, False) for piece in text] for text in texts), times.spillover)
        return with_spillover({name: terms[name] for name in times.baseline} | {"surprisal": surprisal}, lagged)

    def predicted(self, model: str, surprisal: np.ndarray, of_times: WordScores, findings: Findings) -> np.ndarray:
        """Return the times that a fit on the fillers predicts, or NaN, and add that fit to the findings."""
        times = self.times
        assert times
        corpus = times.corpus
        added = with_spillover({"surprisal": of_times.surprisal}, corpus.lagged)
        sample = times.sample(self._reasons, len(corpus.baseline | added))
        (measure,) = corpus.times
        fit = Fit(corpus.baseline | added, corpus.means[measure], sample)
        weights = fit.regression.weights
        slope = fit.regression.interval(surprisal_sum(fit.terms), sample.texts)
        if times.reader:
            mixed = times.mixed(added, corpus.times[measure], self._reasons, added)
            weights = mixed.weights
            slope = mixed.interval(surprisal_sum(fit.terms))
            for fault in ["singular"] * mixed.singular + ["not converged"] * (not mixed.converged):
                findings.notes.append(f"The mixed model of the fillers with {model} was {fault}.")
                warn(findings.notes[-1])
        row = {"model": model, "words": len(sample.words), "ms per bit": with_interval(*slope)}
        findings.tables.setdefault("fit on the fillers", []).append(row)
        findings.tables["dropped"] = corpus.dropped(self._reasons, [])
        return design(self._terms(surprisal), np.arange(len(surprisal))) @ weights

    def methods(self) -> str:
        if not self.times:
            return ""
        sentences = [self.times.rows_in_words(first_reasons(self.times.corpus.row_exclusions))]
        if not self.has_fillers:
            sentences.append("There were no fillers, so no times were predicted.")
        else:
            sentences = [self.times.rows_in_words(self._reasons), self.times.terms_in_words()]
            fit = "the mixed model's fixed effects" if self.times.reader else "a least-squares fit"
            sentences.append(
                f"Surprisal and its spillover were added to the baseline, and {fit} on the fillers predicted the "
                "experimental words' times. Their intervals take that fit as given."
            )
        if not np.isnan(self.observed).all():
            sentences.append(
                "The readers' effects are differences of mean times, under the filters of single rows alone."
            )
        return " ".join(sentences)


def _letters(pieces: Iterable[str]) -> str:
    """Return a text without its spaces. Marks stay, since a comma may be all that two conditions differ in."""
    return "".join(normalize("".join(pieces)).split())
