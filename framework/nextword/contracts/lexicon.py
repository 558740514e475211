"""The contract of an embedding and its output layer."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

LOGITS = 1 << 24  # the most that `map_rows` holds at a time


class Lexicon(nn.Module, ABC):
    """Both ends of the vocabulary, so that tying them is a local matter.

    The constructor's first three arguments are the vocabulary's size V, the embedding's width D and the
    backbone's output width H. Ids are sorted by falling frequency.
    """

    size: int = 1
    """V. The task sets it."""

    @abstractmethod
    def embed(self, tokens: Tensor) -> Tensor:
        """[B,T] -> [B,T,D]"""

    @abstractmethod
    def log_probs(self, hidden: Tensor) -> Tensor:
        """[...,H] -> [...,V], normalised, in at least float32."""

    def nll(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """[...,H], [...] -> [...] in nats. Override this where the whole distribution is not needed."""

        def pick(log_probs: Tensor, words: Tensor) -> Tensor:
            return -log_probs.gather(1, words[:, None])[:, 0]

        return self.map_rows(pick, hidden.reshape(-1, hidden.size(-1)), targets.flatten()).view(targets.shape)

    def losses(self, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """[N,H], [N] -> `nll` and its sum. Override this where the sum's gradient can be had more cheaply."""
        nll = self.nll(hidden, targets)
        return nll, nll.sum()

    def map_rows(self, function: Callable[..., Tensor], hidden: Tensor, *others: Tensor) -> Tensor:
        """`function(log_probs(hidden), *others)` for N rows, without ever holding all N × V values.

        A large batch goes in chunks, which are computed again in the backward pass.
        """

        def apply(some: Tensor, *rest: Tensor) -> Tensor:
            return function(self.log_probs(some), *rest)

        rows = max(1, LOGITS // self.size)
        if len(hidden) <= rows:
            return apply(hidden, *others)
        chunks = zip(*(tensor.split(rows) for tensor in (hidden, *others)), strict=True)
        return torch.cat([checkpoint(apply, *chunk, use_reentrant=False) for chunk in chunks])

    def word_vectors(self) -> Tensor | None:
        """[V,H]: each word's vector in the output layer, or None if there is no such thing."""
        return None

    def representation(self, vectors: Tensor) -> Tensor:
        """An embedding or a hidden state without any columns that are only bookkeeping, such as a pointer's ids."""
        return vectors
