"""Trains a new run, or resumes an old one."""

import math
import os
import re
import shlex
import uuid
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

from lightning.pytorch import Callback

from nextword import registry
from nextword.config.options import Option
from nextword.data.text_data import TextData
from nextword.data.training import require_same
from nextword.diagnostics import inform, warn
from nextword.errors import UserError, one_line, require
from nextword.runs import checkpoint, folder
from nextword.runs.checkpoint import Checkpoint
from nextword.runs.findings import Probing, Samples
from nextword.runs.flops import flops_per_token
from nextword.runs.jobs import job
from nextword.runs.lightning_cli import NextwordCLI, listed
from nextword.runs.saver import Milestone, Saver
from nextword.training import cluster
from nextword.training.budget import Budget
from nextword.training.loggers import MetricsFile, run_loggers

FINISHED = "This run had already finished. To train on, raise --trainer.max_epochs or --trainer.max_steps, or --tokens."
# The settings on which a validation's figure depends, given the weights.
VALIDATION = re.compile(
    r"trainer\.(limit_val_batches|overfit_batches|precision)|data\.(?!path|batch_size)"
    r"|model\.(?!optimizer|schedule|groups|regularizers|adapters|.*drop)"
)


def train(options: Sequence[Option], reuse: bool = False) -> Path:
    """Train, and return the run's folder. With `reuse`, accept a folder that holds this same run, finished."""
    for name, entry in registry.fit_options().items():
        if any(option.name == name for option in options):
            options = registry.import_entry(entry)(options)
    with job("fit", options) as cli:
        fitting = Fitting(cli, reuse or cluster.is_requeued())
        fitting.prepare()
        if fitting.finished:
            folder.require_not_in_use(fitting.folder)
            inform(FINISHED)
        elif cli.trainer.is_global_zero:
            try:
                with folder.locked(fitting.folder):
                    fitting.open_folder()
                    fitting.run()
                    fitting.close_folder()
            finally:
                if fitting.discarded:
                    folder.discard(fitting.folder)
        else:
            fitting.run()
        return fitting.folder


class Fitting:
    """The steps of one `fit`, in the order that `train` takes them."""

    def __init__(self, cli: NextwordCLI, reuse: bool) -> None:
        """Choose the run's id and its folder."""
        self.cli = cli
        self.request = request = cli.request
        self.config = cli.resolved
        self.discarded = False  # whether the run failed before its first step, and its files were removed

        run_dir = cli.config.run_dir and Path(cli.config.run_dir).expanduser()
        if not run_dir and cluster.is_requeued():
            run_dir = folder.of_this_job(self.config)
        if run_dir and not self._resumes_from(run_dir):
            self._resume_if_same_run(run_dir, reuse)

        sweep_run_id = os.environ.get("WANDB_SWEEP_ID") and os.environ.get("WANDB_RUN_ID")  # chosen by a sweep agent
        self.run_id = sweep_run_id or uuid.uuid4().hex[:12]
        self.folder = run_dir or folder.new_name(request.label or "run", self.run_id)
        self.new_folder = True
        self.resumed = request.saved if request.resuming else None
        if self.resumed and request.path:
            require(
                "loops" in self.resumed.progress,
                f"{request.path} holds no state of training. Start a run from its weights with --init_from.",
            )
            same_folder = not run_dir or self._resumes_from(run_dir)
            if same_folder and folder.resumes_in_place(request.path, self.resumed.run_id):
                self.run_id = self.resumed.run_id
                self.folder = request.path.parent
                self.new_folder = False

    def _resumes_from(self, run_dir: Path) -> bool:
        path = self.request.path
        return bool(self.request.resuming and path and path.parent.resolve() == run_dir.resolve())

    def _resume_if_same_run(self, run_dir: Path, reuse: bool) -> None:
        """Resume the run in `run_dir` if it has these settings, and refuse the folder if it holds another run."""
        last = run_dir / "last.ckpt"
        if not last.exists():
            return
        saved = checkpoint.read(last)
        changed = folder.changes(saved.config, self.config)
        if changed or (saved.finished and not reuse):
            folder.require_not_in_use(run_dir)
            which = f"with another {' and '.join(changed[:3])}" if changed else "of these settings, which has finished"
            resume = f"resume with --ckpt_path {shlex.quote(str(last))}"
            raise UserError(f"{run_dir} already holds a run {which}. Choose another --run_dir, or {resume}.")
        self.request.path = last
        self.request.saved = saved
        self.request.resuming = True

    @property
    def finished(self) -> bool:
        """Whether the folder already holds the result of these settings."""
        if not self.resumed or self.new_folder or not self.saver.best.exists():
            return False
        return self.resumed.finished and not folder.changes(self.resumed.config, self.config)

    def prepare(self) -> None:
        """Build the Trainer and the model, and read the data. Nothing is written to the folder yet."""
        cli = self.cli
        task = cli.model
        probe_settings = [probe.get("init_args", {}) for probe in self.config["probes"]]
        probing = Probing(cli.config_init.probes, self.folder / "probes", probe_settings)
        requeue_signal = cluster.requeue_signal(listed(cli.config_init.trainer.plugins))
        self.saver = Saver(self.folder, cli.config.save_minutes, requeue_signal)
        loggers = []
        if cli.config.trainer.logger is not False:
            loggers = run_loggers(self.folder, self.run_id, cli.config.wandb, self.config)
        trainer = cli.build_trainer(self._callbacks(probing), loggers)
        if self.new_folder and trainer.is_global_zero:
            folder.require_unused(self.folder, self.config)

        task.run_folder = self.folder
        cli.prepare("train", "valid")
        probing.check(task)
        self._plan_milestones("tokens", 1)
        if self.config["save_at_words"]:
            require(task.reads_lines, "--save_at_words needs running text. Use --save_at_tokens.")
            self._plan_milestones("words", cast(TextData, cli.datamodule).tokens_per_word())
        task.meter.flops_per_token = flops_per_token(task, cli.datamodule)
        sources = checkpoint.sources_of(task, self.config)
        if self.resumed:
            sources |= self.resumed.sources
            self._redistribute(len(self.resumed.progress["processes"]), self.resumed.data_settings["batch_size"])
            require_same(cli.datamodule.layout(trainer.world_size), self.resumed.layout)
        make_checkpoint = partial(Checkpoint.of, task, self.config, run_id=self.run_id, sources=sources)
        trainer.strategy.checkpoint_io = checkpoint.TrainerIO(make_checkpoint, self.resumed, trainer)

    def _plan_milestones(self, unit: str, tokens_each: float) -> None:
        option = f"save_at_{unit}"
        earlier = (self.resumed and self.resumed.config.get(option)) or ()
        for count in set(self.config[option]):
            tokens = max(round(count * tokens_each), 1)
            self.saver.milestones.append(Milestone(tokens, unit, count, is_new=count not in earlier))

    def _callbacks(self, probing: Probing) -> list[Callback]:
        callbacks: list[Callback] = [probing] if probing.probes else []
        if self.config["tokens"]:
            callbacks.append(Budget(self.config["tokens"]))
        if self.cli.config.trainer.enable_checkpointing is not False:
            if "text" in self.cli.model.offers:
                callbacks.append(Samples())
            callbacks.append(self.saver)
        return callbacks

    def _redistribute(self, old_devices: int, batch_size: int) -> None:
        """Resume on another number of devices with the same global batch, and so at the same place in the data."""
        devices = self.cli.trainer.world_size
        data = self.cli.datamodule
        rows = old_devices * batch_size
        if devices == old_devices:
            return
        require(
            rows % devices == 0,
            f"This run's batch of {rows} does not divide among {devices} devices, so it cannot keep its place in the "
            "data. Use --init_from in place of --ckpt_path to start a new run from these weights.",
        )
        if data.batch_size == batch_size:
            data.batch_size = self.config["data"]["init_args"]["batch_size"] = rows // devices
        warn(
            f"The device count goes from {old_devices} to {devices}, with batches of {data.batch_size} on each. "
            "The run cannot keep its random numbers or the state carried into the next batch, so it will not be "
            "bit-identical."
        )

    def open_folder(self) -> None:
        """Write config.yaml, and bring the folder's other files in line with the point that training starts from."""
        if self.new_folder:
            folder.require_free(self.folder, self.config)  # check again, now that we hold the lock
            if folder.is_false_start(self.folder):
                folder.clear(self.folder)
            (self.folder / folder.STARTING).touch()
        folder.write_config(self.folder, self.run_id, self.config)
        if self.resumed and self.request.path:
            MetricsFile(self.folder).rewind(self.resumed.global_step)
            if self.new_folder:
                folder.inherit_best(self.folder, self.request.path, self.resumed)
        if self.saver.best.exists():  # it can be newer than the checkpoint that a run resumes from
            self._take_over_best(checkpoint.read(self.saver.best))

    def _take_over_best(self, best: Checkpoint) -> None:
        """Let the old best weights compete. If they were validated in another way they cannot, and are kept apart."""
        if changed := list(filter(VALIDATION.match, folder.changes(best.config, self.config))):
            kept = self.folder / f"best-step-{best.global_step}.ckpt"
            checkpoint.write(kept, best)
            inform(f"Another {changed[0]} changes what validation measures. The best weights so far are in {kept}.")
        else:
            self.saver.best_cost = best.best_cost

    def run(self) -> None:
        """Train. Every process runs this, and only the first changes the folder."""
        trainer = self.cli.trainer
        task = self.cli.model
        data = self.cli.datamodule
        built_in = "the built-in corpus" if task.reads_lines else f"what {type(data).__name__} draws"
        size = f"{len(data.split('train')):,} targets, with a vocabulary of {len(task.tokenizer):,}"
        if self.resumed:
            inform(f"Resuming from {self.request.path}.")
        inform(f"Training in {self.folder} on {data.path or built_in}: {size}.")
        try:
            trainer.fit(task, datamodule=data, ckpt_path=self.request.path if self.resumed else None, weights_only=True)
        except SystemExit:
            if trainer.is_global_zero and self.saver.signal == self.saver.stop:
                cluster.requeue()
            raise
        except Exception as error:
            if trainer.is_global_zero:  # undo `open_folder` if nothing has been trained
                if self.new_folder and not trainer.global_step:
                    folder.clear(self.folder)
                    self.discarded = True
                elif self.resumed and not self.new_folder and not task.meter.latest:
                    folder.write_config(self.folder, self.run_id, self.resumed.config)
            if isinstance(error, ValueError) and not task.meter.tokens:
                raise UserError(one_line(error)) from error  # the optimizer or the loop refuses a setting
            raise
        if self.resumed and not task.meter.latest:
            warn(FINISHED)

    def close_folder(self) -> None:
        """Complete the checkpoints of a run that ended between two saves, as by EarlyStopping, or did not train."""
        if self.saver.last.exists() and not self.saver.is_complete:
            last = checkpoint.read(self.saver.last)
            if not self.saver.best.exists():
                checkpoint.write(self.saver.best, replace(last, best_cost=math.inf))
            if not last.finished and not folder.changes(last.config, self.config):
                checkpoint.write(self.saver.last, replace(last, finished=True))
        (self.folder / folder.STARTING).unlink(missing_ok=True)
