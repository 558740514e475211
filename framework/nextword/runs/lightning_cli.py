"""The LightningCLI that turns a request into a task, its data and a Trainer. It runs nothing, and writes nothing."""

import re
from argparse import SUPPRESS
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from jsonargparse import Namespace
from jsonargparse.typing import PositiveInt
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from nextword import advice
from nextword.config import segments
from nextword.config.options import amount, flattened, without
from nextword.config.parser import Parser, as_arguments, parse_parts, refusal
from nextword.contracts import Probe
from nextword.data import overlap
from nextword.data.base import Data
from nextword.diagnostics import warn
from nextword.errors import UserError, require, require_not_negative, require_positive
from nextword.machine import has_bfloat16
from nextword.runs import idle
from nextword.runs.checkpoint import Checkpoint
from nextword.runs.importing import locate
from nextword.runs.progress import Progress
from nextword.runs.request import Request
from nextword.task import Task
from nextword.training import cluster
from nextword.training.groups import idle_groups
from nextword.training.loggers import WandbMode
from nextword.types import Config

FIT_OPTIONS: dict[str, tuple[object, object, str]] = {  # type, default and help
    "--run_dir": (str | None, None, "The folder of a new run. By default a new one under runs/."),
    "--init_from": (str | None, None, "Start a new run from this checkpoint's weights, model and data settings."),
    "--tokens": (int | float | str | None, None, "Train on this many tokens, such as 20M, in place of max_epochs."),
    "--native_bf16": (bool, False, "Train in bf16-mixed if the device has bfloat16. Figures stay in float32."),
    "--save_minutes": (float, 10.0, "The longest time between two saves of last.ckpt."),
    "--save_at_tokens": (list[PositiveInt], [], "Also keep a checkpoint at each of these counts of training tokens."),
    "--save_at_words": (list[PositiveInt | str] | None, None, "The same in words, as BabyLM counts: [1M, 2M]."),
    "--probes": (list[Probe], [], "Analyses to run at each validation. Append with +=NAME."),
}
POSITIVE_TRAINER_OPTIONS = (
    "accumulate_grad_batches",
    "check_val_every_n_epoch",
    "num_nodes",
)  # Lightning divides by these
NON_NEGATIVE_OPTIONS = ("save_minutes", "trainer.log_every_n_steps", "trainer.gradient_clip_val")
TRAINER_DEFAULTS = {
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
        self.fitting = request.command == "fit"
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
            trainer_defaults=TRAINER_DEFAULTS,
        )

    def init_parser(self, **kwargs: Any) -> Parser:
        parser = Parser(prog=f"nextword {self.request.command}", description=None)
        parser.add_argument("-c", "--config", action="config", help="A file, or a name from `nextword configs`.")
        return parser

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add = parser.add_argument
        command = self.request.command
        add("--ckpt_path", type=str | None, help="A checkpoint or a run folder. `fit` resumes it.")
        # The other commands accept these without listing them, since stored configs have them.
        for flag, (kind, default, text) in FIT_OPTIONS.items():
            add(flag, type=kind, default=default, help=text if command == "fit" else SUPPRESS)
        add("--compile", type=bool, default=False, help="Run the backbone through torch.compile.")
        add("--wandb", type=WandbMode | None, help="By default WANDB_MODE, or offline.")
        add(
            "--at_test",
            type=dict[str, int | float | bool | str | None],
            default={},
            help="Options for test, and for the commands that use a model.",
        )
        if command == "predict":
            add("--input", type=str, default="-", help="What to tag, translate or label. By default standard input.")
            add("--raw", type=bool, default=False, help="Do not guard words such as =SUM(A1) against spreadsheets.")
        elif command != "fit":
            add("--output", type=str | None, help=f"The result's file. By default {command}.json by the checkpoint.")

    def parse_arguments(self, parser: LightningArgumentParser, args: object) -> None:
        self.config = config = parser.parse_args([layer.argument for layer in self.request.layers])
        seed = config.seed_everything
        require(0 <= seed < 2**32, f"--seed_everything must be from 0 to {2**32 - 1}, not {seed}.")
        require_not_negative(**{f"--{name}": config[name] for name in NON_NEGATIVE_OPTIONS})
        max_time = config.trainer.max_time
        require(
            not isinstance(max_time, str) or re.fullmatch(r"\s*\d+(:\d+){3}\s*", max_time),
            f"--trainer.max_time is days:hours:minutes:seconds, such as 00:01:30:00, not {max_time}.",
        )
        require_positive(**{f"--trainer.{name}": config.trainer[name] for name in POSITIVE_TRAINER_OPTIONS})

    def instantiate_classes(self) -> None:
        """Record every setting in `resolved`, and make the task and its data."""
        request = self.request
        self.resolved = without(self._resolve(), ["run_dir", "ckpt_path", "output"])
        idle.refuse_lost(request, self.resolved)
        data = self.resolved["data"]["init_args"]
        path = Path(data["path"] or "").expanduser()
        if data["path"] and path.exists():
            data["path"] = str(path.absolute())  # so that `test` works from any folder
        if self.fitting and self.resolved["at_test"]:
            parse_parts(self.resolved)  # report a mistake in at_test now, and not after training
        if self.fitting and request.path and not request.resuming:
            self.resolved["init_from"] = str(request.path.absolute())
        elif request.resuming and request.typed.get("init_from"):
            self.resolved["init_from"] = str(locate(self.config.init_from).absolute())

        strategy = self.config.trainer.strategy
        if getattr(strategy, "class_path", str(strategy)).endswith("ModelParallelStrategy"):
            self.config.trainer.strategy = Namespace(
                class_path="nextword.training.strategy.Sharded", init_args=getattr(strategy, "init_args", Namespace())
            )
        self.config_init = self.parser.instantiate(self.config)
        self.model = self.config_init.model
        self.datamodule = self.config_init.data
        if self.fitting:
            data |= self.model.choose_data_options(self.datamodule)
        if request.saved:
            self._keep_vocabulary(request.saved)
        if words := self.config.save_at_words:
            self.resolved["save_at_words"] = [amount("--save_at_words", count) for count in words]
        if self.config.tokens is not None:
            self.resolved["tokens"] = amount("--tokens", self.config.tokens)
            if self.fitting:
                self._choose_run_length()

    def _resolve(self) -> Config:
        """Return every setting as plain data, after settling those that depend on the length of a segment."""
        config = self.parser.resolved(self.config)
        model = deepcopy(config["model"])
        segments.settle(model, config["data"]["init_args"].get("segment"))
        if model == config["model"]:
            return config
        self.config = self.parser.parse_args(as_arguments([{"model": model}]), namespace=self.config)
        return self.parser.resolved(self.config)

    def _keep_vocabulary(self, saved: Checkpoint) -> None:
        """Accept a typed option of the vocabulary only if it describes the checkpoint's, and record the stored form."""
        data = self.datamodule
        settings = self.resolved["data"]["init_args"]
        for name in data.vocabulary_options:
            value = settings[name]
            stored = saved.data_settings.get(name)
            if f"data.{name}" in self.request.typed and value not in (stored, saved.tokenizer["kind"]):
                # Null left the choice to the tokenizer, so see whether this value gives what it chose.
                relearned = stored is None and type(data)(**saved.data_settings | {name: value}).tokenizer.tokens
                require(
                    relearned == saved.vocabulary,
                    f"--data.{name} cannot change: the checkpoint's weights belong to its vocabulary.",
                )
            settings[name] = saved.data_settings.get(name, value)

    def _choose_run_length(self) -> None:
        """Let the later of --tokens and --trainer.max_epochs decide how long the run is."""
        layers = [layer for layer in self.request.layers if layer.settings.keys() & {"tokens", "trainer.max_epochs"}]
        if "tokens" in layers[-1].settings or self.config.trainer.max_epochs in (None, -1):
            self.resolved["trainer"]["max_epochs"] = self.config_init.trainer.max_epochs = -1
        else:
            self.resolved["tokens"] = None

    def build_trainer(self, callbacks: Sequence[Callback] = (), loggers: Sequence[Logger] = ()) -> Trainer:
        """Make the Trainer, with these callbacks and loggers after the user's."""
        options = self.config_init.trainer
        user_callbacks = listed(options.callbacks)
        has_bar = any(isinstance(callback, ProgressBar) for callback in user_callbacks)
        if options.enable_progress_bar is not False and not has_bar:
            user_callbacks.append(Progress())
        all_loggers = [] if options.logger is False else [*listed(options.logger), *loggers]
        accelerator = options.accelerator
        if accelerator == "auto" and not torch.cuda.is_available():
            accelerator = "cpu"  # Apple's MPS is used only on request, since it is untried
        precision = options.precision
        if precision is None and self.config.native_bf16 and self.fitting:
            device = torch.device("cuda" if accelerator != "cpu" and torch.cuda.is_available() else "cpu")
            precision = "bf16-mixed" if accelerator != "mps" and has_bfloat16(device) else None
        single_process = options.devices in (1, "1") and options.num_nodes == 1 and options.strategy == "auto"
        try:
            self.trainer = self.instantiate_trainer(
                plugins=cluster.environments(listed(options.plugins), single_process, options.num_nodes),
                callbacks=[*user_callbacks, *callbacks],
                logger=all_loggers or False,
                precision=precision,
                accelerator=accelerator,
            )
        except ValueError as error:
            raise refusal(error) from error
        except TypeError as error:
            if "`devices`" not in str(error):
                raise
            raise UserError(f"--trainer.devices cannot be {options.devices} here: {error}") from error
        # Under SLURM, Lightning would otherwise load any hpc_ckpt_N.ckpt that it finds.
        self.trainer._checkpoint_connector._parse_ckpt_path = lambda _, path, *__, **___: path  # type: ignore
        rank_zero_only.rank = self.trainer.global_rank  # type: ignore[attr-defined]
        cluster.require_all_processes(self.trainer)
        self._check_options()
        return self.trainer

    def _check_options(self) -> None:
        request = self.request
        reasons = idle.idle_options(request, self.resolved)
        reasons |= {f"data.{name}": reason for name, reason in self.datamodule.idle_options(request.command).items()}
        if not self.model.automatic_optimization:
            reasons |= dict.fromkeys(["tokens", "save_at_words"], f"{type(self.model).__name__} reads its text once")
        self._refuse_idle(reasons | self.model.idle_options(request.command))
        if request.saved:
            request.saved.warn_of_changed_plugins()

    def _refuse_idle(self, reasons: dict[str, str]) -> None:
        defaults = self.parser.get_defaults().as_dict()
        defaults["model"] = idle.defaults_of(self.model)
        defaults["data"] = idle.defaults_of(self.datamodule)
        config = {flag[2:]: self.config[flag[2:]] for flag in FIT_OPTIONS} | self.resolved  # which may lack them
        idle.refuse_typed(self.request, config, flattened(defaults), reasons)

    def prepare(self, *splits: str) -> None:
        """Build the model and read these splits now, so that a mistake is found before anything is written."""
        task = self.model
        data = self.datamodule
        saved = self.request.saved
        if saved:
            saved.restore(task)
            if not self.fitting:
                saved.restore_data_state(data)
        task.attach(data)
        reasons = idle_groups(task)
        for module in task.modules():
            reasons |= {f"model.backbone.{name}": reason for name, reason in getattr(module, "idle", {}).items()}
        self._refuse_idle(reasons)
        if self.config.compile:
            task.compile_parts()
        for name in splits:
            data.split(name)
        if saved and self.fitting:  # only after the splits are read: a new text must be split, not scored whole
            saved.restore_data_state(data)
        if splits:
            name = splits[-1]
            share = data.seen_in_training(name, self.fitting) or 0
            if share >= overlap.NOTABLE:
                warn(f"About {share:.0%} of the {name} split is also in the training text, which flatters it.")
            advice.review(task, data, name, self.fitting, inherited=bool(saved) and not self.request.resuming)


def listed(value: object) -> list[Any]:
    """Return the objects in a Trainer option that may hold a list, one object, a bool or None."""
    if isinstance(value, list | tuple):
        return list(value)
    return [] if isinstance(value, bool | None) else [value]
