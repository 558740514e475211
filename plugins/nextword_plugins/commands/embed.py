"""Write a vector for each line or word of a text, as the array "vectors" of a NumPy .npz file."""

from collections.abc import Iterator
from typing import IO

import numpy as np
from jsonargparse import Namespace

from nextword.cli.loading import model_parser, parse_apart
from nextword.data.records import is_table, is_workbook
from nextword.data.stimuli import Stimuli
from nextword.data.text import read_lines
from nextword.diagnostics import inform
from nextword.embedding import Pooling, Unit
from nextword.errors import require
from nextword.files import file_named, replacing, require_no_input
from nextword.runs.model import load
from nextword_plugins.sheets import require_workbook


def embed(arguments: list[str], out: IO[str]) -> None:
    """Write a vector for each line or word of a text."""
    parser = model_parser("embed", __doc__)
    add = parser.add_argument
    add("--input", type=str, default="-", help="A text file with one sentence on each line. By default standard input.")
    add("--output", type=str, required=True, help="The .npz file to write.")
    add("--column", type=str | None, help="Read this column of a table, by name or from 1.")
    add("--sheet", type=str | None, help="The sheet of an Excel workbook that has several, by name or from 1.")
    add("--accept", type=str | None, help="What looks like a slip in the table and is meant: NA, missing or both.")
    add("--encoding", type=str | None, help="The input's encoding, if not UTF-8 or UTF-16.")
    add("--unit", type=Unit, default="line", help="What gets a vector.")
    add("--layer", type=int | None, help="0 is the embedding, and -2 the last but one. By default the last.")
    add("--pooling", type=Pooling, default="mean", help="The mean over a unit's tokens, or its last token.")
    add("--center", type=bool, default=False, help="Subtract the mean of all the rows.")
    options, overrides = parse_apart(parser, arguments)
    path = file_named(options.output, "--output")
    require(path.suffix == ".npz", f"--output must be a .npz file, not {path}.")
    require_no_input(path, "--output", [options.input, options.ckpt_path])
    require_workbook(options.sheet, "--sheet", [options.input])
    model = load(options.ckpt_path, overrides, options.device)
    arrays = model.embed(_read_texts(options), options.unit, options.layer, options.pooling, options.center)
    with replacing(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]
    count, width = arrays["vectors"].shape
    inform(f"{count:,} vectors of {width:,} numbers are in {path}.")


def _read_texts(options: Namespace) -> Iterator[str]:
    """Read a text's lines or a table's column as `score` does, so that both commands number them alike."""
    path = options.input
    if not (options.column or is_table(path) or is_workbook(path)):
        return read_lines(path, options.encoding, "--encoding")
    roles = Stimuli.roles(options.column, None, None, "--")
    stimuli = Stimuli.read(path, roles, "--", options.accept, encoding=options.encoding, sheet=options.sheet)
    return (piece.text for piece in stimuli)
