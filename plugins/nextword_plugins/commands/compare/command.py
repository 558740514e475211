"""Put tested runs in one table. Runs that differ only in their seed share a row; differences are from the first row."""

import logging
from argparse import ArgumentParser
from pathlib import Path
from typing import IO, Any

from nextword import tables
from nextword.diagnostics import warn
from nextword.errors import printable, require
from nextword.files import file_named
from nextword_plugins.commands.compare import comparison, summary
from nextword_plugins.commands.compare.comparison import Group, Result

log = logging.getLogger(__name__)

USES_TORCH = False


def compare(arguments: list[str], out: IO[str]) -> None:
    """Put tested runs in one table, or on one HTML page."""
    parser = ArgumentParser("nextword compare", description=__doc__)
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a run folder, or a file that `test` wrote")
    add("--format", choices=["table", "markdown", "csv"], default="table")
    add("--probes", action="store_true", help="also give the numbers that probes have found")
    add("--html", metavar="FILE", help="also write a page with curves, probes and shaded text")
    add("--text", type=Path, metavar="FILE", help="the text to shade; by default the start of the tested text")
    add("--charts", type=Path, metavar="FOLDER", help="also write each chart that holds all the runs, as PNG")
    options = parser.parse_args(arguments)
    require(options.html or not options.text, "--text is shaded on the page, so it needs --html FILE.")
    results = [Result.read(given, options.probes and not (options.html or options.charts)) for given in options.runs]
    if len({result.name for result in results}) < len(results):
        for result, given in zip(results, options.runs, strict=True):
            result.name = given
    if untested := [result.name for result in results if not result.record]:
        log.info(printable(f"{untested[0]} has not been tested, so only the probes are compared, run by run."))
    groups = [Group([result]) for result in results] if untested else comparison.group(results)
    rows = [{"run": group.name} if untested else summary.figures(groups, group) for group in groups]
    notes = [printable(f"{row['run']}: {row['note']}.") for row in rows if row.get("note")]
    probes = [name for name in summary.probe_names(groups) if options.probes or name.startswith(summary.BENCHMARK)]

    if options.format == "csv":
        spreadsheet(groups, rows, probes, out)
        for note in notes + [note for name in probes for note in summary.probe_caveats(groups, name)]:
            warn(note)
    else:
        if not untested:
            show([summary.formatted(row) for row in rows], notes, options.format, out)
            if by_length := summary.length_rows(groups):
                print(file=out)
                show(by_length, [], options.format, out)
        for name in probes:
            print(file=out)
            show(summary.probe_rows(groups, name), summary.probe_caveats(groups, name), options.format, out)

    if options.html or options.charts:  # these need torch and matplotlib, which are slow to import
        from nextword_plugins.commands.compare import charts, page

        drawn = charts.draw(groups)
        if options.html:
            page.write(
                file_named(options.html, "--html"), groups, [*map(summary.formatted, rows)], notes, drawn, options.text
            )
        if options.charts:
            charts.write(options.charts.expanduser(), drawn)


def show(rows: tables.Rows, notes: list[str], style: str, out: IO[str]) -> None:
    (tables.markdown if style == "markdown" else tables.terminal)(rows, out)
    for note in notes:
        print(f"\n\\* {tables.escaped(note)}" if style == "markdown" else f"* {printable(note)}", file=out)


def spreadsheet(groups: list[Group], rows: list[dict[str, Any]], probes: list[str], out: IO[str]) -> None:
    wide = [dict(row) for row in rows]
    for row, group in zip(wide, groups, strict=True):
        for name in probes:
            for key, (mean, spread) in summary.probe_numbers(group, name).items():
                row |= {f"{name}/{key}": mean, f"{name}/{key}_sd": spread}
    write, columns = tables.row_writer(out, ","), list(dict.fromkeys(key for row in wide for key in row))
    for cells in [columns, *(map(row.get, columns) for row in wide)]:
        write(cells)
