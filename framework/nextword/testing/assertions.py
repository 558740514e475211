"""How the checks compare things, and say what is wrong."""

import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

import torch
from torch import Tensor, nn

T = TypeVar("T")
ROUNDING = 2e-5  # the share of the largest value by which float32 may differ when the same sums are done again


class CheckFailed(Exception):
    """A check's verdict, as against a crash in the plugin."""


def expect(condition: object, problem: str) -> None:
    if not condition:
        raise CheckFailed(problem)


def expect_equal(one: Tensor, other: Tensor, problem: str) -> None:
    expect(one.shape == other.shape and torch.allclose(one, other, rtol=1e-5, atol=2e-5), problem)


def gaps(one: Tensor, other: Tensor) -> Tensor:
    """[B,T,...] twice -> [B,T]: how far apart they are, as a share of the largest value. NaN is infinitely far."""
    expect(one.shape == other.shape, f"the shapes {list(one.shape)} and {list(other.shape)} should be the same")
    apart = (one - other).abs().masked_fill(one == other, 0).reshape(*one.shape[:2], -1).amax(2)
    largest = one.nan_to_num(0, 0, 0).abs().max().item()
    return (apart / (largest or 1)).nan_to_num(torch.inf, torch.inf)


def tolerance(length: int) -> float:
    """Sums over `length` tokens that are done in another order differ by more than `ROUNDING`."""
    return ROUNDING + 5e-7 * length


def expect_no_gap(found: Tensor, problem: str, length: int = 0) -> None:
    """`found` [B,T] is from `gaps`, and `length` is for `tolerance`."""
    worst = found.amax(0)
    if wrong := (worst > tolerance(length)).nonzero().flatten().tolist():
        raise CheckFailed(f"{problem}, first at position {wrong[0]} (by {worst[wrong[0]]:.1e} of the largest value)")


def expect_finite(values: Tensor, problem: str) -> None:
    """`values` is [B,T,...]."""
    if wrong := (~values.isfinite()).nonzero()[:, 1].tolist():
        raise CheckFailed(f"{problem}, first at position {min(wrong)}")


def through_a_file(value: T) -> T:
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def expect_gradients(module: nn.Module, loss: Callable[[], Tensor]) -> None:
    trainable = {name: value for name, value in module.named_parameters() if value.requires_grad}
    if trainable:
        with torch.enable_grad():
            gradients = torch.autograd.grad(loss(), list(trainable.values()), materialize_grads=True)
        sizes = {name: gradient.abs().sum() for name, gradient in zip(trainable, gradients, strict=True)}
        wild = [name for name, size in sizes.items() if not size.isfinite()]
        expect(not wild, f"the gradient is not finite for {', '.join(wild)}")
        dead = [name for name, size in sizes.items() if size == 0]
        expect(not dead, f"no gradient reaches {', '.join(dead)}")


@contextmanager
def kept(tensors: Callable[[], list[Tensor]], problem: str) -> Iterator[None]:
    before = [tensor.clone() for tensor in tensors()]
    yield
    after = tensors()
    expect([tensor.shape for tensor in before] == [tensor.shape for tensor in after], problem)
    for old, new in zip(before, after, strict=True):
        expect(torch.allclose(old, new, rtol=0, atol=0, equal_nan=True), problem)


def weights_kept(module: nn.Module, problem: str) -> AbstractContextManager[None]:
    return kept(lambda: list(module.state_dict().values()), problem)
