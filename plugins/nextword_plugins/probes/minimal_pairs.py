"""Marvin & Linzen (2018), "Targeted Syntactic Evaluation of Language Models"; BLiMP (Warstadt et al., 2020).

A pair is right when the good sentence, read from <eos> to <eos>, is strictly likelier than the bad one.
"""

import math
import random
import re
from collections import defaultdict
from functools import cached_property
from itertools import chain
from operator import itemgetter
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import torch

from nextword import Batch, Findings, LanguageModel, Probe, TextData
from nextword.advice import warn_of_forgetting, warn_of_unknown
from nextword.data.text import normalize
from nextword.decoding import Cursor, read_shared
from nextword.errors import require_positive
from nextword.scoring import by_prefix
from nextword_plugins.probes.accuracy import draw_accuracy, with_interval
from nextword_plugins.probes.pairs import Pair, read_pairs
from nextword_plugins.probes.trees import penn_spelling

TIE = 1e-5  # nats; a smaller difference is rounding


class MinimalPairs(Probe):
    """Whether the model prefers the grammatical sentence of a pair, by construction (Marvin & Linzen, 2018)."""

    panels = ("accuracy",)
    pictures = ("accuracy",)

    def __init__(
        self,
        path: str,
        limit: int | None = None,
        normalize: bool = False,
        encoding: str | None = None,
        good_column: int | str | None = None,
        bad_column: int | str | None = None,
        construction_column: int | str | None = None,
        phenomenon_column: int | str | None = None,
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
        """
        require_positive(limit=limit)
        self.path, self.limit, self.normalize, self.encoding = Path(path).expanduser(), limit, normalize, encoding
        self.columns = good_column, bad_column, construction_column, phenomenon_column

    @classmethod
    def example(cls, folder: Path) -> Self:
        (folder / "pairs.tsv").write_text("a b c\ta c b\n")
        return cls(str(folder / "pairs.tsv"))

    @cached_property
    def constructions(self) -> dict[str, list[Pair]]:
        groups = defaultdict(list)
        for pair in read_pairs(self.path, self.encoding, *self.columns):
            groups[pair.construction].append(pair)
        draw = random.Random(0)

        def sample(pairs: list[Pair]) -> list[Pair]:
            return [pairs[n] for n in sorted(draw.sample(range(len(pairs)), min(len(pairs), self.limit or len(pairs))))]

        return {name: sample(pairs) for name, pairs in groups.items()}

    def check(self, task: LanguageModel) -> None:
        assert self.constructions  # so that a fault in the files shows before training

    def measure(self, task: LanguageModel, data: TextData) -> Findings:
        tokenizer = task.tokenizer

        def spell(text: str) -> str:
            return " ".join(penn_words(normalize(text)) if self.normalize else normalize(text).split())

        def encode(text: str) -> tuple[int, ...]:
            return (*tokenizer.encode(spell(text)).tolist(), tokenizer.eos)

        encoded = {name: [(encode(p.good), encode(p.bad)) for p in pairs] for name, pairs in self.constructions.items()}
        loss = sentence_losses(
            task, data.segment, {row for pairs in encoded.values() for pair in pairs for row in pair}
        )
        texts = (spell(text) for pairs in self.constructions.values() for p in pairs for text in (p.good, p.bad))
        warn_of_unknown(task, texts, "the pairs")
        warn_of_forgetting(task, data.segment, max(map(len, loss)))
        judged: dict[str, list[dict[str, Any]]] = {name: [] for name in encoded}
        for name, pairs in encoded.items():
            for pair, (good, bad) in zip(self.constructions[name], pairs, strict=True):
                margin = loss[bad] - loss[good]
                bits = {"good_surprisal": loss[good], "bad_surprisal": loss[bad], "margin": margin}
                flags = {"correct": margin > TIE, "tied": abs(margin) <= TIE, "unknown": tokenizer.unk in good + bad}
                figures = {key: round(nats / math.log(2), 6) for key, nats in bits.items()}
                judged[name].append(pair._asdict() | figures | {key: int(flag) for key, flag in flags.items()})

        rows = [{"construction": name, **summary([pairs])} for name, pairs in judged.items()]
        found = Findings(tables={"constructions": rows}, sheets={"pairs": [*chain(*judged.values())]})
        found.figures["accuracy"] = draw_accuracy(rows, "construction", "pairs", chance=0.5)
        groups: dict[str, dict[str, list[dict[str, Any]]]] = defaultdict(lambda: defaultdict(list))
        for row in filter(itemgetter("phenomenon"), found.sheets["pairs"]):
            groups[row["phenomenon"]][row["construction"]].append(row)
        if groups:
            found.tables["phenomena"] = [{"phenomenon": x, **summary([*groups[x].values()])} for x in sorted(groups)]
        names = {"low": "accuracy_low", "high": "accuracy_high", "accuracy where covered": "accuracy_where_covered"}
        found.numbers = {names.get(name, name): x for name, x in summary([*judged.values()]).items() if name != "pairs"}
        found.notes.append(
            "All figures are shares of the pairs, and means over constructions, with a 95% interval over the pairs. "
            "A tie counts as wrong. Coverage is the share without an unknown word."
        )
        return found


def summary(constructions: list[list[dict[str, Any]]]) -> dict[str, Any]:
    def share(name: str, groups: list[list[dict[str, Any]]]) -> float:
        return fmean(fmean(pair[name] for pair in pairs) for pairs in groups)

    covered = [known for pairs in constructions if (known := [pair for pair in pairs if not pair["unknown"]])]
    return {
        "pairs": sum(map(len, constructions)),
        **with_interval([(sum(pair["correct"] for pair in pairs), len(pairs)) for pairs in constructions]),
        "ties": share("tied", constructions),
        "coverage": 1 - share("unknown", constructions),
        "accuracy where covered": share("correct", covered) if covered else None,
    }


def penn_words(text: str) -> list[str]:
    spaced = re.sub(r"(n't|'s|'re|'ve|'ll|'d|'m)\b", r" \1", text.replace("’", "'").lower())
    return [penn_spelling(word) for word in re.findall(r"'?\w+(?:['.&-]\w+)*", spaced)]


def sentence_losses(task: LanguageModel, segment: int, rows: set[tuple[int, ...]]) -> dict[tuple[int, ...], float]:
    """Each distinct sentence is scored once, so two that read the same tie exactly."""
    totals: dict[tuple[int, ...], float] = {}
    for group, shared in by_prefix(sorted(rows), lambda row: (task.tokenizer.bos, *row[:-1])):
        batch = Batch.of(group, task.tokenizer.bos).to(task.device)
        if shared:
            inputs = [(task.tokenizer.bos, *row[:-1]) for row in group]
            different, places = read_shared(Cursor.at_start(task, segment, 1), inputs)
            hidden = different[torch.tensor([*chain(*places)], device=task.device)]
        else:
            hidden = batch.real(Cursor(task, segment, task.start(batch)).read(batch.inputs))
        nll = batch.spread(task.lexicon.nll(hidden, batch.real(batch.targets)))
        totals |= zip(group, nll.double().sum(1).tolist(), strict=True)
    return totals
