"""Weight drop, from Merity et al. (2018), "Regularizing and Optimizing LSTM Language Models"."""

from torch import Tensor

from nextword import Regularizer, Task
from nextword.errors import require, require_fraction
from nextword_plugins.kernels.dropout import dropout


class WeightDrop(Regularizer):
    """Drops entries of the hidden-to-hidden matrices, with one mask for each batch (Merity et al., 2018)."""

    needs = ()

    def __init__(self, rate: float = 0.5) -> None:
        """
        Args:
            rate: The share of entries to drop.
        """
        require_fraction(rate=rate)
        self.rate = rate

    def check(self, task: Task) -> None:
        model = type(task).__name__
        if hasattr(task, "backbone"):
            model += f" with {type(task.backbone).__name__}"
        require(task.recurrent_weights(), f"WeightDrop acts on hidden-to-hidden matrices, and {model} has none.")

    def perturb(self, task: Task) -> dict[str, Tensor]:
        return {name: dropout(weight, self.rate) for name, weight in task.recurrent_weights().items()}
