"""Decides when `best.ckpt` and `last.ckpt` are written, and others on request.

`last.ckpt` holds only points from which a run can resume exactly: after an optimizer step, and after the
validation that is due at that step, if there is one. It is put in place last, so it never claims work whose
other files are missing.
"""

import math
import os
import shlex
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint

from nextword.diagnostics import warn
from nextword.errors import require
from nextword.sharding import whole
from nextword.task import Task
from nextword.training.budget import planned_steps
from nextword.training.meter import diverged
from nextword.types import StateDict


class Milestone(NamedTuple):
    """A point of training at which a checkpoint is kept, as UNIT-AMOUNT.ckpt."""

    tokens: int
    unit: str  # in which the user has counted: tokens or words
    amount: int
    is_new: bool  # whether this command asks for it, so that it must lie ahead

    def __str__(self) -> str:
        return f"--save_at_{self.unit} {self.amount:,}"


class Saver(Checkpoint):
    """Saves the run's checkpoints. After a signal, it stops training at the next point that can be resumed."""

    def __init__(self, folder: Path, minutes: float, stop: int | None = None) -> None:
        """`stop` is one more signal on which to save and stop."""
        self.best = folder / "best.ckpt"
        self.last = folder / "last.ckpt"
        self.next = folder / ".last.next"  # becomes last.ckpt once the other files are written
        self.minutes = minutes
        self.milestones: list[Milestone] = []  # at which a checkpoint is still to be kept, in order
        self.is_complete = False  # whether this process has saved the run's end
        self.stop = stop
        self.best_cost = math.inf
        self.signal = 0  # the signal that has been received, if any
        self._waiting = False  # whether `next` holds the run's end, and waits for the last validation

    def on_save_checkpoint(self, trainer: Trainer, task: Task, saved: StateDict) -> None:
        saved |= {
            "best_cost": self.best_cost,
            "training_seconds": task.meter.seconds,
            "finished": _run_is_ending(trainer),
        }

    def on_train_start(self, trainer: Trainer, task: Task) -> None:
        self.best_cost = trainer.strategy.broadcast(self.best_cost)
        self._saved_at = time.monotonic()
        self._on_terminal = sys.stderr.isatty()
        for milestone in self.milestones:
            if milestone.is_new:
                require(milestone.tokens > task.meter.tokens, f"This run is already past {milestone}.")
                _require_reached(trainer, milestone)
        self.milestones = sorted(each for each in self.milestones if each.tokens > task.meter.tokens)
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGINT, signal.SIGTERM, self.stop]
            for name in "SIGHUP", "SIGUSR1":  # unless the system lacks them, or nohup or the caller handles them
                number = getattr(signal, name, None)
                if number and signal.getsignal(number) == signal.SIG_DFL:
                    numbers.append(number)
            for number in filter(None, numbers):
                signal.signal(number, self._note_signal)

    def on_train_batch_end(self, trainer: Trainer, task: Task, *_: object) -> None:
        if _validation_due(trainer) or not _weights_updated(trainer):
            return
        if _run_is_ending(trainer):
            # Validate the final weights too, so that they can be the best. An unbroken run would not
            # have validated here, so nothing that this changes may reach last.ckpt.
            self._waiting = task.automatic_optimization or not trainer.enable_validation
            if self._waiting:
                self._prepare_last(trainer, task)
            trainer.should_stop = True
            trainer.check_val_every_n_epoch = None
            return
        wanted = bool(self.signal) or time.monotonic() - self._saved_at > 60 * self.minutes
        wanted = trainer.strategy.reduce_boolean_decision(wanted, all=False)
        if wanted or _ends_epoch(trainer) or self._at_milestone(task):
            self._prepare_last(trainer, task)
            self._save_last(trainer, task)

    def on_validation_end(self, trainer: Trainer, task: Task) -> None:
        if trainer.sanity_checking:
            return
        is_best = task.outcome.cost < self.best_cost
        if is_best:
            self.best_cost = task.outcome.cost
            _save(trainer, task, self.best)
        if _weights_updated(trainer) and not self._waiting:
            self._prepare_last(trainer, task, is_best)
            self._waiting = _run_is_ending(trainer)
            if not self._waiting:
                self._save_last(trainer, task)

    def on_train_end(self, trainer: Trainer, task: Task) -> None:
        if self.best_cost == math.inf:  # validation was switched off
            _save(trainer, task, self.best)
        if self._waiting:
            self._save_last(trainer, task)
            self.is_complete = True

    def _prepare_last(self, trainer: Trainer, task: Task, is_best: bool = False) -> None:
        while self._at_milestone(task):
            milestone = self.milestones.pop(0)
            _save(trainer, task, self.last.with_name(f"{milestone.unit}-{milestone.amount}.ckpt"))
        # A model that takes no steps has one state, which may be most of a disk. So the two names share one file.
        if is_best and not task.automatic_optimization and trainer.world_size == 1:
            with suppress(OSError):
                return os.link(self.best, self.next)
        _save(trainer, task, self.next)

    def _save_last(self, trainer: Trainer, task: Task) -> None:
        if trainer.is_global_zero:
            os.replace(self.next, self.last)
        self._saved_at = time.monotonic()
        if trainer.strategy.reduce_boolean_decision(bool(self.signal), all=False) and not self._waiting:
            command = shlex.join(["nextword", "fit", "--ckpt_path", str(self.last)])
            warn(f"Stopped at step {trainer.global_step}. Resume with: {command}")
            raise SystemExit(128 + (self.signal or signal.SIGTERM))

    def _at_milestone(self, task: Task) -> bool:
        return bool(self.milestones) and self.milestones[0].tokens <= task.meter.tokens

    def _note_signal(self, number: int, frame: object) -> None:
        if self.signal == number == signal.SIGINT:  # the second Ctrl-C does not wait
            raise KeyboardInterrupt
        self.signal = number
        if self._on_terminal and not sys.stderr.isatty():  # it has been closed, and writing to it would fail
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def _require_reached(trainer: Any, milestone: Milestone) -> None:
    """Refuse a milestone that the planned batches do not reach."""
    steps_left = planned_steps(trainer)
    if steps_left < 0:  # the run has no end
        return
    per_step = trainer.accumulate_grad_batches
    tokens = epoch = 0
    while tokens < milestone.tokens:
        require(steps_left, f"Training ends at {tokens:,} tokens, before {milestone}.")
        plan = trainer.train_dataloader.batches.plan(epoch)[: min(trainer.num_training_batches, steps_left * per_step)]
        tokens += sum(entry.size for entry in plan)
        steps_left -= math.ceil(len(plan) / per_step)
        epoch += 1


def _save(trainer: Trainer, task: Task, path: Path) -> None:
    task.meter.flush(trainer, task)  # raises if the loss is not finite
    if not all(whole(weight.detach()).isfinite().all() for weight in task.parameters() if weight.requires_grad):
        raise diverged("weights are", trainer.global_step)
    trainer.save_checkpoint(path, weights_only=False)


def _batches_done(trainer: Trainer) -> int:
    return trainer.fit_loop.epoch_loop.batch_idx + 1


def _ends_epoch(trainer: Trainer) -> bool:
    return _batches_done(trainer) == trainer.num_training_batches


def _run_is_ending(trainer: Trainer) -> bool:
    at_last_epoch_end = _ends_epoch(trainer) and trainer.current_epoch + 1 == trainer.max_epochs
    stopping = trainer.should_stop and trainer.fit_loop._can_stop_early  # not before min_epochs and min_steps
    return stopping or trainer.global_step == trainer.max_steps or at_last_epoch_end


def _weights_updated(trainer: Trainer) -> bool:
    """Return whether the optimizer has just stepped. Otherwise a checkpoint would lose accumulated gradients."""
    return _batches_done(trainer) % trainer.accumulate_grad_batches == 0 or _ends_epoch(trainer)


def _validation_due(trainer: Trainer) -> bool:
    epoch_interval = trainer.check_val_every_n_epoch
    batch_interval = trainer.val_check_batch
    if not trainer.enable_validation or not batch_interval:
        return False
    if epoch_interval is None:
        return (trainer.fit_loop.epoch_loop.total_batch_idx + 1) % batch_interval == 0
    return (trainer.current_epoch + 1) % epoch_interval == 0 and _batches_done(trainer) % batch_interval == 0
