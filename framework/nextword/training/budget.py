"""`--tokens`: how long a run is, in a unit that is fair between batch sizes."""

import math
from typing import Any

import numpy as np
from lightning.pytorch import Callback, Trainer


class Budget(Callback):
    """Ends training with the first update that reaches a number of targets. The plan of the batches tells which."""

    def __init__(self, tokens: int) -> None:
        self.tokens, self.steps = tokens, 0

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        self.steps = self._steps(trainer)
        if not 0 <= trainer.max_steps < self.steps:
            trainer.fit_loop.epoch_loop.max_steps = self.steps

    def _steps(self, trainer: Any) -> int:
        steps, epoch, left, accumulate = 0, 0, self.tokens, trainer.accumulate_grad_batches
        while left > 0:
            plan = trainer.train_dataloader.batches.plan(epoch)[: int(trainer.num_training_batches)]
            updates = [plan[first : first + accumulate] for first in range(0, len(plan), accumulate)]
            done = np.cumsum([sum(entry.size for entry in update) for update in updates])
            steps, epoch, left = steps + min(len(done), int(done.searchsorted(left)) + 1), epoch + 1, left - done[-1]
        return steps


def planned_steps(trainer: Any) -> int:
    """The steps that a schedule spans, or a negative number. Beside a budget or epochs, max_steps is only a pause."""
    for callback in trainer.callbacks:
        if isinstance(callback, Budget):
            return callback.steps
    by_epochs = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches) * (trainer.max_epochs or -1)
    return by_epochs if by_epochs > 0 else trainer.max_steps
