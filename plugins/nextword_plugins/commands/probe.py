"""Analyse one trained model or several. Prints the findings, and writes them with their figures to RUN/probes."""

import os
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from jsonargparse import Namespace

from nextword import Findings, Model, Probe, tables
from nextword.config.options import Option
from nextword.config.parser import Parser
from nextword.diagnostics import inform
from nextword.errors import printable, require
from nextword.files import earlier_record, name_for
from nextword.runs import checkpoint, findings, folder
from nextword.runs.importing import locate, results_folder
from nextword.runs.model import OF_A_PROBES_TEXT, from_checkpoint
from nextword.training.loggers import WandbMode, finish_wandb, wandb_logger
from nextword_plugins.commands import paper
from nextword_plugins.commands.loading import model_parser, parse_apart, split_off_models
from nextword_plugins.names import model_titles
from nextword_plugins.probes.reading.analysis import Analysis

OF_SEVERAL = Path("runs")  # where the folder `probes` goes for --models
LONGEST_TABLE = 12  # rows; where there is much to show, a longer table is only written


def _parser() -> Parser:
    parser = model_parser("probe", __doc__, required=False)
    add = parser.add_argument
    add("--models", type=str | None, metavar="A B ...", help="Several checkpoints, for one table.")
    add("--probe", type=Probe, required=True, help="Which analysis. `nextword plugins` lists them.")
    add(
        "--name",
        type=str | None,
        help="The name to file the findings under. By default the probe's, and for a second data set its name too.",
    )
    add("--output", type=str | None, help="The folder to write to. By default RUN/probes, or runs/probes for --models.")
    add("--wandb", type=WandbMode | None, help="By default WANDB_MODE, or as in training.")
    return parser


def probe(arguments: list[str], out: IO[str]) -> None:
    """Analyse what a model has learned."""
    models, arguments = split_off_models(arguments)
    parser = _parser()
    options, overrides = parse_apart(parser, arguments)
    require(bool(models) != bool(options.ckpt_path), "Give either --ckpt_path, or --models with one or more.")
    settings = parser.resolved(options)["probe"].get("init_args", {})
    probe = parser.instantiate(options).probe
    valid_name = not options.name or re.fullmatch(r"\w[\w-]*", options.name)
    require(valid_name, f"--name may hold letters, digits and hyphens, and cannot be {options.name}.")

    titles = model_titles(models or [options.ckpt_path])
    paths = {title: locate(name) for name, title in titles.items()}
    path = next(iter(paths.values()))
    saved = None if models else checkpoint.read(path)
    run_dir = OF_SEVERAL if models else results_folder(options.ckpt_path, path)
    output = findings.output_folder(options.output, run_dir)
    facts = {
        "probe": type(probe).__name__,
        "settings": settings,
        "step": saved and saved.global_step,
        "options": list(map(str, overrides)),
    }
    name = options.name or type(probe).__name__
    if models:
        facts["models"] = list(paths)
    if models and not options.name and not options.output:
        name = f"{name}-{findings.file_name(' '.join(paths))}"
    if not options.name and not options.output:
        name = findings.free_name(output, name if models else name_for(path, name), facts)
    earlier = earlier_record(output / f"{name}.json", "numbers")
    is_users = options.output and (output / name).exists() and not earlier
    require(not is_users, f"{output / name} holds no earlier findings. Choose another --output or --name.")
    logger = None
    if saved and not options.output and folder.takes_records(run_dir, saved.run_id):
        mode = options.wandb or os.environ.get("WANDB_MODE") or saved.config.get("wandb")
        logger = wandb_logger(run_dir, saved.run_id, mode, None)
    else:
        require(options.wandb in (None, "disabled"), "--wandb logs only to one run that is at rest, without --output.")

    loaded = _loaded(paths, saved, overrides, options)
    if isinstance(probe, Analysis):
        result = probe.across(loaded)
    else:
        each = {title: model.probe(probe) for title, model in loaded}
        result = _side_by_side(each) if models else each.popitem()[1]
    _print_findings(result, out, brief=bool(models) or (bool(result.methods) and len(result.numbers) > 25))

    paper.remove_earlier(output / name, earlier)
    images = findings.write(output, name, result, facts)
    paper.write(output / name, result)
    extras = f", with the tables and figures in {output / name}" if (output / name).exists() else ""
    inform(f"Written to {output / name}.json{extras}.")
    if logger and saved:
        findings.publish([logger], name, result, images, saved.global_step)
        finish_wandb()


def _loaded(
    paths: dict[str, Path], saved: checkpoint.Checkpoint | None, overrides: list[Option], options: Namespace
) -> Iterator[tuple[str, Model]]:
    """Yield each model in turn, with its title. `saved` is the checkpoint of the only one, if it has been read."""
    for title, path in paths.items():
        if len(paths) > 1:
            inform(f"Scoring with {title}.")
        model = from_checkpoint(saved or checkpoint.read(path), overrides, options.device, OF_A_PROBES_TEXT)
        assert model.origin
        model.origin.path = path
        yield title, model
        del model


def _side_by_side(each: dict[str, Findings]) -> Findings:
    """Join the findings that a probe has made for each model alone."""
    joined = Findings()
    names = dict.fromkeys(name for found in each.values() for name in found.numbers)
    joined.tables["models"] = [{"model": model} | names | found.numbers for model, found in each.items()]
    for model, found in each.items():
        joined.numbers |= {f"{model}/{name}": value for name, value in found.numbers.items()}
        joined.notes += [f"{model}: {note}" for note in found.notes]
        for part in "tables", "charts", "figures", "sheets":
            getattr(joined, part).update({f"{title}, {model}": value for title, value in getattr(found, part).items()})
    return joined


def _print_findings(result: Findings, out: IO[str], brief: bool) -> None:
    """Print the tables, the numbers and the notes. With `brief`, only the first table and the short ones."""
    numbers = [{"measure": key, "value": value} for key, value in result.numbers.items()]
    for title, rows in {**result.tables, "summary": [] if brief else numbers}.items():
        is_detail = brief and len(rows) > LONGEST_TABLE and title != next(iter(result.tables))
        if rows and not is_detail:
            print(printable(title[:1].upper() + title[1:]), file=out)
            tables.terminal(rows, out)
            print(file=out)
    for note in result.notes:
        print(printable(note), file=out)
    if result.methods:
        print("Methods", textwrap.fill(printable(result.methods), 100, break_on_hyphens=False), sep="\n", file=out)
