"""Shortens the imports with which a command starts."""

import atexit
import gc
import sys
from importlib import import_module
from types import ModuleType


class _LazyClass:
    """Stands in for a class of transformers, and imports it on first use."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __getattr__(self, member: str) -> object:
        return getattr(getattr(import_module("transformers"), self.name), member)


def import_torchmetrics_alone() -> None:
    """Import torchmetrics, which Lightning needs, without two slow modules that only its text and audio metrics use."""
    stand_ins: dict[str, dict[str, object]] = {
        "transformers": {name: _LazyClass(name) for name in ("AutoModel", "AutoTokenizer")},
        "scipy.signal": {"hamming": None},  # torchmetrics would add this name
    }
    absent = [name for name in stand_ins if name not in sys.modules]
    for name in absent:
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name]).update(stand_ins[name])
    try:
        import_module("torchmetrics")
    except (ImportError, AttributeError):  # this release needs more of them, so Lightning imports it the slow way
        pass
    finally:
        for name in absent:
            del sys.modules[name]


def import_lightning() -> None:
    """Import Lightning with the garbage collector off, since importing makes a million objects and no garbage."""
    if "torch" in sys.modules:  # we are in a caller's process, whose objects must stay collectable
        return import_torchmetrics_alone()
    gc.disable()
    try:
        import_torchmetrics_alone()
        import_module("lightning.pytorch")
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # or Triton would report its frozen objects as leaks
