"""What a checkpoint may make nextword import.

A checkpoint's tensors load without running code, but its config names classes, and to import one is to run it.
"""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from itertools import chain

from jsonargparse import set_parsing_settings
from jsonargparse._common import parsing_settings

from nextword import registry

# The classes that a config may name besides plugins: those in these modules that derive from these bases.
# The parser itself checks that each class suits the option that names it.
KINDS = {
    "nextword.language_model": "LanguageModel",
    "nextword.data.text_data": "TextData",
    "nextword.training.strategy": "Sharded",
    "nextword.schedules": "Schedule",
    "torch.optim": "Optimizer",
    "torch.nn": "Module",
    "lightning.pytorch.accelerators": "Accelerator",
    "lightning.pytorch.callbacks": "Callback",
    "lightning.pytorch.loggers": "Logger",
    "lightning.pytorch.plugins": "Precision",
    "lightning.pytorch.plugins.environments": "ClusterEnvironment",
    "lightning.pytorch.profilers": "Profiler",
    "lightning.pytorch.strategies": "Strategy",
}
_trusted = ContextVar("trusted", default=False)


@contextmanager
def trusting(trusted: bool = True) -> Iterator[None]:
    """Within this, checkpoints may import any class that they name."""
    token = _trusted.set(trusted or _trusted.get())
    try:
        yield
    finally:
        _trusted.reset(token)


def is_trusted() -> bool:
    """Return whether the user has allowed the checkpoint or model that is being opened to run its own code."""
    return _trusted.get()


@contextmanager
def guarded(user_arguments: Sequence[str] = ()) -> Iterator[None]:
    """Within this, the parser imports only plugins, the classes of KINDS, and what the user has named."""
    before = dict(parsing_settings)  # jsonargparse has no public way to take a restriction back
    try:
        if not _trusted.get():
            allowed = _safe_paths() + _import_paths(user_arguments)
            set_parsing_settings(import_path_denylist=["*"], import_path_allowlist=allowed)
        yield
    finally:
        parsing_settings.update(before)


def _import_paths(arguments: Sequence[str]) -> list[str]:
    """Return the import paths among the user's arguments. File names are left out, or a file could allow itself."""
    words = re.split(r"""[\s"'=,:{}\[\]]+""", " ".join(arguments))
    dotted = [word for word in words if "." in word and all(map(str.isidentifier, word.split(".")))]
    return [path for path in dotted if not path.startswith("jsonargparse.") and not os.path.exists(path)]


def _safe_paths() -> list[str]:
    """Return every import path of the plugins and of the classes that KINDS allows."""
    paths = ["nextword.training.groups.Groups", "nextword.training.groups.Group"]
    classes = []
    for module_name, base_name in KINDS.items():
        members = vars(import_module(module_name))
        for member in members.values():
            if isinstance(member, type) and issubclass(member, members[base_name]):
                paths.append(f"{module_name}.{member.__name__}")
                classes.append(member)
    for entry in chain(*registry.installed().values()):
        paths.append(f"{entry.module}.{entry.attr}")
        plugin = getattr(sys.modules.get(entry.module), entry.attr or "", None)
        if isinstance(plugin, type):
            classes.append(plugin)
    for cls in classes:  # the parser names a class by the shortest of its paths, which may be in any parent package
        package = cls.__module__
        while package:
            paths.append(f"{package}.{cls.__name__}")
            package = package.rpartition(".")[0]
    return paths
