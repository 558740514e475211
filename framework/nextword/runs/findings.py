"""Writes a probe's findings to a run folder and to the loggers, after training or at each validation."""

import codecs
import json
import logging
import math
import os
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger, WandbLogger

from nextword import tables
from nextword.contracts import Findings, Probe
from nextword.diagnostics import warn
from nextword.errors import require
from nextword.files import earlier_record, replacing
from nextword.runs.model import Model
from nextword.runs.probing import run_probe
from nextword.task import Task
from nextword.types import Config, Record

log = logging.getLogger(__name__)


def output_folder(output: str | None, run_dir: Path) -> Path:
    """Return the folder that --output names, or else the run's."""
    read_only = run_dir.exists() and not os.access(run_dir, os.W_OK)
    require(output or not read_only, f"{run_dir} is read-only. Give --output a folder.")
    return Path(output or run_dir / "probes").expanduser()


def free_name(folder: Path, name: str, facts: Record) -> str:
    """Return the probe's name. If that holds the findings on another data set, add the name of this one."""
    data = _data_set(facts)
    label = file_name("-".join(Path(path).stem for path in data)) or "default"
    candidate = name
    for number in count(1):
        earlier = earlier_record(folder / f"{candidate}.json", "numbers")
        if not earlier or _data_set(earlier) == data:
            break
        candidate = f"{name}-{label}" if number == 1 else f"{name}-{label}-{number}"
    return candidate


def _data_set(facts: Record) -> list[str]:
    """Return the files and folders that a probe's settings name, the text that it was given, and model options."""
    paths = [option.partition("=")[2] for option in facts.get("options", []) if option.startswith("--data.path=")]
    for value in facts["settings"].values():
        items = value if isinstance(value, list) else [value]
        paths += [item for item in items if isinstance(item, str) and os.path.exists(os.path.expanduser(item))]
    model_options = [option for option in facts.get("options", []) if option.startswith("--model.")]
    return [*map(os.path.abspath, paths), *(option.removeprefix("--model.") for option in model_options)]


def write(folder: Path, name: str, findings: Findings, facts: Record) -> dict[str, Path]:
    """Write NAME.json, and into NAME/ each sheet as TSV and each picture as SVG and PNG. Return the PNG files."""
    from nextword import plots

    earlier_record(folder / f"{name}.json", "numbers")
    with plots.style():
        figures = {title: plots.draw(chart) for title, chart in findings.charts.items()} | findings.figures
        stems = {title: f"{name}/{file_name(title)}" for title in figures}
        for title, figure in figures.items():
            for kind in "svg", "png":
                with replacing(folder / f"{stems[title]}.{kind}") as file:
                    file.write(plots.render(figure, kind))
    for title, rows in findings.sheets.items():
        with replacing(folder / name / f"{file_name(title)}.tsv") as file:
            write_row = tables.row_writer(codecs.getwriter("utf-8")(file, "replace"), "\t")  # type: ignore[arg-type]
            if rows:
                write_row(rows[0].keys())
            for row in rows:
                write_row(row.values())
    record = facts | as_data(findings) | {"figures": {title: f"{stems[title]}.svg" for title in findings.figures}}
    with replacing(folder / f"{name}.json") as file:
        file.write(json.dumps(record, indent=1, ensure_ascii=False).encode(errors="replace") + b"\n")
    return {title: folder / f"{stem}.png" for title, stem in stems.items()}


def finite(value: object) -> Any:
    """Return plain data with None for each number that JSON cannot hold."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_data(findings: Findings) -> Record:
    """Return the findings as plain data, without figures and sheets, and with None for non-finite numbers."""
    data = asdict(replace(findings, figures={}, sheets={}))
    del data["sheets"]
    return finite(data)


def file_name(title: str) -> str:
    return re.sub(r"\W+", "-", title).strip("-")[:60]


def picture_key(name: str, title: str) -> str:
    return f"probe/{name}/{file_name(title)}-figure"


def publish(loggers: Sequence[Logger], name: str, findings: Findings, images: dict[str, Path], step: int) -> None:
    """Send numbers to every logger, and tables and pictures to wandb, all as probe/NAME/KEY."""
    numbers = {f"probe/{name}/{key}": float(value) for key, value in findings.numbers.items() if value is not None}
    for logger in loggers:
        logger.log_metrics(numbers, step)
        if isinstance(logger, WandbLogger):
            for title, rows in as_data(findings)["tables"].items():
                cells = [list(row.values()) for row in rows]
                logger.log_table(f"probe/{name}/{file_name(title)}", list(rows[0]) if rows else [], cells, step=step)
            for title, path in images.items():
                logger.log_image(picture_key(name, title), [str(path)], step=step)


@dataclass(eq=False)
class Probing(Callback):
    """Runs probes on the weights that each validation sees. `folder` keeps the latest findings."""

    probes: Sequence[Probe]
    folder: Path
    settings: Sequence[Config] = ()  # each probe's settings, which are written with its findings

    def check(self, task: Task) -> None:
        names = [type(probe).__name__ for probe in self.probes]
        require(len(set(names)) == len(names), "Each probe can be given once, since its findings go under its name.")
        for probe in self.probes:
            task.check_compatible(probe)

    def on_validation_epoch_end(self, trainer: Trainer, task: Task) -> None:
        if trainer.sanity_checking or not trainer.is_global_zero:
            return
        for index, probe in enumerate(self.probes):
            name = type(probe).__name__
            settings = self.settings[index] if self.settings else {}
            try:
                findings = run_probe(probe, task, task.data)
                facts = {"probe": name, "settings": settings, "step": trainer.global_step}
                images = write(self.folder, free_name(self.folder, name, facts), findings, facts)
                publish(trainer.loggers, name, findings, images, trainer.global_step)
            except Exception as error:  # a failed analysis must not end training
                warn(f"{name} failed, and training goes on: {error}")
            else:
                if numbers := [f"{key} {tables.cell(n)}" for key, n in findings.numbers.items() if n is not None]:
                    log.info(f"{name}: {', '.join(numbers)}")


class Samples(Callback):
    """Logs generated text to wandb after each validation, without touching training's random numbers."""

    def on_validation_epoch_end(self, trainer: Trainer, task: Task) -> None:
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger) and trainer.is_global_zero and not trainer.sanity_checking:
                # A few samples are not worth compiling a model for their shapes.
                with trainer.precision_plugin.forward_context(), torch.compiler.set_stance("force_eager"):
                    texts = Model(task, task.data.context, task.data.segment).generate_many(3, seed=0)
                rows: list[list[Any]] = [[trainer.global_step, text] for text in texts]
                logger.log_text("samples", ["step", "text"], rows, step=trainer.global_step)
