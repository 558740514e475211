"""Put tested runs in one table. Runs that differ only in their seed share a row; differences are from the first row."""

import logging
import re
import statistics
from argparse import ArgumentParser
from typing import IO, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nextword.cli.tables import row_writer
from nextword.errors import printable
from nextword.runs import comparison
from nextword.runs.comparison import Group, Result

log = logging.getLogger(__name__)


def run(command: str, arguments: list[str], out: IO[str]) -> None:
    parser = ArgumentParser(f"nextword {command}", description=__doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run folder, or a file that `test` wrote")
    parser.add_argument("--format", choices=["table", "markdown", "csv"], default="table")
    options = parser.parse_args(arguments)
    results = [Result.read(given) for given in options.runs]
    if len({result.name for result in results}) < len(results):
        for result, given in zip(results, options.runs, strict=True):
            result.name = given
    groups = comparison.group(results)
    rows = [figures(groups[0], group) for group in groups]
    notes = [printable(f"{row['run']}: {row['note']}.") for row in rows if row["note"]]
    if options.format == "csv":
        write = row_writer(out, ",")
        for cells in [rows[0], *(row.values() for row in rows)]:
            write(cells)
        for note in notes:
            log.warning(note)
    else:
        show = markdown if options.format == "markdown" else terminal
        show([formatted(row) for row in rows], notes, out)


def figures(first: Group, group: Group) -> dict[str, Any]:
    record = group.record
    interval = None if group is first else comparison.paired_bootstrap(first, group)
    return {
        "run": group.name,
        "seeds": len(group),
        "parameters": record["parameters"],
        "training_seconds": statistics.mean(result.record["training"]["seconds"] for result in group),
        "tokens": record["tokens"],
        "unknown_rate": record["unknown"] / record["tokens"],
        "perplexity": group.mean("perplexity"),
        "perplexity_sd": group.spread("perplexity"),
        "bits_per_byte": group.mean("bits_per_byte"),
        "bits_per_byte_sd": group.spread("bits_per_byte"),
        **dict(zip(["difference_in", "difference", "low", "high"], interval or [None] * 4, strict=True)),
        "note": "; ".join(comparison.caveats(first, group)),
    }


def formatted(row: dict[str, Any]) -> dict[str, str]:
    def with_spread(metric: str, digits: int) -> str:
        spread = row[f"{metric}_sd"]
        return f"{row[metric]:.{digits}f}" + ("" if spread is None else f" ± {spread:.{digits}f}")

    difference, seconds = "", row["training_seconds"]
    if row["difference_in"]:
        digits, unit = (2, "") if row["difference_in"] == "perplexity" else (3, " bits/byte")
        value, low, high = (f"{row[key]:+.{digits}f}" for key in ("difference", "low", "high"))
        difference = f"{value} [{low}, {high}]{unit}"
    return {
        "run": printable(row["run"]) + (" *" if row["note"] else ""),
        "seeds": str(row["seeds"]),
        "parameters": f"{row['parameters']:,}",
        "training": f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min",
        "tokens": f"{row['tokens']:,}",
        "unknown": f"{row['unknown_rate']:.1%}",
        "perplexity": with_spread("perplexity", 2),
        "bits/byte": with_spread("bits_per_byte", 3),
        "difference [95%]": difference,
    }


def terminal(rows: list[dict[str, str]], notes: list[str], out: IO[str]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in rows[0]:
        table.add_column(Text(name), justify="left" if name == "run" else "right")
    for row in rows:
        table.add_row(*map(Text, row.values()))
    Console(file=out, width=10_000).print(table)  # a narrow window must not cut a figure short
    for note in notes:
        print(f"* {note}", file=out)


def markdown(rows: list[dict[str, str]], notes: list[str], out: IO[str]) -> None:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_|<>&]|\](?=\()", r"\\\g<0>", text)

    lines = [list(rows[0]), [":--"] + ["--:"] * (len(rows[0]) - 1), *(map(escaped, row.values()) for row in rows)]
    for cells in lines:
        print("| " + " | ".join(cells) + " |", file=out)
    for note in notes:
        print(f"\n\\* {escaped(note)}", file=out)
