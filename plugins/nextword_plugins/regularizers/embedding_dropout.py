"""Embedding dropout, from Gal & Ghahramani (2016), "A Theoretically Grounded Application of Dropout in RNNs"."""

from torch import Tensor
from torch.nn import functional as F

from nextword import Regularizer, Task
from nextword.errors import require, require_fraction


class EmbeddingDropout(Regularizer):
    """Drops whole words from the input embedding for a batch; a tied output keeps them (Gal & Ghahramani, 2016)."""

    needs = ()

    def __init__(self, rate: float = 0.1) -> None:
        """
        Args:
            rate: The share of the vocabulary to drop.
        """
        require_fraction(rate=rate)
        self.rate = rate

    def check(self, task: Task) -> None:
        require(task.embeddings(), f"EmbeddingDropout acts on an nn.Embedding, and {type(task).__name__} has none.")

    def perturb(self, task: Task) -> dict[str, Tensor]:
        return {
            name: table * F.dropout(table.new_ones(len(table), 1), self.rate)  # [V,D] * [V,1]
            for name, table in task.embeddings().items()
        }
