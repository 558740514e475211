"""Marvin & Linzen (2018), "Targeted Syntactic Evaluation of Language Models"; BLiMP (Warstadt et al., 2020).

A pair is right when the good sentence, read from <eos> to <eos>, is strictly likelier than the bad one.
"""

import random
import re
from collections import defaultdict
from functools import cached_property
from itertools import chain
from pathlib import Path
from statistics import mean
from typing import Any, Self

import torch

from nextword import Batch, Findings, LanguageModel, Probe, TextData
from nextword.advice import warn_of_forgetting, warn_of_unknown
from nextword.data.text import normalize
from nextword.decoding import Cursor, read_shared
from nextword.errors import require_positive
from nextword.scoring import by_prefix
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
        """
        require_positive(limit=limit)
        self.path, self.limit, self.normalize, self.encoding = Path(path).expanduser(), limit, normalize, encoding
        self.columns = good_column, bad_column, construction_column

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
        return {name: draw.sample(pairs, min(len(pairs), self.limit or len(pairs))) for name, pairs in groups.items()}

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
        rows: list[dict[str, Any]] = []
        for name, pairs in encoded.items():
            margins = [loss[bad] - loss[good] for good, bad in pairs]
            known = [m for m, (good, bad) in zip(margins, pairs, strict=True) if tokenizer.unk not in good + bad]
            rows.append(
                {
                    "construction": name,
                    "pairs": len(pairs),
                    "accuracy": sum(margin > TIE for margin in margins) / len(pairs),
                    "ties": sum(abs(margin) <= TIE for margin in margins),
                    "coverage": len(known) / len(pairs),
                    "accuracy where covered": sum(margin > TIE for margin in known) / len(known) if known else None,
                }
            )

        found = Findings(tables={"constructions": rows}, figures={"accuracy": draw_accuracy(rows)})
        covered = [row["accuracy where covered"] for row in rows if row["coverage"]]
        found.numbers = {
            "accuracy": mean(row["accuracy"] for row in rows),
            "ties": mean(row["ties"] / row["pairs"] for row in rows),
            "coverage": mean(row["coverage"] for row in rows),
            "accuracy_where_covered": mean(covered) if covered else None,
        }
        found.notes.append(
            "A tie counts as wrong. Coverage is the share of pairs without an unknown word. "
            "The summary is a mean over constructions."
        )
        return found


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


def draw_accuracy(rows: list[dict[str, Any]]) -> Any:
    from nextword import plots

    rows = rows[:100]
    figure, axes = plots.canvas(6.4, 1.2 + 0.17 * len(rows))
    right, ties = [row["accuracy"] for row in rows], [row["ties"] / row["pairs"] for row in rows]
    axes.barh(range(len(rows)), right, color=plots.COLOURS[0], label="right")
    axes.barh(range(len(rows)), ties, left=right, color="#cccccc", label="tied")
    axes.axvline(0.5, color="#333333", linewidth=0.8, linestyle="--")
    axes.set_yticks(range(len(rows)), [plots.plain(row["construction"]) for row in rows], fontsize=7.5)
    axes.set(xlim=(0, 1), ylim=(len(rows) - 0.4, -0.6), xlabel="share of pairs")
    figure.legend(loc="outside upper right", ncols=2)
    return figure
