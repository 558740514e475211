"""Label smoothing, from Szegedy et al. (2016), "Rethinking the Inception Architecture for Computer Vision"."""

from torch import Tensor

from nextword import LanguageModel, Prediction, Regularizer
from nextword.errors import require_fraction


class LabelSmoothing(Regularizer):
    """Trains towards the target mixed with the uniform distribution (Szegedy et al., 2016)."""

    def __init__(self, epsilon: float = 0.1) -> None:
        """
        Args:
            epsilon: The uniform distribution's share.
        """
        require_fraction(epsilon=epsilon)
        self.epsilon = epsilon

    def penalty(self, task: LanguageModel, output: Prediction) -> Tensor:
        # (1 − ε)·nll + ε·uniform, less the nll that the task adds itself
        uniform = task.lexicon.map_rows(lambda log_probs: -log_probs.mean(1), output.batch.real(output.hidden))
        return self.epsilon * (uniform.sum() - output.total) / max(output.batch.size, 1)
