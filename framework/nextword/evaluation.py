"""Evaluation: one pass over a split, and its results."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from nextword.contracts import Adapter, State
from nextword.data.batches import Batch
from nextword.data.information import lost_in, spelling_costs
from nextword.data.text_data import TextData
from nextword.data.tokenizers import lacks_spaces
from nextword.machine import float64_device
from nextword.training.metrics import Likelihood
from nextword.types import Record

if TYPE_CHECKING:
    from nextword.language_model import LanguageModel


@dataclass
class Results:
    """The figures of a validation or a test."""

    numbers: Record
    tables: dict[str, list[Record]] = field(default_factory=dict)  # breakdowns, such as by length or by label
    protocol: Record = field(default_factory=dict)  # the settings that the figures depend on
    headline: str | None = None  # the number by which models are ranked, highest first; without one, the loss
    lines: Tensor = field(default_factory=lambda: torch.zeros(2, 0))  # each line's loss, tokens and any spelling
    counts: Sequence[Sequence[float]] | None = None  # a row for each example; `compare` gets its interval from them
    formula: Callable[[Any], float] | None = None  # computes the headline from the sum of any rows of `counts`

    @property
    def cost(self) -> float:
        """The figure to minimize: the negated headline, or else the loss."""
        return -self.numbers[self.headline] if self.headline else self.numbers["nll"]


class Evaluation(ABC):
    """Measures a model on one split. `Task` calls `update` with this process's batches in order, then `finish`."""

    @abstractmethod
    def update(self, batch: Batch) -> None: ...

    @abstractmethod
    def finish(self) -> Results:
        """Return the figures, combined over all processes."""


class Perplexity(Evaluation):
    """Measures the loss, perplexity and bits of running text."""

    def __init__(self, task: LanguageModel, data: TextData, split: str, adapters: Sequence[Adapter]) -> None:
        source = data.source(split)
        self.text = data.split(split)
        self.breakdown = partial(data.breakdown, split)
        self.rules: Record = {"unknown_words": "spelt"}
        self.words = 0
        if not task.fitting:  # these read the text again
            self.rules["tokenizer_loses"] = lost_in(source, task.tokenizer)
            self.words = 0 if lacks_spaces(source.sample()) else data.words(split)
        # Each adapter is calibrated on the validation losses under the adapters before it.
        self.calibrations = [
            adapter.calibrate(task, data, partial(token_losses, task, data, "valid", adapters[:index]))
            for index, adapter in enumerate(adapters)
        ]
        spelling = spelling_costs(source, self.text, task.tokenizer)
        self.likelihood = Likelihood(self.text, task.tokenizer.unk, spelling).to(float64_device(task.device))
        self.split_pass = Pass(task, data, split, adapters)

    def update(self, batch: Batch) -> None:
        self.likelihood.update(self.split_pass.score(batch), batch)

    def finish(self) -> Results:
        self.split_pass.close()
        totals = dict(self.likelihood.compute())  # a copy, because the metric caches its result
        lines = torch.vstack([totals.pop("lines").cpu().view(2, -1), torch.from_numpy(self.likelihood.spelling)])
        if self.words:
            totals["perplexity_per_word"] = 2 ** (totals["bits_per_byte"] * self.text.bytes / self.words)
        numbers = {name: value.item() for name, value in totals.items()} | self.breakdown(lines.numpy())
        protocol = self.split_pass.task.backbone.protocol() | self.rules | {"adapters": self.calibrations}
        return Results(numbers, protocol=protocol, lines=lines)


class Pass:
    """Scores a split's batches in order, and applies the adapters. Its state is separate from training's."""

    def __init__(self, task: LanguageModel, data: TextData, split: str, adapters: Sequence[Adapter] = ()) -> None:
        self.task = task
        self.adapters = adapters
        self.state: State = None
        for adapter in adapters:
            adapter.begin(task, data, split)

    def score(self, batch: Batch) -> Tensor:
        """Return the losses [B,T] in nats, with 0 on padding."""
        if batch.fresh:
            self.state = self.task.start(batch)
        output = self.task.predict(batch, self.state)
        self.state = self.task.carry(output.state)
        for adapter in self.adapters:
            output.nll = adapter.adapt(self.task, output).masked_fill(~batch.mask, 0)
            if adapter.changes_weights:
                self.state = self.task.backbone.refresh(self.state)
        return output.nll

    def close(self) -> None:
        for adapter in self.adapters:
            adapter.end(self.task)


@torch.no_grad()
def token_losses(task: LanguageModel, data: TextData, split: str, adapters: Sequence[Adapter] = ()) -> Tensor:
    """Return the loss of every token of a split, [N] in text order and float64. Only this process takes part."""
    losses = torch.zeros(len(data.split(split)), dtype=torch.float64, device=float64_device(task.device))
    split_pass = Pass(task, data, split, adapters)
    for batch in data.evaluation_batches(split):
        nll = split_pass.score(batch.to(task.device)).to(losses.device)
        batch = batch.to(losses.device)
        losses[batch.real(batch.positions)] = batch.real(nll).double()
    split_pass.close()
    return losses
