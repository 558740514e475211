"""Shortens the imports with which a command starts."""

import atexit
import gc
import sys
from importlib import import_module
from types import ModuleType
from typing import Any


class _Later:
    """A class of transformers, which is imported when somebody uses it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __getattr__(self, member: str) -> Any:
        return getattr(getattr(import_module("transformers"), self.name), member)


def import_torchmetrics_alone() -> None:
    """Lightning imports it, and it spends seconds on two modules that only its metrics of text and sound need."""
    stand_ins: dict[str, dict[str, Any]] = {
        "transformers": {name: _Later(name) for name in ("AutoModel", "AutoTokenizer")},
        "scipy.signal": {"hamming": None},  # which it would add
    }
    absent = [name for name in stand_ins if name not in sys.modules]
    for name in absent:
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name]).update(stand_ins[name])
    try:
        import_module("torchmetrics")
    except (ImportError, AttributeError):  # a release that wants more of them is imported the slow way, by Lightning
        pass
    finally:
        for name in absent:
            del sys.modules[name]


def import_lightning() -> None:
    """Importing makes a million objects and no garbage, so the collector need not walk them."""
    if "torch" in sys.modules:  # a caller's process, whose own objects must stay collectable
        return import_torchmetrics_alone()
    gc.disable()
    try:
        import_torchmetrics_alone()
        import_module("lightning.pytorch")
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # or Triton would report its frozen objects as leaks
