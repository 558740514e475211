"""Grave et al. (2017), "Improving Neural Language Models with a Continuous Cache".

p(w) = (1 − λ) p_model(w) + λ Σ_i a_i · [the word after position i was w]        a = softmax_i(θ h_i · h_t)
"""

import math
from typing import Self

import torch
from torch import Tensor

from nextword import Adapter, LanguageModel, Prediction, TextData
from nextword.errors import require, require_fraction, require_positive


class NeuralCache(Adapter):
    """Raises the probability of words that followed similar states in the recent text (Grave et al., 2017)."""

    def __init__(self, window: int = 500, theta: float = 1.0, weight: float = 0.1, wait: bool = True) -> None:
        """
        Args:
            window: How many positions the cache holds.
            theta: How sharply it prefers similar states. The best value depends on the model.
            weight: The cache's share λ of the probability.
            wait: Leave it off until more than `window` tokens have passed, as AWD-LSTM's code does.
        """
        require_positive(window=window, weight=weight)
        require_fraction(weight=weight)
        self.window = window
        self.theta = theta
        self.weight = weight
        self.wait = wait

    @classmethod
    def example(cls, task: LanguageModel) -> Self:
        return cls(window=5)

    def begin(self, task: LanguageModel, data: TextData, split: str) -> None:
        require(
            task.lexicon.word_vectors() is not None,
            f"NeuralCache compares hidden vectors, and {type(task).__name__} has none.",
        )
        longest = len(data.split(split)) / data.streams if data.context == "stream" else 0
        require(
            not self.wait or longest > self.window + 1,
            f"NeuralCache would wait for {self.window} tokens of running text, and never start. "
            "Pass --model.adapters.wait false.",
        )

    def adapt(self, task: LanguageModel, output: Prediction) -> Tensor:
        hidden = task.lexicon.representation(output.hidden).to(output.nll.dtype)
        targets = output.batch.targets
        if output.batch.fresh:
            self.keys = hidden[:, :0]
            self.words = targets[:, :0]
            self.tokens_read = 0
        keys = torch.cat([self.keys, hidden], 1)  # [B,m+T,H]
        words = torch.cat([self.words, targets], 1)  # [B,m+T]
        T = targets.size(1)
        positions = torch.arange(keys.size(1), device=keys.device)
        distance = positions[-T:, None] - positions  # [T,m+T]

        scores = (self.theta * hidden @ keys.mT).masked_fill((distance < 1) | (distance > self.window), -math.inf)
        hits = scores.masked_fill(words[:, None] != targets[..., None], -math.inf)
        log_cache = hits.logsumexp(-1) - scores.logsumexp(-1)
        mixed = -torch.logaddexp(math.log(1 - self.weight) - output.nll, math.log(self.weight) + log_cache)

        active = self.tokens_read + positions[:T] > (self.window if self.wait else 0)
        self.keys = keys[:, -self.window :]
        self.words = words[:, -self.window :]
        self.tokens_read = self.tokens_read + T
        return mixed.where(active, output.nll)
