"""Finds the commands through the `nextword.commands` entry points, and imports only the one that is run.

A command is a function `(arguments, out)`. It gets the words that follow its name, and prints its results to `out`.
The first line of its docstring is its summary in `nextword --help`.
"""

import ast
from collections.abc import Callable
from importlib.metadata import EntryPoint, entry_points
from typing import IO

from nextword import registry
from nextword.cli.startup import import_lightning
from nextword.errors import UserError, require, suggest

GROUP = "nextword.commands"

Command = Callable[[list[str], IO[str]], None]


def summaries() -> dict[str, str]:
    """Return each command's summary by its name. They are read from the source, since importing torch takes seconds."""
    return {entry.name: summary(entry) for entry in sorted(entry_points(group=GROUP))}


def summary(entry: EntryPoint) -> str:
    """Return the first line of the docstring of an entry point's function or class, without importing it."""
    for node in reversed(_statements(entry)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == entry.attr:
            return (ast.get_docstring(node) or "").partition("\n")[0]
    return ""


def load(name: str) -> Command:
    """Import a command. Lightning is imported first, in a quicker way, unless its module has `USES_TORCH = False`."""
    entries = entry_points(group=GROUP, name=name)
    if not entries:
        raise UserError(f"There is no command {name}.{suggest(name, summaries())} See `nextword --help`.")
    packages = " and ".join(map(registry.distribution, entries))
    require(len(entries) == 1, f"{packages} both have a command named {name}. Uninstall one of them.")
    entry = entries[name]
    if "USES_TORCH = False" not in map(ast.unparse, _statements(entry)):
        import_lightning()
    return registry.import_entry(entry)


def _statements(entry: EntryPoint) -> list[ast.stmt]:
    """Parse an entry point's module. A broken one gives nothing here, and an error when it is run."""
    try:
        path = registry.source_file(entry.module)
        return ast.parse(path.read_bytes()).body if path else []
    except (OSError, SyntaxError, ValueError):
        return []
