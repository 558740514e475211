"""Stollenwerk & Stollenwerk (2025), "Better Embeddings with Coupled Adam".

    M ← β₁ M + (1 − β₁) G                   G [V,H] is the gradient of a table of word vectors
    S ← β₂ S + (1 − β₂) mean_V G²           Adam keeps a row of S for each word; here all words share one
    W ← (1 − lr · decay) W − lr · M̂ / (√Ŝ + eps)

A softmax's gradients sum to zero over the words, so SGD leaves their mean vector where it is. Adam scales a rare word's
small gradient up, the sum is no longer zero, and the mean drifts. With one scale for all words, it stays put.
"""

from collections.abc import Iterable
from typing import Any

from nextword_plugins.optimizers.base import Group, RoleOptimizer


class CoupledAdam(RoleOptimizer):
    """AdamW, with one second moment for all rows of a table (Stollenwerk & Stollenwerk, 2025)."""

    def __init__(
        self,
        params: Iterable,
        lr: float = 0.001,
        weight_decay: float = 0.0,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        """
        Args:
            lr: The learning rate.
            weight_decay: The decay, which the rate multiplies.
            betas: How slowly the two moments change.
            eps: What is added to the square root of the second moment.
        """
        super().__init__(params, lr, weight_decay, betas, eps, role="tables")

    def update(self, weights: list[Any], group: Group) -> None:
        beta1, beta2 = group["betas"]
        for weight in weights:
            square = weight.grad.square()
            if group["role"] == "tables" and weight.dim() > 1:
                square = square.mean(-2, keepdim=True)  # [V,H] -> [1,H]: the coupling
            state = self.adam_state(weight)
            state["count"] += 1
            state["mean"].lerp_(weight.grad, 1 - beta1)
            state["square"].mul_(beta2).add_(square, alpha=1 - beta2)
            scale = (state["square"] / (1 - beta2 ** state["count"])).sqrt_().add_(group["eps"])
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.addcdiv_(state["mean"], scale, value=-group["lr"] / (1 - beta1 ** state["count"]))
