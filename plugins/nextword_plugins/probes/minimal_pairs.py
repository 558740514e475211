"""Marvin & Linzen (2018), "Targeted Syntactic Evaluation of Language Models"; BLiMP (Warstadt et al., 2020).

A pair is right when the good sentence, read from <eos> to <eos>, is strictly likelier than the bad one.
"""

import math
import random
import re
from collections import defaultdict
from functools import cached_property
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Self

import torch
from tqdm import tqdm

from nextword import Batch, Findings, LanguageModel, Probe, TextData
from nextword.advice import warn_of_forgetting, warn_of_unknown
from nextword.data.text import normalize
from nextword.decoding import Cursor, read_shared
from nextword.errors import require, require_positive
from nextword.language_model import MaskedModel, is_masked
from nextword.scoring import by_prefix
from nextword.types import Record
from nextword_plugins.probes.accuracy import draw_accuracy, label_method, with_interval
from nextword_plugins.probes.pairs import Pair, read_pairs
from nextword_plugins.probes.trees import penn_spelling
from nextword_plugins.sheets import TableSource, require_workbook, table_path

SENTENCES_AT_ONCE = 500  # for a masked model
TIE = 1e-5  # nats; a smaller difference is rounding


class MinimalPairs(Probe):
    """Whether the model prefers the grammatical sentence of a pair, by construction (Marvin & Linzen, 2018)."""

    needs = ("lexicon",)
    panels = ("accuracy",)
    pictures = ("accuracy",)

    def __init__(
        self,
        path: TableSource,
        limit: int | None = None,
        normalize: bool = False,
        encoding: str | None = None,
        good_column: int | str | None = None,
        bad_column: int | str | None = None,
        construction_column: int | str | None = None,
        phenomenon_column: int | str | None = None,
        sheet: int | str | None = None,
        accept: str | None = None,
        per_token: bool = False,
    ) -> None:
        """
        Args:
            path: A file or a folder: Marvin & Linzen's or BLiMP's JSON Lines, or rows of a good and a bad sentence.
            limit: Score a fixed sample of at most this many pairs of each construction.
            normalize: Spell as the PTB text does: lower case, N for digits, no punctuation, n't and 's apart.
            encoding: The files' encoding, where that is not UTF-8 or UTF-16.
            good_column: The good sentences' column, by name or counted from 1.
            bad_column: The bad sentences' column.
            construction_column: The column that groups the pairs. Without one, each file is a group.
            phenomenon_column: The column that groups the constructions, as BLiMP's linguistics_term does.
            sheet: The sheet of an Excel workbook that has several, by name or counted from 1.
            accept: What looks like a slip in the table and is meant: NA, twins or both, with a comma between them.
            per_token: Compare the mean surprisal of the sentences' tokens, as SLING's authors do, and not the sum.
        """
        require_positive(limit=limit)
        self.path = table_path(path, self)
        require_workbook(sheet, "--probe.sheet", [self.path])
        self.limit = limit
        self.normalize = normalize
        self.encoding = encoding
        self.columns = good_column, bad_column, construction_column, phenomenon_column
        self.sheet = sheet
        self.accept = accept
        self.per_token = per_token

    @classmethod
    def example(cls, folder: Path) -> Self:
        (folder / "pairs.tsv").write_text("a b c\ta c b\n")
        return cls(str(folder / "pairs.tsv"))

    @cached_property
    def constructions(self) -> dict[str, list[Pair]]:
        """The pairs of each construction, sampled down to `limit`."""
        groups = defaultdict(list)
        for pair in read_pairs(self.path, self.encoding, *self.columns, self.sheet, self.accept):
            groups[pair.construction].append(pair)
        rng = random.Random(0)
        samples = {}
        for name, pairs in groups.items():
            count = min(len(pairs), self.limit or len(pairs))
            samples[name] = [pairs[index] for index in sorted(rng.sample(range(len(pairs)), count))]
        return samples

    def check(self, task: LanguageModel) -> None:
        require(task.reads_lines, f"MinimalPairs is for models of running text, and {type(task).__name__} is none.")
        assert self.constructions  # reads the files, so that an error in them shows before training

    def _spell(self, text: str) -> str:
        text = normalize(text)
        return " ".join(penn_words(text) if self.normalize else text.split())

    def _score_pairs(self, task: LanguageModel, segment: int) -> list[Record]:
        """Return a row for each pair, with its surprisals in bits and whether the model is right."""
        tokenizer = task.tokenizer
        pairs = list(chain(*self.constructions.values()))
        texts = [self._spell(text) for pair in pairs for text in (pair.good, pair.bad)]
        encoded = [(*tokenizer.encode(text).tolist(), tokenizer.eos) for text in texts]
        if is_masked(task):
            loss = pseudo_losses(task, dict(zip(encoded, texts, strict=True)))
        else:
            loss = sentence_losses(task, segment, set(encoded))
        if self.per_token:
            unscored = is_masked(task)  # the end of a line
            loss = {row: total / max(1, len(row) - unscored) for row, total in loss.items()}
        warn_of_unknown(task, texts, "the pairs")
        warn_of_forgetting(task, segment, max(map(len, encoded)))
        rows = []
        for pair, good, bad in zip(pairs, encoded[::2], encoded[1::2], strict=True):
            margin = loss[bad] - loss[good]
            nats = {"good_surprisal": loss[good], "bad_surprisal": loss[bad], "margin": margin}
            bits = {key: round(value / math.log(2), 6) for key, value in nats.items()}
            flags = {"correct": margin > TIE, "tied": abs(margin) <= TIE, "unknown": tokenizer.unk in good + bad}
            rows.append(pair._asdict() | bits | {key: int(flag) for key, flag in flags.items()})
        return rows

    def measure(self, task: LanguageModel, data: TextData) -> Findings:
        pairs = self._score_pairs(task, data.segment)
        rows = [{"construction": name, **summarize(group)} for name, group in _group_by(pairs, "construction").items()]
        findings = Findings(tables={"constructions": rows}, sheets={"pairs": pairs})
        findings.figures["accuracy"] = draw_accuracy(rows, "construction", "pairs", chance=0.5)
        phenomena = _group_by([pair for pair in pairs if pair["phenomenon"]], "phenomenon")
        for name in sorted(phenomena):
            findings.tables.setdefault("phenomena", []).append({"phenomenon": name, **summarize(phenomena[name])})
        names = {"low": "accuracy_low", "high": "accuracy_high", "accuracy where covered": "accuracy_where_covered"}
        findings.numbers = {names.get(key, key): value for key, value in summarize(pairs).items() if key != "pairs"}
        findings.notes.append(
            "All figures are shares of the pairs, and means over constructions, with a 95% interval over the pairs. "
            "A tie counts as wrong. Coverage is the share without an unknown word."
        )
        label_method(task, findings)
        return findings


def _group_by(rows: list[Record], key: str) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[key]].append(row)
    return groups


def summarize(pairs: list[Record]) -> Record:
    """Return the accuracy, ties and coverage of scored pairs. Each construction has the same weight."""
    constructions = _group_by(pairs, "construction").values()
    covered = [pair for pair in pairs if not pair["unknown"]]
    return {
        "pairs": len(pairs),
        **with_interval([(sum(pair["correct"] for pair in group), len(group)) for group in constructions]),
        "ties": _mean_share(pairs, "tied"),
        "coverage": 1 - _mean_share(pairs, "unknown"),
        "accuracy where covered": _mean_share(covered, "correct") if covered else None,
    }


def _mean_share(pairs: list[Record], flag: str) -> float:
    """Return the share of pairs that have this flag, as a mean over constructions."""
    return fmean(fmean(pair[flag] for pair in group) for group in _group_by(pairs, "construction").values())


def penn_words(text: str) -> list[str]:
    """Split and spell a sentence as Mikolov's Penn Treebank text does."""
    spaced = re.sub(r"(n't|'s|'re|'ve|'ll|'d|'m)\b", r" \1", text.replace("’", "'").lower())
    return [penn_spelling(word) for word in re.findall(r"'?\w+(?:['.&-]\w+)*", spaced)]


def sentence_losses(task: LanguageModel, segment: int, rows: set[tuple[int, ...]]) -> dict[tuple[int, ...], float]:
    """Return each sentence's loss in nats. A sentence is scored once, so two with the same tokens tie exactly."""
    totals: dict[tuple[int, ...], float] = {}
    for group, shared in by_prefix(sorted(rows), lambda row: (task.tokenizer.bos, *row[:-1])):
        batch = Batch.of(group, task.tokenizer.bos).to(task.device)
        if shared:
            inputs = [(task.tokenizer.bos, *row[:-1]) for row in group]
            distinct, indices = read_shared(Cursor.at_start(task, segment, 1), inputs)
            hidden = distinct[torch.tensor([*chain(*indices)], device=task.device)]
        else:
            hidden = batch.real(Cursor(task, segment, task.start(batch)).read(batch.inputs))
        nll = batch.spread(task.lexicon.nll(hidden, batch.real(batch.targets)))
        totals |= zip(group, nll.cpu().double().sum(1).tolist(), strict=True)
    return totals


def pseudo_losses(task: MaskedModel, texts: dict[tuple[int, ...], str]) -> dict[tuple[int, ...], float]:
    """Like `sentence_losses`, with the pseudo-log-likelihood of each row's text. It does not predict the row's end."""
    totals: dict[tuple[int, ...], float] = {}
    rows = list(texts)
    for start in tqdm(range(0, len(rows), SENTENCES_AT_ONCE), unit="batch", leave=False, disable=None):
        group = rows[start : start + SENTENCES_AT_ONCE]
        hidden = torch.cat(task.masked_states([texts[row] for row in group]))
        targets = torch.tensor([token for row in group for token in row[:-1]], dtype=torch.long, device=task.device)
        by_row = task.lexicon.nll(hidden, targets).cpu().double().split([len(row) - 1 for row in group])
        totals |= {row: nll.sum().item() for row, nll in zip(group, by_row, strict=True)}
    return totals
