"""Trains a new run, or goes on with an old one."""

import logging
import os
import uuid
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from lightning.pytorch import Callback

from nextword.config.options import Option, flattened, without_nulls
from nextword.data.training import require_same
from nextword.errors import UserError, require
from nextword.runs import checkpoint, folder
from nextword.runs.assembly import Assembly
from nextword.runs.checkpoint import Checkpoint
from nextword.runs.findings import Probing, Samples
from nextword.runs.jobs import job
from nextword.training.loggers import MetricsFile, run_loggers
from nextword.training.saver import Saver

log = logging.getLogger(__name__)

INCIDENTAL = ("wandb", "save_minutes", "trainer.enable_progress_bar")  # settings that no result depends on


def train(options: Sequence[Option], reuse: bool = False) -> Path:
    """Return the run's folder. With `reuse`, one that holds the finished run of these settings is no mistake."""
    with job("fit", options) as parts:
        fitting = Fitting(parts, reuse)
        fitting.prepare()
        if fitting.finished:
            log.info("This run had already finished. To train on, raise --trainer.max_epochs or --trainer.max_steps.")
        else:
            with folder.locked(fitting.folder) if parts.trainer.is_global_zero else nullcontext():
                fitting.run()
        return fitting.folder


class Fitting:
    def __init__(self, parts: Assembly, reuse: bool) -> None:
        """Choose the folder."""
        self.parts, self.request, self.config = parts, parts.request, parts.resolved
        request, run_dir = self.request, parts.config.run_dir and Path(parts.config.run_dir).expanduser()
        if run_dir and not request.resuming:
            self._take_up(run_dir, reuse)
        swept = os.environ.get("WANDB_SWEEP_ID") and os.environ.get("WANDB_RUN_ID")  # an agent has chosen the id
        self.run_id, self.new_folder = swept or uuid.uuid4().hex[:12], True
        self.folder = run_dir or folder.new_name(request.label, self.run_id)
        self.resumed = request.saved if request.resuming else None
        if self.resumed and request.path:
            require(
                "loops" in self.resumed.progress,
                f"{request.path} holds no state of training. Start a run from its weights with --init_from.",
            )
            home = request.path.parent
            if (run_dir or home).resolve() == home.resolve() and folder.resumes_in_place(
                request.path, self.resumed.run_id
            ):
                self.run_id, self.new_folder, self.folder = self.resumed.run_id, False, home

    def _take_up(self, run_dir: Path, reuse: bool) -> None:
        """The same request again goes on where it stopped."""
        if (last := run_dir / "last.ckpt").exists() and not folder.in_use(run_dir):
            saved = checkpoint.read(last)
            changed = self._changes(saved)
            require(
                not changed and (reuse or not saved.finished),
                f"{run_dir} already holds a run{' with another ' + ' and '.join(changed[:3]) if changed else ''}. "
                f"Choose another --run_dir, or resume with --ckpt_path {last}.",
            )
            self.request.path, self.request.saved, self.request.resuming = last, saved, True

    def _changes(self, saved: Checkpoint) -> list[str]:
        old, new = (flattened(without_nulls(config)) for config in (saved.config, self.config))
        return [name for name in old | new if old.get(name) != new.get(name) and name not in INCIDENTAL]

    @property
    def finished(self) -> bool:
        saved = self.resumed
        return bool(saved and saved.finished and not self.new_folder and not self._changes(saved))

    def prepare(self) -> None:
        parts, task = self.parts, self.parts.model
        settings = [probe.get("init_args", {}) for probe in self.config["probes"]]
        probing = Probing(parts.config_init.probes, self.folder / "probes", settings)
        callbacks: list[Callback] = [probing] if probing.probes else []
        self.saver = Saver(self.folder, parts.config.save_minutes, self.config["save_at_tokens"])
        if parts.config.trainer.enable_checkpointing is not False:
            callbacks += [Samples(), self.saver] if "text" in task.offers else [self.saver]
        logging_on = parts.config.trainer.logger is not False
        loggers = run_loggers(self.folder, self.run_id, parts.config.wandb, self.config) if logging_on else []
        trainer = parts.build_trainer(callbacks, loggers)
        trainer.strategy.checkpoint_io = checkpoint.TrainerIO(
            partial(Checkpoint.of, task, self.config, run_id=self.run_id)
        )
        if self.new_folder and trainer.is_global_zero:
            folder.require_unused(self.folder)
        parts.prepare("train", "valid")
        probing.check(task)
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
        log.warning(
            f"The device count goes from {before} to {now}, with batches of {data.batch_size} on each. The run cannot "
            "keep its random numbers or the state carried into the next batch, so it will not be bit-identical."
        )

    def run(self) -> None:
        trainer, task, data, saved = self.parts.trainer, self.parts.model, self.parts.datamodule, self.resumed
        if trainer.is_global_zero:
            self._open_folder()
        tokens = len(data.split("train"))
        log.info(f"Training in {self.folder} on {tokens:,} targets, with a vocabulary of {len(task.tokenizer):,}.")
        try:
            trainer.fit(task, datamodule=data, ckpt_path=self.request.path if saved else None, weights_only=True)
        except Exception as error:
            if self.new_folder and trainer.is_global_zero and not trainer.global_step:
                folder.discard(self.folder)
            elif saved and not self.new_folder and trainer.is_global_zero and not task.meter.latest:
                folder.write_config(self.folder, self.run_id, saved.config)
            if isinstance(error, ValueError) and not task.meter.tokens:
                raise UserError(" ".join(str(error).split())) from error  # the optimizer or the loop refuses a setting
            raise
        if saved and not task.meter.latest:
            log.warning(
                "This run had already finished. To train on, raise --trainer.max_epochs or --trainer.max_steps."
            )

    def _open_folder(self) -> None:
        if self.new_folder:
            folder.require_empty(self.folder)  # again, now that no other run can come between
        folder.write_config(self.folder, self.run_id, self.config)
        if self.resumed and self.request.path:
            MetricsFile(self.folder).rewind(self.resumed.global_step)
            if self.new_folder:
                folder.inherit_best(self.folder, self.request.path, self.resumed)
        if self.saver.best.exists():  # it can be newer than the checkpoint that a run resumes from
            self.saver.best_cost = checkpoint.read(self.saver.best).best_cost
