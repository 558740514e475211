"""Tables for a terminal, Markdown, LaTeX and spreadsheets, in which users' text stays text."""

import csv
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nextword.errors import printable

Rows = Sequence[Mapping[str, Any]]
FORMULA = re.compile(r"\s*(=.|[-+@].*[(|!])")  # what a spreadsheet would compute; "-" and "@-@" are mere words
LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"±": r"$\pm$", "<": "$<$", ">": "$>$", "|": "$|$"}
)
FIGURE = re.compile(r"$|[-+]?\d")


def cell(value: Any) -> str:
    """A value as people read it: counts with commas, and other numbers to four digits."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) or (isinstance(value, float) and 1000 <= abs(value) < 1e15):
        return f"{value:,.0f}"
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else printable(str(value))


def fixed(value: float, digits: int, sign: str = "") -> str:
    """With so many decimals, unless it is as large as a diverged run's perplexity."""
    return f"{value:{sign}.{digits}f}" if abs(value) < 1e6 else f"{value:{sign}.1e}"


def numeric(rows: Rows) -> list[bool]:
    """Which columns hold figures, and so are set flush right."""
    return [index > 0 and all(FIGURE.match(cell(row[name])) for row in rows) for index, name in enumerate(rows[0])]


def terminal(rows: Rows, out: IO[str]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, right in zip(rows[0], numeric(rows), strict=True):
        table.add_column(Text(printable(name)), justify="right" if right else "left")
    for row in rows:
        table.add_row(*(Text(cell(value)) for value in row.values()))
    console = Console(file=out, width=100_000)  # a narrow window must not cut a figure short
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), file=out)


def markdown(rows: Rows, out: IO[str]) -> None:
    rule = ["--:" if right else ":--" for right in numeric(rows)]
    for cells in [map(escaped, rows[0]), rule, *(map(escaped, row.values()) for row in rows)]:
        print("| " + " | ".join(cells) + " |", file=out)


def latex(rows: Rows, out: IO[str]) -> None:
    """A tabular that needs no package."""
    lines = [" & ".join(map(_for_latex, cells)) + r" \\" for cells in [rows[0], *(row.values() for row in rows)]]
    columns = "".join("r" if right else "l" for right in numeric(rows))
    body = [r"\hline", lines[0], r"\hline", *lines[1:], r"\hline"]
    print(rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}", sep="\n", file=out)


def _for_latex(value: Any) -> str:
    text = " ".join(cell(value).split()).translate(LATEX)
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", re.sub(r"^[\[*]", r"{\g<0>}", text))  # \\ would take [ and * as its own


def escaped(value: Any) -> str:
    """For Markdown."""
    return re.sub(r"[\\`*_|<>&]|\](?=\()", r"\\\g<0>", cell(value))


def guarded(text: str) -> str:
    """With an apostrophe before a would-be formula, and control characters spelt out."""
    return printable("'" + text if FORMULA.match(text) else text)


def row_writer(out: IO[str], delimiter: str, raw: bool = False) -> Callable[[Iterable[object]], None]:
    """Text is `guarded`, unless `raw`."""
    writer = csv.writer(out, delimiter=delimiter, lineterminator="\n")
    return lambda row: writer.writerow(guarded(x) if isinstance(x, str) and not raw else x for x in row)
