"""Compare arms fairly: match their sizes, tune each on validation, run the seeds, the tests and the probes, and report.

The same command again does only what is missing. Without a FILE, list the shipped studies.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import IO

from nextword.cli.startup import import_lightning
from nextword.config.options import flattened, options_of
from nextword.diagnostics import inform, warn
from nextword.errors import require, require_positive
from nextword.types import Config
from nextword_plugins.commands.study import design

USES_TORCH = False


def _parse(arguments: list[str]) -> tuple[Namespace, Config]:
    """Return the command's options, and all other options as settings for the study's base."""
    epilog = "Any other option, such as --data.path book.txt or --tokens 1M, is added to the study's base."
    parser = ArgumentParser("nextword study", description=__doc__, epilog=epilog, allow_abbrev=False)
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help="a study, or the name of a shipped one")
    add("--run_dir", type=Path, metavar="FOLDER", help="where the runs and results go; by default runs/NAME")
    add("--dry_run", nargs="?", const="true", choices=["true", "false"], help="check it, and print the plan")
    add("--jobs", type=int, metavar="N", help="steps at a time, which share the cores or GPUs; 1, or on SLURM 32")
    add("--seeds", type=int, nargs="+", metavar="N", help="use these in place of the study's")
    add("--data", type=Path, metavar="FOLDER", help="what $DATA stands for in the file")
    add("--slurm", nargs="*", metavar="KEY=VALUE", help="submit the steps with sbatch's options, as in gpus=1 time=240")
    base_options = [
        option
        for option in options_of(arguments)
        if option.flag.startswith("--") and option.flag not in parser._option_string_actions
    ]
    for flag in {option.flag for option in base_options}:
        add(flag, nargs="?")  # so that argparse does not take its value for the FILE
    return parser.parse_args(arguments), design.settings_of(base_options)


def run_study(arguments: list[str], out: IO[str]) -> None:
    """Match, tune, repeat and compare the arms of one file."""
    options, base_settings = _parse(arguments)
    if not options.file:
        for name, path in design.shipped().items():
            print(f"{name:16}{path.read_text('utf-8').splitlines()[0].removeprefix('# ')}", file=out)
        return
    require_positive(**{"--jobs": options.jobs})
    sbatch = dict(setting.partition("=")[::2] for setting in options.slurm or [])
    require(all(sbatch.values()), "--slurm takes sbatch's options as KEY=VALUE, such as partition=gpu.")
    study_design = design.read(options.file, options.data, base_settings, options.seeds)

    # These need torch, which is slow to import.
    import_lightning()
    from nextword import machine
    from nextword.runs import folder
    from nextword_plugins.commands.study import outputs, plan, report, steps, table, workers
    from nextword_plugins.processes import as_one_of

    machine.tune()
    run_dir = options.run_dir or Path("runs", study_design.name)
    dry_run = options.dry_run == "true"
    jobs = options.jobs or 1
    with as_one_of(jobs):
        study = steps.Study(study_design, plan.plans(study_design, timed=dry_run), run_dir)
    configs = [each.variants[0].config for each in study.plans.values()]
    is_of_text = all(config["data"]["class_path"] == "TextData" for config in configs)
    table.require_columns(study_design, [name for config in configs for name in flattened(config)], is_of_text)
    require(not study.folder.is_file(), f"{run_dir} is a file. Give a folder as --run_dir.")
    require(not folder.holds(study.folder, ""), f"{run_dir} holds a run. Give the study another --run_dir.")
    outputs.require_replaceable(study.folder, outputs.RESULT_FILES)
    if dry_run:
        report.print_plan(study, jobs, out)
        return
    with folder.locked(study.folder):
        if options.slurm is None:
            workers.work(study, workers.Local(jobs))
        else:
            workers.work(study, workers.Slurm(options.jobs or 32, study.folder, sbatch))
        for note in report.write(study, out):
            warn(note)
    inform(f"The results are in {run_dir}.")
    if study.crashes or not all(status.complete for status in study.statuses.values()):
        raise SystemExit(1)
