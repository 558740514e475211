"""Runs a trained model over a split, or over a file of its user's."""

import logging
from collections.abc import Sequence
from typing import IO, Any, cast

from nextword.config.options import Option
from nextword.data.example_data import ExampleData
from nextword.data.examples import ExampleBatches
from nextword.diagnostics import warn
from nextword.errors import UserError, require
from nextword.files import file_named
from nextword.runs import folder, results
from nextword.runs.jobs import job
from nextword.runs.model import NO_ANSWERS
from nextword.supervised import Supervised, gathered
from nextword.training.loggers import run_loggers

log = logging.getLogger(__name__)


def evaluate(command: str, options: Sequence[Option]) -> dict[str, Any]:
    """Run "validate" or "test", write its record, and return that."""
    with job(command, options) as parts:
        task, data, path, saved = parts.model, parts.datamodule, parts.request.path, parts.request.saved
        assert path and saved
        split, trainer = "test" if command == "test" else "valid", parts.build_trainer()
        output = parts.config.output and file_named(parts.config.output, "--output")
        # The run's own log gets its training and its test, and no trials.
        own = command == "test" and not output and folder.takes_records(path.parent, saved.run_id)
        logging_on = own and trainer.is_global_zero and parts.config.trainer.logger is not False
        loggers = run_loggers(path.parent, saved.run_id, parts.config.wandb, None) if logging_on else []
        parts.prepare(split)
        if split == "test" and (corpus := getattr(data, "standard", None)) and not corpus.has_test:
            warn(f"{data.path} has no test split. This is its validation text, which chose the checkpoint.")
        (trainer.test if command == "test" else trainer.validate)(task, datamodule=data, verbose=False)
        require(task.results, "No batch was scored. Raise the trainer's limit on batches.")

        record = results.describe(task, data, split, parts.resolved, saved)
        record["checkpoint"] = {"name": path.name, "sha256": saved.sha256}
        for logger in loggers:
            figures = {f"test/{name}": value for name, value in task.results.items()}
            logger.log_metrics(figures | {"epoch": saved.epoch}, saved.global_step)
        if trainer.is_global_zero:
            file = output or path.with_name(f"{command}.json")
            results.write(file, record, results.by_line(task.outcome))
            log.info(f"Written with its protocol to {file}.")
        return record


def predict(options: Sequence[Option], out: IO[str]) -> None:
    with job("predict", options) as parts:
        task, data, path, trainer = parts.model, parts.datamodule, parts.config.input, parts.build_trainer()
        parts.prepare()
        if not (isinstance(task, Supervised) and isinstance(data, ExampleData)):
            raise UserError(NO_ANSWERS)
        require(
            path != "-" or trainer.world_size == 1, "Several devices cannot share standard input. Give --input FILE."
        )
        if examples := list(data.read_input(path)):
            batches = ExampleBatches(data.encoded(examples), data.batch_size, trainer.global_rank, trainer.world_size)
            answers = gathered(cast(Any, trainer.predict(task, batches, return_predictions=True)))
            if trainer.is_global_zero:
                task.write([examples[index] for index in answers], list(answers.values()), out, parts.config.raw)
