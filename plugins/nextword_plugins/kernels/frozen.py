"""Keeps what was computed from weights for as long as they stand still."""

from collections.abc import Callable, Iterable
from typing import Any, Self

from torch import Tensor, nn


class Frozen(nn.Module):
    """Remembers one value. A write through `weight.data` goes unnoticed: call `eval()` after one."""

    def __init__(self) -> None:
        super().__init__()
        self._held: tuple[Any, Any] = None, None

    def get(self, compute: Callable[[], Any], weights: Iterable[Tensor], *settings: Any) -> Any:
        stamp = [(weight.data_ptr(), weight.is_inference() or weight._version) for weight in weights], settings
        if self._held[0] != stamp:
            self._held = stamp, compute()
        return self._held[1]

    def train(self, mode: bool = True) -> Self:
        self._held = None, None  # a fused optimizer's step does not show in a weight's version
        return super().train(mode)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_held": (None, None)}  # oneDNN's tensors cannot be copied
