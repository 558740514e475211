"""Taylor (1953), "Cloze procedure"; Peelle et al. (2020): people's completions of a sentence, beside a model's."""

import random
from collections import Counter
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
from tqdm import tqdm

from nextword import Findings, LanguageModel
from nextword.data.stimuli import listed
from nextword.errors import require, require_positive
from nextword.surprisal import Scoring, Surprisal
from nextword.types import Record
from nextword_plugins.probes.reading.analysis import Analysis, flattened
from nextword_plugins.probes.reading.inference import correlations, mean_interval, with_interval
from nextword_plugins.probes.reading.norms import Answer, Norms, read_norms
from nextword_plugins.probes.reading.readings import as_cells
from nextword_plugins.sheets import TableSource, require_workbook, table_path
from nextword_plugins.targets import score_targets


class AnswerScores(NamedTuple):
    """A model's figures [answers]."""

    surprisal: np.ndarray
    unknown: np.ndarray


class Cloze(Analysis[AnswerScores]):
    """How well a model's probabilities follow people's completions of sentence frames (Taylor, 1953)."""

    needs = ("lexicon",)
    panels = ("pearson", "agreement")
    pictures = ("surprisal",)

    def __init__(
        self,
        path: TableSource,
        answer: str = "answer",
        frame: int | str | None = None,
        share: str | None = None,
        counts: bool = False,
        exclude: str = "No Response,[removed],NA",
        min_share: float = 0,
        limit: int | None = None,
        respell: bool | None = None,
        boundary: bool = True,
        leading_space: bool = False,
        sheet: int | str | None = None,
        encoding: str | None = None,
        accept: Literal["repeats"] | None = None,
    ) -> None:
        """
        Args:
            path: A table of frames and their answers.
            answer: The column of answers, or a pattern such as "Answer_*" for several.
            frame: The column of frames. The answer fills a blank of underscores, or else follows.
            share: The column of each answer's share, from 0 to 1 or in per cent, or a pattern for several. Without
                it, each answer is one person's, and they are counted.
            counts: The shares are numbers of people.
            exclude: What stands for no answer, with commas between them.
            min_share: Leave out the answers with a smaller share, from 0 to 1.
            limit: Score a fixed sample of at most this many frames.
            respell: For a word model, spell the text as its vocabulary does.
            boundary: Charge a subword model's answer for its own end, by a space or punctuation.
            leading_space: Put a space before each frame's first word.
            sheet: The sheet of an Excel workbook that has several, by name or counted from 1.
            encoding: The file's encoding, where that is not UTF-8 or UTF-16.
            accept: With repeats, the different shares that several rows give one answer are averaged.
        """
        require_positive(limit=limit)
        require(0 <= min_share < 1, f"min_share is from 0 to 1, and cannot be {min_share}.")
        require(share or not counts, "--probe.counts needs the column that --probe.share names.")
        self.path = table_path(path, self)
        require_workbook(sheet, "--probe.sheet", [self.path])
        self.columns = frame, answer, share
        self.counts = counts
        self.exclude = listed(exclude)
        self.min_share = min_share
        self.limit = limit
        self.scoring = Scoring(respell=respell, boundary=boundary, leading_space=leading_space)
        self.sheet = sheet
        self.encoding = encoding
        self.accept = accept

    @classmethod
    def example(cls, folder: Path) -> Self:
        (folder / "cloze.csv").write_text("frame,answer\na b,c\na b,c\na b,a\nb c,a\nb c,b\nb c,b\nb c,b\n")
        return cls(str(folder / "cloze.csv"))

    @cached_property
    def norms(self) -> Norms:
        """The answers that are scored."""
        norms = read_norms(
            self.path, *self.columns, self.counts, self.exclude, self.encoding, self.sheet, bool(self.accept)
        )
        frames = sorted(norms.answers)
        chosen = set(random.Random(0).sample(frames, min(len(frames), self.limit or len(frames))))
        kept: dict[str, list[Answer]] = {}
        for answer in chain(*norms.answers.values()):
            if answer.frame not in chosen:
                norms.dropped["its frame is not in the sample"] += 1
            elif not answer.cloze:
                norms.dropped["nobody gave it"] += 1
            elif answer.cloze < self.min_share:
                norms.dropped[f"its share is under {self.min_share:g}"] += 1
            else:
                kept.setdefault(answer.frame, []).append(answer)
        require(kept, f"{self.path} has no answer left to score.")
        if not self.columns[2]:
            require(
                any(answer.cloze < 1 for answer in chain(*kept.values())),
                f"Each frame of {self.path} has one answer. Name the column of cloze probabilities with --probe.share.",
            )
        return norms._replace(answers=kept)

    @cached_property
    def answers(self) -> list[Answer]:
        return list(chain(*self.norms.answers.values()))

    def check(self, task: LanguageModel) -> None:
        require(task.reads_lines, f"Cloze is for models of running text, and {type(task).__name__} is none.")
        assert self.norms  # reads the file, so that an error in it shows before training

    def score(self, surprisal: Surprisal) -> AnswerScores:
        scored = score_targets(surprisal, (answer.target for answer in self.answers))
        rows = list(tqdm(scored, "Scoring", len(self.answers), leave=False, disable=None, unit="answer"))
        scores = AnswerScores(*(np.array([row[name] for row in rows], float) for name in AnswerScores._fields))
        require(np.isfinite(scores.surprisal).all(), "The model gives some answers zero probability.")
        return scores

    def analyse(self, scores: dict[str, AnswerScores]) -> Findings:
        from nextword_plugins.probes.reading import figures

        # The probability of <unk> is no word's, so such answers are dropped, and for all models alike.
        known = ~np.any([scored.unknown for scored in scores.values()], 0)
        require(known.any(), "A model knows none of the answers. Train it with --data.tokenizer bpe.")
        sizes = [len(answers) for answers in self.norms.answers.values()]
        frames = np.unique(np.repeat(np.arange(len(sizes)), sizes)[known], return_inverse=True)[1]
        cloze = np.array([answer.cloze for answer in self.answers])[known]
        findings = Findings()
        numbers = {}
        for model, scored in scores.items():
            numbers[model,] = found = _measures(cloze, scored.surprisal[known], frames)
            row: Record = {
                "model": model,
                "Pearson": found["pearson"],
                "Spearman": found["spearman"],
                "Pearson of probabilities": found["pearson_of_probabilities"],
                "agreement": with_interval(found["agreement"], found["agreement_low"], found["agreement_high"], 3),
                "mass": found["mass"],
                "bits per response": with_interval(found["bits"], found["bits_low"], found["bits_high"]),
            }
            findings.tables.setdefault("cloze", []).append(row)
        findings.numbers = flattened(numbers) | {"frames": int(frames.max()) + 1, "answers": len(cloze)}
        dropped = self.norms.dropped + Counter({"a model does not know it": int(np.sum(~known))})
        findings.tables["dropped"] = [{"an answer is dropped because": why, "answers": n} for why, n in dropped.items()]
        points = {model: (-np.log2(cloze), scored.surprisal[known]) for model, scored in scores.items()}
        findings.figures["surprisal"] = figures.scatter(
            points, "people's surprisal (bits)", "the model's surprisal (bits)"
        )

        rows: list[Record] = [
            {"frame": one.frame, "answer": one.target.text, "cloze": one.cloze} for one in self.answers
        ]
        for model, scored in scores.items():
            for row, bits in zip(rows, as_cells(scored.surprisal), strict=True):
                row[f"{model}.surprisal" if len(scores) > 1 else "surprisal"] = bits
        findings.sheets["rows"] = [
            row | {"dropped": "" if ok else "unknown"} for row, ok in zip(rows, known, strict=True)
        ]
        reasons = "; or if ".join(f"{why} ({count:,})" for why, count in dropped.items())
        findings.methods = (
            "Each answer was scored as typed, after the words before the blank, and punctuation ended it as a space "
            f"does. Cloze probabilities are shares {self.norms.source}, without smoothing. "
            + (f"An answer was dropped if {reasons}. " if reasons else "")
            + f"Log-probabilities were correlated over {len(cloze):,} answers to {frames.max() + 1:,} frames. "
            "Agreement is the share of frames, among those with several answers, in which the answer that the model "
            "prefers is the commonest. Mass is the model's probability of all of a frame's answers, and bits per "
            "response weigh its surprisals by the answers' shares. Intervals are Student's 95% intervals over frames."
        )
        return findings


def _measures(cloze: np.ndarray, bits: np.ndarray, frames: np.ndarray) -> dict[str, float | None]:
    """Compare the shares and the surprisals of some answers [n], whose `frames` are sorted and numbered from 0."""
    starts = np.searchsorted(frames, np.arange(frames.max() + 1))
    is_preferred = bits == np.minimum.reduceat(bits, starts)[frames]
    is_commonest = cloze == np.maximum.reduceat(cloze, starts)[frames]
    agrees = np.bincount(frames, is_preferred & is_commonest) / np.bincount(frames, is_preferred)  # a tie is shared
    agrees = agrees[np.bincount(frames) > 1]
    agreement = mean_interval(agrees) if len(agrees) else (None, None, None)
    per_response = mean_interval(np.bincount(frames, cloze * bits) / np.bincount(frames, cloze))
    of_logarithms = correlations(np.log2(cloze), -bits)
    return {
        "pearson": of_logarithms["pearson"],
        "spearman": of_logarithms["spearman"],
        "pearson_of_probabilities": correlations(cloze, 2**-bits)["pearson"],
        **dict(zip(["agreement", "agreement_low", "agreement_high"], agreement, strict=True)),
        "mass": float(np.bincount(frames, 2**-bits).mean()),
        **dict(zip(["bits", "bits_low", "bits_high"], per_response, strict=True)),
    }
