"""Exposure bias (Ranzato et al., 2016), measured by swapping prefixes as in He et al. (2021).

After a gold prompt come n more tokens: the gold ones, or the model's own. The model continues both, and a
second model judges the continuations. If errors compound, those after its own prefix get worse as n grows.
Where the prompt settles the whole text, no judge is needed: the tokens are right or wrong (Ross et al., 2011).
"""

from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from nextword import Chart, Findings, LanguageModel, Model, Probe, TextData
from nextword.advice import warn_of_forgetting, warn_of_unknown_in_split
from nextword.decoding import Cursor, Sampler, sample
from nextword.errors import require, require_positive
from nextword.machine import float64_device
from nextword_plugins.probes.passages import SplitName, load_companion, losses, passages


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
            judge: A run with the same vocabulary, best a stronger one. Without it, nothing is judged.
            lengths: The prefixes' lengths. By default 5, 10, 20 and 40.
            prompt: The gold tokens before each prefix.
            continuation: The tokens that are judged after it.
            samples: How many passages to use.
            temperature: The temperature of sampling; 0 is greedy.
            split: The text to read.
        """
        self.lengths = sorted(set(lengths or [5, 10, 20, 40]))
        require_positive(prompt=prompt, continuation=continuation, samples=samples, lengths=self.lengths[0])
        require(self.lengths[-1] >= 4, "Repetition is counted in 4-grams, so one of the lengths must be at least 4.")
        self.judge_path = judge
        self.prompt = prompt
        self.continuation = continuation
        self.samples = samples
        self.sampler = Sampler(temperature)
        self.split = split
        self.judge: Model | None = None

    @classmethod
    def example(cls, folder: Path) -> Self:
        return cls(lengths=[4], prompt=2)

    def check(self, task: LanguageModel) -> None:
        if self.judge_path:
            self.judge = load_companion(self.judge_path, task, self.judge)

    def measure(self, task: LanguageModel, data: TextData) -> Findings:
        model = Model(task, data.context, data.segment)
        findings = Findings()
        gold = passages(data, self.split, self.samples, self.prompt + self.lengths[-1], data.context == "sentence")
        warn_of_unknown_in_split(task, data, self.split)
        judged_tokens = self.continuation if self.judge else 0
        warn_of_forgetting(task, data.segment, gold.size(1) - 1 + judged_tokens)
        texts = {"gold": gold, "own": self.extend(model, gold[:, : self.prompt], self.lengths[-1])}
        variety = {}
        for name, text in texts.items():
            prefixes = text[:, self.prompt :]
            variety[name] = {"repetition": repetition(prefixes), "diversity": diversity(prefixes)}
        findings.tables["variety"] = [{"text": name, **row} for name, row in variety.items()]
        findings.numbers |= variety["own"]
        self.add_matches(model, texts, findings)
        if not self.judge:
            findings.notes.append("No continuation was judged. Name a second run with --probe.judge.")
            return findings

        rows = [self.compare(model, self.judge, texts, length) for length in self.lengths]
        findings.tables["continuations"] = rows
        findings.numbers |= {
            "judged_loss": rows[-1]["loss, own"],
            "judged_loss_gap": rows[-1]["loss, own"] - rows[-1]["loss, gold"],
            "divergence": rows[-1]["divergence, own"],
            "bias": sum(row["bias"] for row in rows) / len(rows),
        }
        for measure, label in ("loss", "the judge's loss, nats"), ("divergence", "divergence from the judge, nats"):
            chart = Chart("tokens of prefix", label, {})
            for name in "own", "gold":
                chart.lines[f"{name} prefix"] = [*self.lengths], [row[f"{measure}, {name}"] for row in rows]
            findings.charts[f"{measure} by prefix length"] = chart
        return findings

    def add_matches(self, model: Model, texts: dict[str, Tensor], findings: Findings) -> None:
        """Add how often the token at each length is the gold one, after the gold prefix and after the model's own."""
        gold = texts["gold"]
        rows = []
        for length in self.lengths:
            place = self.prompt + length - 1
            drawn = {"gold": self.extend(model, gold[:, :place], 1, seed=length), "own": texts["own"]}
            row: dict[str, float] = {"prefix": length}
            for name, tokens in drawn.items():
                row[f"match, {name}"] = (tokens[:, place] == gold[:, place]).float().mean().item()
            rows.append(row)
        findings.tables["matches"] = rows
        chart = Chart("tokens of prefix", "share of tokens that are the gold one", {})
        for name in "own", "gold":
            findings.numbers[f"match_after_{name}"] = rows[-1][f"match, {name}"]
            chart.lines[f"{name} prefix"] = [*self.lengths], [row[f"match, {name}"] for row in rows]
        findings.charts["matches by prefix length"] = chart

    def compare(self, model: Model, judge: Model, texts: dict[str, Tensor], length: int) -> dict[str, float]:
        """Return the table's row for prefixes of this length.

        The judge's loss also depends on how predictable a prefix is, so the model's own loss is subtracted from it.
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
        """[rows,T] -> [rows,T+count]. Sample more tokens. A model of single sentences may not end its line."""
        task = model.task
        sampled = []
        generator = torch.Generator(float64_device(task.device)).manual_seed(seed)
        banned = task.tokenizer.eos if model.context == "sentence" else None
        for rows in tokens.to(task.device).split(128):
            cursor = Cursor.at_start(task, model.segment, len(rows))
            sampled += sample(cursor, rows, count, self.sampler, banned=banned, generator=generator)
        return torch.cat([tokens, torch.tensor(sampled)], 1)


def repetition(texts: Tensor) -> float:
    """Return the share of 4-grams that occurred earlier in their own row of [rows,T] (Welleck et al., 2020)."""
    ngrams = texts.unfold(1, 4, 1)
    return 1 - sum(len(row.unique(dim=0)) for row in ngrams) / (ngrams.size(0) * ngrams.size(1))


def diversity(texts: Tensor) -> float:
    """Return the share of bigrams that are distinct, over all rows (Li et al., 2016)."""
    ngrams = texts.unfold(1, 2, 1).flatten(0, 1)
    return len(ngrams.unique(dim=0)) / len(ngrams)
