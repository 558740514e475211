"""Compares an import with the `transformers` model. Both compute in float32, whatever their weights are stored in."""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

import torch
from torch import Tensor, nn

from nextword.runs.importing import compare
from nextword_plugins.models.pretrained import Pretrained
from nextword_plugins.weight_types import NARROW, as_float32

if TYPE_CHECKING:
    from transformers import PreTrainedModel

T = TypeVar("T")


@torch.no_grad()
def log_probs(original: "PreTrainedModel", tokens: Tensor) -> Tensor:
    """Return the log-probabilities [B,T,V] that the library gives in float32."""
    weights = as_float32(original.state_dict()) | _exact_constants(original)
    logits = torch.func.functional_call(original, weights, (tokens,), {"use_cache": False}).logits
    return logits.float().log_softmax(-1)


def _exact_constants(original: "PreTrainedModel") -> dict[str, Tensor]:
    """Return in float32 the buffers that are not stored but computed, and were rounded to the weights' type."""
    from transformers import initialization

    stored = original.state_dict()
    rounded = [name for name, buffer in original.named_buffers() if buffer.dtype in NARROW and name not in stored]
    if not rounded:
        return {}
    with initialization.no_init_weights():
        twin: nn.Module = type(original)._from_config(copy.deepcopy(original.config), dtype=torch.float32)
    return {name: twin.get_buffer(name) for name in rounded}


@torch.no_grad()
def supports_cache(task: Pretrained, weights: dict[str, Tensor], tokens: Tensor) -> bool:
    """Return whether the model's state is only keys and values. If not, it must read its window again at each call."""

    def pieces_equal_whole() -> bool:
        state = task.step(tokens[:, :2]).state
        whole = task.step(tokens.flip(0)).hidden.flip(0)[:, 2:]  # in between, to upset any state within the model
        later = task.step(tokens[:, 2:], state).hidden
        return bool((later - whole).abs().max() <= 1e-4 * whole.abs().max())

    with suppress(Exception):  # a recurrent model takes no such cache
        return _has_plain_cache(task.original) and _in_float32(task, weights, pieces_equal_whole)
    return False


def _has_plain_cache(original: "PreTrainedModel") -> bool:
    """Return whether the library would cache nothing else. An index of keys, say, matters only in a long text."""
    from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

    layers = DynamicCache(config=original.config).layers
    return all(type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in layers)


def require_same(task: Pretrained, weights: dict[str, Tensor], tokens: Tensor, expected: Tensor) -> None:
    """Refuse a task that does not give the `expected` log-probabilities with these weights."""
    task.split_model(task.original)  # with what its inventory now says
    _in_float32(task, weights, lambda: compare(task, tokens, expected))


def _in_float32(task: Pretrained, weights: dict[str, Tensor], function: Callable[[], T]) -> T:
    """Call `function` while the task has these weights and buffers. Its own are never touched, and take no memory."""
    caller = nn.ModuleDict({"task": task.eval()})
    caller.forward = function
    return torch.func.functional_call(caller, {f"task.{name}": w for name, w in as_float32(weights).items()}, ())
