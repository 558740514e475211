"""An example command: `nextword hardest RUN FILE`."""

from argparse import ArgumentParser
from pathlib import Path
from typing import IO

import nextword
from nextword.data.text import read_lines


def hardest(arguments: list[str], out: IO[str]) -> None:
    """List the words of a text that surprise a model most."""
    parser = ArgumentParser("nextword hardest", description=hardest.__doc__)
    parser.add_argument("run", help="a run folder or a checkpoint")
    parser.add_argument("file", type=Path, help="a text with one sentence on each line")
    parser.add_argument("--count", type=int, default=10, help="how many words to list")
    options = parser.parse_args(arguments)

    model = nextword.load(options.run)
    rows = model.score(read_lines(options.file, option=""))
    rows.sort(key=lambda row: row.surprisal, reverse=True)
    for row in rows[: options.count]:
        print(f"{row.surprisal:5.1f} bits  {row.word!r} in line {row.line}", file=out)
