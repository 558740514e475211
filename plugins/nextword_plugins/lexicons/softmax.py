"""The full softmax, with the weight tying of Press & Wolf (2017) and Inan et al. (2017)."""

import torch
from torch import Tensor, nn

from nextword import Lexicon
from nextword.errors import require, require_not_negative
from nextword_plugins.kernels.cross_entropy import cross_entropy, log_softmax
from nextword_plugins.kernels.products import linear


class FusedLossLexicon(Lexicon):
    """A lexicon that defines `losses` without forming the whole distribution, and gets its `nll` from that."""

    def nll(self, hidden: Tensor, targets: Tensor) -> Tensor:
        nll, _ = self.losses(hidden.reshape(-1, hidden.size(-1)), targets.flatten())
        return nll.view(targets.shape)


class Softmax(FusedLossLexicon):
    """An embedding and a softmax over the whole vocabulary, tied or not."""

    def __init__(
        self,
        size: int,
        width: int,
        hidden: int,
        tied: bool = True,
        init_range: float = 0.1,
        zipf_bias: bool = False,
        bias: bool = True,
    ) -> None:
        """
        Args:
            tied: Use the embedding as the output matrix.
            init_range: Word vectors start uniform within ± this.
            zipf_bias: Start the output bias at Zipf's law, not at zero. The model then need not spend its
                first steps, and saturate its units, on learning which words are frequent.
            bias: False leaves the output bias out, as Llama does.
        """
        super().__init__()
        require(
            not tied or width == hidden,
            f"The embedding ({width} wide) cannot be tied to an output {hidden} wide. "
            "Match them, or pass --model.lexicon.tied false.",
        )
        require_not_negative(init_range=init_range)
        self.embedding = nn.Embedding(size, width)
        self.output = None if tied else nn.Parameter(torch.empty(size, hidden))
        for table in self.parameters():
            nn.init.uniform_(table, -init_range, init_range)
        self.bias: Tensor
        if bias:
            self.bias = nn.Parameter(zipf(size) if zipf_bias else torch.zeros(size))
        else:
            self.register_buffer("bias", torch.zeros(size), persistent=False)

    def embed(self, tokens: Tensor) -> Tensor:
        return self.embedding(tokens)

    def logits(self, hidden: Tensor) -> Tensor:
        return linear(hidden, self.word_vectors(), self.bias)

    def log_probs(self, hidden: Tensor) -> Tensor:
        return log_softmax(self.logits(hidden))

    def losses(self, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return cross_entropy(hidden, self.word_vectors(), self.bias, targets)

    def word_vectors(self) -> Tensor:
        return self.embedding.weight if self.output is None else self.output


def zipf(size: int) -> Tensor:
    """Return the logarithm of each word's frequency by Zipf's law, up to a constant."""
    return -torch.arange(2.0, size + 2).log()
