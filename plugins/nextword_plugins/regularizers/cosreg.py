"""Gao et al. (2019), "Representation Degeneration Problem in Training Natural Language Generation Models".

Likelihood training pushes the output word vectors into a narrow cone. This penalises their mean cosine.
"""

import torch
from torch import Tensor

from nextword import LanguageModel, Prediction, Regularizer
from nextword.errors import require


class CosReg(Regularizer):
    """Spreads the word vectors by penalising their mean cosine (Gao et al., 2019)."""

    panels = ("penalty/CosReg",)

    def __init__(self, gamma: float = 1.0) -> None:
        """
        Args:
            gamma: The penalty's weight.
        """
        self.gamma = gamma

    def check(self, task: LanguageModel) -> None:
        require(
            task.lexicon.word_vectors() is not None,
            f"CosReg spreads word vectors, and {type(task).__name__} with {type(task.lexicon).__name__} has none.",
        )

    def penalty(self, task: LanguageModel, output: Prediction) -> Tensor:
        vectors = task.lexicon.word_vectors()  # [V,H]
        assert vectors is not None
        return self.gamma * mean_cosine(vectors)


def mean_cosine(vectors: Tensor) -> Tensor:
    """Return Σ_{i≠j} cos(w_i, w_j) / V², without the V × V matrix: the sum over all pairs is ‖Σ_i ŵ_i‖²."""
    if vectors.element_size() < 4:
        vectors = vectors.float()
    with torch.autocast("cuda" if vectors.is_cuda else "cpu", enabled=False):
        total = vectors.norm(dim=1).clamp(min=1e-12).reciprocal() @ vectors  # [H]: Σ_i ŵ_i, without storing each ŵ_i
    return (total / len(vectors)).square().sum() - 1 / len(vectors)
