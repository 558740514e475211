"""What all the checks use."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor, nn


class Broken(Exception):
    """A check's verdict, as against a crash in the plugin."""


def expect(condition: object, problem: str) -> None:
    if not condition:
        raise Broken(problem)


def expect_equal(one: Tensor, other: Tensor, problem: str) -> None:
    expect(one.shape == other.shape and torch.allclose(one, other, rtol=1e-5, atol=2e-5), problem)


def through_a_file(value: Any) -> Any:
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def fit(task: Any, data: Any) -> None:
    """Train for a few steps, and leave the task in evaluation mode."""
    quiet: Any = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    with torch.enable_grad():
        Trainer(accelerator="cpu", max_epochs=2, enable_checkpointing=False, **quiet).fit(task, data)
    task.eval()


def expect_gradients(module: nn.Module, loss: Callable[[], Tensor]) -> None:
    trainable = {name: value for name, value in module.named_parameters() if value.requires_grad}
    if trainable:
        with torch.enable_grad():
            gradients = torch.autograd.grad(loss(), list(trainable.values()), allow_unused=True)
        dead = [name for name, g in zip(trainable, gradients, strict=True) if g is None or not g.abs().sum() > 0]
        expect(not dead, f"no gradient reaches {', '.join(dead)}")


@contextmanager
def weights_kept(module: nn.Module, problem: str) -> Iterator[None]:
    before = {name: value.clone() for name, value in module.state_dict().items()}
    yield
    after = module.state_dict()
    expect(before.keys() == after.keys() and all(before[k].equal(after[k]) for k in before), problem)
