"""One pass over a split: the state runs on from batch to batch, and adapters have their say."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from nextword.contracts import Adapter, State
from nextword.data.batches import Batch
from nextword.data.module import TextData

if TYPE_CHECKING:
    from nextword.task import Task


class Pass:
    """Scores a split's batches in order. Its state is its own, apart from the training state."""

    def __init__(self, task: Any, data: TextData, split: str, adapters: Sequence[Adapter] = ()) -> None:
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
def token_losses(task: Task, data: TextData, split: str, adapters: Sequence[Adapter] = ()) -> Tensor:
    """[N]: the loss of every token of a split in text order, in float64, on this process alone."""
    losses = torch.zeros(len(data.split(split)), dtype=torch.float64, device=task.device)
    reading = Pass(task, data, split, adapters)
    for batch in data.evaluation_batches(split, data.streams):
        batch = batch.to(task.device)
        losses[batch.real(batch.positions)] = batch.real(reading.score(batch)).double()
    reading.close()
    return losses
