"""Learning-rate schedules. They change the learning rate of each parameter group, and nothing else.

They are callbacks that set the rate before each batch. Unlike Lightning's own stepping of schedulers,
this gives the same rates wherever a run is stopped and resumed.
"""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING

from lightning.pytorch import Callback, Trainer

from nextword.diagnostics import warn
from nextword.errors import UserError, require, require_fraction, require_positive
from nextword.training.budget import planned_steps
from nextword.training.groups import groups_of
from nextword.types import StateDict

if TYPE_CHECKING:
    from nextword.task import Task

LONGEST_WARMUP = 0.25  # the share of a run that a warm-up of "up to N" steps may take


class Schedule(Callback):
    """A constant rate after a linear warm-up. Other schedules override `decay`."""

    def __init__(self, warmup: int | str = 0) -> None:
        """
        Args:
            warmup: Optimizer steps over which the rate rises from zero, or "up to N" to fit a short run too.
        """
        match = re.fullmatch(r"(up to )?(\d+)", str(warmup))
        if not match:
            raise UserError(f'warmup takes a number of steps, such as 100 or "up to 100", not {warmup}.')
        self.shortens = bool(match[1])
        self.warmup = int(match[2])

    def decay(self, trainer: Trainer) -> float:
        """Return the fraction of the optimizer's learning rate to use now. Called only after the warm-up."""
        return 1.0

    def on_fit_start(self, trainer: Trainer, task: Task) -> None:
        # Read the base rates now, before a checkpoint restores decayed ones.
        self._base_rates = [group.get("lr") for group in groups_of(trainer)]

    def on_train_start(self, trainer: Trainer, task: Task) -> None:
        if self.shortens and (steps := self.span(trainer)) > 0:
            self.warmup = min(self.warmup, int(steps * LONGEST_WARMUP))

    def span(self, trainer: Trainer) -> int:
        """Return the number of steps that the schedule spans, or a negative number if it has no end."""
        return planned_steps(trainer)

    def on_train_batch_start(self, trainer: Trainer, *_: object) -> None:
        share = self.share(trainer)
        for group, rate in zip(groups_of(trainer), self._base_rates, strict=True):
            if rate is not None:
                group["lr"] = rate * share

    def share(self, trainer: Trainer) -> float:
        """Return the fraction of the optimizer's learning rate to use now, including the warm-up."""
        if trainer.global_step < self.warmup:
            return (trainer.global_step + 1) / self.warmup
        return self.decay(trainer)


class Constant(Schedule):
    """Keeps the optimizer's learning rate throughout."""


class Annealing(Schedule):
    """Lowers the learning rate to `floor` over the whole run. A subclass implements `shape`."""

    def __init__(self, warmup: int | str = 0, steps: int | None = None, floor: float = 0.0) -> None:
        """
        Args:
            warmup: Optimizer steps over which the rate rises from zero, or "up to N" to fit a short run too.
            steps: The step at which it ends. By default set by --tokens or the trainer's max_epochs, or else max_steps.
            floor: The fraction of the rate that is left at the end.
        """
        super().__init__(warmup)
        require_positive(steps=steps)
        require_fraction(floor=floor)
        self.steps = steps
        self.floor = floor
        self.total = 0  # the step at which it ends, known once training starts

    def shape(self, done: float) -> float:
        """Return a value that falls from 1 to 0 as `done`, the fraction of the steps taken, goes from 0 to 1."""
        raise NotImplementedError

    def span(self, trainer: Trainer) -> int:
        return self.steps or planned_steps(trainer)

    def on_train_start(self, trainer: Trainer, task: Task) -> None:
        super().on_train_start(trainer, task)
        total = self.span(trainer)
        name = type(self).__name__
        require(total > 0, f"{name} needs an end: set --trainer.max_epochs or --trainer.max_steps, or --tokens.")
        if not name.isupper():  # an acronym keeps its capitals
            name = name.lower()
        if self.total not in (0, total):
            warn(f"The {name} schedule now ends at step {total:,}, not {self.total:,}: the rate changes.")
        self.total = total

    def decay(self, trainer: Trainer) -> float:
        return self.floor + (1 - self.floor) * self.shape(min(1, trainer.global_step / self.total))

    def state_dict(self) -> StateDict:
        return {"total": self.total}

    def load_state_dict(self, state: StateDict) -> None:
        self.total = state["total"]


class Cosine(Annealing):
    """Half a cosine wave, from the optimizer's rate at step 0 down to `floor` at the end."""

    def shape(self, done: float) -> float:
        return (1 + math.cos(math.pi * done)) / 2


class Step(Schedule):
    """Holds the rate for some epochs, then cuts it at regular intervals."""

    def __init__(self, warmup: int | str = 0, hold: int = 1, every: int = 1, divisor: float = 2.0) -> None:
        """
        Args:
            warmup: Optimizer steps over which the rate rises from zero, or "up to N" to fit a short run too.
            hold: Epochs at the full rate.
            every: Epochs between cuts.
            divisor: What each cut divides the rate by.
        """
        super().__init__(warmup)
        require_positive(hold=hold, every=every, divisor=divisor)
        self.hold = hold
        self.every = every
        self.divisor = divisor

    def decay(self, trainer: Trainer) -> float:
        cuts = max(0, (trainer.current_epoch - self.hold) // self.every + 1)
        return self.divisor**-cuts


class Plateau(Schedule):
    """Cuts the rate when validation stops improving."""

    def __init__(self, warmup: int | str = 0, patience: int = 0, divisor: float = 4.0) -> None:
        """
        Args:
            warmup: Optimizer steps over which the rate rises from zero, or "up to N" to fit a short run too.
            patience: How many validations without a new best to allow before a cut.
            divisor: What each cut divides the rate by.
        """
        super().__init__(warmup)
        require_positive(divisor=divisor)
        self.patience = patience
        self.divisor = divisor
        self.best = math.inf
        self.waited = 0  # validations since the last new best or cut
        self.cuts = 0

    def on_validation_end(self, trainer: Trainer, task: Task) -> None:
        if trainer.sanity_checking:
            return
        if task.outcome.cost < self.best:
            self.best = task.outcome.cost
            self.waited = 0
        elif self.waited < self.patience:
            self.waited += 1
        else:
            self.waited = 0
            self.cuts += 1

    def decay(self, trainer: Trainer) -> float:
        return self.divisor**-self.cuts

    def state_dict(self) -> StateDict:
        return {"best": self.best, "waited": self.waited, "cuts": self.cuts}

    def load_state_dict(self, state: StateDict) -> None:
        self.best = state["best"]
        self.waited = state["waited"]
        self.cuts = state["cuts"]
