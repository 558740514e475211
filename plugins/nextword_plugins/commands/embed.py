"""Write a vector for each line or word of a text, as the array "vectors" of a NumPy .npz file."""

import logging
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from nextword.cli.loading import model_parser, parse_and_load
from nextword.data.columns import Role
from nextword.data.records import Table, is_table, is_workbook
from nextword.data.text import read_lines
from nextword.embedding import Pooling, Unit
from nextword.errors import printable, require
from nextword.files import file_named, replacing

log = logging.getLogger(__name__)


def embed(arguments: list[str], out: IO[str]) -> None:
    """Write a vector for each line or word of a text."""
    parser = model_parser("embed", __doc__)
    add = parser.add_argument
    add("--input", type=str, default="-", help="A text file with one sentence on each line. By default standard input.")
    add("--output", type=str, required=True, help="The .npz file to write.")
    add("--column", type=str | None, help="Read this column of a table, by name or from 1.")
    add("--encoding", type=str | None, help="The input's encoding, if not UTF-8 or UTF-16.")
    add("--unit", type=Unit, default="line", help="What gets a vector.")
    add("--layer", type=int | None, help="0 is the embedding, and -2 the last but one. By default the last.")
    add("--pooling", type=Pooling, default="mean", help="The mean over a unit's tokens, or its last token.")
    add("--center", type=bool, default=False, help="Take away the mean of all the rows.")
    model, options = parse_and_load(parser, arguments)
    path = file_named(options["output"], "--output")
    require(path.suffix == ".npz", f"--output names a .npz file, and cannot be {path}.")
    texts = _texts(options["input"], options["column"], options["encoding"])
    arrays: dict[str, Any] = model.embed(texts, *(options[name] for name in ("unit", "layer", "pooling", "center")))
    with replacing(path) as file:
        np.savez(file, **arrays)
    log.info(printable("{:,} vectors of {:,} numbers are in {}.".format(*arrays["vectors"].shape, path)))


def _texts(path: str, column: str | None, encoding: str | None) -> Iterator[str]:
    """Numbered as `score` numbers them."""
    if not (column or is_table(path) or is_workbook(path)):
        return read_lines(path, encoding, "--encoding")
    table = Table(path, [Role("text", "--column", column, "text, sentence" if column else "")], encoding)
    require(table.header, f"{path} is empty.")
    values = (cells[table.places["text"]] for _, cells in table.rows() if cells)
    return ("" if value is None else str(value).replace("\r\n", "\n").replace("\r", "\n").strip() for value in values)
