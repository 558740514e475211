"""What the methods that use other runs share: `Interpolation`, `Ensemble` and `Distillation`."""

import copy
from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor

from nextword import Model, Task, TextData, UserError
from nextword.data import overlap
from nextword.errors import require
from nextword.evaluation import token_losses

MAX_ITERATIONS = 1000  # of expectation-maximisation
TOLERANCE = 1e-7  # it stops once no weight moves by this much


def mixed_log_probs(log_probs: Tensor, weights: Tensor) -> Tensor:
    """Return log Σ_m weights_m · exp(log_probs_m), for `log_probs` [models,...] and `weights` [models]."""
    return (log_probs.movedim(0, -1) + weights.log().to(log_probs)).logsumexp(-1)


def fit_weights(nll: Tensor) -> Tensor:
    """Return the mixture weights [models] that best explain the tokens whose losses are `nll` [models,N]."""
    weights = torch.full_like(nll[:, 0], 1 / len(nll))
    for _ in range(MAX_ITERATIONS):
        previous = weights
        weights = (weights.log()[:, None] - nll).softmax(0).mean(1)
        if (weights - previous).abs().max() < TOLERANCE:
            break
    return weights


def other_losses(models: Sequence[Model], data: TextData, split: str) -> Tensor:
    """Return these models' losses [models,N], under the data's context rule but with their own segment lengths."""
    losses = []
    for model in models:
        model_data = copy.copy(data)
        model_data.tokenizer = model.task.tokenizer
        model_data.segment = model.segment
        losses.append(token_losses(model.task, model_data, split))
    return torch.stack(losses)


def require_validation_text(data: TextData, what: str, option: str) -> None:
    """Refuse to fit a setting on the very text that is tested."""
    require(
        data.source("valid") != data.source("test"),
        f"{what} on validation text, and a single file has none. Give a folder, or {option}.",
    )


def require_usable(name: str, model: Model, task: Task, data: TextData) -> None:
    """Refuse a run that cannot predict the task's tokens, or that would pass on what it knows of the held-out text."""
    require("text" in model.task.offers, f"{name} is no model that predicts the next token of running text.")
    require(
        model.task.tokenizer.key == task.tokenizer.key,
        f"{name} has another vocabulary. Give every run the same --data.path and --data.tokenizer.",
    )
    as_it_knows = copy.copy(data)
    as_it_knows.trained_on = model.data.trained_on if model.data else {}
    if data.allow_seen or as_it_knows.is_own_corpus():
        return
    for split in "valid", "test":
        share = 0.0
        with suppress(UserError):  # a corpus need not have a test split
            share = as_it_knows.seen_in_training(split) or 0
        require(
            share < overlap.NOTABLE,
            f"{name} was trained on about {share:.0%} of the {split} text. "
            "Train it on this run's splits, or go ahead with --data.allow_seen true.",
        )
