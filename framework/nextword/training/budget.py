"""`--tokens`: the length of a run in training targets, which is comparable between batch sizes."""

import math
from typing import Any

from lightning.pytorch import Callback, Trainer


class Budget(Callback):
    """Ends training with the first update that reaches a number of targets."""

    def __init__(self, tokens: int) -> None:
        self.tokens = tokens
        self.steps = 0

    def on_train_start(self, trainer: Trainer, task: object) -> None:
        self.steps = self._count_steps(trainer)
        if not 0 <= trainer.max_steps < self.steps:  # a smaller max_steps still pauses the run
            trainer.fit_loop.epoch_loop.max_steps = self.steps

    def _count_steps(self, trainer: Any) -> int:
        """Return the number of updates that reach the budget, from the planned batches and without loading any."""
        steps = tokens = epoch = 0
        while tokens < self.tokens:
            plan = trainer.train_dataloader.batches.plan(epoch)[: int(trainer.num_training_batches)]
            for index, entry in enumerate(plan):
                if index % trainer.accumulate_grad_batches == 0:  # an update begins
                    if tokens >= self.tokens:
                        break
                    steps += 1
                tokens += entry.size
            epoch += 1
        return steps


def planned_steps(trainer: Any) -> int:
    """Return the number of steps that a schedule spans, or a negative number if the run has no end.

    If --tokens or max_epochs is set, max_steps only pauses the run, and does not shorten the schedule.
    """
    for callback in trainer.callbacks:
        if isinstance(callback, Budget):
            return callback.steps
    steps_per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
    steps = steps_per_epoch * (trainer.max_epochs or -1)
    return steps if steps > 0 else trainer.max_steps
