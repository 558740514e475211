"""Cer et al. (2017), "SemEval-2017 Task 1: Semantic Textual Similarity"; Li et al. (2020); Su et al. (2021).

People have rated how alike two sentences are. A model's vectors are good if their cosines rank the pairs in the
same way. Vectors that crowd into a cone do so badly, and better once they are centred or whitened.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from nextword import Findings, LanguageModel, Probe, TextData, UserError
from nextword.data.records import is_table, is_workbook
from nextword.data.text import normalize, read_lines
from nextword.embedding import Embedder, Pooling, embed
from nextword.errors import require, require_positive
from nextword_plugins.probes.sentence_vectors import lines_of_split
from nextword_plugins.probes.similarity import Rating, read_ratings
from nextword_plugins.sheets import TableSource, require_workbook, table_path
from nextword_plugins.vectors.layers import layer_numbers
from nextword_plugins.vectors.whitening import Whitening

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DIMENSIONS = 256  # that a whitening keeps by default
FIT_TOKENS = 50_000  # of the training text, where no file is named
SUFFIXES = {"raw": "", "centred": "_centred", "whitened": "_whitened"}  # of the numbers' names


class SentenceSimilarity(Probe):
    """How well the cosines of sentence vectors follow people's ratings: raw, centred and whitened (Su et al., 2021)."""

    needs = ("lexicon",)
    panels = ("spearman", "spearman_centred", "spearman_whitened")
    pictures = ("cosine against rating",)

    def __init__(
        self,
        path: TableSource,
        layer: int | str | list[int] | None = None,
        pooling: Pooling | None = None,
        whiten: int | None = None,
        fit_on: list[TableSource] | None = None,
        encoding: str | None = None,
        first_column: int | str | None = None,
        second_column: int | str | None = None,
        score_column: int | str | None = None,
        sheet: int | str | None = None,
    ) -> None:
        """
        Args:
            path: A table of two sentences and a rating in each row, such as the STS Benchmark.
            layer: The layer, or several to average, as in 1,12. By default the last.
            pooling: The mean over a sentence's tokens, its last token, or a masked model's cls.
            whiten: The dimensions that the whitening keeps. By default 256, or as many as the fit allows.
            fit_on: Tables like `path`, or texts with a sentence on each line, to fit the mean and the whitening on.
                By default lines of the run's training text, without the rated sentences.
            encoding: The files' encoding, where that is not UTF-8 or UTF-16.
            first_column: The column of first sentences, by name or counted from 1.
            second_column: The column of second sentences.
            score_column: The column of ratings.
            sheet: The sheet of an Excel workbook that has several, by name or counted from 1.
        """
        require_positive(whiten=whiten)
        self.path = table_path(path, self)
        require_workbook(sheet, "--probe.sheet", [self.path])
        self.layers = layer_numbers(layer, "--probe.layer")
        self.pooling = pooling
        self.whiten = whiten
        self.fit_on = [table_path(source, self) for source in fit_on or []]
        self.encoding = encoding
        self.columns = first_column, second_column, score_column
        self.sheet = sheet

    @classmethod
    def example(cls, folder: Path) -> Self:
        (folder / "rated.csv").write_text("a b c,a b d,4\na b c,e f,1\ng h,g e,3\n")
        return cls(str(folder / "rated.csv"))

    def _ratings_in(self, path: Path) -> list[Rating]:
        return read_ratings(path, self.encoding, *self.columns, self.sheet, "sentence")

    @cached_property
    def ratings(self) -> list[Rating]:
        ratings = self._ratings_in(self.path)
        is_varied = len(ratings) > 2 and len({rating.score for rating in ratings}) > 1
        require(is_varied, f"A correlation needs three pairs and two different ratings, and {self.path} has fewer.")
        return ratings

    @cached_property
    def named_sentences(self) -> list[str]:
        """The sentences of the files in `fit_on`."""
        sentences = []
        for path in self.fit_on:
            if is_table(path) or is_workbook(path):
                sentences += _both_sides(self._ratings_in(path))
            else:
                sentences += filter(str.strip, map(normalize, read_lines(path, self.encoding, "--probe.encoding")))
        return sentences

    def check(self, task: LanguageModel) -> None:
        Embedder(task, 1, pooling=self.pooling)  # refuses a model that has no such vectors
        assert self.ratings  # reads the files, so that an error in them shows before training
        require(self.named_sentences or not self.fit_on, "The files of --probe.fit_on hold no sentences.")

    def measure(self, task: LanguageModel, data: TextData) -> Findings:
        rated = _both_sides(self.ratings)
        fitted, source = self._sentences_to_fit(data, rated)
        vectors = self._vectors(Embedder(task, data.segment, pooling=self.pooling), [*rated, *fitted])
        raw, to_fit = np.split(vectors, [len(rated)])
        if np.isnan(raw).any():
            sentence = rated[np.isnan(raw[:, 0]).argmax()]
            raise UserError(f"The tokenizer gives no token for {sentence!r} in {self.path}, so it has no vector.")
        whitening = Whitening.fit(to_fit[~np.isnan(to_fit[:, 0])])
        whitening = whitening.cut_to(self.whiten or min(DIMENSIONS, whitening.dimensions), "--probe.whiten")
        variants = {"raw": raw, "centred": raw - whitening.mean, "whitened": whitening(raw)}

        scores = np.array([rating.score for rating in self.ratings])
        cosines = {name: _cosines(each[0::2], each[1::2]) for name, each in variants.items()}
        correlations = {name: _spearman(each, scores) for name, each in cosines.items()}
        findings = Findings({f"spearman{SUFFIXES[name]}": value for name, value in correlations.items()})
        findings.tables["similarity"] = [
            {"vectors": name, "pairs": len(scores), "spearman": correlations[name], "mean cosine": float(each.mean())}
            for name, each in cosines.items()
        ]
        shared = len(set(rated) & set(fitted))
        fit = {"fitted on": source, "sentences": len(fitted), "rated ones among them": shared}
        findings.tables["whitening"] = [fit | {"dimensions": whitening.dimensions}]
        findings.sheets["pairs"] = [
            rating._asdict() | {name: round(float(each[index]), 6) for name, each in cosines.items()}
            for index, rating in enumerate(self.ratings)
        ]
        findings.figures["cosine against rating"] = _draw(scores, cosines, correlations)
        return findings

    def _sentences_to_fit(self, data: TextData, rated: list[str]) -> tuple[list[str], str]:
        """Return the sentences that the mean and the whitening are fitted on, and where they are from."""
        if self.fit_on:
            return self.named_sentences, ", ".join(path.name for path in self.fit_on)
        excluded = set(map(_letters, rated))
        split = "valid" if data.is_new_file() else "train"  # a file that was never trained on is not split
        lines = [line for line in lines_of_split(data, split, FIT_TOKENS) if _letters(line) not in excluded]
        require(len(lines) > 1, "The run's text has too few other sentences to fit on. Give --probe.fit_on+=FILE.")
        return lines, f"the training text of {Path(data.path).name if data.path else 'the built-in corpus'}"

    def _vectors(self, embedder: Embedder, sentences: Sequence[str]) -> np.ndarray:
        """Return the vector of each sentence. One that recurs is read once."""
        numbers = {sentence: number for number, sentence in enumerate(dict.fromkeys(sentences))}
        vectors = embed(embedder, numbers, self.layers)["vectors"]
        return vectors[[numbers[sentence] for sentence in sentences]]


def _both_sides(ratings: list[Rating]) -> list[str]:
    return [sentence for rating in ratings for sentence in (rating.first, rating.second)]


def _letters(sentence: str) -> str:
    """Return what stays the same when a sentence is tokenized or lower-cased."""
    return "".join(filter(str.isalnum, sentence.casefold()))


def _cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the cosine of each pair of rows. It is rounded, so that pairs of equal sentences tie."""
    first, second = first.astype(np.float64), second.astype(np.float64)
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return ((first * second).sum(1) / lengths.clip(1e-30)).round(10)


def _spearman(cosines: np.ndarray, scores: np.ndarray) -> float | None:
    from scipy.stats import spearmanr

    return float(spearmanr(cosines, scores).statistic) if np.ptp(cosines) else None


def _draw(scores: np.ndarray, cosines: dict[str, np.ndarray], correlations: dict[str, float | None]) -> "Figure":
    from nextword import plots

    figure, panels = plots.canvas(7.5, 2.8, ncols=len(cosines), sharex=True, sharey=True)
    for axes, (name, values), colour in zip(panels, cosines.items(), plots.COLOURS, strict=False):
        axes.scatter(scores, values, s=5, alpha=0.4, linewidths=0, color=colour, rasterized=True)
        correlation = correlations[name]
        axes.set(xlabel="rating", title=name if correlation is None else f"{name}: Spearman {correlation:.3f}")
    panels[0].set_ylabel("cosine")
    return figure
