"""Embedding dropout, from Gal & Ghahramani (2016), "A Theoretically Grounded Application of Dropout in RNNs"."""

from torch import Tensor, nn
from torch.nn import functional as F

from nextword import LanguageModel, Regularizer
from nextword.errors import require, require_fraction


class EmbeddingDropout(Regularizer):
    """Drops whole words from the input embedding for a batch; a tied output keeps them (Gal & Ghahramani, 2016)."""

    def __init__(self, rate: float = 0.1) -> None:
        """
        Args:
            rate: The share of the vocabulary to drop.
        """
        require_fraction(rate=rate)
        self.rate = rate

    def check(self, task: LanguageModel) -> None:
        require(_tables(task), f"EmbeddingDropout acts on an nn.Embedding, and {type(task).__name__} has none.")

    def perturb(self, task: LanguageModel) -> dict[str, Tensor]:
        return {name: w * F.dropout(w.new_ones(len(w), 1), self.rate) for name, w in _tables(task).items()}


def _tables(task: LanguageModel) -> dict[str, Tensor]:
    modules = task.lexicon.named_modules(prefix="lexicon")
    return {f"{name}.weight": module.weight for name, module in modules if isinstance(module, nn.Embedding)}
