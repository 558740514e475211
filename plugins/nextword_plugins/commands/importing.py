"""Make a run of a pretrained model: a name on the Hugging Face hub, with @REVISION if you like, or a folder."""

from pathlib import Path
from typing import IO

from nextword.config.parser import Parser
from nextword.runs.importing import import_run
from nextword_plugins.commands.loading import split_overrides


def import_model(arguments: list[str], out: IO[str]) -> None:
    """Make a run of a pretrained model."""
    epilog = "Options such as --model.window 512 or --data.path book.txt are stored in the run."
    parser = Parser(prog="nextword import", description=__doc__, epilog=epilog)
    parser.add_argument("source", type=str, help="Such as openai-community/gpt2.")
    parser.add_argument("--run_dir", type=str | None, help="The run's folder. By default a new one under runs/.")
    options, overrides = split_overrides(parser, arguments)
    run_dir = options.run_dir and Path(options.run_dir).expanduser()
    print(import_run(options.source, run_dir, overrides), file=out)
