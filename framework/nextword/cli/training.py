"""`fit`, `validate`, `test` and `predict`: the commands that run a Trainer."""

import json
import logging
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any, cast

from lightning.fabric.utilities.exceptions import MisconfigurationException

from nextword import machine
from nextword.cli.arguments import gather
from nextword.cli.assembly import Assembly
from nextword.config.parser import opening
from nextword.data.base import Data
from nextword.data.examples import ExampleBatches
from nextword.errors import UserError, require
from nextword.files import digest
from nextword.runs import folder, results
from nextword.supervised import Supervised, gathered
from nextword.task import Task
from nextword.training.loggers import MetricsFile, finish_wandb

log = logging.getLogger(__name__)


def run(command: str, arguments: list[str], out: IO[str]) -> None:
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    logging.getLogger("lightning.fabric").setLevel(logging.WARNING)
    warnings.filterwarnings(
        "ignore", ".*(smaller than the logging interval|LeafSpec|in eval mode at the start|will run with no optimizer)"
    )
    machine.tune()
    if command == "fit":
        machine.allow_tf32()
    request = gather(command, arguments)
    try:
        with opening(request.saved["config"], request.own) if request.saved else nullcontext():
            Commands(command, request, out)
    except MisconfigurationException as error:
        raise UserError(" ".join(str(error).split())) from error
    finally:
        finish_wandb()


class Commands(Assembly):
    def fit(self, model: Task, datamodule: Data, **_: Any) -> None:
        with folder.locked(self.folder) if self.trainer.is_global_zero else nullcontext():
            self._fit(model, datamodule)

    def _fit(self, model: Task, datamodule: Data) -> None:
        trainer, saved = self.trainer, self.request.saved
        if trainer.is_global_zero:
            if self.new_folder:
                folder.require_empty(self.folder)  # again, now that no other run can come between
            folder.write_config(self.folder, self.run_id, self.resolved)
        if saved and self.request.path and self.request.resuming and trainer.is_global_zero:
            MetricsFile(self.folder).rewind(saved["global_step"])
            if self.new_folder:
                folder.inherit_best(self.folder, self.request.path, saved)
        tokens = len(datamodule.split("train"))
        log.info(f"Training in {self.folder} on {tokens:,} targets, with a vocabulary of {len(model.tokenizer):,}.")
        try:
            resumed = self.request.path if self.request.resuming else None
            trainer.fit(model, datamodule=datamodule, ckpt_path=resumed, weights_only=True)
        except Exception as error:
            if self.new_folder and trainer.is_global_zero and not trainer.global_step:
                folder.discard(self.folder)
            elif saved and not self.new_folder and trainer.is_global_zero and not model.meter.latest:
                folder.write_config(self.folder, self.run_id, saved["config"])
            if isinstance(error, ValueError) and trainer.fit_loop.epoch_loop.total_batch_idx < 0:
                raise UserError(" ".join(str(error).split())) from error  # the optimizer or the loop refuses a setting
            raise
        if saved and self.request.resuming and not model.meter.latest:
            log.warning(
                "This run had already finished. To train on, raise --trainer.max_epochs or --trainer.max_steps."
            )
        if trainer.is_global_zero:
            print(self.folder, file=self.out)

    def validate(self, model: Task, datamodule: Data, **_: Any) -> None:
        self.trainer.validate(model, datamodule=datamodule, verbose=False)
        self._record("valid")

    def test(self, model: Task, datamodule: Data, **_: Any) -> None:
        self.trainer.test(model, datamodule=datamodule, verbose=False)
        self._record("test")

    def predict(self, model: Task, datamodule: Any, **_: Any) -> None:
        if not isinstance(model, Supervised):
            raise UserError("predict tags, translates or labels. For a language model, use `score` or `generate`.")
        trainer, path = self.trainer, self.options.input
        require(
            path != "-" or trainer.world_size == 1, "Several devices cannot share standard input. Give --input FILE."
        )
        if examples := list(datamodule.read_input(path)):
            rows = datamodule.batch_size, trainer.global_rank, trainer.world_size
            batches = ExampleBatches(datamodule.encoded(examples), *rows)
            answers = gathered(cast(Any, trainer.predict(model, batches, return_predictions=True)))
            if trainer.is_global_zero:
                model.write([examples[index] for index in answers], list(answers.values()), self.out, self.options.raw)

    def _record(self, split: str) -> None:
        require(self.model.results, "No batch was scored. Raise the trainer's limit on batches.")
        if self.trainer.is_global_zero and self.request.saved and self.request.path:
            record = results.describe(self.model, self.datamodule, split, self.resolved, self.request.saved)
            record["checkpoint"] = {"name": self.request.path.name, "sha256": digest(self.request.path)}
            print(json.dumps({name: record[name] for name in self.model.results}, indent=2), file=self.out)
            path = Path(self.options.output or self.folder / f"{self.command}.json")
            results.write(path, record, self.model.outcome.lines.numpy())
            log.info(f"Written with its protocol to {path}.")
