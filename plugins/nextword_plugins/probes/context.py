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
from nextword_plugins.probes.passages import SplitName, cut, load_companion, losses, passages, spread

SHARES = (0.1, 0.5, 1.0)  # RECL's r: the share of the tokens that count as the hardest
MIN_GAIN = 0.01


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
        self.group = group or []
        self.targets = targets
        self.tokens = tokens
        self.split = split
        self.steps = list(range(step, longest + 1, step))
        powers_below_step = [2**power for power in range((step - 1).bit_length())]
        self.lengths = powers_below_step + self.steps
        self.others: dict[str, Model] = {}

    @classmethod
    def example(cls, folder: Path) -> Self:
        return cls(step=2, longest=6)

    def check(self, task: LanguageModel) -> None:
        self.others = {path: load_companion(path, task, self.others.get(path)) for path in self.group}

    def measure(self, task: LanguageModel, data: TextData) -> Findings:
        this_model = Model(task, data.context, data.segment)
        findings = Findings()
        warn_of_unknown_in_split(task, data, self.split)
        if reason := forgetting(task, data.segment, self.lengths[-1]):  # no warning: it is what this probe measures
            findings.notes.append(reason)
        models = {"this run": this_model, **self.others}
        table = torch.stack([self.by_length(model, data) for model in models.values()])  # [models,lengths,targets]
        means = table[0].mean(1).tolist()
        findings.tables["context length"] = [{"tokens": c, "loss": x} for c, x in zip(self.lengths, means, strict=True)]
        findings.charts["loss by context length"] = Chart(
            "tokens of context", "loss, nats", {"loss": ([*self.lengths], means)}, log_x=True
        )
        findings.numbers["context_gain"] = means[0] - means[-1]

        recls = {r: recl(table[:, -len(self.steps) :], self.steps, r) for r in SHARES}
        findings.tables["RECL"] = [
            {"run": name, **{f"r = {r:g}": recls[r][index] for r in SHARES}} for index, name in enumerate(models)
        ]
        findings.numbers |= {f"recl_{r:g}": recls[r][0] for r in SHARES}
        if any(None in row for row in recls.values()):
            findings.notes.append(f"An empty RECL is {self.steps[-1]} or more. Raise --probe.longest to find it.")

        if this_model.context == "sentence" or this_model.segment < 2:
            findings.notes.append("Fragmentation is not measured: this model reads no stream in segments.")
        else:
            findings.numbers["fragmentation"], by_position = self.by_position(this_model, data)
            findings.charts["loss by position"] = Chart(
                "position in the segment", "loss, nats", {"loss": ([*range(1, len(by_position) + 1)], by_position)}
            )
        return findings

    def by_length(self, model: Model, data: TextData) -> Tensor:
        """Return [lengths,targets]: each target's loss after that many tokens, or as many as its text or line has."""
        split = data.split(self.split)
        targets = spread(range(min(self.lengths[-1], len(split) // 2), len(split)), self.targets)
        if data.context == "document" and split.documents is not None:
            starts = split.documents
        elif model.context == "sentence":
            starts = split.line_starts()
        else:
            starts = np.zeros(1, int)
        available = targets + 1 - starts[starts.searchsorted(targets, "right") - 1]  # the context before each target
        table = torch.zeros(len(self.lengths), len(targets), dtype=torch.float64)
        for row, length in zip(table, self.lengths, strict=True):
            contexts = available.clip(max=length)
            for context in np.unique(contexts).tolist():
                chosen = contexts == context
                tokens = cut(split, targets[chosen] - context, context + 1)
                # The target comes at a segment's end, where a model that forgets at the borders sees the most.
                row[torch.from_numpy(chosen)] = losses(model, tokens, 1, offset=-context % model.segment)[:, 0]
        return table

    def by_position(self, model: Model, data: TextData) -> tuple[float, list[float]]:
        """Return a token's extra loss in a segment's first half over its second, and the loss at each position.

        The text is read twice, with the borders moved by half a segment, so that the same tokens are compared.
        """
        size = min(self.tokens, len(data.split(self.split)))
        segment = model.segment
        length = min(size, 16 * segment)
        tokens = passages(data, self.split, size // length, length + 1)
        offsets = [0, segment // 2]
        nll = torch.stack([losses(model, tokens, length, offset).mean(0) for offset in offsets])  # [2,length]
        position = (torch.arange(length) + torch.tensor(offsets)[:, None]) % segment
        cost = (nll[0] - nll[1]) * (position[1] - position[0]).sign()
        by_position = position.flatten().bincount(nll.flatten()) / position.flatten().bincount()
        return cost.mean().item(), by_position.tolist()


def recl(table: Tensor, lengths: list[int], share: float) -> list[int | None]:
    """Return each model's RECL from the losses [models,lengths,targets], or None if the longest context still gains."""
    recls: list[int | None] = [None] * len(table)
    for length, (current, longer) in zip(lengths, pairwise(table.unbind(1)), strict=False):
        baseline, hardest = current.amin(0).topk(max(1, round(share * current.size(1))))
        gains = 1 - (torch.minimum(baseline, longer[:, hardest]) - baseline).mean(1).exp()
        for model, gain in enumerate(gains):
            if recls[model] is None and gain < MIN_GAIN:
                recls[model] = length
    return recls
