"""The assertions that the checks are written with. Each takes the `problem` to report if it fails."""

import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

import torch
from torch import Tensor, nn

T = TypeVar("T")
ROUNDING = 2e-5  # the share of the largest value by which float32 may differ when the same sums are done again


class CheckFailed(Exception):
    """A check has found a problem. Any other exception is a crash in the plugin."""


def expect(condition: object, problem: str) -> None:
    if not condition:
        raise CheckFailed(problem)


def expect_close(one: Tensor, other: Tensor, problem: str) -> None:
    expect(one.shape == other.shape and torch.allclose(one, other, rtol=1e-5, atol=2e-5), problem)


def differences(one: Tensor, other: Tensor) -> Tensor:
    """Return the largest difference [B,T] at each position of two tensors [B,T,...].

    It is given as a share of the largest value in `one`. A NaN counts as an infinite difference.
    """
    expect(one.shape == other.shape, f"the shapes {list(one.shape)} and {list(other.shape)} should be the same")
    absolute = (one - other).abs().masked_fill(one == other, 0)  # equal infinities do not differ
    by_position = absolute.reshape(*one.shape[:2], -1).amax(2)
    scale = one.nan_to_num(0, 0, 0).abs().max().item() or 1
    return (by_position / scale).nan_to_num(torch.inf, torch.inf)


def tolerance(length: int) -> float:
    """Return the difference to allow between sums over `length` tokens that are done in different orders."""
    return ROUNDING + 5e-7 * length


def expect_small(difference: Tensor, problem: str, length: int = 0) -> None:
    """Expect that a result [B,T] of `differences` is within `tolerance(length)` everywhere."""
    worst = difference.amax(0)
    if positions := (worst > tolerance(length)).nonzero().flatten().tolist():
        first = positions[0]
        raise CheckFailed(f"{problem}, first at position {first} (by {worst[first]:.1e} of the largest value)")


def expect_finite(values: Tensor, problem: str) -> None:
    """Expect that all of `values` [B,T,...] are finite."""
    if positions := (~values.isfinite()).nonzero()[:, 1].tolist():
        raise CheckFailed(f"{problem}, first at position {min(positions)}")


def save_and_load(value: T) -> T:
    """Return `value` as it would come back from a checkpoint."""
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def expect_gradients(module: nn.Module, loss: Callable[[], Tensor]) -> None:
    """Expect that `loss()` gives each trainable parameter a gradient that is finite and not zero."""
    trainable = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
    if not trainable:
        return
    with torch.enable_grad():
        gradients = torch.autograd.grad(loss(), list(trainable.values()), materialize_grads=True)
    norms = {name: gradient.abs().sum() for name, gradient in zip(trainable, gradients, strict=True)}
    not_finite = [name for name, norm in norms.items() if not norm.isfinite()]
    expect(not not_finite, f"the gradient is not finite for {', '.join(not_finite)}")
    unreached = [name for name, norm in norms.items() if norm == 0]
    expect(not unreached, f"no gradient reaches {', '.join(unreached)}")


@contextmanager
def expect_unchanged(get_tensors: Callable[[], list[Tensor]], problem: str) -> Iterator[None]:
    """Expect that `get_tensors()` gives exactly the same values after the `with` block as before it."""
    before = [tensor.clone() for tensor in get_tensors()]
    yield
    after = get_tensors()
    expect(len(before) == len(after), problem)
    for old, new in zip(before, after, strict=True):
        expect(old.shape == new.shape and torch.allclose(old, new, rtol=0, atol=0, equal_nan=True), problem)


def expect_same_weights(module: nn.Module, problem: str) -> AbstractContextManager[None]:
    """Expect that the `with` block leaves the module's `state_dict` unchanged."""
    return expect_unchanged(lambda: list(module.state_dict().values()), problem)
