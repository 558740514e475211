"""Runs a trained model over a split, or over the user's input."""

from collections.abc import Sequence
from typing import IO, Any, cast

from nextword.config.options import Option
from nextword.data.example_data import ExampleData
from nextword.data.examples import ExampleBatches
from nextword.diagnostics import inform, warn
from nextword.errors import UserError, require
from nextword.files import file_named
from nextword.runs import folder, results
from nextword.runs.jobs import job
from nextword.runs.model import NO_ANSWERS
from nextword.supervised import Supervised, gathered
from nextword.training.loggers import run_loggers
from nextword.types import Record


def evaluate(command: str, options: Sequence[Option]) -> Record:
    """Run "validate" or "test", and write and return its record."""
    with job(command, options) as cli:
        task = cli.model
        data = cli.datamodule
        path = cli.request.path
        saved = cli.request.saved
        assert path and saved
        split = "test" if command == "test" else "valid"
        trainer = cli.build_trainer()
        output = cli.config.output and file_named(cli.config.output, "--output")
        # The run's log records its training and its test, but no trials with --output.
        logs_to_run = command == "test" and not output and folder.takes_records(path.parent, saved.run_id)
        logging_on = logs_to_run and trainer.is_global_zero and cli.config.trainer.logger is not False
        loggers = run_loggers(path.parent, saved.run_id, cli.config.wandb, None) if logging_on else []
        cli.prepare(split)
        corpus = getattr(data, "standard", None)
        if split == "test" and corpus and not corpus.has_test:
            warn(f"{data.path} has no test split. This is its validation text, which chose the checkpoint.")
        run_split = trainer.test if command == "test" else trainer.validate
        run_split(task, datamodule=data, verbose=False)
        require(task.results, "No batch was scored. Raise the trainer's limit on batches.")

        record = results.describe(task, data, split, cli.resolved, saved)
        record["checkpoint"] = {"name": path.name, "sha256": saved.sha256}
        for logger in loggers:
            figures = {f"test/{name}": value for name, value in task.results.items()}
            logger.log_metrics(figures | {"epoch": saved.epoch}, saved.global_step)
        if trainer.is_global_zero:
            file = output or path.with_name(f"{command}.json")
            results.write(file, record, results.by_line(task.outcome))
            inform(f"Written with its protocol to {file}.")
        return record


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
