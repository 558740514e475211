"""Jordan et al. (2024), "Muon: An optimizer for hidden layers in neural networks", scaled as by Liu et al. (2025).

    M ← μ M + (1 − μ) G                                   G [rows,columns] is the gradient
    W ← (1 − lr · decay) W − lr · 0.2 √max(rows, columns) · orthogonalize(μ M + (1 − μ) G)

A few directions make up most of a gradient. With all its singular values near 1, the others learn as fast. The factor
gives the step the size of AdamW's, so the two can share a rate.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from nextword.errors import require_fraction
from nextword.machine import has_bfloat16
from nextword.sharding import like, whole
from nextword_plugins.optimizers.base import Group, RoleOptimizer

STEPS = 5  # of the Newton-Schulz iteration; each takes a singular value s to A s + B s³ + C s⁵
A = 3.4445
B = -4.775
C = 2.0315


class Muon(RoleOptimizer):
    """Orthogonalised momentum for the hidden matrices, and AdamW for all else (Jordan et al., 2024)."""

    def __init__(
        self,
        params: Iterable,
        lr: float = 0.005,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        betas: tuple[float, float] = (0.9, 0.99),
        eps: float = 1e-8,
    ) -> None:
        """
        Args:
            lr: The rate of both methods. --model.groups.hidden.lr sets a separate rate for the matrices.
            weight_decay: The decay of both, which the rate multiplies.
            momentum: Muon's μ.
            betas: How slowly AdamW's two moments change.
            eps: What AdamW adds to the square root of its second moment.
        """
        require_fraction(momentum=momentum)
        super().__init__(params, lr, weight_decay, betas, eps, momentum=momentum, role="hidden")

    def update(self, weights: list[Any], group: Group) -> None:
        others = []
        for weight in weights:
            if group["role"] == "hidden" and weight.dim() > 1:
                self._muon(weight, group)
            else:
                others.append(weight)
        if others:
            self._adamw(others, group)

    def _muon(self, weight: Any, group: Group) -> None:
        state = self.state[weight]
        if not state:
            state["momentum"] = torch.zeros_like(weight)
        state["momentum"].lerp_(weight.grad, 1 - group["momentum"])
        direction = whole(weight.grad.lerp(state["momentum"], group["momentum"])).flatten(1)
        update = like(weight, orthogonalize(direction).reshape(weight.shape))
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.add_(update, alpha=-group["lr"] * 0.2 * max(direction.shape) ** 0.5)

    def _adamw(self, weights: list[Any], group: Group) -> None:
        states = [self.adam_state(weight) for weight in weights]
        fused = all(type(weight) is torch.nn.Parameter and (weight.is_cpu or weight.is_cuda) for weight in weights)
        device = weights[0].device if fused else "cpu"
        adamw(
            weights,
            [weight.grad for weight in weights],
            [state["mean"] for state in states],
            [state["square"] for state in states],
            [],  # the maxima, which only AMSGrad keeps
            [torch.full((), float(state["count"]), device=device) for state in states],
            fused=fused,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            amsgrad=False,
            maximize=False,
        )
        for state in states:
            state["count"] += 1


def orthogonalize(matrix: Tensor) -> Tensor:
    """Return a matrix with the same singular vectors, and all but the smallest singular values between 0.7 and 1.2."""
    if len(matrix) > matrix.size(1):
        return orthogonalize(matrix.T).T
    x = matrix / matrix.norm().clamp(min=1e-7)
    if x.dtype == torch.float32 and has_bfloat16(x.device):
        return newton_schulz(x.bfloat16()).to(x.dtype)
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    iterate = newton_schulz_on_gram if x.size(1) > 1.5 * len(x) else newton_schulz
    return iterate(x).to(matrix.dtype)


def newton_schulz(x: Tensor) -> Tensor:
    """Push the singular values of x [rows,columns] towards 1. It must have norm at most 1, and rows ≤ columns."""
    for _ in range(STEPS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=B, alpha=C), x, beta=A)
    return x


def newton_schulz_on_gram(x: Tensor) -> Tensor:
    """Like `newton_schulz`, but all except two products are on small square matrices. bfloat16 is too coarse for it."""
    gram = x @ x.T
    total = None
    for step in range(STEPS):
        factor = torch.addmm(gram, gram, gram, beta=B, alpha=C)
        factor.diagonal().add_(A)
        total = factor if total is None else factor @ total
        if step < STEPS - 1:
            gram = factor @ gram @ factor
    assert total is not None
    return total @ x
