"""What the methods that use other runs share: `Interpolation`, `Ensemble` and `Distillation`."""

import copy
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from nextword import Model, Task, TextData, UserError, load
from nextword.data import overlap
from nextword.data.base import Data
from nextword.errors import require
from nextword.evaluation import token_losses
from nextword.runs.flops import flops_per_token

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


def load_causal(name: str, role: str) -> Model:
    """Open a run to read from left to right. `role` says in a message what it is for, as in "teacher"."""
    try:
        model = load(name)
    except UserError as error:
        raise UserError(f"Cannot open the {role} {name}: {error}") from None
    if getattr(model.task, "reads_causally", False):
        model = load(name, {"model.masking": "causal"})
    require("text" in model.task.offers, f"{name} is no model that predicts the next token of running text.")
    return model


def forward_flops(task: Task, data: Data) -> float:
    """Return the FLOPs with which a model reads a token. An ensemble's are its members'."""
    models = getattr(task, "members", [task])
    return sum(flops_per_token(model, data) or 0 for model in models) / 3


def require_same_ids(name: str, model: Model, task: Task) -> None:
    require(
        model.task.tokenizer.key == task.tokenizer.key,
        f"{name} has another vocabulary. Give every run the same --data.path, --data.tokenizer and its options.",
    )


def has_same_splits(model: Model, data: TextData) -> bool | None:
    """Return whether a run was validated on the data's validation text, or None if it was not trained here."""
    validated_on = model.data and model.data.trained_on.get("valid")
    return validated_on == data.split("valid").fingerprint if validated_on else None


def require_unseen(name: str, model: Model, data: TextData) -> None:
    """Refuse a run that would pass on what it knows of the data's held-out text."""
    if data.allow_seen or not model.data or has_same_splits(model, data):
        return
    trained_on = np.asarray(model.data.trained_on.get("sketch", overlap.EMPTY))
    for split in "valid", "test":
        share = 0.0
        with suppress(UserError):  # a corpus need not have a test split
            share = overlap.share(data.split(split).sketch, trained_on) or 0
        require(
            share < overlap.NOTABLE,
            f"{name} was trained on about {share:.0%} of the {split} text. "
            "Train it on this run's splits, or go ahead with --data.allow_seen true.",
        )
