"""Chen & Rosenfeld (1999), "A Gaussian Prior for Smoothing Maximum Entropy Models"."""

from torch import Tensor, stack

from nextword import Prediction, Regularizer, Task
from nextword.errors import require_positive


class GaussianPrior(Regularizer):
    """Adds ‖θ‖² / 2σ² to the loss of the whole training text (Chen & Rosenfeld, 1999)."""

    needs = ()

    def __init__(self, variance: float = 2.0) -> None:
        """
        Args:
            variance: σ². Smaller pulls the weights harder towards zero.
        """
        require_positive(variance=variance)
        self.variance = variance

    def penalty(self, task: Task, output: Prediction) -> Tensor:
        squares = stack([parameter.square().sum() for parameter in task.parameters()]).sum()
        return squares / (2 * self.variance * len(task.data.split("train")))  # the loss is a mean over tokens
