"""The loggers that receive a run's figures: `metrics.csv` and wandb."""

import csv
import io
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from nextword.diagnostics import warn
from nextword.errors import UserError, printable, require
from nextword.files import replacing
from nextword.privacy import names_only
from nextword.types import Config, Record

WandbMode = Literal["offline", "online", "disabled"]


class MetricsFile(Logger):
    """Keeps one CSV file over all of a run's resumes and tests. Lightning's CSVLogger would delete the earlier rows.

    On Windows, a file that is open in a spreadsheet cannot be written. Until it is closed, all rows go to `fallback`.
    """

    name = "metrics"
    version = ""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.path = folder / "metrics.csv"
        self.fallback = folder / "metrics.new.csv"
        self.columns: list[str] = []
        self.locked = False  # whether another program has `path` open

    @property
    def save_dir(self) -> str:
        return str(self.path.parent)

    def log_hyperparams(self, *args: object, **kwargs: object) -> None:
        """Do nothing: the run's config.yaml already holds them."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = {"step": step, "epoch": metrics.get("epoch"), **metrics}
        if row.keys() <= set(self.columns) and not self.locked:
            with suppress(PermissionError), open(self.path, "a", newline="", encoding="utf-8") as file:
                csv.DictWriter(file, self.columns).writerow(row)
                return
        self._write([*self._read(), row])  # the row has a new column, or the file is locked

    @rank_zero_only
    def rewind(self, step: int) -> None:
        """Drop what was logged after the step that a run resumes from: those steps will be taken again."""
        rows = self._read()
        if rows:
            self._write([row for row in rows if (row["step"] or "").isdigit() and int(row["step"]) <= step])

    def _read(self) -> list[Record]:
        path = self.fallback if self.fallback.exists() else self.path
        if not path.exists():
            return []
        with open(path, newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def _write(self, rows: list[Record]) -> None:
        self.columns = list(dict.fromkeys(column for row in rows for column in row))
        text = io.StringIO()
        writer = csv.DictWriter(text, self.columns)
        writer.writeheader()
        writer.writerows(rows)
        with replacing(self.fallback) as file:
            file.write(text.getvalue().encode())
        try:
            os.replace(self.fallback, self.path)
        except PermissionError:
            if not self.locked:
                warn(f"Another program holds {self.path}. Until it is closed, the rows are in {self.fallback.name}.")
        self.locked = self.fallback.exists()


def _catching_errors(method: Callable[..., None]) -> Callable[..., None]:
    """Wrap a method of `Wandb` so that an error disables the logger instead of ending the run."""

    def call(self: "Wandb", *args: Any, **kwargs: Any) -> None:
        if not self.failed:
            try:
                method(self, *args, **kwargs)
            except Exception as error:
                self.disable(error)

    return call


class Wandb(WandbLogger):
    """Lightning's wandb logger, except that a failure only turns it off, and the run goes on."""

    failed = False

    def disable(self, error: Exception) -> None:
        if not self.failed:
            reason = printable(" ".join(str(error).split())[:200])
            warn(f"wandb failed, and the run goes on with metrics.csv alone. {type(error).__name__}: {reason}")
        self.failed = True

    @property
    def experiment(self) -> Any:
        try:
            return None if self.failed else super().experiment
        except Exception as error:
            self.disable(error)
            return None

    log_hyperparams = _catching_errors(WandbLogger.log_hyperparams)
    log_metrics = _catching_errors(WandbLogger.log_metrics)
    log_table = _catching_errors(WandbLogger.log_table)
    log_image = _catching_errors(WandbLogger.log_image)
    finalize = _catching_errors(WandbLogger.finalize)


def finish_wandb() -> None:
    """Close the current wandb run, if wandb has been imported at all."""
    if "wandb" in sys.modules:
        try:
            sys.modules["wandb"].finish()
        except Exception as error:
            warn(f"wandb could not close its log: {error}")


def run_loggers(folder: Path, run_id: str, mode: str | None, config: Config | None) -> list[Logger]:
    """Return a run's loggers: `metrics.csv`, and wandb unless it is disabled."""
    loggers: list[Logger] = [MetricsFile(folder)]
    wandb = wandb_logger(folder, run_id, mode, config)
    if wandb:
        loggers.append(wandb)
    return loggers


def wandb_logger(folder: Path, run_id: str, mode: str | None, config: Config | None) -> WandbLogger | None:
    """Return the wandb logger, which is offline unless `mode` or WANDB_MODE says otherwise. It never prompts."""
    mode = mode or os.environ.get("WANDB_MODE") or "offline"
    mode = {"dryrun": "offline", "run": "online"}.get(mode, mode)  # wandb's older names
    require(mode in ("offline", "online", "disabled"), f"WANDB_MODE must be offline, online or disabled, not {mode}.")
    if mode == "disabled":
        return None
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    require(mode == "offline" or has_wandb_key(), "wandb has no API key. Run `wandb login`, or leave wandb offline.")
    logger = Wandb(
        name=os.environ.get("WANDB_NAME", folder.absolute().name),
        project=os.environ.get("WANDB_PROJECT", "nextword"),
        save_dir=folder.absolute(),  # wandb writes from another process, whose working directory may differ
        id=run_id,
        mode=mode,
        resume="allow",  # offline too, or `wandb sync` would let each folder of a run overwrite the one before
        config=names_only(config),
        allow_val_change=True,
        settings={"console": "off", "silent": mode == "offline"},
    )
    logger._wandb_init.pop("anonymous", None)  # Lightning always passes it, and wandb warns that it is gone
    return logger


def has_wandb_key() -> bool:
    """Return whether an API key is configured.

    The public `wandb.login` is no use here: it asks the server for the user's name, and is false under WANDB_MODE.
    """
    from wandb.errors import AuthenticationError
    from wandb.sdk import wandb_setup
    from wandb.sdk.lib.wbauth import authenticate_session

    host = wandb_setup.singleton().settings.base_url
    try:
        return bool(authenticate_session(host=host, source="nextword", prompt=False, update_session=False))
    except AuthenticationError as error:
        raise UserError(f"wandb cannot use its key: {' '.join(str(error).split())}") from None
