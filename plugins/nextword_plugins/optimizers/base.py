"""The base class of the optimizers that treat a parameter according to its role: "hidden", "tables" or "rest"."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.optim import Optimizer

from nextword.errors import require_fraction, require_not_negative

Group = dict[str, Any]  # one of torch's parameter groups: its "params", its "role" and its settings


class RoleOptimizer(Optimizer):
    """An optimizer of the AdamW family, with a parameter group for each role. Subclasses define `update`."""

    def __init__(
        self,
        params: Iterable,
        lr: float,
        weight_decay: float,
        betas: tuple[float, float],
        eps: float,
        **settings: object,
    ) -> None:
        require_not_negative(lr=lr, weight_decay=weight_decay, eps=eps)
        require_fraction(beta1=betas[0], beta2=betas[1])
        defaults = {"lr": lr, "weight_decay": weight_decay, "betas": betas, "eps": eps, **settings}
        super().__init__(getattr(params, "by_role", params), defaults)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            self.update([weight for weight in group["params"] if weight.grad is not None], group)
        return loss

    def update(self, weights: list[Any], group: Group) -> None:
        """Take one step on `weights`, the parameters of this group that have a gradient."""
        raise NotImplementedError

    def adam_state(self, weight: torch.Tensor) -> dict[str, Any]:
        """Return the weight's step count and its two moments, which start at zero."""
        if not self.state[weight]:
            self.state[weight] = {"count": 0, "mean": torch.zeros_like(weight), "square": torch.zeros_like(weight)}
        return self.state[weight]
