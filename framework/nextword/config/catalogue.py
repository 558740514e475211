"""Describes the installed plugins from their source, so that listing them need not wait for torch."""

import ast
import inspect
import sys
from contextlib import suppress
from importlib.metadata import EntryPoint
from importlib.util import find_spec
from typing import Any

from nextword import registry
from nextword.errors import UserError, one_line

KINDS = {
    "Backbone": "backbone",
    "Lexicon": "lexicon",
    "Regularizer": "regularizer",
    "Adapter": "adapter",
    "Probe": "probe",
    "Encoder": "encoder",
    "LanguageModel": "model",
    "Supervised": "task",
    "ExampleData": "data",
    "TextData": "corpus",
    "Tokenizer": "tokenizer",
    "Exporter": "exporter",
    "Importer": "importer",
    "Schedule": "schedule",
    "Optimizer": "optimizer",
}
UNKNOWN = (None, "")
DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.Assign, ast.AnnAssign)


def kind(plugin: type) -> str:
    """Return the kind of plugin that a class is, such as "backbone"."""
    for base in plugin.__mro__:  # a translation model is a task first, and then a language model
        if base.__module__.startswith(("nextword.", "torch.optim.")) and base.__name__ in KINDS:
            return KINDS[base.__name__]
    raise UserError(f"{plugin.__name__} is none of {', '.join(KINDS)}.")


def names(wanted: str) -> list[str]:
    """Return the names of the installed plugins of one kind."""
    return [name for name, entries in registry.installed().items() if describe(entries[0])[0] == wanted]


def defaults(wanted: str) -> list[Any]:
    """Return an instance of each exporter or importer that offers to be the default."""
    plugins: list[Any] = [registry.load(name) for name in names(wanted)]
    return [plugin() for plugin in plugins if plugin.default]


def describe(entry: EntryPoint) -> tuple[str, str]:
    """Return a plugin's kind and its docstring's first line. Import it only if its source does not settle the kind."""
    plugin_kind = None
    if entry.attr == entry.name:
        with suppress(ImportError, OSError, SyntaxError, ValueError, RecursionError):
            plugin_kind, docstring = _read_source(entry.module, entry.attr)
    if plugin_kind is None:
        try:
            plugin = registry.load_entry(entry)
            plugin_kind = kind(plugin)
        except UserError as error:
            return "broken", one_line(error)
        docstring = inspect.getdoc(plugin) or ""
    return plugin_kind, docstring.partition("\n")[0]


def _read_source(module: str, name: str) -> tuple[str | None, str]:
    """Find a class's kind and docstring by following its first base class from file to file.

    The kind is None if importing the module might fail, or might do more than define things.
    """
    if module.startswith("torch.optim"):
        return "optimizer", f"torch.optim.{name}."
    if registry.top_package(module) == "nextword" and name in KINDS:
        return KINDS[name], ""
    path = registry.source_file(module)
    if not path:
        return UNKNOWN
    tree = ast.parse(path.read_bytes())
    statements = tree.body[1:] if ast.get_docstring(tree) else tree.body
    if not all(map(_is_safe, statements)):
        return UNKNOWN
    imported = {
        alias.asname or alias.name: (node.module or "", alias.name)
        for node in statements
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    for node in statements:
        if isinstance(node, ast.ClassDef) and node.name == name and node.bases:
            base = ast.unparse(node.bases[0]).partition("[")[0]  # without a generic class's arguments
            base_kind, _ = _read_source(*imported.get(base, (module, base)))
            return base_kind, ast.get_docstring(node) or ""
    return UNKNOWN


def _is_safe(node: ast.stmt) -> bool:
    """Return whether a statement only defines something, or imports an installed package by its absolute name."""
    if isinstance(node, ast.ImportFrom):
        return not node.level and _is_installed(node.module or "")
    if isinstance(node, ast.Import):
        return all(_is_installed(alias.name) for alias in node.names)
    return isinstance(node, DEFINITIONS) or ast.unparse(node).startswith("if TYPE_CHECKING:")


def _is_installed(module: str) -> bool:
    package = registry.top_package(module)
    return package in sys.modules or find_spec(package) is not None
