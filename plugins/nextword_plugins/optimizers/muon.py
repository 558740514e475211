"""Jordan et al. (2024), "Muon: An optimizer for hidden layers in neural networks", scaled as by Liu et al. (2025).

    M ← μ M + (1 − μ) G                                   G [rows,columns] is the gradient
    W ← (1 − lr · decay) W − lr · 0.2 √max(rows, columns) · orthogonalize(μ M + (1 − μ) G)

A few directions make up most of a gradient. With all its singular values near 1, the others learn as fast. The factor
gives the step the size of AdamW's, so the two can share a rate.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.adamw import adamw

from nextword.errors import require_fraction, require_not_negative
from nextword.machine import has_bfloat16
from nextword.sharding import like, whole

A, B, C, STEPS = 3.4445, -4.775, 2.0315, 5  # each step takes a singular value s to A s + B s³ + C s⁵


class Muon(Optimizer):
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
            lr: The rate of both methods. --model.groups.hidden.lr gives the matrices their own.
            weight_decay: The decay of both, which the rate multiplies.
            momentum: Muon's μ.
            betas: AdamW's.
            eps: AdamW's.
        """
        require_not_negative(lr=lr, weight_decay=weight_decay, eps=eps)
        require_fraction(momentum=momentum, beta1=betas[0], beta2=betas[1])
        defaults = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "betas": betas, "eps": eps}
        super().__init__(getattr(params, "by_role", params), defaults | {"role": "hidden"})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            others = []
            for weight in (each for each in group["params"] if each.grad is not None):
                if group["role"] == "hidden" and weight.dim() > 1:
                    self._muon(weight, group)
                else:
                    others.append(weight)
            if others:
                self._adamw(others, group)
        return loss

    def _muon(self, weight: Any, group: dict[str, Any]) -> None:
        state = self.state[weight] = self.state[weight] or {"momentum": torch.zeros_like(weight)}
        state["momentum"].lerp_(weight.grad, 1 - group["momentum"])
        direction = whole(weight.grad.lerp(state["momentum"], group["momentum"])).flatten(1)
        update = like(weight, orthogonalize(direction).reshape(weight.shape))
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.add_(update, alpha=-group["lr"] * 0.2 * max(direction.shape) ** 0.5)

    def _adamw(self, weights: list[Any], group: dict[str, Any]) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight] = {"count": 0, "mean": torch.zeros_like(weight), "square": torch.zeros_like(weight)}
        states, (beta1, beta2) = [self.state[weight] for weight in weights], group["betas"]
        fused = all(type(each) is torch.nn.Parameter and (each.is_cpu or each.is_cuda) for each in weights)
        device = weights[0].device if fused else "cpu"
        steps = [torch.full((), float(state["count"]), device=device) for state in states]
        moments = [state["mean"] for state in states], [state["square"] for state in states]
        settings: dict[str, Any] = {name: group[name] for name in ("lr", "weight_decay", "eps")}
        settings |= {"amsgrad": False, "maximize": False}
        adamw(
            weights, [w.grad for w in weights], *moments, [], steps, fused=fused, beta1=beta1, beta2=beta2, **settings
        )
        for state in states:
            state["count"] += 1


def orthogonalize(matrix: Tensor) -> Tensor:
    """The same singular vectors, with all but the smallest singular values between 0.7 and 1.2."""
    if len(matrix) > matrix.size(1):
        return orthogonalize(matrix.T).T
    x = matrix / matrix.norm().clamp(min=1e-7)
    if x.dtype == torch.float32 and has_bfloat16(x.device):
        return newton_schulz(x.bfloat16()).to(x.dtype)
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    return (on_the_gram_matrix if x.size(1) > 1.5 * len(x) else newton_schulz)(x).to(matrix.dtype)


def newton_schulz(x: Tensor) -> Tensor:
    for _ in range(STEPS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=B, alpha=C), x, beta=A)
    return x


def on_the_gram_matrix(x: Tensor) -> Tensor:
    """The same for a wide matrix, with all but two products on small square ones. bfloat16 is too coarse for it."""
    gram, total = x @ x.T, None
    for step in range(STEPS):
        factor = torch.addmm(gram, gram, gram, beta=B, alpha=C)
        factor.diagonal().add_(A)
        total = factor if total is None else factor @ total
        if step < STEPS - 1:
            gram = factor @ gram @ factor
    assert total is not None
    return total @ x
