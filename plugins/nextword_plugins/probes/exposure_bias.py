"""Exposure bias (Ranzato et al., 2016), measured by swapping prefixes as in He et al. (2021).

After a gold prompt come n more tokens: the gold ones, or the model's own. The model continues both, and a
second model judges the continuations. If errors compound, those after its own prefix get worse as n grows.
"""

from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from nextword import Chart, Findings, LanguageModel, Model, Probe, TextData
from nextword.advice import warn_of_forgetting, warn_of_unknown_in_split
from nextword.decoding import Cursor, Sampler, sample
from nextword.errors import require, require_positive
from nextword_plugins.probes.passages import SplitName, companion, losses, passages


class ExposureBias(Probe):
    """Continuations of the model's own text against those of gold text; repetition and diversity (He et al., 2021)."""

    panels = ("bias", "repetition", "diversity")

    def __init__(
        self,
        judge: str | None = None,
        lengths: list[int] | None = None,
        prompt: int = 10,
        continuation: int = 10,
        samples: int = 256,
        temperature: float = 1.0,
        split: SplitName = "valid",
    ) -> None:
        """
        Args:
            judge: A run with the same vocabulary, best a stronger one. Without it, only repetition and diversity.
            lengths: The prefixes' lengths. By default 5, 10, 20 and 40.
            prompt: The gold tokens before each prefix.
            continuation: The tokens that are judged after it.
            samples: How many passages to use.
            temperature: Of the sampling; 0 is greedy.
            split: The text to read.
        """
        self.lengths = sorted(set(lengths or [5, 10, 20, 40]))
        require_positive(prompt=prompt, continuation=continuation, samples=samples, lengths=self.lengths[0])
        require(self.lengths[-1] >= 4, "Repetition is counted in 4-grams, so one of the lengths must be at least 4.")
        self.path, self.prompt, self.continuation, self.samples = judge, prompt, continuation, samples
        self.sampler, self.split = Sampler(temperature), split
        self.judge: Model | None = None

    @classmethod
    def example(cls, folder: Path) -> Self:
        return cls(lengths=[4], prompt=2)

    def check(self, task: LanguageModel) -> None:
        if self.path:
            self.judge = companion(self.path, task, self.judge)

    def measure(self, task: LanguageModel, data: TextData) -> Findings:
        model, found = Model(task, data.context, data.segment), Findings()
        gold = passages(data, self.split, self.samples, self.prompt + self.lengths[-1], data.context == "sentence")
        warn_of_unknown_in_split(task, data, self.split)
        warn_of_forgetting(task, data.segment, gold.size(1) - 1 + self.continuation * bool(self.judge))
        texts = {"gold": gold, "own": self.extend(model, gold[:, : self.prompt], self.lengths[-1])}
        variety = {
            name: {"repetition": repetition(text[:, self.prompt :]), "diversity": diversity(text[:, self.prompt :])}
            for name, text in texts.items()
        }
        found.tables["variety"] = [{"text": name, **row} for name, row in variety.items()]
        found.numbers |= variety["own"]
        if not self.judge:
            found.notes.append("No continuation was judged. Name a second run with --probe.judge.")
            return found

        rows = found.tables["continuations"] = [self.compare(model, self.judge, texts, n) for n in self.lengths]
        found.numbers |= {
            "judged_loss": rows[-1]["loss, own"],
            "divergence": rows[-1]["divergence, own"],
            "bias": sum(row["bias"] for row in rows) / len(rows),
        }
        for measure, label in ("loss", "the judge's loss, nats"), ("divergence", "divergence from the judge, nats"):
            lines: Any = {
                f"{k} prefix": (self.lengths, [row[f"{measure}, {k}"] for row in rows]) for k in ("own", "gold")
            }
            found.charts[f"{measure} by prefix length"] = Chart("tokens of prefix", label, lines)
        return found

    def compare(self, model: Model, judge: Model, texts: dict[str, Tensor], length: int) -> dict[str, float]:
        """The judge's loss also depends on how open a prefix is, so the model's own loss is taken from it.

        At temperature 1 what is left estimates KL(model ‖ judge) per token. The bias is its rise from gold to own.
        """
        row: dict[str, float] = {"prefix": length}
        divergences = {}
        for name, text in texts.items():
            tokens = self.extend(model, text[:, : self.prompt + length], self.continuation, seed=length)
            judged = losses(judge, tokens, self.continuation).mean(1)  # [samples]
            divergences[name] = judged - losses(model, tokens, self.continuation).mean(1)
            row |= {f"loss, {name}": judged.mean().item(), f"divergence, {name}": divergences[name].mean().item()}
        bias = divergences["own"] - divergences["gold"]
        return row | {"bias": bias.mean().item(), "standard error": (bias.std(correction=0) / len(bias) ** 0.5).item()}

    def extend(self, model: Model, tokens: Tensor, count: int, seed: int = 0) -> Tensor:
        """[rows,T] -> [rows,T+count]. A model of single sentences is kept from ending its line."""
        task, drawn = model.task, []
        generator = torch.Generator(task.device).manual_seed(seed)
        banned = task.tokenizer.eos if model.context == "sentence" else None
        for rows in tokens.to(task.device).split(128):
            cursor = Cursor.at_start(task, model.segment, len(rows))
            drawn += sample(cursor, rows, count, self.sampler, banned=banned, generator=generator)
        return torch.cat([tokens, torch.tensor(drawn)], 1)


def repetition(texts: Tensor) -> float:
    """The share of 4-grams that occurred earlier in their own row of [rows,T] (Welleck et al., 2020)."""
    grams = texts.unfold(1, 4, 1)
    return 1 - sum(len(row.unique(dim=0)) for row in grams) / (grams.size(0) * grams.size(1))


def diversity(texts: Tensor) -> float:
    """The share of bigrams that are distinct, over all rows (Li et al., 2016)."""
    grams = texts.unfold(1, 2, 1).flatten(0, 1)
    return len(grams.unique(dim=0)) / len(grams)
