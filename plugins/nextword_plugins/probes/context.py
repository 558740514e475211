"""How much context a model uses, after Khandelwal et al. (2018) and Dai et al. (2019).

The relative effective context length (RECL) is the length beyond which more context gains under 1% on the
tokens that a group of models finds hardest.
"""

from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nextword import Chart, Findings, LanguageModel, Model, Probe, TextData
from nextword.advice import forgetting, warn_of_unknown_in_split
from nextword.errors import require, require_positive
from nextword_plugins.probes.passages import SplitName, companion, cut, losses, passages, spread

SHARES = (0.1, 0.5, 1.0)  # RECL's r


class Context(Probe):
    """Loss by context length and by position in the segment, and RECL over a group of runs (Dai et al., 2019)."""

    panels = ("context_gain",)
    pictures = ("loss by context length",)

    def __init__(
        self,
        group: list[str] | None = None,
        step: int = 16,
        longest: int = 128,
        targets: int = 1000,
        tokens: int = 50_000,
        split: SplitName = "valid",
    ) -> None:
        """
        Args:
            group: The other runs of RECL's group. They must share this run's vocabulary.
            step: RECL raises the context by this many tokens at a time.
            longest: The longest context.
            targets: How many tokens are scored under each length.
            tokens: How many are scored by their position in the segment.
            split: The text to read.
        """
        require_positive(step=step, targets=targets, tokens=tokens)
        require(longest >= 2 * step, f"longest must be at least two steps, {2 * step}, and is {longest}.")
        self.group, self.targets, self.tokens, self.split = group or [], targets, tokens, split
        self.steps = list(range(step, longest + 1, step))
        self.lengths = [1 << power for power in range((step - 1).bit_length())] + self.steps
        self.others: dict[str, Model] = {}

    @classmethod
    def example(cls, folder: Path) -> Self:
        return cls(step=2, longest=6)

    def check(self, task: LanguageModel) -> None:
        self.others = {path: companion(path, task, self.others.get(path)) for path in self.group}

    def measure(self, task: LanguageModel, data: TextData) -> Findings:
        own, found = Model(task, data.context, data.segment), Findings()
        warn_of_unknown_in_split(task, data, self.split)
        if reason := forgetting(task, data.segment, self.lengths[-1]):  # no warning: it is what this probe measures
            found.notes.append(reason)
        models = {"this run": own, **self.others}
        table = torch.stack([self.by_length(model, data) for model in models.values()])  # [models,lengths,targets]
        means = table[0].mean(1).tolist()
        found.tables["context length"] = [{"tokens": c, "loss": x} for c, x in zip(self.lengths, means, strict=True)]
        found.charts["loss by context length"] = Chart(
            "tokens of context", "loss, nats", {"loss": ([*self.lengths], means)}, log_x=True
        )
        found.numbers["context_gain"] = means[0] - means[-1]

        lengths = {r: recl(table[:, -len(self.steps) :], self.steps, r) for r in SHARES}
        found.tables["RECL"] = [
            {"run": name, **{f"r = {r:g}": lengths[r][index] for r in SHARES}} for index, name in enumerate(models)
        ]
        found.numbers |= {f"recl_{r:g}": lengths[r][0] for r in SHARES}
        if any(None in row for row in lengths.values()):
            found.notes.append(f"An empty RECL is {self.steps[-1]} or more. Raise --probe.longest to find it.")

        if own.context == "sentence" or own.segment < 2:
            found.notes.append("Fragmentation is not measured: this model reads no stream in segments.")
        else:
            found.numbers["fragmentation"], by_position = self.by_position(own, data)
            found.charts["loss by position"] = Chart(
                "position in the segment", "loss, nats", {"loss": ([*range(1, len(by_position) + 1)], by_position)}
            )
        return found

    def by_length(self, model: Model, data: TextData) -> Tensor:
        """[lengths,targets]: each target's loss after that many tokens, or as many as its text or line has."""
        split = data.split(self.split)
        targets = spread(range(min(self.lengths[-1], len(split) // 2), len(split)), self.targets)
        starts = split.line_starts() if model.context == "sentence" else np.zeros(1, int)
        starts = starts if split.documents is None else split.documents
        available = targets + 1 - starts[starts.searchsorted(targets, "right") - 1]
        table = torch.zeros(len(self.lengths), len(targets), dtype=torch.float64)
        for row, length in zip(table, self.lengths, strict=True):
            given = available.clip(max=length)
            for c in np.unique(given).tolist():
                # The target comes at a segment's end, where a model that forgets at the borders sees the most.
                tokens = cut(split, targets[given == c] - c, c + 1)
                row[torch.from_numpy(given == c)] = losses(model, tokens, 1, -c % model.segment)[:, 0]
        return table

    def by_position(self, model: Model, data: TextData) -> tuple[float, list[float]]:
        """What a token loses by standing in a segment's first half and not its second, and each position's loss.

        The text is read twice, with the borders moved by half a segment, so that the same tokens are compared.
        """
        size, segment = min(self.tokens, len(data.split(self.split))), model.segment
        length = min(size, 16 * segment)
        tokens = passages(data, self.split, size // length, length + 1)
        nll = torch.stack([losses(model, tokens, length, offset).mean(0) for offset in (0, segment // 2)])  # [2,length]
        position = (torch.arange(length) + torch.tensor([[0], [segment // 2]])) % segment
        cost = (nll[0] - nll[1]) * (position[1] - position[0]).sign()
        by_position = position.flatten().bincount(nll.flatten()) / position.flatten().bincount()
        return cost.mean().item(), by_position.tolist()


def recl(table: Tensor, lengths: list[int], share: float) -> list[int | None]:
    """Each model's RECL, from the losses [models,lengths,targets]. None where the longest context still gains."""
    found: list[int | None] = [None] * len(table)
    for length, (now, longer) in zip(lengths, pairwise(table.unbind(1)), strict=False):
        baseline, hardest = now.amin(0).topk(max(1, round(share * now.size(1))))
        gains = 1 - (torch.minimum(baseline, longer[:, hardest]) - baseline).mean(1).exp()
        found = [known or (length if gain < 0.01 else None) for known, gain in zip(found, gains, strict=True)]
    return found
