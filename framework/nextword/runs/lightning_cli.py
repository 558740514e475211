"""The LightningCLI that turns a request into a task, its data and a Trainer. It runs nothing, and writes nothing."""

import re
from argparse import SUPPRESS
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from jsonargparse import Namespace
from jsonargparse.typing import PositiveInt
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.accelerators import MPSAccelerator
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from nextword import advice, registry
from nextword.config.options import amount
from nextword.config.parser import Parser, parse_parts, refusal
from nextword.contracts import Probe
from nextword.data import overlap
from nextword.data.base import Data
from nextword.diagnostics import warn
from nextword.errors import UserError, require, require_not_negative, require_positive
from nextword.machine import NO_MPS, has_bfloat16
from nextword.runs import option_warnings
from nextword.runs.progress import Progress
from nextword.runs.request import Request
from nextword.task import Task
from nextword.training import cluster
from nextword.training.loggers import WandbMode

FOR_FIT: dict[str, tuple[Any, Any, str]] = {
    "--run_dir": (str | None, None, "The folder of a new run. By default a new one under runs/."),
    "--init_from": (str | None, None, "Start a new run from this checkpoint's weights and settings."),
    "--tokens": (int | float | str | None, None, "Train on this many tokens, such as 20M, in place of max_epochs."),
    "--native_bf16": (bool, False, "Train in bf16-mixed if the device has bfloat16. Figures stay in float32."),
    "--save_minutes": (float, 10.0, "The longest time between two saves of last.ckpt."),
    "--save_at_tokens": (list[PositiveInt], [], "Also keep a checkpoint at each of these counts of training tokens."),
    "--probes": (list[Probe], [], "Analyses to run at each validation. Append with +=NAME."),
}
COUNTS = ("accumulate_grad_batches", "check_val_every_n_epoch", "num_nodes")  # which Lightning would divide by
AMOUNTS = ("save_minutes", "trainer.log_every_n_steps", "trainer.gradient_clip_val")
TRAINER = {
    "devices": 1,
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
    "use_distributed_sampler": False,  # the data shards its batches itself
    "inference_mode": False,  # adapters may take gradients
}


class NextwordCLI(LightningCLI):
    """The constructor parses and seeds, and makes the task and its data. `build_trainer` and `prepare` follow."""

    parser: Parser
    model: Task
    datamodule: Data

    def __init__(self, request: Request) -> None:
        self.request = request
        super().__init__(
            Task,
            Data,
            run=False,
            subclass_mode_model=True,
            subclass_mode_data=True,
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            seed_everything_default=1,
            trainer_defaults=TRAINER,
        )

    def init_parser(self, **kwargs: Any) -> Parser:
        parser = Parser(prog=f"nextword {self.request.command}", description=None)
        parser.add_argument("-c", "--config", action="config", help="A file, or a name from `nextword configs`.")
        return parser

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add, command = parser.add_argument, self.request.command
        add("--ckpt_path", type=str | None, help="A checkpoint or a run folder. `fit` resumes it.")
        for flag, (kind, default, text) in FOR_FIT.items():  # the others accept these, since stored configs have them
            add(flag, type=kind, default=default, help=text if command == "fit" else SUPPRESS)
        add("--compile", type=bool, default=False, help="Run the backbone through torch.compile.")
        add("--wandb", type=WandbMode | None, help="By default WANDB_MODE, or offline.")
        at_test = "Options for test, and for the commands that use a model."
        add("--at_test", type=dict[str, int | float | bool | str | None], default={}, help=at_test)
        if command == "predict":
            add("--input", type=str, default="-", help="What to tag, translate or label. By default standard input.")
            add("--raw", type=bool, default=False, help="Do not guard words such as =SUM(A1) against spreadsheets.")
        elif command != "fit":
            add("--output", type=str | None, help=f"The result's file. By default {command}.json by the checkpoint.")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = config = parser.parse_args([*self.request.base, *self.request.own])
        seed = config.seed_everything
        require(0 <= seed < 2**32, f"--seed_everything must be from 0 to {2**32 - 1}, not {seed}.")
        require_not_negative(**{f"--{name}": config[name] for name in AMOUNTS})
        clock = config.trainer.max_time
        require(
            not isinstance(clock, str) or re.fullmatch(r"\s*\d+(:\d+){3}\s*", clock),
            f"--trainer.max_time is days:hours:minutes:seconds, such as 00:01:30:00, not {clock}.",
        )
        require_positive(**{f"--trainer.{name}": config.trainer[name] for name in COUNTS})

    def instantiate_classes(self) -> None:
        request = self.request
        self.resolved = {
            k: v for k, v in self.parser.resolved(self.config).items() if k not in ("run_dir", "ckpt_path", "output")
        }
        data = self.resolved["data"]["init_args"]
        if data["path"] and Path(data["path"]).expanduser().exists():  # so that `test` works from any folder
            data["path"] = str(Path(data["path"]).expanduser().absolute())
        if request.command == "fit":
            if self.resolved["at_test"]:  # a mistake in it must not wait until the model is trained
                parse_parts(self.resolved)
            if request.path and not request.resuming:
                self.resolved["init_from"] = str(request.path.absolute())

        strategy = self.config.trainer.strategy
        if getattr(strategy, "class_path", str(strategy)).endswith("ModelParallelStrategy"):
            settings = getattr(strategy, "init_args", Namespace())
            self.config.trainer.strategy = Namespace(
                class_path="nextword.training.strategy.Sharded", init_args=settings
            )
        self.config_init = self.parser.instantiate(self.config)
        self.model, self.datamodule = self.config_init.model, self.config_init.data
        if request.command == "fit" and self.config.tokens is not None:
            self._settle_length(amount("--tokens", self.config.tokens))

    def _settle_length(self, tokens: int) -> None:
        """Of --tokens and max_epochs, the one that was given later says how long the run is."""
        layers = [layer for layer in self.request.layers if layer.settings.keys() & {"tokens", "trainer.max_epochs"}]
        if not self.model.automatic_optimization:
            loser, reason = "tokens", f"{type(self.model).__name__} reads its text once"
        elif "tokens" in layers[-1].settings:
            loser, reason = "trainer.max_epochs", "--tokens says how long the run is"
            self.resolved["trainer"]["max_epochs"] = self.config_init.trainer.max_epochs = -1
        else:
            loser, reason = "tokens", "--trainer.max_epochs comes later"
        self.resolved["tokens"] = None if loser == "tokens" else tokens
        option_warnings.warn_unused(
            (name for layer in layers if layer.typed and not layer.whole for name in layer.settings), {loser: reason}
        )

    def build_trainer(self, callbacks: Sequence[Callback] = (), loggers: Sequence[Logger] = ()) -> Trainer:
        """With these after the user's own callbacks and loggers."""
        options = self.config_init.trainer
        given: list[Callback] = listed(options.callbacks)
        if options.enable_progress_bar is not False and not any(isinstance(each, ProgressBar) for each in given):
            given.append(Progress())
        logger = options.logger is not False and [*listed(options.logger), *loggers]
        on_cpu = options.accelerator == "auto" and not torch.cuda.is_available()  # not Apple's MPS: it has no float64
        alone = options.devices in (1, "1") and options.num_nodes == 1 and options.strategy == "auto"
        precision = options.precision
        if precision is None and self.config.native_bf16 and self.request.command == "fit":
            device = torch.device("cpu" if on_cpu or options.accelerator == "cpu" else "cuda")
            precision = "bf16-mixed" if has_bfloat16(device) else None
        try:
            self.trainer = self.instantiate_trainer(
                plugins=cluster.environments(listed(options.plugins), alone),
                callbacks=[*given, *callbacks],
                logger=logger or False,
                precision=precision,
                accelerator="cpu" if on_cpu else options.accelerator,
            )
        except ValueError as error:
            raise refusal(error) from error
        except TypeError as error:
            if "`devices`" not in str(error):
                raise
            raise UserError(f"--trainer.devices cannot be {options.devices} here: {error}") from error
        # Left to itself, Lightning would load any hpc_ckpt_N.ckpt that lies about under SLURM.
        self.trainer._checkpoint_connector._parse_ckpt_path = lambda _, path, *__, **___: path  # type: ignore
        rank_zero_only.rank = self.trainer.global_rank  # type: ignore[attr-defined]
        self._remark()
        require(not isinstance(self.trainer.accelerator, MPSAccelerator), NO_MPS)
        return self.trainer

    def _remark(self) -> None:
        request = self.request
        idle = option_warnings.idle_options(request, self.resolved)
        idle |= {f"data.{name}": why for name, why in self.datamodule.idle_options(request.command).items()}
        idle |= self.model.idle_options(request.command)
        option_warnings.warn_unused((name for layer in request.layers if layer.typed for name in layer.settings), idle)
        option_warnings.warn_overruled(request, self.resolved)
        if request.command == "fit":
            option_warnings.warn_inherited(request, self.resolved)
        for change in registry.changes(request.saved.sources if request.saved else {}):
            warn(f"{change}.")

    def prepare(self, *splits: str) -> None:
        """Build the model and read these splits now, so that a mistake is found before anything is written."""
        task, data, saved = self.model, self.datamodule, self.request.saved
        fitting = self.request.command == "fit"
        if saved:
            for name in data.vocabulary_options:
                given, stored = self.resolved["data"]["init_args"][name], saved.data_settings.get(name)
                fits = f"data.{name}" not in self.request.named or given in (stored, saved.tokenizer["kind"])
                require(fits, f"--data.{name} cannot change: the checkpoint's weights belong to its vocabulary.")
            saved.restore(task)
            if not fitting:
                saved.restore_data_state(data)
        task.attach(data)
        if self.config.compile:
            task.compile_parts()
        for name in splits:
            data.split(name)
        if saved and fitting:  # only now: a new text is to be split, not scored whole
            saved.restore_data_state(data)
        for name in splits[-1:]:
            if (share := data.seen_in_training(name, fitting) or 0) >= overlap.NOTABLE:
                warn(f"About {share:.0%} of the {name} split is also in the training text, which flatters it.")
            advice.review(task, data, name, fitting, inherited=bool(saved) and not self.request.resuming)


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if isinstance(value, bool | None) else [value]
