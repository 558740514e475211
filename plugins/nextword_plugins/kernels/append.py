"""Extends a cache without copying it at every token."""

from typing import Any

import torch
from torch import Tensor

SPARE = 512  # positions; the cache is copied once in this many


def append(past: Tensor, new: Tensor) -> Tensor:
    """`torch.cat([past, new], -2)`, without gradients.

    The result is a window on a longer buffer. If `past` is such a window, and nothing has been written after
    it yet, `new` goes into the room that follows. What any earlier window shows is never changed.
    """
    storage: Any = past.untyped_storage()
    m, T = past.size(-2), new.size(-2)
    shape = (*past.shape[:-2], m + T, past.size(-1))
    writable = torch.is_inference_mode_enabled() or not past.is_inference()
    if writable and getattr(storage, "written_to", None) == _end(past) and storage.room >= T:
        joined = past.as_strided(shape, past.stride())
        storage.room -= T
    else:
        joined = new.new_empty(*shape[:-2], m + T + min(m, SPARE), shape[-1])[..., : m + T, :]
        joined[..., :m, :] = past
        storage = joined.untyped_storage()
        storage.room = min(m, SPARE)
    joined[..., m:, :] = new
    storage.written_to = _end(joined)
    return joined


def _end(window: Tensor) -> tuple[Any, ...]:
    end = window.storage_offset() + window.size(-2) * window.stride(-2)
    return end, window.shape[:-2], window.size(-1), window.stride()
