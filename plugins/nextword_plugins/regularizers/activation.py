"""Activation regularization, from Merity et al. (2017), "Revisiting Activation Regularization for Language RNNs".

As in the authors' code, the penalty is a mean of squares; their paper writes a norm.
"""

from torch import Tensor

from nextword import LanguageModel, Prediction, Regularizer
from nextword.errors import require


class AR(Regularizer):
    """Keeps the backbone's output small (Merity et al., 2017)."""

    def __init__(self, alpha: float = 2.0, dropped: bool = True) -> None:
        """
        Args:
            alpha: The penalty's weight.
            dropped: Penalise the output after its dropout, as AWD-LSTM does. ON-LSTM's code takes it before.
        """
        self.alpha = alpha
        self.dropped = dropped

    def check(self, task: LanguageModel) -> None:
        require_activations(self, task)

    def penalty(self, task: LanguageModel, output: Prediction) -> Tensor:
        hidden = output.hidden if self.dropped else output.extras.get("undropped", output.hidden)
        return self.alpha * mean_square(task.lexicon.representation(hidden), output.batch.mask)


def require_activations(regularizer: Regularizer, task: LanguageModel) -> None:
    """Refuse a task whose backbone has no trainable parameters."""
    require(
        any(parameter.requires_grad for parameter in task.backbone.parameters()),
        f"{type(regularizer).__name__} acts on learned activations, and {type(task).__name__} has none.",
    )


def mean_square(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean square of values [B,T,D] over the positions where mask [B,T] is true."""
    return (values.square().mean(-1) * mask).sum() / mask.sum().clamp(min=1)
