"""Weight drop, from Merity et al. (2018), "Regularizing and Optimizing LSTM Language Models"."""

from torch import Tensor

from nextword import LanguageModel, Regularizer
from nextword.errors import require, require_fraction
from nextword_plugins.kernels.dropout import dropout


class WeightDrop(Regularizer):
    """Drops entries of the hidden-to-hidden matrices, with one mask for each batch (Merity et al., 2018)."""

    def __init__(self, rate: float = 0.5) -> None:
        """
        Args:
            rate: The share of entries to drop.
        """
        require_fraction(rate=rate)
        self.rate = rate

    def check(self, task: LanguageModel) -> None:
        super().check(task)
        require(
            task.backbone.recurrent_weights(),
            f"WeightDrop acts on hidden-to-hidden matrices, and {type(task.backbone).__name__} has none.",
        )

    def perturb(self, task: LanguageModel) -> dict[str, Tensor]:
        weights = task.backbone.recurrent_weights()
        return {f"backbone.{name}": dropout(weight, self.rate) for name, weight in weights.items()}
