"""`fit`, `validate`, `test` and `predict`: LightningCLI, with run folders and self-contained checkpoints."""

import json
import logging
import os
import uuid
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any, cast

import torch
import yaml
from jsonargparse import Namespace
from jsonargparse.typing import PositiveInt
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import Logger

from nextword import machine
from nextword.cli.arguments import Request, gather
from nextword.contracts import Probe
from nextword.data import overlap
from nextword.data.base import Data
from nextword.data.examples import ExampleBatches
from nextword.data.module import TextData
from nextword.errors import UserError, require
from nextword.files import digest
from nextword.runs import checkpoint, folder, results
from nextword.runs.findings import Probing
from nextword.runs.loggers import MetricsFile, WandbMode, finish_wandb, wandb_logger
from nextword.runs.parser import Parser, opening, parse_parts, with_short_names
from nextword.runs.progress import Progress, Samples
from nextword.runs.saver import Saver
from nextword.supervised import Supervised, gathered
from nextword.task import Task

log = logging.getLogger(__name__)

SPLITS = {"fit": ["train", "valid"], "validate": ["valid"], "test": ["test"], "predict": []}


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
            TrainingCLI(command, request, out)
    except MisconfigurationException as error:
        raise UserError(" ".join(str(error).split())) from error
    finally:
        finish_wandb()


class TrainingCLI(LightningCLI):
    model: Task
    datamodule: Data

    def __init__(self, command: str, request: Request, out: IO[str]) -> None:
        self.command, self.request, self.out = command, request, out
        super().__init__(
            Task,
            Data,
            subclass_mode_model=True,
            subclass_mode_data=True,
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            seed_everything_default=1,
            parser_class=Parser,
            parser_kwargs={"prog": "nextword"},
            trainer_defaults={
                "devices": 1,
                "num_sanity_val_steps": 0,
                "enable_model_summary": False,
                "use_distributed_sampler": False,  # the data shards its batches itself
                "inference_mode": False,  # adapters may take gradients
            },
        )

    # Parsing

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        return {
            self.command: LightningCLI.subcommands()[self.command] | {"weights_only", "verbose", "return_predictions"}
        }

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add = parser.add_argument
        add("--run_dir", type=str | None, help="The folder of a new run. By default a new one under runs/.")
        add("--init_from", type=str | None, help="Start a new run from this checkpoint's weights and settings.")
        add("--compile", type=bool, default=False, help="Run the backbone through torch.compile.")
        add("--save_minutes", type=float, default=10.0, help="The longest time between two saves of last.ckpt.")
        add(
            "--save_at_tokens", type=list[PositiveInt], default=[], help="Keep a checkpoint after so many tokens, each."
        )
        add("--wandb", type=WandbMode | None, help="By default WANDB_MODE, or offline.")
        add(
            "--at_test",
            type=dict[str, int | float | bool | str | None],
            default={},
            help="Options for test, and for the commands that use a model.",
        )
        if self.command == "fit":
            add(
                "--probes", type=list[Probe], default=[], help="Analyses to run at each validation. Append with +=NAME."
            )
        elif self.command == "predict":
            add("--input", type=str, default="-", help="What to tag, translate or label. By default standard input.")
            add("--raw", type=bool, default=False, help="Do not guard words such as =SUM(A1) against spreadsheets.")
        else:
            add(
                "--output",
                type=str | None,
                help=f"Where to write the result. By default {self.command}.json beside the checkpoint.",
            )

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = parser.parse_args([self.command, *self.request.arguments])

    def _parse_ckpt_path(self) -> None:
        """Lightning would let the checkpoint beat the command line. `gather` has put it first instead."""

    def before_instantiate_classes(self) -> None:
        self.options = self.config[self.command]
        dumped = yaml.safe_load(self._parser(self.command).dump(self.options, skip_none=False, skip_validation=True))
        self.resolved = with_short_names(
            {k: v for k, v in dumped.items() if k not in ("run_dir", "ckpt_path", "output")}
        )
        data = self.resolved["data"]["init_args"]
        if data["path"] and Path(data["path"]).expanduser().exists():  # so that `test` works from any folder
            data["path"] = str(Path(data["path"]).expanduser().absolute())

        strategy = self.options.trainer.strategy
        if getattr(strategy, "class_path", str(strategy)).endswith("ModelParallelStrategy"):
            settings = getattr(strategy, "init_args", Namespace())
            self.options.trainer.strategy = Namespace(class_path="nextword.runs.strategy.Sharded", init_args=settings)

        request, run_dir = self.request, self.options.run_dir and Path(self.options.run_dir).expanduser()
        if self.command == "fit":
            if self.resolved["at_test"]:  # a mistake in it must not wait until the model is trained
                parse_parts(self.resolved)
            if request.path and not request.resuming:
                self.resolved["init_from"] = str(request.path.absolute())

        swept = os.environ.get("WANDB_SWEEP_ID") and os.environ.get("WANDB_RUN_ID")  # an agent has chosen the id
        self.run_id, self.new_folder = swept or uuid.uuid4().hex[:12], True
        self.folder = run_dir or folder.new_name(request.label, self.run_id)
        if request.saved and request.path:
            home, run_id = request.path.parent, request.saved["run_id"]
            stays = request.resuming and (run_dir or home).resolve() == home.resolve()
            if self.command != "fit" or (stays and folder.resumes_in_place(request.path, run_id)):
                self.run_id, self.new_folder, self.folder = run_id, False, home

    # Building

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except ValueError as error:  # a constructor refuses a setting
            raise UserError(" ".join(str(error).split())) from error

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        options = self._get(self.config_init, "trainer")
        callbacks: list[Callback] = _listed(options["callbacks"])
        if options["enable_progress_bar"] is not False and not any(isinstance(c, ProgressBar) for c in callbacks):
            callbacks.append(Progress())
        settings = [probe.get("init_args", {}) for probe in self.resolved.get("probes", [])]
        self.probing = Probing(self._get(self.config_init, "probes") or [], self.folder / "probes", settings)
        callbacks += [self.probing] if self.probing.probes else []
        if self.command == "fit" and options["enable_checkpointing"] is not False:
            plugins = checkpoint.plugins_in([self.resolved["model"], self.resolved["data"]])
            facts = {"config": self.resolved, "run_id": self.run_id, "plugins": plugins}
            callbacks += [Samples()] if isinstance(self.datamodule, TextData) else []
            callbacks.append(Saver(self.folder, facts, self.options.save_minutes, self.resolved["save_at_tokens"]))
        if options["accelerator"] == "auto" and not torch.cuda.is_available():
            kwargs["accelerator"] = "cpu"  # not Apple's MPS, which has no float64
        trainer = super().instantiate_trainer(callbacks=callbacks, logger=self._loggers(options["logger"]), **kwargs)
        trainer.strategy.checkpoint_io = checkpoint.SafeCheckpointIO()
        return trainer

    def _loggers(self, given: Any) -> list[Logger] | bool:
        if given is False:
            return False
        loggers = _listed(None if given is True else given)
        # The run's own record gets its training and its test, and no trials.
        own_test = self.command == "test" and not self.options.output
        if self.command == "fit" or (own_test and folder.takes_records(self.folder, self.run_id)):
            config = self.resolved if self.command == "fit" else None
            wandb = wandb_logger(self.folder, self.run_id, self.options.wandb, config)
            loggers += [MetricsFile(self.folder), *([wandb] if wandb else [])]
        return loggers or False

    def after_instantiate_classes(self) -> None:
        """Build the model and read the text now, so that a mistake is found before anything is written."""
        task, data, saved = self.model, self.datamodule, self.request.saved
        if self.new_folder and self.trainer.is_global_zero:
            folder.require_unused(self.folder)
        if saved:
            given, stored = self.resolved["data"]["init_args"], saved["config"]["data"]["init_args"]
            for name in data.vocabulary_options:
                fits = given[name] in (stored.get(name), saved["tokenizer"]["kind"])
                require(fits, f"--data.{name} cannot change: the checkpoint's weights belong to its vocabulary.")
            checkpoint.restore(task, saved)
            if self.command != "fit":
                task.on_load_checkpoint(saved)
                data.load_state_dict(saved.get(type(data).__qualname__, {}))
        task.attach(data)
        self.probing.check(task)
        if self.options.compile:
            task.compile_parts()
        for name in SPLITS[self.command]:
            data.split(name)
        if saved and self.command == "fit":  # only now: a new text is to be split, not scored whole
            data.load_state_dict(saved.get(type(data).__qualname__, {}))
        for name in SPLITS[self.command][-1:]:
            if (share := data.seen_in_training(name, self.command == "fit") or 0) >= overlap.NOTABLE:
                log.warning(f"About {share:.0%} of the {name} split is also in the training text, which flatters it.")
        if saved and self.request.resuming:
            self._redistribute(len(saved["processes"]), saved["config"]["data"]["init_args"]["batch_size"])

    def _redistribute(self, before: int, batch_size: int) -> None:
        """Resume on another number of devices with the same global batch, and so at the same place in the data."""
        now, data, rows = self.trainer.world_size, self.datamodule, before * batch_size
        if now == before:
            return
        require(
            rows % now == 0,
            f"This run's batch of {rows} does not divide among {now} devices, so it cannot keep its place in the data. "
            "Use --init_from in place of --ckpt_path to start a new run from these weights.",
        )
        if data.batch_size == batch_size:
            data.batch_size = self.resolved["data"]["init_args"]["batch_size"] = rows // now
        log.warning(
            f"The device count goes from {before} to {now}, with batches of {data.batch_size} on each. The run cannot "
            "keep its random numbers or the state carried into the next batch, so it will not be bit-identical."
        )

    # Running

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
        trainer, examples = self.trainer, list(datamodule.read_input(self.options.input))
        if examples:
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


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] if value else []
