"""Writes users' text into delimited files so that it stays text."""

import csv
import re
from collections.abc import Callable, Iterable
from typing import IO

from nextword.errors import printable

FORMULA = re.compile(r"\s*(=.|[-+@].*[(|!])")  # what a spreadsheet would compute; "-" and "@-@" are mere words


def row_writer(out: IO[str], delimiter: str, raw: bool = False) -> Callable[[Iterable[object]], None]:
    """Unless `raw`, a would-be formula gets a leading apostrophe, and control characters are spelt out."""
    writer = csv.writer(out, delimiter=delimiter, lineterminator="\n")

    def cell(value: object) -> object:
        if raw or not isinstance(value, str):
            return value
        return printable("'" + value if FORMULA.match(value) else value)

    return lambda row: writer.writerow(map(cell, row))
