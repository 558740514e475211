"""Training figures, averaged between log lines so that a step never waits for a device or a logger."""

import math
import time
from collections import defaultdict
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor

from nextword.errors import UserError


class Meter(Callback):
    """Logs the mean of each noted value, the rate and the speed, every `log_every_n_steps` steps."""

    def __init__(self) -> None:
        self.latest: dict[str, float] = {}
        self.seconds = 0.0  # spent in training steps, over all resumes
        self.tokens = 0  # trained on, over all processes and resumes
        self._start_window()

    def note(self, name: str, value: Tensor | float, weight: float = 1.0) -> None:
        """Have `value` averaged into the next log line as `train/NAME`."""
        self._notes[name].append((torch.as_tensor(value).detach(), weight))

    def count(self, tokens: int) -> None:
        self._window_tokens += tokens

    def on_train_batch_start(self, *_: Any) -> None:
        self._began = time.perf_counter()

    def on_train_batch_end(self, trainer: Any, task: Any, *_: Any) -> None:
        self._window_seconds += time.perf_counter() - self._began
        self._window_batches += 1
        if self._window_batches >= trainer.log_every_n_steps * trainer.accumulate_grad_batches:
            self.flush(trainer, task)

    def on_validation_start(self, trainer: Trainer, task: Any) -> None:
        self.flush(trainer, task)

    def on_train_end(self, trainer: Trainer, task: Any) -> None:
        self.flush(trainer, task)

    def flush(self, trainer: Trainer, task: Any) -> None:
        if not self._window_batches:
            return
        rows = [[1.0, float(self._window_tokens)]]
        for notes in self._notes.values():
            values = torch.stack([value for value, _ in notes]).tolist()
            weights = [weight for _, weight in notes]
            rows.append([sum(v * w for v, w in zip(values, weights, strict=True)), sum(weights)])
        sums = torch.tensor(rows, dtype=torch.float64, device=task.device)
        (_, tokens), *totals = trainer.strategy.reduce(sums, reduce_op="sum").tolist()
        self.latest = {name: total / weight for name, (total, weight) in zip(self._notes, totals, strict=True)}
        self.seconds += self._window_seconds
        self.tokens += int(tokens)
        self.latest |= {"tokens_per_second": tokens / self._window_seconds, "tokens": self.tokens}
        if task.automatic_optimization:
            self.latest["lr"] = trainer.optimizers[0].param_groups[0]["lr"]
        self._start_window()
        task.report("train", self.latest)
        if not math.isfinite(self.latest.get("loss", 0)):
            raise UserError(
                f"The loss is not finite at step {trainer.global_step}; the checkpoints are left as they were. "
                "Lower --model.optimizer.lr, or clip the gradient harder."
            )

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds, "tokens": self.tokens}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.seconds, self.tokens = state["seconds"], state["tokens"]

    def _start_window(self) -> None:
        self._notes: dict[str, list[tuple[Tensor, float]]] = defaultdict(list)
        self._window_tokens, self._window_batches, self._window_seconds = 0, 0, 0.0
