"""What a backbone remembers between calls."""

from collections.abc import Callable
from typing import TypeAlias

from torch import Tensor

State: TypeAlias = Tensor | tuple["State", ...] | None
"""Tensors nested in tuples. Every tensor is batch-first, so any state can be reordered by row."""


def map_state(function: Callable[[Tensor], Tensor], state: State) -> State:
    """Apply `function` to every tensor in `state`."""
    if state is None:
        return None
    if isinstance(state, Tensor):
        return function(state)
    if isinstance(state, tuple):
        return tuple(map_state(function, part) for part in state)
    raise TypeError(f"A state is a tensor, a tuple of states or None, not a {type(state).__name__}.")
