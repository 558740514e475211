"""Analyse a trained model. Prints the findings, and writes them with their figures to RUN/probes."""

import os
import re
from typing import IO

from nextword import tables
from nextword.contracts import Findings, Probe
from nextword.diagnostics import inform
from nextword.errors import printable, require
from nextword.files import earlier_record, name_for
from nextword.runs import checkpoint, findings, folder
from nextword.runs.importing import locate, results_folder
from nextword.runs.model import OF_A_PROBES_TEXT, from_checkpoint
from nextword.training.loggers import WandbMode, finish_wandb, wandb_logger
from nextword_plugins.commands.loading import model_parser, parse_apart


def probe(arguments: list[str], out: IO[str]) -> None:
    """Analyse what a model has learned."""
    parser = model_parser("probe", __doc__)
    add = parser.add_argument
    add("--probe", type=Probe, required=True, help="Which analysis. `nextword plugins` lists them.")
    add(
        "--name",
        type=str | None,
        help="The name to file the findings under. By default the probe's, and for a second data set its name too.",
    )
    add("--output", type=str | None, help="The folder to write to, leaving the run alone. By default RUN/probes.")
    add("--wandb", type=WandbMode | None, help="By default WANDB_MODE, or as in training.")
    options, overrides = parse_apart(parser, arguments)
    settings = parser.resolved(options)["probe"].get("init_args", {})
    probe = parser.instantiate(options).probe
    valid_name = not options.name or re.fullmatch(r"\w[\w-]*", options.name)
    require(valid_name, f"--name may hold letters, digits and hyphens, and cannot be {options.name}.")

    path = locate(options.ckpt_path)
    saved = checkpoint.read(path)
    run_dir = results_folder(options.ckpt_path, path)
    output = findings.output_folder(options.output, run_dir)
    facts = {
        "probe": type(probe).__name__,
        "settings": settings,
        "step": saved.global_step,
        "options": list(map(str, overrides)),
    }
    name = options.name or type(probe).__name__
    if not options.name and not options.output:
        name = findings.free_name(output, name_for(path, name), facts)
    is_users = options.output and (output / name).exists() and not earlier_record(output / f"{name}.json", "numbers")
    require(not is_users, f"{output / name} holds no earlier findings. Choose another --output or --name.")
    logger = None
    if not options.output and folder.takes_records(run_dir, saved.run_id):
        mode = options.wandb or os.environ.get("WANDB_MODE") or saved.config.get("wandb")
        logger = wandb_logger(run_dir, saved.run_id, mode, None)
    else:
        require(options.wandb in (None, "disabled"), "--wandb logs only to a run that is at rest, without --output.")
    result = from_checkpoint(saved, overrides, options.device, OF_A_PROBES_TEXT).probe(probe)
    _print_findings(result, out)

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
