"""Compare arms fairly: match their sizes, tune each on validation, run the seeds, the tests and the probes, and report.

The same command again does only what is missing. Without a FILE, list the shipped studies.
"""

import logging
from argparse import ArgumentParser
from pathlib import Path
from typing import IO

from nextword.cli.main import main
from nextword.cli.startup import import_lightning
from nextword.config.options import options_of
from nextword.config.trust import is_trusted
from nextword.diagnostics import warn
from nextword.errors import printable, require, require_positive
from nextword_plugins.commands.study import design

log = logging.getLogger(__name__)

PRELOAD = ["nextword_plugins.commands.study.preload"]

USES_TORCH = False


def run_study(arguments: list[str], out: IO[str]) -> None:
    """Match, tune, repeat and compare the arms of one file."""
    epilog = "Any other option, such as --data.path book.txt or --tokens 1M, is added to the study's base."
    parser = ArgumentParser("nextword study", description=__doc__, epilog=epilog, allow_abbrev=False)
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help="a study, or the name of a shipped one")
    add("--run_dir", type=Path, metavar="FOLDER", help="where the runs and results go; by default runs/NAME")
    add("--dry_run", nargs="?", const="true", choices=["true", "false"], help="check it, and print the plan")
    add("--jobs", type=int, metavar="N", help="steps at a time, which share the cores or GPUs; 1, or on SLURM 32")
    add("--seeds", type=int, nargs="+", metavar="N", help="in place of the study's")
    add("--data", type=Path, metavar="FOLDER", help="what $DATA stands for in the file")
    add(
        "--slurm", nargs="*", metavar="KEY=VALUE", help="submit the steps, with sbatch's options, as in gpus=1 time=240"
    )
    own = {flag for action in parser._actions for flag in action.option_strings}
    extra = [each for each in options_of(arguments) if each.flag.startswith("--") and each.flag not in own]
    spelt = {word for each in extra for word in (str(each), each.flag)}
    pairs = zip(["", *arguments], arguments, strict=False)
    flags = {each.flag for each in extra}
    options = parser.parse_args([word for before, word in pairs if word not in spelt and before not in flags])
    if not options.file:
        for name, path in design.shipped().items():
            print(f"{name:16}{path.read_text('utf-8').splitlines()[0].removeprefix('# ')}", file=out)
        return
    require_positive(**{"--jobs": options.jobs})
    sbatch = dict(each.partition("=")[::2] for each in options.slurm or [])
    require(all(sbatch.values()), "--slurm takes sbatch's options as KEY=VALUE, such as partition=gpu.")
    replaced = {"seeds": options.seeds} if options.seeds else {}
    data = options.data and options.data.expanduser().absolute()
    wanted = design.read(options.file, data, {each.name: each.value for each in extra}, **replaced)

    # These need torch, which is slow to import.
    import_lightning()
    from nextword import machine, tables
    from nextword.runs import folder
    from nextword_plugins.commands.study import plan, report, steps, workers

    machine.tune()
    home, dry = options.run_dir or Path("runs", wanted.name), options.dry_run == "true"
    study = steps.Study(wanted, plan.plans(wanted, timed=dry), home)
    require(not study.folder.is_file(), f"{home} is a file. Give a folder as --run_dir.")
    require(not folder.holds(study.folder, ""), f"{home} holds a run. Give the study a folder of its own.")
    if dry:
        study.ready_steps()
        rows, seconds = report.plan_rows(study)
        tables.terminal(rows, out)
        print(f"\nAbout {report.duration(seconds)} of training here, by a few steps of each arm.", file=out)
        return
    entry = trusted if is_trusted() else main
    with folder.locked(study.folder):
        if options.slurm is None:
            workers.work(study, workers.Local(options.jobs or 1, entry, PRELOAD))
        else:
            workers.work(study, workers.Slurm(options.jobs or 32, entry, study.folder, sbatch))
        found, notes = report.write(study)
    for table in found:
        tables.terminal(table, out)
        print(file=out)
    for note in notes:
        warn(note)
    log.info(printable(f"The results are in {home}."))
    if study.crashed or not all(status.whole for status in study.statuses.values()):
        raise SystemExit(1)


def trusted(arguments: list[str]) -> None:
    main([*arguments, "--trust_checkpoint"])
