"""`fit --minutes N`: times a few steps of a throwaway run, and turns the time into `--tokens`.

A schedule that followed the clock would give other weights each time. A budget of tokens is stored in the run's
config, so the run can be resumed and repeated exactly.
"""

import json
import math
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from nextword import Batch, Task, UserError, diagnostics
from nextword.config.options import Option, options_of
from nextword.data.tokenizers import short_hash
from nextword.errors import require
from nextword.files import replacing
from nextword.runs.fitting import Fitting
from nextword.runs.jobs import job
from nextword.runs.request import NO_LENGTH, gather

RECORD = "minutes.json"
WARM_UP = 2  # updates that are not timed, since they allocate and compile
LEAST_UPDATES = 3  # that are timed
TRIAL_SHARE = 0.03  # of the time, and at most:
LONGEST_TRIAL = 20  # seconds
VALIDATION_BATCHES = 4  # that are timed


def minutes(options: Sequence[Option]) -> list[Option]:
    """Train for about this many minutes. It returns the options with --tokens in place of --minutes."""
    began = time.monotonic()
    value = [option.value for option in options if option.name == "minutes"][-1]
    others = [option for option in options if option.name != "minutes"]
    if any("help" in option.name or option.name == "print_config" for option in others):
        return others
    seconds = _seconds(value)
    request = gather("fit", others)
    require(not request.resuming, "--minutes is for a new run. To train this one further, raise --tokens.")
    for name in [*NO_LENGTH, "trainer.max_time"]:
        require(all(option.name != name for option in others), f"Give either --minutes or --{name}.")
    lengths = options_of({name: value for name, value in NO_LENGTH.items() if name in request.typed})  # a config's
    others += [option for option in lengths if option.name != "tokens"]

    # The same command must give the same budget again, or it could not resume its run.
    run_dir = request.user_settings.get("run_dir")
    record = Path(str(run_dir)).expanduser() / RECORD
    command = short_hash([seconds, request.user_arguments])
    with suppress(OSError, ValueError, KeyError):
        if run_dir and (stored := json.loads(record.read_bytes()))["command"] == command:
            return others + options_of({"tokens": stored["tokens"]})

    with diagnostics.new_job():
        tokens = _budget(others, seconds, began)
    if run_dir and not record.with_name("config.yaml").exists():
        with replacing(record) as file:
            file.write(json.dumps({"minutes": seconds / 60, "tokens": tokens, "command": command}).encode())
    return others + options_of({"tokens": tokens})


def _seconds(value: str | None) -> float:
    with suppress(TypeError, ValueError):
        if 0 < float(value or "") < math.inf:
            return 60 * float(value or "")
    raise UserError(f"--minutes takes a positive number, such as 10 or 0.5, not {value}.")


def _budget(options: list[Option], seconds: float, began: float) -> int:
    """Return the tokens that fit into what is left of the time, with their validations and saves."""
    timer = Timer(min(TRIAL_SHARE * seconds, LONGEST_TRIAL))
    with tempfile.TemporaryDirectory() as folder, _quietly():
        trial: dict[str, object] = {"run_dir": folder, "trainer.max_epochs": 10**6, "save_at_tokens": []}
        trial["save_at_words"] = []
        trial |= {"wandb": "disabled", "trainer.logger": False, "trainer.enable_progress_bar": False}
        started = time.monotonic()
        _train(options + options_of(trial), timer)
    set_up = min(timer.training_began - started, LONGEST_TRIAL)  # the text is in the cache by now
    left = seconds - (time.monotonic() - began) - set_up - timer.validation_seconds
    per_token = timer.seconds / timer.tokens + timer.validation_seconds / timer.tokens_per_validation
    tokens = int(float(f"{left / per_token:.3g}"))
    require(tokens > 0, f"--minutes {seconds / 60:g} leaves no time to train, after setting up and validating.")
    epochs = tokens / timer.epoch_tokens
    diagnostics.inform(
        f"--minutes {seconds / 60:g} is --tokens {tokens} on this machine, or {epochs:.3g} epochs. "
        "Give that option to repeat the run exactly."
    )
    return tokens


def _train(options: list[Option], timer: "Timer") -> None:
    with job("fit", options) as cli:
        name = type(cli.model).__name__
        require(cli.model.automatic_optimization, f"--minutes can have no effect: {name} takes no steps of its own.")
        cli.config_init.trainer.callbacks = [timer]  # the user's own could write or stop
        fitting = Fitting(cli, reuse=False)
        fitting.prepare()
        require(cli.trainer.world_size == 1, "--minutes times one device. For several, give --tokens.")
        fitting.open_folder()
        fitting.run()
        timer.validation_ended()


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide the trial's messages, since the real run repeats them."""
    was_disabled = diagnostics.log.disabled
    diagnostics.log.disabled = True
    try:
        yield
    finally:
        diagnostics.log.disabled = was_disabled


class Timer(Callback):
    """Times some updates, and then a part of one validation with all that follows it, such as samples and saves."""

    def __init__(self, duration: float) -> None:
        self.duration = duration
        self.seconds = 0.0  # in the timed batches
        self.tokens = 0  # of those
        self.validation_seconds = 0.0
        self.training_began = self.step_began = self.last_step_ended = 0.0
        self.epoch_tokens = self.tokens_per_validation = 1.0
        self.validation_batches = 0  # in a whole validation
        self.validation_times: list[float] = []  # at which each batch of the last validation ended

    def on_train_start(self, trainer: Any, task: Any) -> None:
        self.training_began = time.monotonic()
        plan = trainer.train_dataloader.batches.plan(0)[: int(trainer.num_training_batches)]
        self.epoch_tokens = sum(entry.size for entry in plan)
        batches_between = (trainer.val_check_batch or math.inf) * (trainer.check_val_every_n_epoch or 1)
        self.tokens_per_validation = self.epoch_tokens * batches_between / len(plan)
        self.validation_batches = int(sum(trainer.num_val_batches))
        trainer.fit_loop.epoch_loop.val_loop._max_batches = [min(self.validation_batches, VALIDATION_BATCHES)]

    def on_train_batch_start(self, *_: object) -> None:
        self.step_began = time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, task: Task, output: Any, batch: Batch, index: int) -> None:  # type: ignore[override]
        if output:
            output["loss"].item()  # waits for the device
        self.last_step_ended = time.monotonic()
        self.validation_times = []
        if trainer.global_step > WARM_UP:
            self.seconds += self.last_step_ended - self.step_began
            self.tokens += batch.size
        if self.seconds > self.duration and trainer.global_step >= WARM_UP + LEAST_UPDATES:
            trainer.should_stop = True

    def on_validation_batch_end(self, *_: object, **__: object) -> None:
        self.validation_times.append(time.monotonic())

    def validation_ended(self) -> None:
        self.validation_seconds = time.monotonic() - self.last_step_ended
        if (timed := len(self.validation_times)) > 1:
            per_batch = (self.validation_times[-1] - self.validation_times[0]) / (timed - 1)
            self.validation_seconds += per_batch * (self.validation_batches - timed)
