"""The contract of an embedding and its output layer."""

from abc import ABC, abstractmethod

from torch import Tensor, nn


class Lexicon(nn.Module, ABC):
    """Both ends of the vocabulary, so that tying them is a local matter.

    The constructor's first three arguments are the vocabulary's size V, the embedding's width D and the
    backbone's output width H. Ids are sorted by falling frequency.
    """

    @abstractmethod
    def embed(self, tokens: Tensor) -> Tensor:
        """[B,T] -> [B,T,D]"""

    @abstractmethod
    def log_probs(self, hidden: Tensor) -> Tensor:
        """[...,H] -> [...,V], normalised, in at least float32."""

    def nll(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """[...,H], [...] -> [...] in nats. Override this where the whole distribution is not needed."""
        return -self.log_probs(hidden).gather(-1, targets[..., None])[..., 0]

    def word_vectors(self) -> Tensor | None:
        """[V,H]: each word's vector in the output layer, or None if there is no such thing."""
        return None
