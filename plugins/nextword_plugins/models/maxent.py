"""Rosenfeld (1996), "A Maximum Entropy Approach to Adaptive Statistical Language Modelling".

    p(w | h) ∝ p₀(w) · exp Σ_k λ_k φ_k(h, w)

Each binary feature φ pairs the next word with a context seen before it in training: the last n words, or
the one word some way back (a skip-gram). p₀ is the unigram distribution. The loss is convex in λ.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nextword import Adapter, LanguageModel, Regularizer, Tokenizer
from nextword.errors import require
from nextword.schedules import Schedule
from nextword.task import Groups, OptimizerFactory
from nextword_plugins.architectures.window import Window
from nextword_plugins.models.ngrams import NgramLexicon, Table, walk


class Features(NgramLexicon):
    """The features and their weights. A template has a table for each word of its context, and one of weights."""

    log_unigram: Tensor

    def __init__(self, tokenizer: Tokenizer, templates: list[list[int]]) -> None:
        super().__init__(tokenizer)
        size = self.size
        self.templates = templates  # the columns of the history that each looks at; -1 is the latest word
        self.register_buffer("log_unigram", torch.zeros(size))
        self.unigram_weights = nn.Parameter(torch.zeros(size))
        self.contexts: Any = nn.ModuleList(nn.ModuleList(Table(size + 1) for _ in t) for t in templates)
        self.features: Any = nn.ModuleList(Table(size + 1, "weight", trainable=True) for _ in templates)

    def collect(self, history: Tensor, words: Tensor) -> None:
        """Make a feature of every pair of context [N,n] and next word [N] that occurs."""
        self.log_unigram = (words.bincount(minlength=self.size) + 0.5).log().log_softmax(0).to(self.log_unigram)
        for template, tables, features in zip(self.templates, self.contexts, self.features, strict=True):
            rows = torch.zeros_like(words)
            for table, column in zip(tables, template, strict=True):
                rows, _ = table.collect(rows, history[:, column])
            features.collect(rows, words)

    def distribution(self, history: Tensor) -> Tensor:
        logits = (self.log_unigram + self.unigram_weights).repeat(len(history))  # [N·V]
        for template, tables, features in zip(self.templates, self.contexts, self.features, strict=True):
            histories, words, rows = features.continuations(walk(tables, history[:, template]))
            logits.index_add_(0, histories * self.size + words, features.values["weight"].index_select(0, rows))
        return logits.view(-1, self.size).log_softmax(-1)


class MaxEnt(LanguageModel):
    """The maximum-entropy model with n-gram and skip-gram features (Rosenfeld, 1996). Pair it with GaussianPrior."""

    default_tokenizers = ("word", "char")
    lexicon: Features

    def __init__(
        self,
        order: int = 3,
        skips: int = 2,
        regularizers: list[Regularizer] | None = None,
        optimizer: OptimizerFactory = torch.optim.Adagrad,
        schedule: Schedule | None = None,
        adapters: list[Adapter] | None = None,
        groups: Groups | None = None,
    ) -> None:
        """
        Args:
            order: The longest n-gram feature.
            skips: Also pair the next word with the word that lies 2, 3, ... skips + 1 back.
            regularizers: What shapes training besides the loss, such as GaussianPrior.
            optimizer: A plugin, or one of torch's for dense gradients.
            schedule: How the learning rate changes.
            adapters: Methods that `validate` and `test` apply, in order.
            groups: A rate and a decay by role. All this model's weights have the role `rest`.
        """
        require(order >= 1 and skips >= 0, "order must be at least 1, and skips at least 0.")
        ngrams = [list(range(-n, 0)) for n in range(1, order)]
        skip_grams = [[-2 - skip] for skip in range(skips)]
        super().__init__(
            partial(Window, size=max(order - 1, skips + 1)),
            lambda *_: Features(self.tokenizer, ngrams + skip_grams),
            width=1,
            regularizers=regularizers,
            optimizer=optimizer,
            schedule=schedule,
            adapters=adapters,
            groups=groups,
        )

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and not self.lexicon.log_unigram.any():  # a loaded model keeps its features
            tokens = self.data.split("train").tokens.astype(np.int64)
            words = torch.from_numpy(tokens).to(self.lexicon.log_unigram.device)
            inputs = F.pad(words[:-1], (1, 0), value=self.tokenizer.eos)
            self.lexicon.collect(self.lexicon.history(self.step(inputs[None]).hidden), words)
