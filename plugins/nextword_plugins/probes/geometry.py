"""Gao et al. (2019), "Representation Degeneration Problem in Training Natural Language Generation Models".

If some direction has a negative product with every hidden state, training pushes each rare word's vector along
it, and the vectors crowd into a narrow cone.
"""

from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nextword import Chart, Findings, LanguageModel, Probe, TextData, UserError
from nextword.advice import warn_of_unknown_in_split
from nextword.data.text import normalize
from nextword.data.vectors import read_vectors
from nextword.decoding import Cursor
from nextword.errors import ignored, require
from nextword_plugins.probes import isotropy
from nextword_plugins.probes.passages import SplitName, passages, spread
from nextword_plugins.probes.similarity import Rating, Space, read_ratings

OWN = "this run"


class Geometry(Probe):
    """How far the word vectors and hidden states crowd into a cone, and what they resemble (Gao et al., 2019)."""

    needs = ("lexicon",)
    panels = ("mean_cosine", "isotropy", "hidden_mean_cosine")
    pictures = ("cone", "spectrum")

    def __init__(
        self,
        similarity: list[str] | str | None = None,
        vectors: list[str] | str | None = None,
        words: list[str] | None = None,
        tokens: int = 5000,
        split: SplitName = "valid",
        encoding: str | None = None,
        first_column: int | str | None = None,
        second_column: int | str | None = None,
        score_column: int | str | None = None,
        vectors_encoding: str | None = None,
    ) -> None:
        """
        Args:
            similarity: Files of two words and a score in each row, such as WordSim-353 and SimLex-999.
            vectors: Files in word2vec's text format, to be measured beside this run's vectors.
            words: Whose nearest neighbours to show. By default some from every frequency.
            tokens: How many hidden states to take. With 0, no text is read.
            split: The text to read.
            encoding: The ratings' encoding, where that is not UTF-8 or UTF-16. Without ratings, the vectors'.
            first_column: The ratings' column of first words, by name or counted from 1.
            second_column: Their column of second words.
            score_column: Their column of scores.
            vectors_encoding: The encoding of the files of vectors. By default `encoding`.
        """
        require(tokens == 0 or tokens > 1, f"tokens must be 0 or at least 2, not {tokens}.")
        self.similarity, self.vectors = ([x] if isinstance(x, str) else x or [] for x in (similarity, vectors))
        self.words, self.tokens, self.split, self.encoding = words, tokens, split, encoding
        self.columns = first_column, second_column, score_column
        self.vectors_encoding = vectors_encoding or encoding
        for name, column in zip(["first", "second", "score"], self.columns, strict=True):
            if column is not None and not similarity:
                ignored(f"probe.{name}_column", "there is no --probe.similarity")
        if vectors_encoding and not vectors:
            ignored("probe.vectors_encoding", "there are no --probe.vectors")
        if encoding and not similarity and (vectors_encoding or not vectors):
            ignored("probe.encoding", "no file is read in it")

    @cached_property
    def files(self) -> tuple[dict[str, list[Rating]], dict[str, Space]]:
        ratings = {
            name: read_ratings(path, self.encoding, *self.columns) for name, path in _named(self.similarity).items()
        }
        spaces = {
            name: Space(*read_vectors(path, self.vectors_encoding, "--probe.vectors_encoding"))
            for name, path in _named(self.vectors).items()
        }
        return ratings, spaces

    def check(self, task: LanguageModel) -> None:
        require(
            task.lexicon.word_vectors() is not None,
            f"Geometry looks at word vectors, and {type(task).__name__} with {type(task.lexicon).__name__} has none.",
        )
        for name, space in self.files[1].items():
            require(min(space.vectors.shape) > 1, f"Geometry needs two vectors of two numbers, and {name} has less.")

    def measure(self, task: LanguageModel, data: TextData) -> Findings:
        vectors = task.lexicon.word_vectors()
        assert vectors is not None
        found, (ratings, others) = Findings(), self.files
        for name, space in {OWN: Space(task.tokenizer.labels(), vectors), **others}.items():
            self.describe(name, space, found)
            for title, rated in ratings.items():
                correlation, coverage = space.agreement(rated)
                row = {"vectors": name, "ratings": title, "pairs": len(rated), "coverage": coverage}
                found.tables.setdefault("similarity", []).append(row | {"spearman": correlation})
                if name == OWN:
                    found.numbers[f"spearman_{title}"] = correlation
        try:
            if self.tokens:
                self.describe_states(task, data, found)
        except UserError as error:  # the word vectors need no text
            found.notes.append(f"The hidden states are not measured: {error}")
        return found

    def describe(self, name: str, space: Space, found: Findings) -> None:
        size, lines, suffix = len(space.words), {}, "" if name == OWN else f" of {name}"
        for band, ids in {"all": slice(0, size), **frequency_bands(size)}.items():
            vectors = space.vectors[ids]
            values, directions = isotropy.spectrum(vectors)
            ratio, deviation = isotropy.isotropy(vectors, directions)
            numbers = {
                "mean_cosine": isotropy.mean_cosine(vectors),
                "positive_pairs": isotropy.positive_share(vectors),
                "top_singular_share": (values[0] ** 2 / values.square().sum()).item(),
                "isotropy": ratio,
                "isotropy_spread": deviation,
            }
            row = {"vectors": name, "ranks": band, **{key.replace("_", " "): x for key, x in numbers.items()}}
            found.tables.setdefault("word vectors", []).append(row)
            lines[band] = [*range(1, len(values) + 1)], (values / values[0]).tolist()
            if band == "all":
                found.numbers |= numbers if name == OWN else {}
                found.figures |= {title + suffix: x for title, x in cones(vectors, directions).items()}

        axes = "index", "singular value over the largest"
        found.charts.setdefault("spectrum", Chart(*axes, {})).lines[name] = lines.pop("all")
        if lines:
            found.charts[f"spectrum by frequency{suffix}"] = Chart(*axes, {f"ranks {k}": x for k, x in lines.items()})

        ranks = sorted({round(size ** (0.3 + step / 10) * 0.9) for step in range(8)})
        for word in self.words or [space.words[min(rank, size - 1)] for rank in ranks]:
            number = space.find(normalize(word)) if self.words else space.index[word]
            nearest = "(not in the vocabulary)" if number is None else " ".join(space.neighbours(number))
            found.tables.setdefault("neighbours", []).append({"vectors": name, "word": word, "nearest": nearest})

    def states(self, task: LanguageModel, data: TextData) -> Tensor:
        """From all over the split, read as `test` reads it: passages of a stream, or whole batches of sentences."""
        warn_of_unknown_in_split(task, data, self.split)
        size = min(self.tokens, len(data.split(self.split)))
        if data.context == "stream":
            tokens = passages(data, self.split, size // min(size, 100), min(size, 100)).to(task.device)
            return Cursor.at_start(task, data.segment, len(tokens)).read(tokens).flatten(0, 1)
        batches = [batch.to(task.device) for batch in data.evaluation_batches(self.split) if batch.fresh]
        chosen = spread(range(len(batches)), -(-size * len(batches) // sum(batch.size for batch in batches)))
        return torch.cat([batches[i].real(task.predict(batches[i], task.start(batches[i])).hidden) for i in chosen])

    def describe_states(self, task: LanguageModel, data: TextData, found: Findings) -> None:
        hidden = self.states(task, data)[: self.tokens].float().cpu()  # [N,H]
        cosine, margin = isotropy.mean_cosine(hidden), isotropy.negative_margin(hidden)
        row = {"states": len(hidden), "mean cosine": cosine, "positive pairs": isotropy.positive_share(hidden)}
        found.tables["hidden states"] = [row | {"uniformly negative direction": margin > 0, "its margin": margin}]
        found.numbers |= {"hidden_mean_cosine": cosine, "negative_margin": margin}
        if len(hidden) < 4 * hidden.size(1):
            found.notes.append("With so few states for their width, a negative direction can exist by chance.")


def _named(paths: list[str]) -> dict[str, Path]:
    names = [Path(path).name.partition(".")[0] for path in paths]
    return {name if names.count(name) == 1 else p: Path(p).expanduser() for name, p in zip(names, paths, strict=True)}


def frequency_bands(size: int) -> dict[str, slice]:
    """The ranks up to 100, to 1,000, and so on. A last band of a few words joins the one before."""
    borders = [0, *(10**power for power in range(2, 8) if 1.2 * 10**power <= size), size]
    return {f"{start + 1:,}–{end:,}": slice(start, end) for start, end in pairwise(borders) if len(borders) > 2}


def cones(vectors: Tensor, directions: Tensor) -> dict[str, Any]:
    """The vectors along their first two singular directions, all together and band by band."""
    from matplotlib.colors import LogNorm

    from nextword import plots

    points = torch.nn.functional.pad(vectors.double() @ directions[:, :2], (0, 1))
    ranks, figures = torch.arange(1, len(vectors) + 1), {}
    for title, bands in {"cone": {"": slice(None)}, "cone by frequency": frequency_bands(len(vectors))}.items():
        if not bands:
            continue
        size = (4.6, 3.6) if len(bands) == 1 else (1 + 2.2 * len(bands), 2.6)
        figure, panels = plots.canvas(*size, ncols=len(bands), sharex=True, sharey=True, squeeze=False)
        for axes, (band, ids) in zip(panels[0], bands.items(), strict=True):
            x, y = points[ids, :2].flip(0).T  # the frequent words are drawn last, on top
            colours = {"c": ranks[ids].flip(0), "norm": LogNorm(1, len(vectors)), "cmap": "viridis"}
            dots = axes.scatter(x, y, 4 if len(x) > 500 else 12, linewidths=0, rasterized=True, **colours)
            axes.plot(0, 0, "+", color="crimson", markersize=11)
            axes.set(xlabel="first singular direction", title=band and f"ranks {band}")
        panels[0, 0].set_ylabel("second")
        figure.colorbar(dots, ax=panels, label="frequency rank")
        figures[title] = figure
    return figures
