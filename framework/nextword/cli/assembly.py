"""The LightningCLI that turns a request into a Trainer, a task and its data, with a run folder to write to."""

import logging
import os
import uuid
from argparse import SUPPRESS
from pathlib import Path
from typing import IO, Any

import torch
import yaml
from jsonargparse import Namespace
from jsonargparse.typing import PositiveInt
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import Logger

from nextword.cli.arguments import Request
from nextword.config.parser import Parser, parse_parts, refusal, with_short_names
from nextword.contracts import Probe
from nextword.data import overlap
from nextword.data.base import Data
from nextword.errors import require
from nextword.runs import checkpoint, folder
from nextword.runs.findings import Probing, Samples
from nextword.task import Task
from nextword.training.loggers import MetricsFile, WandbMode, wandb_logger
from nextword.training.progress import Progress
from nextword.training.saver import Saver

log = logging.getLogger(__name__)

SPLITS = {"fit": ["train", "valid"], "validate": ["valid"], "test": ["test"], "predict": []}
FOR_FIT: dict[str, tuple[Any, Any, str]] = {
    "--run_dir": (str | None, None, "The folder of a new run. By default a new one under runs/."),
    "--init_from": (str | None, None, "Start a new run from this checkpoint's weights and settings."),
    "--save_minutes": (float, 10.0, "The longest time between two saves of last.ckpt."),
    "--save_at_tokens": (list[PositiveInt], [], "Also keep a checkpoint at each of these counts of training tokens."),
    "--probes": (list[Probe], [], "Analyses to run at each validation. Append with +=NAME."),
}


class Assembly(LightningCLI):
    """Its hooks run from top to bottom, and then the method that has the command's name."""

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
        for flag, (kind, default, text) in FOR_FIT.items():  # the others accept these, since stored configs have them
            add(flag, type=kind, default=default, help=text if self.command == "fit" else SUPPRESS)
        add("--compile", type=bool, default=False, help="Run the backbone through torch.compile.")
        add("--wandb", type=WandbMode | None, help="By default WANDB_MODE, or offline.")
        add(
            "--at_test",
            type=dict[str, int | float | bool | str | None],
            default={},
            help="Options for test, and for the commands that use a model.",
        )
        if self.command == "predict":
            parser.description = "Give --ckpt_path and --input. `--model.help NAME` lists options such as n_best."
            add("--input", type=str, default="-", help="What to tag, translate or label. By default standard input.")
            add("--raw", type=bool, default=False, help="Do not guard words such as =SUM(A1) against spreadsheets.")
        elif self.command != "fit":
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
            self.options.trainer.strategy = Namespace(
                class_path="nextword.training.strategy.Sharded", init_args=settings
            )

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
            raise refusal(error) from error

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        options = self._get(self.config_init, "trainer")
        callbacks: list[Callback] = _listed(options["callbacks"])
        if options["enable_progress_bar"] is not False and not any(isinstance(c, ProgressBar) for c in callbacks):
            callbacks.append(Progress())
        settings = [probe.get("init_args", {}) for probe in self.resolved.get("probes", [])]
        probes = self._get(self.config_init, "probes") if self.command == "fit" else []
        self.probing = Probing(probes, self.folder / "probes", settings)
        callbacks += [self.probing] if self.probing.probes else []
        if self.command == "fit" and options["enable_checkpointing"] is not False:
            plugins = checkpoint.plugins_in([self.resolved["model"], self.resolved["data"]])
            facts = {"config": self.resolved, "run_id": self.run_id, "plugins": plugins}
            callbacks += [Samples()] if "text" in self.model.offers else []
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


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] if value else []
