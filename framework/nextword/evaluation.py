"""One pass over a split, and what it finds."""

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
from nextword.data.text_data import TextData
from nextword.training.metrics import Likelihood

if TYPE_CHECKING:
    from nextword.language_model import LanguageModel


@dataclass
class Results:
    """The figures of a validation or a test."""

    numbers: dict[str, Any]
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # the same by length, or by label
    protocol: dict[str, Any] = field(default_factory=dict)  # how the task has counted
    headline: str | None = None  # the number by which models are ranked, highest first; without one, the loss
    lines: Tensor = field(default_factory=lambda: torch.zeros(2, 0))  # each line's loss and number of tokens
    counts: Sequence[Sequence[float]] | None = None  # a row for each example, from which `compare` gets its interval
    formula: Callable[[Any], float] | None = None  # the headline, from the sum of any of those rows

    @property
    def cost(self) -> float:
        """Lowest for the best model."""
        return -self.numbers[self.headline] if self.headline else self.numbers["nll"]


class Evaluation(ABC):
    """Is shown this process's batches of a split, in order."""

    @abstractmethod
    def update(self, batch: Batch) -> None: ...

    @abstractmethod
    def finish(self) -> Results:
        """The figures over all processes."""


class Perplexity(Evaluation):
    """The likelihood of running text."""

    def __init__(self, task: LanguageModel, data: TextData, split: str, adapters: Sequence[Adapter]) -> None:
        self.calibrations = [
            adapter.calibrate(task, data, partial(token_losses, task, data, "valid", adapters[:index]))
            for index, adapter in enumerate(adapters)
        ]
        self.likelihood = Likelihood(data.split(split), task.tokenizer.unk).to(task.device)
        self.reading = Pass(task, data, split, adapters)
        self.tokens_per_word = None if task.fitting else len(data.split(split)) / max(data.words(split), 1)

    def update(self, batch: Batch) -> None:
        self.likelihood.update(self.reading.score(batch), batch)

    def finish(self) -> Results:
        self.reading.close()
        totals = dict(self.likelihood.compute())
        lines = totals.pop("lines").cpu().view(2, -1)
        if self.tokens_per_word:
            totals["perplexity_per_word"] = (totals["nll"] * self.tokens_per_word).exp()
        numbers = {name: value.item() for name, value in totals.items()}
        protocol = self.reading.task.backbone.protocol() | {"adapters": self.calibrations}
        return Results(numbers, protocol=protocol, lines=lines)


class Pass:
    """Scores a split's batches in order, and lets adapters have their say. Its state is apart from training's."""

    def __init__(self, task: LanguageModel, data: TextData, split: str, adapters: Sequence[Adapter] = ()) -> None:
        self.task, self.adapters = task, adapters
        self.state: State = None
        for adapter in adapters:
            adapter.begin(task, data, split)

    def score(self, batch: Batch) -> Tensor:
        """[B,T] losses in nats; 0 on padding."""
        output = self.task.predict(batch, self.task.start(batch) if batch.fresh else self.state)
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
    """[N]: the loss of every token of a split in text order, in float64, on this process alone."""
    losses = torch.zeros(len(data.split(split)), dtype=torch.float64, device=task.device)
    reading = Pass(task, data, split, adapters)
    for batch in data.evaluation_batches(split):
        batch = batch.to(task.device)
        losses[batch.real(batch.positions)] = batch.real(reading.score(batch)).double()
    reading.close()
    return losses
