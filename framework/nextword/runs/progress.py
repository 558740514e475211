"""What a user sees during a run: a bar with loss and speed, and a line for each validation."""

import sys
import time

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from nextword.evaluation import Results
from nextword.tables import fixed
from nextword.task import Task


class Progress(ProgressBar):
    """Shows bars on a terminal, and prints a line a minute to anything else."""

    evaluation_bar: tqdm

    def __init__(self) -> None:
        super().__init__()
        self.hidden = False
        self.printed_at = time.monotonic()
        self.training_bar: tqdm | None = None

    def disable(self) -> None:
        self.hidden = True

    def enable(self) -> None:
        self.hidden = False

    def print(self, *args: object, **kwargs: object) -> None:
        self.printed_at = time.monotonic()
        if not self.hidden:
            tqdm.write(" ".join(map(str, args)), file=sys.stderr)

    def _bar(self, title: str, total: float, done: int = 0) -> tqdm:
        hidden = self.hidden or not sys.stderr.isatty()
        return tqdm(
            desc=title, total=total, initial=done, unit="batch", leave=False, dynamic_ncols=True, disable=hidden
        )

    def on_train_start(self, trainer: Trainer, task: Task) -> None:
        own = set(task.parameters()) - set(task.auxiliary.parameters())
        if count := sum(parameter.numel() for parameter in own if parameter.requires_grad):
            self.print(f"Parameters: {count:,}. Batches in an epoch: {trainer.num_training_batches:,}.")

    def on_train_batch_end(self, trainer: Trainer, task: Task, outputs: object, batch: object, index: int) -> None:
        if self.training_bar is None:  # not on_train_epoch_start, which a resumed run skips
            self.training_bar = self._bar(f"Epoch {trainer.current_epoch + 1}", trainer.num_training_batches, index)
        self.training_bar.set_postfix_str(_training_figures(task), refresh=False)
        self.training_bar.update()
        if self.training_bar.disable and time.monotonic() - self.printed_at > 60:  # a log file gets a line a minute
            place = f"Epoch {trainer.current_epoch + 1}, batch {index + 1:,} of {trainer.num_training_batches:,}"
            self.print(f"{place}: {_training_figures(task)}")

    def on_train_epoch_end(self, *_: object) -> None:
        if self.training_bar is not None:
            self.training_bar.close()
        self.training_bar = None

    def on_validation_start(self, trainer: Trainer, task: Task) -> None:
        self.evaluation_bar = self._bar("Validating", self.total_val_batches)

    def on_test_start(self, trainer: Trainer, task: Task) -> None:
        self.evaluation_bar = self._bar("Testing", sum(trainer.num_test_batches))

    def on_validation_batch_end(self, *_: object, **__: object) -> None:
        self.evaluation_bar.update()

    on_test_batch_end = on_validation_batch_end

    def on_validation_end(self, trainer: Trainer, task: Task) -> None:
        self.evaluation_bar.close()
        if task.meter.latest:
            place = f"Epoch {trainer.current_epoch + 1}, step {trainer.global_step:,}"
            self.print(f"{place}: {_training_figures(task)}; validation {_validation_figures(task.outcome)}")

    def on_test_end(self, *_: object) -> None:
        self.evaluation_bar.close()


def _training_figures(task: Task) -> str:
    latest = task.meter.latest
    loss = f"loss {latest['loss']:.3f}, " if "loss" in latest else ""
    return f"{loss}{latest['tokens_per_second']:,.0f} tokens/s" if latest else ""


def _validation_figures(results: Results) -> str:
    numbers = results.numbers
    if results.headline:
        return f"{results.headline} {numbers[results.headline]:.2f}, loss {fixed(numbers['nll'], 3)}"
    return f"perplexity {fixed(numbers['perplexity'], 2)}, {fixed(numbers['bits_per_byte'], 3)} bits/byte"
