"""Gao et al. (2019), "Representation Degeneration Problem in Training Natural Language Generation Models".

If some direction has a negative product with every hidden state, training pushes each rare word's vector along
it, and the vectors crowd into a narrow cone.
"""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from nextword import Chart, Findings, LanguageModel, Probe, TextData, UserError
from nextword.advice import warn_of_unknown, warn_of_unknown_in_split
from nextword.data.text import normalize
from nextword.data.vectors import read_vectors
from nextword.decoding import Cursor
from nextword.diagnostics import warn
from nextword.errors import require
from nextword_plugins.probes import isotropy
from nextword_plugins.probes.cones import UNSEEN, band_title, cones, frequency_bands
from nextword_plugins.probes.passages import SplitName, passages, spread
from nextword_plugins.probes.sentence_vectors import describe_sentences, lines_of_file, lines_of_split
from nextword_plugins.probes.similarity import Rating, Space, read_ratings
from nextword_plugins.probes.vocabularies import pretrained_space, unsorted_space

OWN = "this run"


class Geometry(Probe):
    """How far the word vectors and hidden states crowd into a cone, and what they resemble (Gao et al., 2019)."""

    needs = ("lexicon",)
    panels = ("mean_cosine", "isotropy", "hidden_mean_cosine", "sentence_mean_cosine")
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
        sentences: str | None = None,
        centre: bool = False,
        ranks: SplitName | None = None,
    ) -> None:
        """
        Args:
            similarity: Files of two words and a score in each row, such as WordSim-353 and SimLex-999.
            vectors: Files in word2vec's text format, or models as hf:NAME, to be measured beside this run's vectors.
            words: Whose nearest neighbours to show. By default some from every frequency.
            tokens: How many hidden states to take, and about how many for sentences. With 0, the split is not read.
            split: The text to read.
            encoding: The ratings' encoding, where that is not UTF-8 or UTF-16. Without ratings, the vectors'.
            first_column: The ratings' column of first words, by name or counted from 1.
            second_column: Their column of second words.
            score_column: Their column of scores.
            vectors_encoding: The encoding of the files of vectors. By default `encoding`.
            sentences: A text file in `encoding`, whose lines' vectors are compared in place of the split's.
            centre: Take their mean away from the word vectors first (Biś et al., 2021).
            ranks: Rank this run's words by their count in this split. Those that it lacks form a band of their own.
        """
        require(tokens == 0 or tokens > 1, f"tokens must be 0 or at least 2, not {tokens}.")
        self.similarity, self.vectors = ([x] if isinstance(x, str) else x or [] for x in (similarity, vectors))
        self.words, self.tokens, self.split, self.encoding = words, tokens, split, encoding
        self.columns = first_column, second_column, score_column
        self.vectors_encoding = vectors_encoding or encoding
        for name, column in zip(["first", "second", "score"], self.columns, strict=True):
            if column is not None and not similarity:
                warn(f"--probe.{name}_column has no effect: there is no --probe.similarity.")
        if vectors_encoding and not vectors:
            warn("--probe.vectors_encoding has no effect: there are no --probe.vectors.")
        if encoding and not similarity and not sentences and (vectors_encoding or not vectors):
            warn("--probe.encoding has no effect: no file is read in it.")
        self.sentences, self.centre, self.ranks = sentences, centre, ranks

    @cached_property
    def files(self) -> tuple[dict[str, list[Rating]], dict[str, Space]]:
        ratings = {
            name: read_ratings(Path(path).expanduser(), self.encoding, *self.columns)
            for name, path in _named(self.similarity).items()
        }
        return ratings, {name: self.read_space(path) for name, path in _named(self.vectors).items()}

    def read_space(self, path: str) -> Space:
        if _is_model(path):
            return pretrained_space(path[3:])
        return Space(*read_vectors(Path(path).expanduser(), self.vectors_encoding, "--probe.vectors_encoding"))

    @cached_property
    def given_lines(self) -> list[str]:
        return [] if self.sentences is None else lines_of_file(self.sentences, self.encoding)

    def check(self, task: LanguageModel) -> None:
        require(
            task.lexicon.word_vectors() is not None,
            f"Geometry looks at word vectors, and {type(task).__name__} with {type(task.lexicon).__name__} has none.",
        )
        for name, space in self.files[1].items():
            require(min(space.vectors.shape) > 1, f"Geometry needs two vectors of two numbers, and {name} has less.")
        require(not self.given_lines or "text" in task.offers, "Only a model of running text has sentence vectors.")
        require(not self.ranks or "text" in task.offers, "Only a model of running text takes --probe.ranks.")

    def measure(self, task: LanguageModel, data: TextData) -> Findings:
        found, (ratings, others) = Findings(), self.files
        for name, space in {OWN: self.own_space(task, data, found), **others}.items():
            if self.centre:
                space = Space(space.words, space.vectors - space.vectors.mean(0), space.ranked)
            if len(space.ranked):
                self.describe(name, space, found)
            else:
                found.notes.append(f"The ids of {name} say nothing of frequency, so it has no bands.")
                with torch.random.fork_rng(devices=[]):  # its sample of pairs must not depend on what came before
                    torch.default_generator.manual_seed(0)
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
        try:
            if self.given_lines:
                warn_of_unknown(task, self.given_lines, str(self.sentences))
                describe_sentences(task, data.segment, self.given_lines, found)
            elif "hidden states" in found.tables and "text" in task.offers:
                describe_sentences(task, data.segment, lines_of_split(data, self.split, self.tokens), found)
        except UserError as error:
            found.notes.append(f"The sentence vectors are not measured: {error}")
        return found

    def own_space(self, task: LanguageModel, data: TextData, found: Findings) -> Space:
        vectors, text = task.lexicon.word_vectors(), None
        assert vectors is not None
        if self.ranks:
            return unsorted_space(task.tokenizer, vectors, data.split(self.ranks).tokens)
        if task.tokenizer.sorted_by_frequency:
            return Space(task.tokenizer.labels(), vectors)
        if self.tokens and "text" in task.offers:
            with suppress(UserError):  # the note on the hidden states gives the reason
                text = data.split(self.split).tokens
        space = unsorted_space(task.tokenizer, vectors, text)
        if text is not None:
            found.notes.append(
                f"The ids of {OWN} say nothing of frequency, so ranks are by count in the {self.split} text, whose "
                f"{len(text):,} tokens hold {len(space.ranked):,} of the {len(space.words):,}. The others are grey."
            )
        if padding := len(vectors) - len(space.words):
            found.notes.append(f"{padding:,} ids of {OWN} only pad its table, and are left out.")
        return space

    def describe(self, name: str, space: Space, found: Findings) -> None:
        lines, suffix = {}, "" if name == OWN else f" of {name}"
        bands: dict[str, slice | Tensor] = {"all": slice(None), **frequency_bands(space)}
        for band, ids in bands.items():
            vectors = space.vectors[ids]
            values, directions = isotropy.spectrum(vectors)
            ratio, deviation = isotropy.isotropy(vectors, directions)
            numbers = {
                "mean_cosine": isotropy.mean_cosine(vectors),
                "positive_pairs": isotropy.positive_share(vectors),
                "top_singular_share": (values[0] ** 2 / values.square().sum()).item(),
                "isotropy": ratio,
                "isotropy_spread": deviation,
                "mean_length": vectors.norm(dim=1).mean().item(),
            }
            row = {"vectors": name, "ranks": band, **{key.replace("_", " "): x for key, x in numbers.items()}}
            found.tables.setdefault("word vectors", []).append(row)
            lines[band] = [*range(1, len(values) + 1)], (values / values[0]).tolist()
            if band == UNSEEN and name == OWN:
                found.numbers |= {f"unseen_{key}": numbers[key] for key in ("mean_cosine", "mean_length")}
            if band == "all":
                found.numbers |= numbers if name == OWN else {}
                found.figures |= {title + suffix: x for title, x in cones(space, directions).items()}

        axes = "index", "singular value over the largest"
        found.charts.setdefault("spectrum", Chart(*axes, {})).lines[name] = lines.pop("all")
        if lines:
            found.charts[f"spectrum by frequency{suffix}"] = Chart(*axes, {band_title(k): x for k, x in lines.items()})

        for word in self.words or _some_words(space):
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
        hidden = task.lexicon.representation(self.states(task, data))[: self.tokens].float().cpu()  # [N,H]
        cosine, margin = isotropy.mean_cosine(hidden), isotropy.negative_margin(hidden)
        row = {"states": len(hidden), "mean cosine": cosine, "positive pairs": isotropy.positive_share(hidden)}
        found.tables["hidden states"] = [row | {"uniformly negative direction": margin > 0, "its margin": margin}]
        found.numbers |= {"hidden_mean_cosine": cosine, "negative_margin": margin}
        if len(hidden) < 4 * hidden.size(1):
            found.notes.append("With so few states for their width, a negative direction can exist by chance.")


def _some_words(space: Space) -> list[str]:
    """From every frequency. Without ranks, words of some length, since the first ids are often markers and bytes."""
    words = [space.words[number] for number in space.ranked.tolist()]
    words = words or [word for word in space.words if len(word) > 4 and word.lstrip("▁").isalpha()] or [*space.words]
    ranks = sorted({round(len(words) ** (0.3 + step / 10) * 0.9) for step in range(8)})
    return [words[min(rank, len(words) - 1)] for rank in ranks]


def _is_model(path: str) -> bool:
    return path.lower().startswith("hf:")


def _named(paths: list[str]) -> dict[str, str]:
    names = [Path(path[3:]).name if _is_model(path) else Path(path).name.partition(".")[0] for path in paths]
    return {name if name and names.count(name) == 1 else path: path for name, path in zip(names, paths, strict=True)}
