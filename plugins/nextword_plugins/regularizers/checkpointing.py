"""Chen et al. (2016), "Training Deep Nets with Sublinear Memory Cost"."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from nextword import Backbone, Encoder, LanguageModel, Regularizer, Task
from nextword.errors import require


class ActivationCheckpointing(Regularizer):
    """Keeps only each layer's inputs, and computes the rest again for the gradient. It changes no result.

    A backbone's layers are its `units`, or else the members of its outermost lists of modules.
    """

    needs = ()

    def __init__(self) -> None:
        self.restore: list[Callable[[], object]] = []
        self.calls = 0

    def check(self, task: LanguageModel) -> None:
        super().check(task)
        require(list(_layers(task)), f"ActivationCheckpointing needs layers, and this {type(task).__name__} has none.")

    def on_train_batch_start(self, trainer: Trainer, task: Task, *_: object) -> None:
        """Wrap the layers for this step alone, so that what is validated, copied or saved is the plain model."""
        for layer in _layers(task):
            self.restore.append(partial(_put_back, layer, vars(layer).get("forward")))
            layer.forward = partial(self._run, layer, layer.forward)

    def on_train_batch_end(self, *_: object) -> None:
        self._unwrap()
        require(self.calls, "ActivationCheckpointing can have no effect: this backbone never calls one of its layers.")

    def on_exception(self, *_: object) -> None:
        self._unwrap()

    def _unwrap(self) -> None:
        while self.restore:
            self.restore.pop()()

    def _run(self, layer: nn.Module, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled():
            return forward(*args, **kwargs)
        self.calls += 1
        # A regularizer's perturbed weights are gone by the time of the backward pass, which must use them too.
        perturbed = {name: weight for name, weight in layer.named_parameters() if not isinstance(weight, nn.Parameter)}

        def run(*args: Any, **kwargs: Any) -> Any:
            with _weights_replaced(layer, perturbed):
                return forward(*args, **kwargs)

        return checkpoint(run, *args, use_reentrant=False, **kwargs)


def _layers(module: nn.Module, in_backbone: bool = False) -> Iterator[nn.Module]:
    if isinstance(module, Backbone) and module.units():
        yield from module.units()
    elif in_backbone and isinstance(module, nn.ModuleList):
        yield from (layer for layer in module if list(layer.parameters()) and not isinstance(layer, nn.Linear))
    else:
        for child in module.children():
            yield from _layers(child, in_backbone or isinstance(module, Backbone | Encoder))


def _put_back(layer: nn.Module, forward: object) -> None:
    del layer.forward
    if forward:
        vars(layer)["forward"] = forward


@contextmanager
def _weights_replaced(layer: nn.Module, weights: Mapping[str, Tensor]) -> Iterator[None]:
    def swap(new: Mapping[str, Any]) -> dict[str, Any]:
        old = {}
        for path, weight in new.items():
            owner, _, name = path.rpartition(".")
            parameters = layer.get_submodule(owner)._parameters
            old[path] = parameters[name]
            parameters[name] = weight
        return old

    stored = swap(weights)
    try:
        yield
    finally:
        swap(stored)
