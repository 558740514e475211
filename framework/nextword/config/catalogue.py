"""Describes the installed plugins from their source, so that listing them need not wait for torch."""

import ast
import inspect
import sys
from importlib.metadata import EntryPoint
from importlib.util import find_spec

from nextword import registry
from nextword.errors import UserError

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
    "Tokenizer": "tokenizer",
    "Exporter": "exporter",
    "Importer": "importer",
    "Schedule": "schedule",
    "Optimizer": "optimizer",
}
DECLARATIONS = (ast.Import, ast.ImportFrom, ast.ClassDef, ast.FunctionDef, ast.Assign, ast.AnnAssign)


def kind(plugin: type) -> str:
    for base in plugin.__mro__:  # a translation model is a task first, and then a language model
        if base.__module__.startswith(("nextword.", "torch.optim.")) and base.__name__ in KINDS:
            return KINDS[base.__name__]
    raise UserError(f"{plugin.__name__} is none of {', '.join(KINDS)}.")


def names(wanted: str) -> list[str]:
    """Of the installed plugins of one kind."""
    return [name for name, entries in registry.installed().items() if describe(entries[0])[0] == wanted]


def describe(entry: EntryPoint) -> tuple[str, str]:
    """A plugin's kind and its docstring's first line. It is imported only if its source leaves a doubt."""
    try:
        found, summary = _read(entry.module, entry.attr) if entry.attr == entry.name else (None, "")
    except (ImportError, OSError, SyntaxError, ValueError, RecursionError):
        found = None
    if found is None:
        try:
            plugin = registry.load_entry(entry)
            found, summary = kind(plugin), inspect.getdoc(plugin) or ""
        except UserError as error:
            return "broken", " ".join(str(error).split())
    return found, summary.partition("\n")[0]


def _read(module: str, name: str) -> tuple[str | None, str]:
    if module.startswith("torch.optim"):
        return "optimizer", f"torch.optim.{name}."
    if module.partition(".")[0] == "nextword" and name in KINDS:
        return KINDS[name], ""
    if not (path := registry.source_file(module)):
        return None, ""
    tree = ast.parse(path.read_bytes())
    origins: dict[str, tuple[str, str]] = {}  # of each class that the module imports or defines
    for node in tree.body[1:] if ast.get_docstring(tree) else tree.body:
        if not isinstance(node, DECLARATIONS) and not ast.unparse(node).startswith("if TYPE_CHECKING:"):
            return None, ""
        if isinstance(node, ast.Import | ast.ImportFrom):
            relative = isinstance(node, ast.ImportFrom) and node.level
            modules = [node.module or ""] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]
            if relative or not all(_exists(imported.partition(".")[0]) for imported in modules):
                return None, ""
            origins |= {alias.asname or alias.name: (modules[0], alias.name) for alias in node.names}
    for node in tree.body:
        if isinstance(node, ast.ClassDef) and node.name == name and node.bases:
            base = ast.unparse(node.bases[0])
            return _read(*origins.get(base, (module, base)))[0], ast.get_docstring(node) or ""
    return None, ""


def _exists(package: str) -> bool:
    return package in sys.modules or find_spec(package) is not None
