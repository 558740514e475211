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

GROUP = "nextword.plugins"
DEFAULTS = "nextword.defaults"
FIT_OPTIONS = "nextword.fit_options"
FORMATS = "nextword.formats"
# Every package but these is a third party's.
HOME = {"nextword", "nextword_plugins", "torch", "lightning", *sys.stdlib_module_names}


@cache
def installed() -> dict[str, list[EntryPoint]]:
    """Return the entry points by name. A name has several if distributions clash."""
    by_name: dict[str, list[EntryPoint]] = {}
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name.lower()):
        by_name.setdefault(entry.name, []).append(entry)
    return by_name


def distribution(entry: EntryPoint) -> str:
    """Return the name and version of the distribution that provides an entry point."""
    return f"{entry.dist.name} {entry.dist.version}" if entry.dist else "an unknown distribution"


def load(name: str) -> type:
    """Import the plugin with this name."""
    if name not in installed():
        raise UserError(
            f"No plugin named {name} is installed.{suggest(name, installed())} `nextword plugins` lists them."
        )
    entries = installed()[name]
    if len(entries) > 1:
        paths = " or ".join(f"{clash.module}.{clash.attr} ({distribution(clash)})" for clash in entries)
        raise UserError(f"Several plugins are named {name}. Give the full path: {paths}.")
    return load_entry(entries[0])


def default(role: str) -> Any:
    """Return the plugin that is used for a role, such as "lexicon", when the user names none."""
    return entry_points(group=DEFAULTS)[role].load()


def fit_options() -> dict[str, EntryPoint]:
    """Return the options that plugins add to `fit`. Each is a function that rewrites the list of all the options."""
    return {entry.name: entry for entry in entry_points(group=FIT_OPTIONS)}


def spelling(name: str) -> str:
    """Return the installed plugin's name that matches this one apart from letter case, or else the name itself."""
    if name in installed():
        return name
    return next((known for known in installed() if known.lower() == name.lower()), name)


def subclasses(base: type) -> list[Any]:
    """Return all plugins of a kind. This imports every plugin, and skips the broken ones."""
    plugins = []
    for name in installed():
        with suppress(UserError):
            plugins.append(load(name))
    return [plugin for plugin in plugins if issubclass(plugin, base)]


def import_entry(entry: EntryPoint) -> Any:
    """Import what an entry point names. A failure says which package is at fault."""
    try:
        return entry.load()
    except (Exception, SystemExit) as error:
        raise UserError(
            f"Plugin {entry.name} from {distribution(entry)} failed to import: {type(error).__name__}: {error}"
        ) from error


def load_entry(entry: EntryPoint) -> type:
    """Import a plugin, and check that it is a class with its entry point's name."""
    plugin = import_entry(entry)
    if not isinstance(plugin, type) or plugin.__name__ != entry.name:
        raise UserError(
            f"Plugin {entry.name} from {distribution(entry)} must point to a class named {entry.name}, "
            f"not to {entry.value}."
        )
    return plugin


def is_third_party(value: object) -> bool:
    """Return whether a class comes from outside nextword, torch, Lightning and the standard library."""
    return top_package(getattr(inspect.getmodule(value), "__name__", "builtins")) not in HOME


def top_package(import_path: str) -> str:
    return import_path.partition(".")[0]


def source_file(module: str) -> Path | None:
    """Return a module's file, without importing the module or its parent packages."""
    top, *submodules = module.split(".")
    if (loaded := sys.modules.get(module)) is not None:
        origin = getattr(loaded, "__file__", None)
    else:
        spec = find_spec(top) if top.isidentifier() and top != "__main__" else None
        for submodule in submodules:
            spec = spec and PathFinder.find_spec(submodule, list(spec.submodule_search_locations or []))
        origin = spec and spec.origin
    return Path(origin) if origin and origin.endswith(".py") and Path(origin).is_file() else None


def source_digest(plugin: type | str) -> str:
    """Hash the source of a class's module (or a named module) and of what it imports from its own package."""
    root = plugin if isinstance(plugin, str) else plugin.__module__
    pending = [root]
    sources = {}
    while pending:
        name = pending.pop()
        if name in sources or top_package(name) != top_package(root):
            continue
        if path := source_file(name):
            sources[name] = path.read_bytes().replace(b"\r\n", b"\n")
            package = name if path.name == "__init__.py" else name.rpartition(".")[0]
            with suppress(SyntaxError, ImportError):  # reported when the module is imported
                for node in ast.walk(ast.parse(sources[name])):
                    if isinstance(node, ast.Import):
                        pending += [alias.name for alias in node.names]
                    elif isinstance(node, ast.ImportFrom):
                        module = resolve_name("." * node.level + (node.module or ""), package)
                        pending += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return hashlib.sha256(b"\0".join(sources[name] for name in sorted(sources))).hexdigest()[:16]


def source(name: str) -> str | None:
    """Describe the version and source code of a third-party class, given its name in a config.

    Return None if the class is not a third party's, or is no longer installed.
    """
    module = full_path(name).rpartition(".")[0]
    if top_package(module) in HOME or not source_file(module):
        return None
    origin = distribution(installed()[name][0]) if name in installed() else module
    return f"{origin}, source {source_digest(module)}"


def changes(sources: Mapping[str, str]) -> list[str]:
    """Return a sentence for each class whose `source` differs from the recorded one."""
    sentences = []
    for name, recorded in sources.items():
        current = source(name)
        if current not in (None, recorded):
            sentences.append(f"{name} has changed since training, from {recorded} to {current}")
    return sentences


def full_path(name: str) -> str:
    """Return a plugin's import path, which is unambiguous. Any other name is returned unchanged."""
    entries = installed().get(name, [])
    return f"{entries[0].module}.{entries[0].attr}" if len(entries) == 1 else name


def short_name(class_path: str) -> str:
    """Return a plugin's name in place of its import path, so that stored configs survive a moved file."""
    name = class_path.rpartition(".")[2]
    is_plugin = full_path(name) == class_path and not class_path.startswith("torch.")
    return name if is_plugin or class_path.startswith("nextword.") else class_path
