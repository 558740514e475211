"""Finds plugins through the `nextword.plugins` entry points, and imports only those asked for."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from nextword.errors import UserError, suggest

GROUP = "nextword.plugins"


@cache
def installed() -> dict[str, list[EntryPoint]]:
    """The entry points under each name; more than one means that two distributions clash."""
    found: dict[str, list[EntryPoint]] = {}
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name.lower()):
        found.setdefault(entry.name, []).append(entry)
    return found


def distribution(entry: EntryPoint) -> str:
    return f"{entry.dist.name} {entry.dist.version}" if entry.dist else "an unknown distribution"


def load(name: str) -> type:
    """Import the plugin with this name."""
    if name not in installed():
        raise UserError(
            f"No plugin named {name} is installed.{suggest(name, installed())} `nextword plugins` lists them."
        )
    entry, *rivals = installed()[name]
    if rivals:
        paths = " or ".join(f"{e.module}.{e.attr} ({distribution(e)})" for e in (entry, *rivals))
        raise UserError(f"Several plugins are named {name}. Give the full path: {paths}.")
    return load_entry(entry)


def load_entry(entry: EntryPoint) -> type:
    origin = f"Plugin {entry.name} from {distribution(entry)}"
    try:
        plugin = entry.load()
    except (Exception, SystemExit) as error:
        raise UserError(f"{origin} failed to import: {type(error).__name__}: {error}") from error
    if not isinstance(plugin, type) or plugin.__name__ != entry.name:
        raise UserError(f"{origin} must point to a class named {entry.name}, not to {entry.value}.")
    return plugin


def short_name(class_path: str) -> str:
    """A plugin's name in place of its import path, so that stored configs survive a moved file."""
    name = class_path.rpartition(".")[2]
    paths = [f"{entry.module}.{entry.attr}" for entry in installed().get(name, [])]
    return name if paths == [class_path] or class_path.startswith("nextword.") else class_path
