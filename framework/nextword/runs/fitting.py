"""Trains a new run, or goes on with an old one."""

import logging
import math
import os
import uuid
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from lightning.pytorch import Callback

from nextword.config.options import Option
from nextword.data.training import require_same
from nextword.diagnostics import warn
from nextword.errors import UserError, printable, require
from nextword.runs import checkpoint, folder
from nextword.runs.checkpoint import Checkpoint
from nextword.runs.findings import Probing, Samples
from nextword.runs.flops import flops_per_token
from nextword.runs.jobs import job
from nextword.runs.lightning_cli import NextwordCLI, listed
from nextword.runs.saver import Saver
from nextword.training import cluster
from nextword.training.budget import Budget
from nextword.training.loggers import MetricsFile, run_loggers

log = logging.getLogger(__name__)

FINISHED = "This run had already finished. To train on, raise --trainer.max_epochs or --trainer.max_steps, or --tokens."


def train(options: Sequence[Option], reuse: bool = False) -> Path:
    """Return the run's folder. With `reuse`, one that holds the finished run of these settings is no mistake."""
    with job("fit", options) as parts:
        fitting = Fitting(parts, reuse or cluster.is_requeued())
        fitting.prepare()
        if fitting.finished:
            require(not folder.in_use(fitting.folder), folder.BUSY.format(fitting.folder))
            log.info(FINISHED)
        elif parts.trainer.is_global_zero:
            try:
                with folder.locked(fitting.folder):
                    fitting.open_folder()
                    fitting.run()
                    fitting.close_folder()
            finally:
                if fitting.undone:
                    folder.discard(fitting.folder)
        else:
            fitting.run()
        return fitting.folder


class Fitting:
    def __init__(self, parts: NextwordCLI, reuse: bool) -> None:
        """Choose the folder."""
        self.parts, self.request, self.config = parts, parts.request, parts.resolved
        request, run_dir = self.request, parts.config.run_dir and Path(parts.config.run_dir).expanduser()
        if not run_dir and cluster.is_requeued():
            run_dir = folder.of_this_job(self.config)
        if run_dir and not (request.resuming and request.path and request.path.parent.resolve() == run_dir.resolve()):
            self._take_up(run_dir, reuse)
        swept = os.environ.get("WANDB_SWEEP_ID") and os.environ.get("WANDB_RUN_ID")  # an agent has chosen the id
        self.run_id, self.new_folder, self.undone = swept or uuid.uuid4().hex[:12], True, False
        self.folder = run_dir or folder.new_name(request.label or "run", self.run_id)
        self.resumed = saved = request.saved if request.resuming else None
        if saved and request.path:
            stateless = f"{request.path} holds no state of training. Start a run from its weights with --init_from."
            require("loops" in saved.progress, stateless)
            home = request.path.parent
            if (run_dir or home).resolve() == home.resolve() and folder.resumes_in_place(request.path, saved.run_id):
                self.run_id, self.new_folder, self.folder = saved.run_id, False, home

    def _take_up(self, run_dir: Path, reuse: bool) -> None:
        """The same request again goes on where it stopped."""
        if not (last := run_dir / "last.ckpt").exists():
            return
        saved = checkpoint.read(last)
        if (changed := folder.changes(saved.config, self.config)) or (saved.finished and not reuse):
            require(not folder.in_use(run_dir), folder.BUSY.format(run_dir))
            which = f"with another {' and '.join(changed[:3])}" if changed else "of these settings, which has finished"
            raise UserError(
                f"{run_dir} already holds a run {which}. Choose another --run_dir, or resume with --ckpt_path {last}."
            )
        self.request.path, self.request.saved, self.request.resuming = last, saved, True

    @property
    def finished(self) -> bool:
        saved, kept = self.resumed, not self.new_folder and self.saver.best.exists()
        return bool(saved and saved.finished and kept and not folder.changes(saved.config, self.config))

    def prepare(self) -> None:
        parts, task = self.parts, self.parts.model
        settings = [probe.get("init_args", {}) for probe in self.config["probes"]]
        probing = Probing(parts.config_init.probes, self.folder / "probes", settings)
        callbacks: list[Callback] = [probing] if probing.probes else []
        callbacks += [Budget(self.config["tokens"])] if self.config["tokens"] else []
        requeue = cluster.requeue_signal(listed(parts.config_init.trainer.plugins))
        self.saver = Saver(self.folder, parts.config.save_minutes, self.config["save_at_tokens"], requeue)
        if parts.config.trainer.enable_checkpointing is not False:
            callbacks += [Samples(), self.saver] if "text" in task.offers else [self.saver]
        logging_on = parts.config.trainer.logger is not False
        loggers = run_loggers(self.folder, self.run_id, parts.config.wandb, self.config) if logging_on else []
        trainer = parts.build_trainer(callbacks, loggers)
        if self.new_folder and trainer.is_global_zero:
            folder.require_unused(self.folder, self.config)
        parts.prepare("train", "valid")
        probing.check(task)
        task.meter.flops_per_token = flops_per_token(task, parts.datamodule)
        sources = checkpoint.sources_of(task, self.config) | (self.resumed.sources if self.resumed else {})
        record = partial(Checkpoint.of, task, self.config, run_id=self.run_id, sources=sources)
        trainer.strategy.checkpoint_io = checkpoint.TrainerIO(record, self.resumed)
        if self.resumed:
            self._redistribute(len(self.resumed.progress["processes"]), self.resumed.data_settings["batch_size"])
            require_same(parts.datamodule.layout(trainer.world_size), self.resumed.layout)

    def _redistribute(self, before: int, batch_size: int) -> None:
        """Resume on another number of devices with the same global batch, and so at the same place in the data."""
        now, data, rows = self.parts.trainer.world_size, self.parts.datamodule, before * batch_size
        if now == before:
            return
        require(
            rows % now == 0,
            f"This run's batch of {rows} does not divide among {now} devices, so it cannot keep its place in the data. "
            "Use --init_from in place of --ckpt_path to start a new run from these weights.",
        )
        if data.batch_size == batch_size:
            data.batch_size = self.config["data"]["init_args"]["batch_size"] = rows // now
        warn(
            f"The device count goes from {before} to {now}, with batches of {data.batch_size} on each. The run cannot "
            "keep its random numbers or the state carried into the next batch, so it will not be bit-identical."
        )

    def open_folder(self) -> None:
        if self.new_folder:
            folder.require_free(self.folder, self.config)  # again, now that no other run can come between
            if folder.is_false_start(self.folder):
                folder.clear(self.folder)
            (self.folder / folder.STARTING).touch()
        folder.write_config(self.folder, self.run_id, self.config)
        if self.resumed and self.request.path:
            MetricsFile(self.folder).rewind(self.resumed.global_step)
            if self.new_folder:
                folder.inherit_best(self.folder, self.request.path, self.resumed)
        if self.saver.best.exists():  # it can be newer than the checkpoint that a run resumes from
            self.saver.best_cost = checkpoint.read(self.saver.best).best_cost

    def run(self) -> None:
        trainer, task, data, saved = self.parts.trainer, self.parts.model, self.parts.datamodule, self.resumed
        own = "the built-in corpus" if "text" in task.offers else f"what {type(data).__name__} draws"
        corpus, size = data.path or own, f"{len(data.split('train')):,} targets"
        log.info(
            printable(f"Training in {self.folder} on {corpus}: {size}, with a vocabulary of {len(task.tokenizer):,}.")
        )
        try:
            trainer.fit(task, datamodule=data, ckpt_path=self.request.path if saved else None, weights_only=True)
        except SystemExit:
            if trainer.is_global_zero and self.saver.signal == self.saver.stop:
                cluster.requeue()
            raise
        except Exception as error:
            if self.new_folder and trainer.is_global_zero and not trainer.global_step:
                folder.clear(self.folder)
                self.undone = True
            elif saved and not self.new_folder and trainer.is_global_zero and not task.meter.latest:
                folder.write_config(self.folder, self.run_id, saved.config)
            if isinstance(error, ValueError) and not task.meter.tokens:
                raise UserError(" ".join(str(error).split())) from error  # the optimizer or the loop refuses a setting
            raise
        if saved and not task.meter.latest:
            warn(FINISHED)

    def close_folder(self) -> None:
        """A run can also end between two saves, as EarlyStopping ends it, or have nothing left to train."""
        if self.saver.last.exists():
            last = checkpoint.read(self.saver.last)
            if not self.saver.best.exists():
                checkpoint.write(self.saver.best, replace(last, best_cost=math.inf))
            if not last.finished and not folder.changes(last.config, self.config):
                checkpoint.write(self.saver.last, replace(last, finished=True))
        (self.folder / folder.STARTING).unlink(missing_ok=True)
