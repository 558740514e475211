"""Changes the type of a large model's weights without holding them twice."""

import ctypes
import mmap
import sys
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten
NARROW = (torch.bfloat16, torch.float16)
MADV_PAGEOUT = 21  # from Linux 5.4 on
PIECE = 1 << 22  # the most weights that are converted at a time


def copy_and_release(source: Tensor, target: Tensor) -> None:
    """Copy weights that may be mapped from a file, and let the system take back the file's pages on the way."""
    if not (source.is_contiguous() and target.is_contiguous()):
        target.copy_(source)
        return
    for piece, place in zip(source.view(-1).split(PIECE), target.view(-1).split(PIECE), strict=True):
        place.copy_(piece)
        if sys.platform == "linux" and piece.is_cpu and not piece.untyped_storage().resizable():  # so it is mapped
            offset = piece.data_ptr() % mmap.PAGESIZE
            address = ctypes.c_void_p(piece.data_ptr() - offset)
            ctypes.CDLL(None).madvise(address, ctypes.c_size_t(piece.nbytes + offset), MADV_PAGEOUT)  # only a hint


def as_float32(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return weights that compute in float32, though their matrices stay in 16 bits. Tied weights stay tied."""
    widened: dict[tuple[int, torch.Size], Tensor] = {}
    result = {}
    for name, weight in weights.items():
        key = weight.data_ptr(), weight.shape
        if key not in widened:
            widened[key] = weight
            if weight.dtype in NARROW:
                widened[key] = Widened(weight) if weight.dim() > 1 else weight.float()
        result[name] = widened[key]
    return result


class Widened(Tensor):
    """A read-only float32 tensor that is stored in 16 bits. Each operation converts what it needs of it."""

    stored: Tensor

    def __new__(cls, stored: Tensor) -> Self:
        tensor = Tensor._make_wrapper_subclass(cls, stored.shape, stored.stride(), dtype=torch.float32)
        tensor.stored = stored
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        if isinstance(args[0], cls) and operation.is_view:
            return tree_map_only(Tensor, cls, operation(args[0].stored, *args[1:], **kwargs))
        if isinstance(args[0], cls) and operation in (aten.embedding.default, aten.index.Tensor):
            return operation(args[0].stored, *args[1:], **kwargs).float()
        if operation is aten.mm.default and isinstance(args[1], cls):  # the output layer can be a fifth of a model
            columns = args[1].stored.split(max(1, PIECE // len(args[1])), 1)
            return torch.cat([args[0] @ _widen(piece) for piece in columns], 1)
        args, kwargs = tree_map_only(cls, lambda tensor: _widen(tensor.stored), (args, kwargs))
        return operation(*args, **kwargs)


def _widen(weight: Tensor) -> Tensor:
    """Convert to float32, in memory that goes back to the system after use. The heap would keep it, in fragments."""
    if not weight.numel():
        return weight.float()
    memory = torch.frombuffer(mmap.mmap(-1, 4 * weight.numel(), access=mmap.ACCESS_COPY), dtype=torch.float32)
    strides = torch.empty_like(weight, device="meta").stride()
    return memory.as_strided(weight.shape, strides).copy_(weight)
