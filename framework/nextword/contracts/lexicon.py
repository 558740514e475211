"""The contract of an embedding and its output layer."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from nextword.errors import UserError

LOGITS = 1 << 24  # the most logits that `map_rows` holds at a time


class Lexicon(nn.Module, ABC):
    """The input embedding and the output layer. They are one module so that it can tie their weights.

    The constructor's first three arguments are the vocabulary's size V, the embedding's width D and the
    backbone's output width H. Ids are sorted by falling frequency.
    """

    size: int = 1
    """V, the vocabulary's size. The task sets it."""

    @abstractmethod
    def embed(self, tokens: Tensor) -> Tensor:
        """Embed `tokens` [B,T] as [B,T,D]."""

    @abstractmethod
    def log_probs(self, hidden: Tensor) -> Tensor:
        """Turn `hidden` [...,H] into normalised log-probabilities [...,V], in at least float32."""

    def logits(self, hidden: Tensor) -> Tensor:
        """Return the scores [...,V] that `log_probs` normalises. Their `logsumexp` is the log of the normaliser."""
        raise UserError(f"This needs logits, and {type(self).__name__} gives only probabilities.")

    def nll(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """Return the loss in nats of `targets` [...] given `hidden` [...,H].

        Override this if the loss can be computed without the whole distribution.
        """

        def target_nll(log_probs: Tensor, ids: Tensor) -> Tensor:
            return -log_probs.gather(1, ids[:, None])[:, 0]

        rows = hidden.reshape(-1, hidden.size(-1))  # [N,H]
        return self.map_rows(target_nll, rows, targets.flatten()).view(targets.shape)

    def losses(self, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return `nll` [N] and its sum for `hidden` [N,H]. Override this if the sum has a cheaper gradient."""
        nll = self.nll(hidden, targets)
        return nll, nll.sum()

    def map_rows(
        self, function: Callable[..., Tensor], hidden: Tensor, *others: Tensor, logits: bool = False
    ) -> Tensor:
        """Compute `function(log_probs(hidden), *others)` for N rows, without ever holding all N × V values.

        With `logits`, the function gets those in place of the log-probabilities. A large batch is split into chunks,
        which are recomputed in the backward pass.
        """
        scores = self.logits if logits else self.log_probs

        def apply(rows: Tensor, *rest: Tensor) -> Tensor:
            return function(scores(rows), *rest)

        chunk_size = max(1, LOGITS // self.size)
        if len(hidden) <= chunk_size:
            return apply(hidden, *others)
        chunks = zip(*(tensor.split(chunk_size) for tensor in (hidden, *others)), strict=True)
        return torch.cat([checkpoint(apply, *chunk, use_reentrant=False) for chunk in chunks])

    def word_vectors(self) -> Tensor | None:
        """Return each word's vector in the output layer, [V,H], or None if the layer has no such vectors."""
        return None

    def representation(self, vectors: Tensor) -> Tensor:
        """Strip any bookkeeping columns, such as a pointer's ids, from the end of an embedding or a hidden state."""
        return vectors
