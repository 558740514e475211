"""Extends a cache without copying it at every token."""

from typing import Any

import torch
from torch import Tensor

SPARE = 512  # positions; the cache is copied once in this many


def append(past: Tensor, new: Tensor) -> Tensor:
    """Return `torch.cat([past, new], -2)`, without gradients.

    The result is a view of a longer buffer. If `past` is such a view, and nothing has been written after
    it yet, `new` goes into the room that follows. The contents of earlier views never change.
    """
    storage: Any = past.untyped_storage()
    m = past.size(-2)
    T = new.size(-2)
    shape = (*past.shape[:-2], m + T, past.size(-1))
    writable = torch.is_inference_mode_enabled() or not past.is_inference()
    # These two attributes are set here, not by torch: where the latest view ends, and how many positions follow it.
    if writable and getattr(storage, "written_to", None) == _end(past) and storage.room >= T:
        joined = past.as_strided(shape, past.stride())
        storage.room -= T
    else:
        spare = min(m, SPARE)
        joined = new.new_empty(*shape[:-2], m + T + spare, shape[-1])[..., : m + T, :]
        joined[..., :m, :] = past
        storage = joined.untyped_storage()
        storage.room = spare
    joined[..., m:, :] = new
    storage.written_to = _end(joined)
    return joined


def _end(view: Tensor) -> tuple[object, ...]:
    """Return where a view ends in its buffer, with its layout. Only a view that matches in both can be extended."""
    end = view.storage_offset() + view.size(-2) * view.stride(-2)
    return end, view.shape[:-2], view.size(-1), view.stride()
