"""Learning-rate schedules. They touch the rate of each parameter group, and nothing else.

They are callbacks that set the rate before each batch. Unlike Lightning's own stepping of schedulers,
this gives the same rates wherever a run is stopped and resumed.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from lightning.pytorch import Callback, Trainer

from nextword.diagnostics import warn
from nextword.errors import require, require_fraction, require_positive
from nextword.training.budget import planned_steps
from nextword.training.groups import groups_of

if TYPE_CHECKING:
    from nextword.task import Task


class Schedule(Callback):
    """A constant rate after a linear warm-up. Other schedules override `decay`."""

    def __init__(self, warmup: int = 0) -> None:
        """
        Args:
            warmup: Optimizer steps over which the rate rises from zero.
        """
        require(warmup >= 0, f"warmup must not be negative, and is {warmup}.")
        self.warmup = warmup

    def decay(self, trainer: Trainer) -> float:
        """The share of the optimizer's rate to use now, once the warm-up is over."""
        return 1.0

    def on_fit_start(self, trainer: Trainer, task: Task) -> None:
        self._rates = [group.get("lr") for group in groups_of(trainer)]  # before a checkpoint restores decayed ones

    def on_train_start(self, trainer: Trainer, task: Task) -> None:
        if self.warmup and 0 < (steps := trainer.estimated_stepping_batches) < self.warmup:
            warn(f"The run ends at step {steps:,}, within its --model.schedule.warmup of {self.warmup:,}.")

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        share = self.share(trainer)
        for group, rate in zip(groups_of(trainer), self._rates, strict=True):
            if rate is not None:
                group["lr"] = rate * share

    def share(self, trainer: Trainer) -> float:
        step = trainer.global_step
        return (step + 1) / self.warmup if step < self.warmup else self.decay(trainer)


class Constant(Schedule):
    """The optimizer's own rate throughout."""


class Annealing(Schedule):
    """Spans the run, and ends at `floor`. Subclasses give the `shape`."""

    def __init__(self, warmup: int = 0, steps: int | None = None, floor: float = 0.0) -> None:
        """
        Args:
            warmup: Optimizer steps over which the rate rises from zero.
            steps: Where it ends. By default at --tokens or the trainer's max_epochs, or without them its max_steps.
            floor: The share of the rate that is left at the end.
        """
        super().__init__(warmup)
        require_positive(steps=steps)
        require_fraction(floor=floor)
        self.steps, self.floor = steps, floor
        self.total = 0

    def shape(self, done: float) -> float:
        """From 1 down to 0, as the share of the steps that are `done` goes from 0 to 1."""
        raise NotImplementedError

    def on_train_start(self, trainer: Trainer, task: Task) -> None:
        super().on_train_start(trainer, task)
        total, name = self.steps or planned_steps(trainer), type(self).__name__
        require(total > 0, f"{name} needs an end: set --trainer.max_epochs or --trainer.max_steps, or --tokens.")
        name = name if name.isupper() else name.lower()
        if self.total not in (0, total):
            warn(f"The {name} schedule now ends at step {total:,}, not {self.total:,}: the rate changes.")
        if 0 < trainer.max_steps < total:
            warn(
                f"--trainer.max_steps {trainer.max_steps:,} stops the {name} schedule before it has annealed, at step "
                f"{total:,}. To end there for good, pass --model.schedule.steps {trainer.max_steps}."
            )
        self.total = total

    def decay(self, trainer: Trainer) -> float:
        return self.floor + (1 - self.floor) * self.shape(min(1, trainer.global_step / self.total))

    def state_dict(self) -> dict[str, Any]:
        return {"total": self.total}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.total = state["total"]


class Cosine(Annealing):
    """Half a cosine wave, from the optimizer's rate at step 0 down to `floor` at the end."""

    def shape(self, done: float) -> float:
        return (1 + math.cos(math.pi * done)) / 2


class Step(Schedule):
    """Holds the rate for some epochs, then cuts it at regular intervals."""

    def __init__(self, warmup: int = 0, hold: int = 1, every: int = 1, divisor: float = 2.0) -> None:
        """
        Args:
            warmup: Optimizer steps over which the rate rises from zero.
            hold: Epochs at the full rate.
            every: Epochs between cuts.
            divisor: What each cut divides the rate by.
        """
        super().__init__(warmup)
        require_positive(hold=hold, every=every, divisor=divisor)
        self.hold, self.every, self.divisor = hold, every, divisor

    def decay(self, trainer: Trainer) -> float:
        return self.divisor ** -max(0, (trainer.current_epoch - self.hold) // self.every + 1)


class Plateau(Schedule):
    """Cuts the rate when validation stops improving."""

    def __init__(self, warmup: int = 0, patience: int = 0, divisor: float = 4.0) -> None:
        """
        Args:
            warmup: Optimizer steps over which the rate rises from zero.
            patience: Validations without a new best that are put up with before a cut.
            divisor: What each cut divides the rate by.
        """
        super().__init__(warmup)
        require_positive(divisor=divisor)
        self.patience, self.divisor = patience, divisor
        self.best, self.waited, self.cuts = math.inf, 0, 0

    def on_validation_end(self, trainer: Trainer, task: Task) -> None:
        if trainer.sanity_checking:
            return
        if task.outcome.cost < self.best:
            self.best, self.waited = task.outcome.cost, 0
        elif self.waited < self.patience:
            self.waited += 1
        else:
            self.waited, self.cuts = 0, self.cuts + 1

    def decay(self, trainer: Trainer) -> float:
        return self.divisor**-self.cuts

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "waited": self.waited, "cuts": self.cuts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best, self.waited, self.cuts = state["best"], state["waited"], state["cuts"]
