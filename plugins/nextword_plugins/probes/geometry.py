"""Gao et al. (2019), "Representation Degeneration Problem in Training Natural Language Generation Models".

If some direction has a negative product with every hidden state, training pushes each rare word's vector along
it, and the vectors crowd into a narrow cone.
"""

import math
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
from nextword.errors import require
from nextword.language_model import is_masked
from nextword_plugins.probes import isotropy
from nextword_plugins.probes.cones import UNSEEN, band_title, draw_cones, frequency_bands
from nextword_plugins.probes.neighbours import view_of_word
from nextword_plugins.probes.passages import SplitName, passages, spread
from nextword_plugins.probes.sentence_vectors import describe_sentences, lines_of_file, lines_of_split
from nextword_plugins.probes.similarity import Rating, Space, read_ratings
from nextword_plugins.probes.vocabularies import pretrained_space, unsorted_space
from nextword_plugins.sheets import TableSource, require_workbook, table_path

THIS_RUN = "this run"
PASSAGE = 100  # tokens in each passage from which hidden states are taken
SPECTRUM_AXES = "index", "singular value over the largest"


class Geometry(Probe):
    """How far the word vectors and hidden states crowd into a cone, and what they resemble (Gao et al., 2019)."""

    needs = ("lexicon",)
    panels = ("mean_cosine", "isotropy", "hidden_mean_cosine", "sentence_mean_cosine")
    pictures = ("cone", "spectrum")

    def __init__(
        self,
        similarity: list[TableSource] | TableSource | None = None,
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
        sheet: int | str | None = None,
    ) -> None:
        """
        Args:
            similarity: Files of two words and a score in each row, such as WordSim-353 and SimLex-999.
            vectors: Files in word2vec's text format, or models as hf:NAME, to be measured beside this run's vectors.
            words: The words whose nearest neighbours to show. By default some from every frequency.
            tokens: How many hidden states to take, and about how many for sentences. With 0, the split is not read.
            split: The text to read.
            encoding: The ratings' encoding, where that is not UTF-8 or UTF-16. Without ratings, the vectors'.
            first_column: The ratings' column of first words, by name or counted from 1.
            second_column: Their column of second words.
            score_column: Their column of scores.
            vectors_encoding: The encoding of the files of vectors. By default `encoding`.
            sentences: A text file in `encoding`, whose lines' vectors are compared in place of the split's.
            centre: Subtract the mean word vector first (Biś et al., 2021).
            ranks: Rank this run's words by their count in this split. Those that it lacks form a band of their own.
            sheet: The ratings' sheet in an Excel workbook that has several, by name or counted from 1.
        """
        require(tokens == 0 or tokens > 1, f"tokens must be 0 or at least 2, not {tokens}.")
        tables = similarity if isinstance(similarity, list) else [] if similarity is None else [similarity]
        self.similarity = [str(table_path(table, self, f"ratings {n}")) for n, table in enumerate(tables, 1)]
        self.vectors = _as_list(vectors)
        self.words = words
        self.tokens = tokens
        self.split = split
        self.encoding = encoding
        self.columns = first_column, second_column, score_column
        self.vectors_encoding = vectors_encoding or encoding
        for name, column in zip(["first", "second", "score"], self.columns, strict=True):
            require(column is None or tables, f"--probe.{name}_column needs --probe.similarity.")
        require_workbook(sheet, "--probe.sheet", self.similarity)
        self.sheet = sheet
        self.sentences = sentences
        self.centre = centre
        self.ranks = ranks

    @classmethod
    def view(cls, task: LanguageModel, data: TextData, text: str, word: str | None) -> Findings | None:
        return None if task.lexicon.word_vectors() is None else view_of_word(task, word or text.split()[0])

    @cached_property
    def files(self) -> tuple[dict[str, list[Rating]], dict[str, Space]]:
        """The ratings and the other word vectors, each by a short name."""
        ratings = {
            name: read_ratings(Path(path).expanduser(), self.encoding, *self.columns, self.sheet)
            for name, path in _by_short_name(self.similarity).items()
        }
        return ratings, {name: self.read_space(path) for name, path in _by_short_name(self.vectors).items()}

    def read_space(self, path: str) -> Space:
        if _is_model(path):
            return pretrained_space(path[len("hf:") :])
        return Space(*read_vectors(Path(path).expanduser(), self.vectors_encoding, "--probe.vectors_encoding"))

    @cached_property
    def sentence_lines(self) -> list[str]:
        return [] if self.sentences is None else lines_of_file(self.sentences, self.encoding)

    def check(self, task: LanguageModel) -> None:
        require(
            task.lexicon.word_vectors() is not None,
            f"Geometry looks at word vectors, and {type(task).__name__} with {type(task.lexicon).__name__} has none.",
        )
        for name, space in self.files[1].items():
            require(
                min(space.vectors.shape) > 1,
                f"Geometry needs at least two vectors of two dimensions, and {name} is smaller.",
            )
        if not task.reads_lines:
            require(not self.sentence_lines, "Only a model of running text has sentence vectors.")
            require(not self.ranks, "Only a model of running text takes --probe.ranks.")

    def measure(self, task: LanguageModel, data: TextData) -> Findings:
        findings = Findings()
        ratings, other_spaces = self.files
        spaces = {THIS_RUN: self.own_space(task, data, findings), **other_spaces}
        for name, space in spaces.items():
            if self.centre:
                space = Space(space.words, space.vectors - space.vectors.mean(0), space.ranked)
            if len(space.ranked):
                self.describe_space(name, space, findings)
            else:
                findings.notes.append(f"The ids of {name} say nothing of frequency, so it has no bands.")
                with torch.random.fork_rng(devices=[]):  # its sample of pairs must not depend on what came before
                    torch.default_generator.manual_seed(0)
                    self.describe_space(name, space, findings)
            for title, pairs in ratings.items():
                spearman, coverage = space.agreement(pairs)
                findings.tables.setdefault("similarity", []).append(
                    {"vectors": name, "ratings": title, "pairs": len(pairs), "coverage": coverage, "spearman": spearman}
                )
                if name == THIS_RUN:
                    findings.numbers[f"spearman_{title}"] = spearman
        try:
            if self.tokens:
                self.describe_states(task, data, findings)
        except UserError as error:  # the word vectors need no text
            findings.notes.append(f"The hidden states are not measured: {error}")
        try:
            if self.sentence_lines:
                warn_of_unknown(task, self.sentence_lines, str(self.sentences))
                describe_sentences(task, data.segment, self.sentence_lines, findings)
            elif "hidden states" in findings.tables and task.reads_lines:
                describe_sentences(task, data.segment, lines_of_split(data, self.split, self.tokens), findings)
        except UserError as error:
            findings.notes.append(f"The sentence vectors are not measured: {error}")
        return findings

    def own_space(self, task: LanguageModel, data: TextData, findings: Findings) -> Space:
        """Return the task's word vectors with their frequency ranks, and note where the ranks come from."""
        vectors = task.lexicon.word_vectors()
        text = None
        assert vectors is not None
        if self.ranks:
            return unsorted_space(task.tokenizer, vectors, data.split(self.ranks).tokens)
        if task.tokenizer.sorted_by_frequency:
            return Space(task.tokenizer.labels(), vectors)
        if self.tokens and task.reads_lines:
            with suppress(UserError):  # the note on the hidden states gives the reason
                text = data.split(self.split).tokens
        space = unsorted_space(task.tokenizer, vectors, text)
        if text is not None:
            findings.notes.append(
                f"The ids of {THIS_RUN} say nothing of frequency, so ranks are by count in the {self.split} text, "
                f"whose {len(text):,} tokens hold {len(space.ranked):,} of the {len(space.words):,}. "
                "The others are grey."
            )
        if padding := len(vectors) - len(space.words):
            findings.notes.append(f"{padding:,} ids of {THIS_RUN} only pad its table, and are left out.")
        return space

    def describe_space(self, name: str, space: Space, findings: Findings) -> None:
        """Add a space's measures, spectra, pictures and nearest neighbours to `findings`."""
        suffix = "" if name == THIS_RUN else f" of {name}"
        bands = frequency_bands(space)
        selections: dict[str, slice | Tensor] = {"all": slice(None), **bands}
        spectra = {}
        for band, ids in selections.items():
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
            cells = {key.replace("_", " "): value for key, value in numbers.items()}
            findings.tables.setdefault("word vectors", []).append({"vectors": name, "ranks": band, **cells})
            spectrum = [*range(1, len(values) + 1)], (values / values[0]).tolist()
            if band == "all":
                findings.charts.setdefault("spectrum", Chart(*SPECTRUM_AXES, {})).lines[name] = spectrum
                findings.figures[f"cone{suffix}"] = draw_cones(space, directions, {"": torch.arange(len(vectors))})
                if bands:
                    findings.figures[f"cone by frequency{suffix}"] = draw_cones(space, directions, bands)
                if name == THIS_RUN:
                    findings.numbers |= numbers
            else:
                spectra[band_title(band)] = spectrum
            if band == UNSEEN and name == THIS_RUN:
                findings.numbers |= {f"unseen_{key}": numbers[key] for key in ("mean_cosine", "mean_length")}
        if bands:
            findings.charts[f"spectrum by frequency{suffix}"] = Chart(*SPECTRUM_AXES, spectra)

        for word in self.words or _sample_words(space):
            index = space.find(normalize(word)) if self.words else space.index[word]
            nearest = "(not in the vocabulary)" if index is None else " ".join(space.neighbours(index))
            findings.tables.setdefault("neighbours", []).append({"vectors": name, "word": word, "nearest": nearest})

    def hidden_states(self, task: LanguageModel, data: TextData) -> Tensor:
        """Return hidden states from all over the split, read as `test` reads it: as a stream, or by sentences."""
        warn_of_unknown_in_split(task, data, self.split)
        size = min(self.tokens, len(data.split(self.split)))
        if is_masked(task):
            lines = [task.tokenizer.encode(line)[:, None].tolist() for line in lines_of_split(data, self.split, size)]
            return task.vectors(lines, [-1], "word", None)[0]  # each token is a unit
        if data.context == "stream":
            length = min(size, PASSAGE)
            tokens = passages(data, self.split, size // length, length).to(task.device)
            return Cursor.at_start(task, data.segment, len(tokens)).read(tokens).flatten(0, 1)
        batches = [batch.to(task.device) for batch in data.evaluation_batches(self.split) if batch.fresh]
        count = math.ceil(size * len(batches) / sum(batch.size for batch in batches))
        chosen = [batches[index] for index in spread(range(len(batches)), count)]
        return torch.cat([batch.real(task.predict(batch, task.start(batch)).hidden) for batch in chosen])

    def describe_states(self, task: LanguageModel, data: TextData, findings: Findings) -> None:
        """Add the measures of the hidden states to `findings`."""
        hidden = task.lexicon.representation(self.hidden_states(task, data))[: self.tokens].float().cpu()  # [N,H]
        cosine = isotropy.mean_cosine(hidden)
        margin = isotropy.negative_margin(hidden)
        row = {"states": len(hidden), "mean cosine": cosine, "positive pairs": isotropy.positive_share(hidden)}
        findings.tables["hidden states"] = [row | {"uniformly negative direction": margin > 0, "its margin": margin}]
        findings.numbers |= {"hidden_mean_cosine": cosine, "negative_margin": margin}
        if len(hidden) < 4 * hidden.size(1):
            findings.notes.append("With so few states for their width, a negative direction can exist by chance.")


def _sample_words(space: Space) -> list[str]:
    """Return words from every frequency. Without ranks, take longer words: the first ids are often markers or bytes."""
    words = [space.words[index] for index in space.ranked.tolist()]
    if not words:
        words = [word for word in space.words if len(word) > 4 and word.lstrip("▁").isalpha()] or [*space.words]
    ranks = sorted({round(len(words) ** (0.3 + step / 10) * 0.9) for step in range(8)})
    return [words[min(rank, len(words) - 1)] for rank in ranks]


def _as_list(paths: list[str] | str | None) -> list[str]:
    return [paths] if isinstance(paths, str) else paths or []


def _is_model(path: str) -> bool:
    return path.lower().startswith("hf:")


def _by_short_name(paths: list[str]) -> dict[str, str]:
    """Return the paths by their file or model names. Where a name is empty or ambiguous, the path is the key."""
    names = [Path(path[len("hf:") :]).name if _is_model(path) else Path(path).name.partition(".")[0] for path in paths]
    return {name if name and names.count(name) == 1 else path: path for name, path in zip(names, paths, strict=True)}
