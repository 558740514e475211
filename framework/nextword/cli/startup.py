"""Lightning imports torchmetrics, and that spends seconds on importing transformers wherever it is installed."""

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
    if "transformers" in sys.modules:
        return
    sys.modules["transformers"] = stand_in = ModuleType("transformers")
    vars(stand_in).update({name: _Later(name) for name in ("AutoModel", "AutoTokenizer")})
    try:
        import_module("torchmetrics")
    except ImportError:  # a release that wants more of it is imported the slow way, by Lightning
        pass
    finally:
        del sys.modules["transformers"]
