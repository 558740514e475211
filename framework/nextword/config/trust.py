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

from jsonargparse import set_parsing_settings
from jsonargparse._common import parsing_settings

from nextword import registry

# The classes that a config may name besides plugins: those in these modules that derive from these bases.
# That each is of the kind which its option takes is the parser's own check.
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
    """Let the checkpoints that are opened within import whatever they name."""
    token = _trusted.set(trusted or _trusted.get())
    try:
        yield
    finally:
        _trusted.reset(token)


def is_trusted() -> bool:
    """Whether the user has allowed what is being opened to run code of its own."""
    return _trusted.get()


@contextmanager
def guarded(own_arguments: Sequence[str] = ()) -> Iterator[None]:
    """Within this, the parser imports only plugins, the classes of KINDS, and what the user has named."""
    before = dict(parsing_settings)  # jsonargparse has no public way to take a restriction back
    try:
        if not _trusted.get():
            set_parsing_settings(
                import_path_denylist=["*"], import_path_allowlist=[*_allowed(), *_named(own_arguments)]
            )
        yield
    finally:
        parsing_settings.update(before)


def _named(arguments: Sequence[str]) -> list[str]:
    """The import paths among a user's arguments. A file's name is none, or it could vouch for the file."""
    words = re.split(r"""[\s"'=,:{}\[\]]+""", " ".join(arguments))
    dotted = [word for word in words if "." in word and all(map(str.isidentifier, word.split(".")))]
    return [path for path in dotted if not path.startswith("jsonargparse.") and not os.path.exists(path)]


def _allowed() -> Iterator[str]:
    yield from ["nextword.training.groups.Groups", "nextword.training.groups.Group"]
    classes = []
    for name, base in KINDS.items():
        module = import_module(name)
        found = [x for x in vars(module).values() if isinstance(x, type) and issubclass(x, getattr(module, base))]
        yield from (f"{name}.{each.__name__}" for each in found)
        classes += found
    for entry in (entry for entries in registry.installed().values() for entry in entries):
        yield f"{entry.module}.{entry.attr}"
        classes += [x for x in [getattr(sys.modules.get(entry.module), entry.attr or "", None)] if isinstance(x, type)]
    for each in classes:  # the parser spells a class by the shortest of its paths
        parts = each.__module__.split(".")
        yield from (".".join([*parts[:end], each.__name__]) for end in range(1, len(parts) + 1))
