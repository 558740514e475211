"""Finds plugins through the `nextword.plugins` entry points, and imports only those asked for."""

import hashlib
import inspect
import sys
from contextlib import suppress
from functools import cache
from importlib.metadata import EntryPoint, entry_points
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


def load_entry(entry: EntryPoint) -> type:
    origin = f"Plugin {entry.name} from {distribution(entry)}"
    try:
        plugin = entry.load()
    except (Exception, SystemExit) as error:
        raise UserError(f"{origin} failed to import: {type(error).__name__}: {error}") from error
    if not isinstance(plugin, type) or plugin.__name__ != entry.name:
        raise UserError(f"{origin} must point to a class named {entry.name}, not to {entry.value}.")
    return plugin


def is_foreign(value: object) -> bool:
    """Whether a class is a stranger's."""
    package = getattr(inspect.getmodule(value), "__name__", "builtins").partition(".")[0]
    return package not in HOME


def source_digest(plugin: type) -> str:
    """A hash of the modules that define a class and its bases, and of all that those use of their own packages."""
    waiting, sources = [inspect.getmodule(base) for base in plugin.__mro__ if is_foreign(base)], {}
    while waiting:
        if (module := waiting.pop()) and module.__name__ not in sources:
            path, package = Path(getattr(module, "__file__", None) or ""), module.__name__.partition(".")[0]
            sources[module.__name__] = path.read_bytes().replace(b"\r\n", b"\n") if path.is_file() else b""
            used = (inspect.getmodule(value) for value in vars(module).values())
            waiting += [other for other in used if other and other.__name__.partition(".")[0] == package]
    return hashlib.sha256(b"\0".join(source for _, source in sorted(sources.items()))).hexdigest()[:16]


def full_path(name: str) -> str:
    """A plugin's import path, which no other class of its name can be taken for. Other names stay as they are."""
    entries = installed().get(name, [])
    return f"{entries[0].module}.{entries[0].attr}" if len(entries) == 1 else name


def short_name(class_path: str) -> str:
    """A plugin's name in place of its import path, so that stored configs survive a moved file."""
    name = class_path.rpartition(".")[2]
    own = full_path(name) == class_path and not class_path.startswith("torch.")
    return name if own or class_path.startswith("nextword.") else class_path
