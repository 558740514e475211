"""Charpentier & Samuel (2024), "GPT or BERT: why not both?"

A masked token is predicted from the position before it, as the next token is. So one network learns both objectives:
some rows of a batch are causal and predict every token, and the others see the whole row and predict the masked ones.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from nextword import Backbone, Batch, LanguageModel, Output, Prediction, State
from nextword.errors import require, require_positive
from nextword.evaluation import Evaluation
from nextword.language_model import Masking
from nextword.task import Weights
from nextword_plugins.architectures.llama import Llama
from nextword_plugins.models.masked import objective
from nextword_plugins.models.masked.masked_lm import MaskedLM


class GPTBERT(MaskedLM):
    """One Transformer that is both a masked and a causal model (Charpentier & Samuel, 2024)."""

    reads_causally = True

    def __init__(
        self,
        backbone: Callable[[int], Backbone] = Llama,
        masking: Masking = "word",
        mask_rate: float = 0.15,
        first_mask_rate: float = 0.3,
        span: int = 3,
        causal_share: float = 0.25,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            backbone: The layers, which are a Llama's.
            masking: How it scores: hiding a token with the rest of its word, hiding the token alone, or causal.
            mask_rate: The share of a masked row's tokens that are predicted, at the end of training.
            first_mask_rate: That share at the start. It changes in a straight line.
            span: The most tokens that are masked as one.
            causal_share: The share of the rows that are read from left to right.
        """
        super().__init__(backbone, masking, mask_rate, **kwargs)
        require_positive(span=span)
        for name, share in ("first_mask_rate", first_mask_rate), ("causal_share", causal_share):
            require(0 <= share <= 1, f"{name} must be from 0 to 1, not {share}.")
        self.first_mask_rate = first_mask_rate
        self.span = span
        self.causal_share = causal_share

    def build_modules(self) -> None:
        super().build_modules()
        self.backbone.shift = 1

    def idle_options(self, command: str) -> dict[str, str]:
        idle = super().idle_options(command)
        if command != "fit":
            names = "first_mask_rate", "span", "causal_share"
            idle |= {f"model.{name}": "it acts in training alone" for name in names}
        return idle

    # Training

    def on_train_start(self) -> None:
        """Add to the FLOPs the targets that training predicts beyond those of a validation, where they were counted."""
        if self.meter.flops_per_token:
            mean_rate = (self.first_mask_rate + self.mask_rate) / 2
            predicted = self.causal_share + (1 - self.causal_share) * mean_rate
            self.meter.flops_per_token += 6 * self.width * len(self.tokenizer) * (predicted - self.mask_rate)

    def current_mask_rate(self) -> float:
        steps = self.schedule.span(self.trainer)
        done = min(1, self.global_step / steps) if steps > 0 else 1
        return self.first_mask_rate + done * (self.mask_rate - self.first_mask_rate)

    def predict(self, batch: Batch, state: State, weights: Weights | None = None) -> Prediction:
        if not (self.training and self.fitting):
            task = LanguageModel if self.masking == "causal" else MaskedLM
            return task.predict(self, batch, state, weights)
        words = self.words_of(batch)  # [B,T]
        mask = self.backbone.markers.mask
        inputs, chosen = objective.corrupted(
            batch, words, self.current_mask_rate(), mask, len(self.tokenizer), self.span
        )
        is_causal = torch.rand(len(words), 1, device=words.device) < self.causal_share  # [B,1]
        ids, real = self.rows(batch, torch.where(is_causal, batch.targets, inputs), words)  # [B,S], with the markers
        ids[:, 0] = batch.inputs[:, 0]  # a row that continues a line does not begin one
        ids[:, 1:-1] = torch.where(is_causal, batch.targets, ids[:, 1:-1])  # with any blank lines at its end
        places = torch.arange(ids.size(1), device=ids.device)
        visible = torch.where(is_causal[..., None], places[:, None] >= places, real[:, None])  # [B,S,S]
        hidden: Tensor = self.using(weights, self.backbone.layer_outputs, ids, visible[:, None])[-1]
        return self.scored(hidden, replace(batch, mask=batch.mask & (is_causal | chosen)))

    # From left to right, it is a language model like any other.

    def step(self, tokens: Tensor, state: State = None) -> Output:
        return LanguageModel.step(self, tokens, state)

    def carry(self, state: State) -> State:
        return None if state is None else self.backbone.carry(state)

    def evaluation(self, split: str) -> Evaluation:
        task = LanguageModel if self.masking == "causal" else MaskedLM
        return task.evaluation(self, split)
