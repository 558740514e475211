"""Gloeckle et al. (2024), "Better & Faster Large Language Models via Multi-token Prediction".

    z = W [norm(h_t); norm(e_t+1)]        h is the backbone's output, and e the embedding of an input
    p(the token after the next) = lexicon(norm(z + FeedForward(z)))

As in DeepSeek-V3 (2024), the head also reads the next token, and shares the model's embedding and output layer.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nextword import LanguageModel, Prediction, Regularizer, TextData
from nextword.errors import require, require_positive


class Head(nn.Module):
    """Turns a state [N,H] and the next token's embedding [N,D] into a state [N,H] that predicts the token after it."""

    def __init__(self, hidden: int, width: int) -> None:
        super().__init__()
        self.join = nn.Linear(hidden + width, hidden, bias=False)
        self.expand = nn.Linear(hidden, 2 * hidden, bias=False)
        self.contract = nn.Linear(2 * hidden, hidden, bias=False)
        self.norm = nn.LayerNorm(hidden)

    def forward(self, state: Tensor, embedding: Tensor) -> Tensor:
        normed = [F.layer_norm(x, x.shape[1:]) for x in (state, embedding)]
        z = self.join(torch.cat(normed, 1).to(self.join.weight.dtype))
        return self.norm(z + self.contract(F.gelu(self.expand(z))))


class MultiTokenPrediction(Regularizer):
    """Also predicts the token after the next one, with a head that only training uses (Gloeckle et al., 2024)."""

    needs = ("lexicon", "text")

    def __init__(self, weight: float = 0.3) -> None:
        """
        Args:
            weight: The factor on the head's mean loss.
        """
        require_positive(weight=weight)
        self.weight = weight

    def check(self, task: LanguageModel) -> None:
        require(
            task.lexicon.word_vectors() is not None,
            f"MultiTokenPrediction needs vectors for words, and {type(task).__name__} has none.",
        )

    def build(self, task: LanguageModel) -> None:
        word_vectors = task.lexicon.word_vectors()
        assert word_vectors is not None
        self.head = Head(word_vectors.size(1), task.width)  # an attribute, and so it is trained and saved

    def flops(self, task: LanguageModel, data: TextData, forward: float) -> float:
        """Return those of the head and of a second, full output layer."""
        word_vectors = task.lexicon.word_vectors()
        assert word_vectors is not None
        with torch.device("meta"):
            head = Head(word_vectors.size(1), task.width)
        return 6 * sum(matrix.numel() for matrix in [word_vectors, *head.parameters()] if matrix.dim() == 2)

    def penalty(self, task: LanguageModel, output: Prediction) -> Tensor:
        lexicon = task.lexicon
        batch = output.batch
        counts = batch.mask[:, :-1] & batch.mask[:, 1:]  # [B,T−1]: where both the next two targets count
        state = lexicon.representation(output.hidden[:, :-1][counts])  # [N,H]
        embedding = lexicon.representation(lexicon.embed(batch.targets[:, :-1])[counts])  # [N,D]
        ahead = self.head(state, embedding).to(state.dtype)
        bookkeeping = output.hidden[:, 1:, ahead.size(1) :][counts].detach()  # such as a pointer's; usually [N,0]
        _, total = lexicon.losses(torch.cat([ahead, bookkeeping], 1), batch.targets[:, 1:][counts])
        return self.weight * total / max(len(ahead), 1)
