"""Analyse a trained model. Prints the findings, and writes them with their figures to RUN/probes."""

import os
import re
from pathlib import Path
from typing import IO

from nextword import tables
from nextword.cli.loading import model_parser, parse_apart
from nextword.contracts import Findings, Probe
from nextword.diagnostics import inform, warn
from nextword.errors import printable, require
from nextword.runs import checkpoint, findings, folder
from nextword.runs.importing import locate
from nextword.runs.model import OF_A_PROBES_TEXT, from_checkpoint
from nextword.training.loggers import WandbMode, finish_wandb, wandb_logger


def probe(arguments: list[str], out: IO[str]) -> None:
    """Analyse what a model has learned."""
    parser = model_parser("probe", __doc__)
    add = parser.add_argument
    add("--probe", type=Probe, required=True, help="Which analysis. `nextword plugins` lists them.")
    add("--name", type=str | None, help="The name to file the findings under. By default the probe's.")
    add("--output", type=str | None, help="The folder to write to, leaving the run alone. By default RUN/probes.")
    add("--wandb", type=WandbMode | None, help="By default WANDB_MODE, or as in training.")
    options, overrides = parse_apart(parser, arguments)
    settings = parser.resolved(options)["probe"].get("init_args", {})
    probe = parser.instantiate(options).probe
    name = options.name or type(probe).__name__
    require(re.fullmatch(r"\w[\w-]*", name), f"--name may hold letters, digits and hyphens, and cannot be {name}.")

    path = locate(options.ckpt_path)
    saved = checkpoint.read(path)
    output = Path(options.output).expanduser() if options.output else path.parent / "probes"
    require(options.output or os.access(path.parent, os.W_OK), f"{path.parent} is read-only. Give --output a folder.")
    logger = None
    if options.output and options.wandb:
        warn("--wandb has no effect: with --output nothing is logged to the run.")
    if not options.output and folder.takes_records(path.parent, saved.run_id):
        mode = options.wandb or os.environ.get("WANDB_MODE") or saved.config.get("wandb")
        logger = wandb_logger(path.parent, saved.run_id, mode, None)
    result = from_checkpoint(saved, overrides, options.device, OF_A_PROBES_TEXT).probe(probe)
    _print_findings(result, out)

    facts = {
        "probe": type(probe).__name__,
        "settings": settings,
        "step": saved.global_step,
        "options": list(map(str, overrides)),
    }
    images = findings.write(output, name, result, facts)
    files = [f"{findings.file_name(title)}.tsv" for title in result.sheets]
    if images:
        files.append("figures")
    extras = f", with {', '.join(files)} in {output / name}" if files else ""
    inform(f"Written to {output / name}.json{extras}.")
    if logger:
        findings.publish([logger], name, result, images, saved.global_step)
        finish_wandb()


def _print_findings(result: Findings, out: IO[str]) -> None:
    numbers = [{"measure": key, "value": value} for key, value in result.numbers.items()]
    for title, rows in {**result.tables, "summary": numbers}.items():
        if rows:
            print(printable(title[:1].upper() + title[1:]), file=out)
            tables.terminal(rows, out)
            print(file=out)
    for note in result.notes:
        print(printable(note), file=out)
