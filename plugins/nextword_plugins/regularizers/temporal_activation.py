"""TAR, from Merity et al. (2017), "Revisiting Activation Regularization for Language RNNs"."""

from torch import Tensor

from nextword import LanguageModel, Prediction, Regularizer
from nextword_plugins.regularizers.activation import mean_square, require_activations


class TAR(Regularizer):
    """Keeps the backbone's output, before its dropout, from changing fast (Merity et al., 2017)."""

    def __init__(self, beta: float = 1.0) -> None:
        """
        Args:
            beta: The penalty's weight.
        """
        self.beta = beta

    def check(self, task: LanguageModel) -> None:
        require_activations(self, task)

    def penalty(self, task: LanguageModel, output: Prediction) -> Tensor:
        change = output.extras.get("undropped", output.hidden).diff(dim=1)  # [B,T-1,D]
        return self.beta * mean_square(change, output.batch.mask[:, 1:])
