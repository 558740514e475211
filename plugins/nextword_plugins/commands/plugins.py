"""List the installed plugins, or check that one keeps its contract."""

import logging
from argparse import ArgumentParser
from importlib.metadata import entry_points
from typing import IO

import yaml

from nextword import registry
from nextword.cli import commands
from nextword.config.catalogue import describe
from nextword.errors import require

USES_TORCH = False


def plugins(arguments: list[str], out: IO[str]) -> None:
    """List the installed plugins, or check one."""
    parser = ArgumentParser("nextword plugins", description=__doc__)
    parser.add_argument("--check", metavar="NAME", help="run the contract's checks on this plugin")
    parser.add_argument("--settings", default="{}", help="its arguments for the check, as in '{layers: 3, width: 64}'")
    parser.add_argument("--length", type=int, metavar="N", help="the longest text that the check tries, in tokens")
    options = parser.parse_args(arguments)
    if options.check:
        check(registry.spelling(options.check), options.settings, options.length, out)
        return
    require(options.settings == "{}" and options.length is None, "--settings and --length need --check NAME.")
    catalogue(out)


def catalogue(out: IO[str]) -> None:
    """Print a table of the installed plugins, sorted by kind."""
    rows = []
    for name, entries in registry.installed().items():
        for entry in entries:
            kind, summary = describe(entry)
            rows.append((kind, name, registry.distribution(entry), summary))
    for entry in entry_points(group=registry.FORMATS):
        rows.append(("format", entry.name, registry.distribution(entry), commands.summary(entry)))
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    for *cells, summary in sorted(rows, key=lambda row: row[0]):
        print(*map(str.ljust, cells, widths), summary, sep="  ", file=out)


def check(name: str, settings: str, length: int | None, out: IO[str]) -> None:
    """Print the result of each contract check on a plugin, and exit with status 1 if any fails."""
    from nextword import testing

    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    try:
        parsed = yaml.safe_load(settings)
    except yaml.YAMLError:
        parsed = None
    require(isinstance(parsed, dict), "--settings takes a mapping, such as '{layers: 3}'.")
    results = testing.check(registry.load(name), **{"check_length": length} | parsed)
    for result in results:
        print(f"FAIL  {result.check}: {result.problem}" if result.problem else f"ok    {result.check}", file=out)
    if any(result.problem for result in results):
        print(f"{name} from {registry.distribution(registry.installed()[name][0])} breaks its contract.", file=out)
        raise SystemExit(1)
