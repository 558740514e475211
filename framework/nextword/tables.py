"""Writes tables for a terminal, Markdown and spreadsheets. Users' text is never read as markup or a formula."""

import csv
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nextword.errors import printable

Rows = Sequence[Mapping[str, object]]  # all with the same keys, which are the header
FORMULA = re.compile(r"\s*(=.|[-+@].*[(|!])")  # what a spreadsheet would compute; "-" and "@-@" are only words
NUMBER_OR_EMPTY = re.compile(r"$|[-+]?\d")


class Bold(str):
    """A cell that Markdown and LaTeX emphasise, such as the best of its column."""


def cell(value: object) -> str:
    """Format a value for people to read: counts with commas, and other numbers to four significant digits."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) or (isinstance(value, float) and 1000 <= abs(value) < 1e15):
        return f"{value:,.0f}"
    if isinstance(value, float):
        return f"{value:.4g}"
    return printable(str(value))


def fixed(value: float, digits: int, sign: str = "") -> str:
    """Format a number with `digits` decimals. A huge one, such as a diverged run's perplexity, gets an exponent."""
    return f"{value:{sign}.{digits}f}" if abs(value) < 1e6 else f"{value:{sign}.1e}"


def numeric(rows: Rows) -> list[bool]:
    """Return whether each column holds numbers, and so is aligned right. The first holds the rows' labels."""
    return [
        index > 0 and all(NUMBER_OR_EMPTY.match(cell(row[name])) for row in rows) for index, name in enumerate(rows[0])
    ]


def terminal(rows: Rows, out: IO[str]) -> None:
    """Write a table with aligned columns."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, is_numeric in zip(rows[0], numeric(rows), strict=True):
        table.add_column(Text(printable(name)), justify="right" if is_numeric else "left")
    for row in rows:
        table.add_row(*(Text(cell(value)) for value in row.values()))
    console = Console(file=out, width=100_000)  # a narrow window must not cut a number short
    with console.capture() as captured:
        console.print(table)
    for line in captured.get().splitlines():
        print(line.rstrip(), file=out)


def markdown(rows: Rows, out: IO[str]) -> None:
    """Write a Markdown table."""
    header = map(escaped, rows[0])
    alignments = ["--:" if is_numeric else ":--" for is_numeric in numeric(rows)]
    body = (map(escaped, row.values()) for row in rows)
    for cells in header, alignments, *body:
        print("|", " | ".join(cells), "|", file=out)


def escaped(value: object) -> str:
    """Format a value as `cell` does, with Markdown's special characters escaped."""
    text = re.sub(r"[\\`*_|<>&]|\](?=\()", r"\\\g<0>", cell(value))
    return f"**{text}**" if isinstance(value, Bold) else text


def guarded(text: str) -> str:
    """Make text safe for a spreadsheet: put an apostrophe before a formula, and spell out control characters."""
    return printable("'" + text if FORMULA.match(text) else text)


def row_writer(out: IO[str], delimiter: str, raw: bool = False) -> Callable[[Iterable[object]], None]:
    """Return a function that writes one row of a CSV or TSV file. Text is `guarded`, unless `raw` is set."""
    writer = csv.writer(out, delimiter=delimiter, lineterminator="\n")
    return lambda row: writer.writerow(guarded(value) if isinstance(value, str) and not raw else value for value in row)
