"""Training figures, averaged between log lines so that a step never waits for a device or a logger."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor

from nextword.errors import Diverged
from nextword.machine import float64_device
from nextword.sharding import whole
from nextword.types import StateDict

if TYPE_CHECKING:
    from nextword.task import Task


class Meter(Callback):
    """Logs the mean of each noted value, the learning rate and the speed, every `log_every_n_steps` steps.

    A *window* is the batches between two log lines.
    """

    def __init__(self) -> None:
        self.latest: dict[str, float] = {}
        self.seconds = 0.0  # spent in training steps, over all resumes
        self.tokens = 0  # trained on, over all processes and resumes
        self.flops_per_token: float | None = None  # set by `fit`, if it can count them
        self._step = 0
        self._started_at: float | None = None  # when the clock was started; None while it is stopped
        self._start_window()

    def note(self, name: str, value: Tensor | float, weight: float = 1.0) -> None:
        """Record `value`. The next log line shows the weighted mean of these values as `train/NAME`."""
        self._notes[name].append((whole(torch.as_tensor(value).detach()), weight, self._step))

    def count(self, tokens: int) -> None:
        """Count a batch's targets, over all processes."""
        self.tokens += tokens
        self._window_tokens += tokens

    def start(self) -> None:
        """Start the clock before a batch is fetched and moved: that is where the host waits for a GPU."""
        self._started_at = time.perf_counter()

    def _stop_clock(self) -> None:
        if self._started_at is not None:
            self._window_seconds += time.perf_counter() - self._started_at
        self._started_at = None

    def on_train_batch_start(self, trainer: Trainer, *_: object) -> None:
        if self._started_at is None:  # a resume within an epoch
            self.start()
        self._step = trainer.global_step + 1

    def on_train_batch_end(self, trainer: Any, task: Task, *_: object) -> None:
        self._stop_clock()
        self._window_batches += 1
        if self._window_batches >= trainer.log_every_n_steps * trainer.accumulate_grad_batches:
            self.flush(trainer, task)

    def on_validation_start(self, trainer: Trainer, task: Task) -> None:
        self.flush(trainer, task)

    def on_train_end(self, trainer: Trainer, task: Task) -> None:
        self.flush(trainer, task)

    def flush(self, trainer: Trainer, task: Task) -> None:
        """Log the current window and start a new one. Raise `Diverged` if the loss is not finite."""
        if not self._window_batches:
            return
        self.start()  # reading the values waits for the device to finish its steps, which counts as training time
        totals = []  # for each name: the weighted sum, and the sum of the weights
        diverged_steps = []
        for name, notes in self._notes.items():
            tensors, weights, steps = zip(*notes, strict=True)
            values = torch.stack(tensors).tolist()
            totals.append([sum(value * weight for value, weight in zip(values, weights, strict=True)), sum(weights)])
            if name == "loss":
                diverged_steps = [step for step, value in zip(steps, values, strict=True) if not math.isfinite(value)]
        sums = torch.tensor(totals, dtype=torch.float64, device=float64_device(task.device))
        sums = trainer.strategy.reduce(sums, reduce_op="sum")
        by_name = zip(self._notes, sums.tolist(), strict=True)
        self.latest = {name: total / weight for name, (total, weight) in by_name if weight}
        self._stop_clock()

        self.seconds += self._window_seconds
        self.latest |= {"tokens_per_second": self._window_tokens / self._window_seconds, "tokens": self.tokens}
        if self.flops_per_token:
            self.latest["flops"] = self.tokens * self.flops_per_token
        if task.automatic_optimization:
            first_group = trainer.optimizers[0].param_groups[0]
            if "lr" in first_group:
                self.latest["lr"] = first_group["lr"]
        self._start_window()
        task.report("train", self.latest)
        if not math.isfinite(self.latest.get("loss", 0)):
            raise diverged("loss is", min(diverged_steps, default=trainer.global_step))

    def state_dict(self) -> StateDict:
        return {"seconds": self.seconds, "tokens": self.tokens, "flops_per_token": self.flops_per_token}

    def load_state_dict(self, state: StateDict) -> None:
        self.seconds = state["seconds"]
        self.tokens = state["tokens"]

    def _start_window(self) -> None:
        self._notes: dict[str, list[tuple[Tensor, float, int]]] = defaultdict(list)  # by name: (value, weight, step)
        self._window_tokens = 0
        self._window_batches = 0
        self._window_seconds = 0.0


def diverged(what: str, step: int) -> Diverged:
    """Return the error for training that has diverged. `what` is a subject with its verb, such as "loss is"."""
    return Diverged(
        f"The {what} not finite at step {step}; the checkpoints are left as they were. "
        "Lower --model.optimizer.lr, or clip the gradient harder."
    )
