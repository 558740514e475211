"""The z-loss of Chowdhery et al. (2022), "PaLM: Scaling Language Modeling with Pathways".

    weight · mean (log Z)²        Z = Σ_w exp(logit_w)

Cross-entropy does not change when all the logits move together, so they can drift until half precision rounds them.
"""

from torch import Tensor

from nextword import LanguageModel, Lexicon, Prediction, Regularizer
from nextword.errors import require, require_positive


class ZLoss(Regularizer):
    """Keeps the softmax's normaliser near 1, which steadies training in low precision (Chowdhery et al., 2022)."""

    def __init__(self, weight: float = 1e-4) -> None:
        """
        Args:
            weight: The factor on the mean square of the normaliser's logarithm.
        """
        require_positive(weight=weight)
        self.weight = weight

    def check(self, task: LanguageModel) -> None:
        super().check(task)
        lexicon = type(task.lexicon)
        require(lexicon.logits is not Lexicon.logits, f"ZLoss acts on logits, and {lexicon.__name__} gives none.")

    def penalty(self, task: LanguageModel, output: Prediction) -> Tensor:
        hidden = output.batch.real(output.hidden)  # [N,H]
        log_z = task.lexicon.map_rows(lambda logits: logits.float().logsumexp(1), hidden, logits=True)  # [N]
        return self.weight * log_z.square().sum() / max(len(log_z), 1)
