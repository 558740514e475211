"""Put tested runs in one table. Runs that differ only in their seed share a row; differences are from the first row."""

from argparse import ArgumentParser
from pathlib import Path
from typing import IO

from nextword import tables
from nextword.diagnostics import inform, warn
from nextword.errors import printable, require
from nextword.files import file_named, require_no_input
from nextword.types import Record
from nextword_plugins.commands.compare import comparison, summary
from nextword_plugins.commands.compare.comparison import Group, Result
from nextword_plugins.names import tell_apart

USES_TORCH = False
PAGE_MARK = b"<title>nextword: "  # in the first lines of each page that `compare` writes


def compare(arguments: list[str], out: IO[str]) -> None:
    """Put tested runs in one table, or on one HTML page."""
    parser = ArgumentParser("nextword compare", description=__doc__)
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a run folder, or a file that `test` wrote")
    add("--format", choices=["table", "markdown", "csv"], default="table")
    add("--probes", action="store_true", help="also give the numbers that probes have found")
    add("--html", metavar="FILE", help="also write a page with curves and probes")
    add(
        "--text",
        nargs="?",
        const="",
        metavar="FILE",
        help="let the page quote text: the probes' examples, and this file or else the tested text, shaded",
    )
    add("--charts", type=Path, metavar="FOLDER", help="also write each chart that holds all the runs, as PNG")
    options = parser.parse_args(arguments)
    require(options.html or options.text is None, "--text is shaded on the page, so it needs --html FILE.")
    html = options.html and _page_file(options.html, [options.text, *options.runs])
    draws = options.html or options.charts

    results = [Result.read(run, allow_untested=options.probes and not draws) for run in options.runs]
    names = tell_apart([result.name for result in results], [result.folder for result in results])
    for result, name in zip(results, names, strict=True):
        result.name = name
    untested = [result.name for result in results if not result.record]
    if untested:
        inform(f"{untested[0]} has not been tested, so only the probes are compared, run by run.")
        groups = [Group([result]) for result in results]
        rows = [{"run": group.name} for group in groups]
        sections = []  # each is a table with its notes
    else:
        groups = comparison.group(results)
        rows = [summary.figures(groups, group) for group in groups]
        sections = [([*map(summary.formatted, rows)], summary.notes(rows)), (summary.length_rows(groups), [])]
    probes = [
        name for name in summary.probe_names(groups) if options.probes or name.startswith(summary.BENCHMARK_PREFIX)
    ]
    sections += [(summary.probe_rows(groups, probe), summary.probe_caveats(groups, probe)) for probe in probes]

    if options.format == "csv":
        _print_csv(rows, groups, probes, out)
        for _, notes in sections:
            for note in notes:
                warn(note)
    else:
        _print_sections(sections, options.format == "markdown", out)

    if draws:
        from nextword_plugins.commands.compare import charts, page  # these need torch and matplotlib, which are slow

        figures = charts.draw(groups)
        if options.charts:
            charts.write_over_own(options.charts.expanduser(), figures)
        if html:
            page.write(html, groups, *sections[0], figures, options.text)


def _page_file(name: str, inputs: list[str]) -> Path:
    """Return the file that --html names. It may replace an earlier page, and nothing else."""
    path = file_named(name, "--html")
    require_no_input(path, "--html", inputs)
    if path.is_file():
        with open(path, "rb") as file:
            start = file.read(1000)
        require(
            not start or PAGE_MARK in start,
            f"--html {name} would overwrite a file that is no page of `compare`. Choose another name, or delete it.",
        )
    return path


def _print_sections(sections: list[tuple[list[dict[str, str]], list[str]]], as_markdown: bool, out: IO[str]) -> None:
    write_table = tables.markdown if as_markdown else tables.terminal
    separator = ""
    for table, notes in sections:
        if table:
            out.write(separator)
            separator = "\n"
            write_table(table, out)
        for note in notes:
            print(f"\n\\* {tables.escaped(note)}" if as_markdown else f"* {printable(note)}", file=out)


def _print_csv(rows: list[Record], groups: list[Group], probes: list[str], out: IO[str]) -> None:
    """Print one wide table, with the probes' numbers added to `rows`."""
    for row, group in zip(rows, groups, strict=True):
        for probe in probes:
            for key, numbers in summary.probe_numbers(group, probe).items():
                row[f"{probe}/{key}"], row[f"{probe}/{key}_sd"] = numbers
    columns = dict.fromkeys(key for row in rows for key in row)
    write_row = tables.row_writer(out, ",")
    write_row(columns)
    for row in rows:
        write_row(map(row.get, columns))
