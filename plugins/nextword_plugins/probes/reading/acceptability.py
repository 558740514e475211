"""Lau, Clark & Lappin (2017), "Grammaticality, acceptability, and probability"; Lau et al. (2020).

A sentence's log-probability L also falls with its length n and the rarity of its words, whose log-probability under
a unigram model is U. These measures take one or both out:

    MeanLP = L / n        PenLP = L / ((5 + n) / 6)^0.8        NormLP = −L / U        SLOR = (L − U) / n
"""

import math
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from nextword import Findings, LanguageModel, Tokenizer
from nextword.data.columns import Role
from nextword.data.stimuli import NO_VALUE, Piece, Stimuli
from nextword.data.text import read_lines, squeeze
from nextword.errors import require
from nextword.scoring.lines import is_unsegmented
from nextword.surprisal import Scoring, Surprisal
from nextword_plugins.probes.reading import frequencies
from nextword_plugins.probes.reading.analysis import Analysis, flattened
from nextword_plugins.probes.reading.inference import correlations, with_interval
from nextword_plugins.probes.reading.readings import as_cells, numbers_in
from nextword_plugins.sheets import TableSource, require_workbook, table_path
from nextword_plugins.targets import Target, score_targets
from nextword_plugins.texts import unique_names

MEASURES = ("LP", "MeanLP", "PenLP", "NormLP", "SLOR")
SUMMARIES = {"total", "sum", "mean", "average", "median", "sd"}  # as people label a sheet's last rows
Scores = dict[str, np.ndarray]  # [sentences]: the measures, and n, U and the count of unknown words


class Rated(NamedTuple):
    """A table's different sentences, each in its context."""

    stimuli: Stimuli
    rows: list[Piece]
    sentence_of_row: np.ndarray
    sentences: list[Target]
    ratings: np.ndarray  # [sentences]: the mean of its rows, or NaN


class Acceptability(Analysis[Scores]):
    """SLOR and its relatives, and how well they follow people's ratings of sentences (Lau et al., 2017)."""

    needs = ("lexicon",)
    panels = ("pearson_SLOR",)
    pictures = ("ratings",)

    def __init__(
        self,
        path: TableSource,
        column: str | None = None,
        rating: str | None = None,
        context: str | None = None,
        unigrams: str | None = None,
        language: str = "en",
        respell: bool | None = None,
        boundary: bool = False,
        leading_space: bool = False,
        sheet: int | str | None = None,
        encoding: str | None = None,
        accept: str | None = None,
    ) -> None:
        """
        Args:
            path: A table with a row for each sentence, or for each rating.
            column: The column of sentences. By default `sentence` or `text`.
            rating: The column of ratings. A sentence's rows are averaged. Without it, nothing is correlated.
            context: A column that is read before the sentence, and not charged.
            unigrams: A text in which each model's own tokens are counted. By default words have wordfreq's frequencies.
            language: For wordfreq, such as de or nl.
            respell: For a word model, spell the text as its vocabulary does.
            boundary: Charge a subword model's last word for its end. The papers do not.
            leading_space: Put a space before the first word.
            sheet: The sheet of an Excel workbook that has several, by name or counted from 1.
            encoding: The files' encoding, where that is not UTF-8 or UTF-16.
            accept: What looks like a slip in the table and is meant, with commas between them.
        """
        self.path = table_path(path, self)
        require_workbook(sheet, "--probe.sheet", [self.path])
        require(not unigrams or language == "en", "Leave out --probe.language: the counts are of --probe.unigrams.")
        self.roles = [Role("text", "--probe.column", column, "sentence, text", spelt=True)]
        for name, chosen in ("rating", rating), ("context", context):
            if chosen:
                self.roles.append(Role(name, f"--probe.{name}", chosen))
        self.unigrams = Path(unigrams).expanduser() if unigrams else None
        self.language = language
        self.scoring = Scoring(respell=respell, boundary=boundary, leading_space=leading_space)
        self.sheet = sheet
        self.encoding = encoding
        self.accept = accept

    @classmethod
    def example(cls, folder: Path) -> Self:
        (folder / "rated.csv").write_text("sentence,rating\na b c,4\nc b,1\na a b c,2\nb,3\n")
        return cls(str(folder / "rated.csv"), rating="rating")

    @cached_property
    def rated(self) -> Rated:
        stimuli = Stimuli.read(self.path, self.roles, "--probe.", self.accept, encoding=self.encoding, sheet=self.sheet)
        rows = list(stimuli)
        require(rows, f"{self.path} has no rows.")
        numbers: dict[Target, int] = {}
        indices = []
        for row in rows:
            require(row.text, f"{stimuli.where} {row.line}: the sentence is empty.")
            if row.text.casefold().rstrip(":") in SUMMARIES:
                stimuli.doubt("summary", row.line, f"{row.text} would be scored as a sentence. Delete that row.")
            context = squeeze(row.cells[stimuli.places["context"]]) if "context" in stimuli.places else ""
            if NO_VALUE.fullmatch(context):
                stimuli.doubt("NA", row.line, f"{context} would be read as the context. Leave the cell empty.")
            indices.append(numbers.setdefault(Target(context, squeeze(row.text)), len(numbers)))
        ratings = np.full(len(numbers), np.nan)
        if "rating" in stimuli.places:
            values = numbers_in(stimuli, rows, stimuli.places["rating"])
            counts = np.bincount(indices, ~np.isnan(values))
            np.divide(np.bincount(indices, np.nan_to_num(values)), counts, out=ratings, where=counts > 0)
            require(
                np.count_nonzero(counts) > 3, f"A correlation needs four rated sentences, and {self.path} has fewer."
            )
        return Rated(stimuli, rows, np.array(indices), list(numbers), ratings)

    @cached_property
    def by_wordfreq(self) -> tuple[np.ndarray, np.ndarray]:
        """Each sentence's n and U [sentences], in words. A mark that stands alone is no word."""
        stimuli, rows, _, sentences, _ = self.rated
        texts = [[word for word in one.text.split() if any(map(str.isalnum, word))] for one in sentences]
        for text, sentence in zip(texts, sentences, strict=True):
            advice = "Put spaces between the words, or give --probe.unigrams."
            require(
                text and not is_unsegmented(sentence.text),
                f'The words of "{sentence.text[:40]}" cannot be counted. {advice}',
            )

        def doubt(kind: str, message: str) -> None:
            stimuli.doubt(kind, rows[0].line, message)

        zipf = frequencies.zipf_frequencies(list(chain(*texts)), self.language, doubt, "--probe.unigrams")
        lengths = np.array([*map(len, texts)])
        return lengths, np.add.reduceat((zipf - 9) * math.log(10), lengths.cumsum() - lengths)

    def by_counts(self, surprisal: Surprisal) -> tuple[np.ndarray, np.ndarray]:
        """Return each sentence's n and U [sentences] in a model's tokens, whose counts are each raised by one."""
        assert self.unigrams
        tokenizer: Tokenizer = surprisal.tokenizer

        def tokens(text: str) -> np.ndarray:
            return tokenizer.encode(" ".join(map(surprisal.respell, text.split())) if surprisal.respell else text)

        counts = np.ones(len(tokenizer))
        for line in read_lines(self.unigrams, self.encoding, "--probe.encoding"):
            np.add.at(counts, tokens(squeeze(line)), 1)
        require(counts.max() > 1, f"{self.unigrams} has no text.")
        log_probs = np.log(counts / counts.sum())
        encoded = []
        for before, text, _ in self.rated.sentences:
            context = len(tokens(surprisal.lead + before)) if before else 0
            encoded.append(tokens(surprisal.lead + f"{before} {text}".lstrip())[context:])
        require(all(map(len, encoded)), "The model reads no token of some sentence.")
        return np.array([*map(len, encoded)]), np.array([log_probs[ids].sum() for ids in encoded])

    def check(self, task: LanguageModel) -> None:
        require(task.reads_lines, f"Acceptability is for models of running text, and {type(task).__name__} is none.")
        assert self.rated and (self.unigrams or self.by_wordfreq)  # so that an error in the file shows before training

    def score(self, surprisal: Surprisal) -> Scores:
        n, U = self.by_counts(surprisal) if self.unigrams else self.by_wordfreq
        rows = list(score_targets(surprisal, self.rated.sentences))
        L = -math.log(2) * np.array([row["surprisal"] for row in rows])
        require(np.isfinite(L).all(), "The model gives some sentences zero probability.")
        measures = L, L / n, L / ((5 + n) / 6) ** 0.8, -L / U, (L - U) / n
        unknown = np.array([row["unknown"] for row in rows], int)
        return dict(zip(MEASURES, measures, strict=True)) | {"n": n, "U": U, "unknown": unknown}

    def analyse(self, scores: dict[str, Scores]) -> Findings:
        from nextword_plugins.probes.reading import figures

        stimuli, rows, sentence_of_row, sentences, ratings = self.rated
        has_rating = ~np.isnan(ratings)
        findings = Findings()
        numbers: dict[tuple[str, ...], dict[str, float | None]] = {}
        table = findings.tables["acceptability"] = []
        columns: dict[str, list[object]] = {}
        for model, scored in scores.items():
            own = numbers[model,] = {}
            for name in MEASURES:
                row = {"model": model, "measure": name, "mean": float(scored[name].mean())}
                own[f"mean_{name}"] = float(scored[name].mean())
                if has_rating.any():
                    found = correlations(scored[name][has_rating], ratings[has_rating])
                    own |= {f"pearson_{name}": found["pearson"], f"spearman_{name}": found["spearman"]}
                    row["Pearson"] = with_interval(found["pearson"], found["low"], found["high"], 3)
                    row["Spearman"] = found["spearman"]
                table.append(row)
            columns |= {
                f"{model}.{name}" if len(scores) > 1 else name: as_cells(values) for name, values in scored.items()
            }
            if lacking := int(scored["unknown"].sum()):
                findings.notes.append(f"{model} lacks a word of {lacking:,} sentences, which costs what <unk> does.")
        findings.numbers = flattened(numbers) | {"sentences": len(sentences)}

        names = [*unique_names(stimuli.header, columns), *columns]
        findings.sheets["rows"] = [
            dict(zip(names, [*row.cells, *(column[sentence] for column in columns.values())], strict=True))
            for row, sentence in zip(rows, sentence_of_row.tolist(), strict=True)
        ]
        if has_rating.any():
            points = {model: (scored["SLOR"][has_rating], ratings[has_rating]) for model, scored in scores.items()}
            findings.figures["ratings"] = figures.scatter(points, "SLOR (nats)", "mean rating")
        else:
            points = {model: (scored["n"], scored["SLOR"]) for model, scored in scores.items()}
            findings.figures["length"] = figures.scatter(points, "length", "SLOR (nats)")
        findings.methods = " ".join([self._methods(int(has_rating.sum())), *findings.notes])
        return findings

    def _methods(self, rated: int) -> str:
        context = ", after its context" if "context" in self.rated.stimuli.places else ""
        unigrams = (
            f"n counts the model's tokens, and U is from their counts in {self.unigrams.name}, each raised by one"
            if self.unigrams
            else f"n counts words, whose unigram probabilities are wordfreq's ({self.language}; Speer, 2022), or 1e-9"
        )
        correlated = (
            f" Each was correlated with the mean ratings of {rated:,} sentences, with Fisher's 95% interval."
            if rated
            else ""
        )
        return (
            f"A sentence's log-probability LP, in nats{context}, was normalised by its length n and its unigram "
            f"log-probability U as in Lau et al. (2020): MeanLP = LP/n, PenLP = LP/((5+n)/6)^0.8, NormLP = −LP/U and "
            f"SLOR = (LP−U)/n. Here {unigrams}.{correlated}"
        )
