"""What a user sees during a run: a bar with loss and speed, and a line for each validation."""

import sys
import time
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from nextword.evaluation import Results
from nextword.tables import fixed
from nextword.task import Task


class Progress(ProgressBar):
    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.printed_at = False, time.monotonic()
        self.training: Any = None
        self.evaluation: Any = None

    def disable(self) -> None:
        self.hidden = True

    def enable(self) -> None:
        self.hidden = False

    def print(self, *args: Any, **kwargs: Any) -> None:
        self.printed_at = time.monotonic()
        if not self.hidden:
            tqdm.write(" ".join(map(str, args)), file=sys.stderr)

    def _bar(self, title: str, total: float, done: int = 0) -> Any:
        hidden = self.hidden or not sys.stderr.isatty()
        return tqdm(
            desc=title, total=total, initial=done, unit="batch", leave=False, dynamic_ncols=True, disable=hidden
        )

    def on_train_start(self, trainer: Trainer, task: Task) -> None:
        if count := sum(parameter.numel() for parameter in task.parameters() if parameter.requires_grad):
            self.print(f"Parameters: {count:,}. Batches in an epoch: {trainer.num_training_batches:,}.")

    def on_train_batch_end(self, trainer: Trainer, task: Task, outputs: Any, batch: Any, index: int) -> None:
        if self.training is None:  # not on_train_epoch_start, which a resumed run skips
            self.training = self._bar(f"Epoch {trainer.current_epoch + 1}", trainer.num_training_batches, index)
        self.training.set_postfix_str(_training_figures(task), refresh=False)
        self.training.update()
        if self.training.disable and time.monotonic() - self.printed_at > 60:  # a log file gets a line a minute
            place = f"Epoch {trainer.current_epoch + 1}, batch {index + 1:,} of {trainer.num_training_batches:,}"
            self.print(f"{place}: {_training_figures(task)}")

    def on_train_epoch_end(self, *_: Any) -> None:
        if self.training is not None:
            self.training.close()
        self.training = None

    def on_validation_start(self, trainer: Trainer, task: Task) -> None:
        self.evaluation = self._bar("Validating", self.total_val_batches)

    def on_test_start(self, trainer: Trainer, task: Task) -> None:
        self.evaluation = self._bar("Testing", sum(trainer.num_test_batches))

    def on_validation_batch_end(self, *_: Any, **__: Any) -> None:
        self.evaluation.update()

    def on_test_batch_end(self, *_: Any, **__: Any) -> None:
        self.evaluation.update()

    def on_validation_end(self, trainer: Trainer, task: Task) -> None:
        self.evaluation.close()
        if task.meter.latest:
            place = f"Epoch {trainer.current_epoch + 1}, step {trainer.global_step:,}"
            self.print(f"{place}: {_training_figures(task)}; validation {_validation_figures(task.outcome)}")

    def on_test_end(self, *_: Any) -> None:
        self.evaluation.close()


def _training_figures(task: Task) -> str:
    latest = task.meter.latest
    loss = f"loss {latest['loss']:.3f}, " if "loss" in latest else ""
    return f"{loss}{latest['tokens_per_second']:,.0f} tokens/s" if latest else ""


def _validation_figures(results: Results) -> str:
    numbers = results.numbers
    if results.headline:
        return f"{results.headline} {numbers[results.headline]:.2f}, loss {fixed(numbers['nll'], 3)}"
    return f"perplexity {fixed(numbers['perplexity'], 2)}, {fixed(numbers['bits_per_byte'], 3)} bits/byte"
