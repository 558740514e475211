"""Caches a value that was computed from weights, until they change."""

from collections.abc import Callable, Iterable
from typing import Any, Self

from torch import Tensor, nn


class Frozen(nn.Module):
    """Remembers one value. A write through `weight.data` goes unnoticed: call `eval()` after one."""

    def __init__(self) -> None:
        super().__init__()
        self._entry: tuple[object, Any] = None, None  # a stamp of the weights and settings, and the value

    def get(self, compute: Callable[[], Any], weights: Iterable[Tensor], *settings: object) -> Any:
        """Return the cached value. Call `compute` first if the weights or the settings have changed."""
        stamp = [(weight.data_ptr(), weight.is_inference() or weight._version) for weight in weights], settings
        if self._entry[0] != stamp:
            self._entry = stamp, compute()
        return self._entry[1]

    def train(self, mode: bool = True) -> Self:
        self._entry = None, None  # a fused optimizer's step does not show in a weight's version
        return super().train(mode)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_entry": (None, None)}  # oneDNN's tensors cannot be copied
