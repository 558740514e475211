"""Finds plugins through the `nextword.plugins` entry points, and imports only those asked for."""

import ast
import hashlib
import inspect
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from nextword.errors import UserError, suggest

GROUP, DEFAULTS = "nextword.plugins", "nextword.defaults"
HOME = {"nextword", "nextword_plugins", "torch", "lightning", *sys.stdlib_module_names}  # other packages are foreign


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


def default(role: str) -> type:
    """The plugin that stands in where none is named, such as the "lexicon"."""
    return entry_points(group=DEFAULTS)[role].load()


def spelling(name: str) -> str:
    """The installed name that differs from this one in letter case alone, or else the name itself."""
    return name if name in installed() else next((n for n in installed() if n.lower() == name.lower()), name)


def subclasses(base: type) -> list[Any]:
    """All plugins of a kind. This imports every plugin, and passes over the broken ones."""
    found = []
    for name in installed():
        with suppress(UserError):
            found.append(load(name))
    return [plugin for plugin in found if issubclass(plugin, base)]


def import_entry(entry: EntryPoint) -> Any:
    """Import what an entry point names. A failure says which package is at fault."""
    try:
        return entry.load()
    except (Exception, SystemExit) as error:
        origin = f"Plugin {entry.name} from {distribution(entry)}"
        raise UserError(f"{origin} failed to import: {type(error).__name__}: {error}") from error


def load_entry(entry: EntryPoint) -> type:
    plugin = import_entry(entry)
    if not isinstance(plugin, type) or plugin.__name__ != entry.name:
        origin = f"Plugin {entry.name} from {distribution(entry)}"
        raise UserError(f"{origin} must point to a class named {entry.name}, not to {entry.value}.")
    return plugin


def is_third_party(value: object) -> bool:
    """Whether a class is a stranger's."""
    package = getattr(inspect.getmodule(value), "__name__", "builtins").partition(".")[0]
    return package not in HOME


def source_file(module: str) -> Path | None:
    """A module's file, found without importing it or the packages around it."""
    top, *parts = module.split(".")
    if (loaded := sys.modules.get(module)) is not None:
        origin = getattr(loaded, "__file__", None)
    else:
        spec = find_spec(top) if top.isidentifier() and top != "__main__" else None
        for part in parts:
            spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or []))
        origin = spec and spec.origin
    return Path(origin) if origin and origin.endswith(".py") and Path(origin).is_file() else None


def source_digest(plugin: type | str) -> str:
    """A hash of a class's module, or the one of this name, and of all that it imports from its own package."""
    first = plugin if isinstance(plugin, str) else plugin.__module__
    waiting, sources = [first], {}
    while waiting:
        name = waiting.pop()
        if name in sources or name.partition(".")[0] != first.partition(".")[0] or not (path := source_file(name)):
            continue
        sources[name] = path.read_bytes().replace(b"\r\n", b"\n")
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        with suppress(SyntaxError, ImportError):  # importing it will say so
            for node in ast.walk(ast.parse(sources[name])):
                if isinstance(node, ast.Import):
                    waiting += [alias.name for alias in node.names]
                elif isinstance(node, ast.ImportFrom):
                    module = resolve_name("." * node.level + (node.module or ""), package)
                    waiting += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return hashlib.sha256(b"\0".join(source for _, source in sorted(sources.items()))).hexdigest()[:16]


def source(name: str) -> str | None:
    """The version and the code of a stranger's class, by its name in a config. None for ours, or if it is gone."""
    module = full_path(name).rpartition(".")[0]
    if module.partition(".")[0] in HOME or not source_file(module):
        return None
    return f"{distribution(installed()[name][0]) if name in installed() else module}, source {source_digest(module)}"


def changes(sources: Mapping[str, str]) -> list[str]:
    """A sentence for each class that is no longer what `source` once said."""
    now = {name: source(name) for name in sources}
    return [
        f"{name} has changed since training, from {then} to {now[name]}"
        for name, then in sources.items()
        if now[name] not in (None, then)
    ]


def full_path(name: str) -> str:
    """A plugin's import path, which no other class of its name can be taken for. Other names stay as they are."""
    entries = installed().get(name, [])
    return f"{entries[0].module}.{entries[0].attr}" if len(entries) == 1 else name


def short_name(class_path: str) -> str:
    """A plugin's name in place of its import path, so that stored configs survive a moved file."""
    name = class_path.rpartition(".")[2]
    own = full_path(name) == class_path and not class_path.startswith("torch.")
    return name if own or class_path.startswith("nextword.") else class_path
