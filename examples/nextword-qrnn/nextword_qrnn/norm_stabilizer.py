"""Krueger & Memisevic (2016), "Regularizing RNNs by Stabilizing Activations"."""

from torch import Tensor

from nextword import LanguageModel, Prediction, Regularizer


class NormStabilizer(Regularizer):
    """Penalises changes in the hidden vector's length from step to step (Krueger & Memisevic, 2016)."""

    def __init__(self, beta: float = 0.01) -> None:
        """
        Args:
            beta: The penalty's weight.
        """
        self.beta = beta

    def penalty(self, task: LanguageModel, output: Prediction) -> Tensor:
        change = output.hidden.norm(dim=-1).diff(dim=1)  # [B,T-1]
        real = output.batch.mask[:, 1:]
        return self.beta * (change.square() * real).sum() / real.sum().clamp(min=1)
