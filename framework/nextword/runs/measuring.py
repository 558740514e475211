"""Runs a trained model over a split, or over the user's input."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, cast

from nextword.config.options import Option, flattened, without
from nextword.data.example_data import ExampleData
from nextword.data.examples import ExampleBatches
from nextword.data.standard import CORPORA
from nextword.diagnostics import inform
from nextword.errors import UserError, require
from nextword.files import earlier_record, file_named, name_for
from nextword.runs import folder, results
from nextword.runs.checkpoint import Checkpoint
from nextword.runs.importing import results_folder
from nextword.runs.jobs import job
from nextword.runs.lightning_cli import NextwordCLI
from nextword.runs.model import NO_ANSWERS
from nextword.supervised import Supervised, gathered
from nextword.training.loggers import run_loggers
from nextword.types import Config, Record

# The options on which the figure of given weights depends.
MEASURING = re.compile(r"model|data\.(?!batch_size)|trainer\.(limit_|precision|fast_dev_run)")


def evaluate(command: str, options: Sequence[Option]) -> Record:
    """Run "validate" or "test", and write and return its record."""
    with job(command, options) as cli:
        task = cli.model
        data = cli.datamodule
        path = cli.request.path
        saved = cli.request.saved
        assert path and saved
        corpus = getattr(data, "standard", None)
        has_test = not corpus or corpus.has_test  # otherwise its validation text is all that is held out
        split = "test" if command == "test" and has_test else "valid"
        trainer = cli.build_trainer()
        output = cli.config.output and file_named(cli.config.output, "--output")
        cli.prepare(split)
        file = output or _default_file(cli, split)
        earlier_record(file, "protocol")
        # The run's log records its training and its own test, but no other trials.
        is_own_test = not output and split == "test" and file == path.with_name("test.json")
        logs_to_run = is_own_test and folder.takes_records(path.parent, saved.run_id)
        logging_on = logs_to_run and trainer.is_global_zero and cli.config.trainer.logger is not False
        loggers = run_loggers(path.parent, saved.run_id, cli.config.wandb, None) if logging_on else []
        run_split = trainer.test if command == "test" else trainer.validate
        run_split(task, datamodule=data, verbose=False)
        require(task.results, "No batch was scored. Raise the trainer's limit on batches.")

        record = results.describe(task, data, split, cli.resolved, saved)
        record["checkpoint"] = {"name": path.name, "sha256": saved.sha256}
        for logger in loggers:
            figures = {f"test/{name}": value for name, value in task.results.items()}
            logger.log_metrics(figures | {"epoch": saved.epoch}, saved.global_step)
        if trainer.is_global_zero:
            results.write(file, record, results.by_line(task.outcome))
            inform(f"The figures of the {split} split are written with their protocol to {file}.")
        return record


def _default_file(cli: NextwordCLI, split: str) -> Path:
    """Return test.json for a run's own test. Other weights, another text or another protocol get their own file."""
    request = cli.request
    assert request.path and request.saved
    data = cli.datamodule
    name = name_for(request.path, request.command)
    file = results_folder(cli.config.ckpt_path, request.path) / f"{name}.json"
    changes = _typed_changes(cli, request.saved.config)
    protocol = without(changes, [f"data.{option}" for option in ("path", *data.file_options)])
    text = data.split(split).fingerprint
    has_its_text = _has_its_text(request.saved)  # without one, the first text that is tested counts as its own
    if protocol != changes or not has_its_text:  # a text that is named may still be the run's own
        earlier = earlier_record(file, "protocol")
        is_own_text = earlier["protocol"]["text"] == text if earlier else not has_its_text or data.is_training_file()
        if not is_own_text:
            name += f"-{Path(data.path or 'built-in').stem}"
            protocol["text"] = text
    if protocol:
        name += "-" + hashlib.sha256(repr(sorted(protocol.items())).encode()).hexdigest()[:8]
    return file.with_name(f"{name}.json")


def _typed_changes(cli: NextwordCLI, stored: Config) -> Config:
    """Return the settings on which a figure depends, and which the user has changed from the run's."""
    stored = stored | {"trainer": {}}
    if cli.request.command == "test":
        stored |= stored.get("at_test") or {}
    resolved = flattened(cli.resolved)
    typed_names = cli.request.user_settings
    changes = {}
    for name in filter(MEASURING.match, folder.changes(stored, cli.resolved)):
        if any(typed.startswith((name, "at_test")) or name.startswith(f"{typed}.") for typed in typed_names):
            changes[name] = resolved.get(name)
    return changes


def _has_its_text(saved: Checkpoint) -> bool:
    """Return whether a run can be tested without --data.path. An import cannot, nor a run whose text has moved."""
    path = saved.data_settings.get("path")
    if not path:
        return "loops" in saved.progress  # it was trained here, on built-in data
    return path in CORPORA or Path(path).exists()


def predict(options: Sequence[Option], out: IO[str]) -> None:
    """Write a supervised model's answer for each example in --input to `out`."""
    with job("predict", options) as cli:
        task = cli.model
        data = cli.datamodule
        path = cli.config.input
        trainer = cli.build_trainer()
        cli.prepare()
        if not (isinstance(task, Supervised) and isinstance(data, ExampleData)):
            raise UserError(NO_ANSWERS)
        require(
            path != "-" or trainer.world_size == 1, "Several devices cannot share standard input. Give --input FILE."
        )
        if examples := list(data.read_input(path)):
            batches = ExampleBatches(data.encoded(examples), data.batch_size, trainer.global_rank, trainer.world_size)
            answers = gathered(cast(Any, trainer.predict(task, batches, return_predictions=True)))
            if trainer.is_global_zero:
                task.write([examples[index] for index in answers], list(answers.values()), out, cli.config.raw)
