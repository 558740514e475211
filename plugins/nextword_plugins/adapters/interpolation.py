"""Jelinek & Mercer (1980), "Interpolated Estimation of Markov Source Parameters from Sparse Data".

p(w) = Σ_m λ_m p_m(w)        with λ fitted on validation text by expectation-maximisation
"""

import copy
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

import nextword
from nextword import Adapter, LanguageModel, Prediction, TextData
from nextword.errors import require
from nextword.evaluation import token_losses
from nextword.machine import float64_device, in_float64
from nextword.types import Record

MAX_ITERATIONS = 1000  # of expectation-maximisation
TOLERANCE = 1e-7  # it stops once no weight moves by this much


class Interpolation(Adapter):
    """Mixes the model with other runs on the same vocabulary, with weights fitted on validation text."""

    def __init__(self, runs: list[str], weights: list[float] | None = None) -> None:
        """
        Args:
            runs: The other models, as run folders or checkpoints.
            weights: The shares of this model and of each other one, if they are not to be fitted.
        """
        require(runs, "Interpolation needs other runs: --model.adapters.runs '[RUN]'.")
        if weights is not None:
            valid = len(weights) == len(runs) + 1 and min(weights) >= 0 and abs(sum(weights) - 1) < 1e-3
            require(valid, f"Interpolation needs {len(runs) + 1} weights that sum to 1, this model's first.")
        self.runs = runs
        self.weights = weights
        self.models: list[nextword.Model] = []

    @classmethod
    def example(cls, task: LanguageModel) -> Self:
        example = cls(["the same model, in shorter segments"])
        example.models = [nextword.Model(task, segment=3)]
        return example

    def calibrate(self, task: LanguageModel, data: TextData, valid_nll: Callable[[], Tensor]) -> Record:
        self.models = self.models or [nextword.load(run, device=task.device) for run in self.runs]
        for run, model in zip(self.runs, self.models, strict=True):
            require(
                model.task.tokenizer.fingerprint == task.tokenizer.fingerprint,
                f"{run} has another vocabulary, so it cannot be mixed in. Train both on the same text and tokenizer.",
            )
        if self.weights is not None:
            device = float64_device(task.device)
            self.shares = torch.tensor(self.weights, dtype=torch.float64, device=device) / sum(self.weights)
        else:
            require(
                data.source("valid") != data.source("test"),
                "Interpolation fits its weights on validation text, and a single file has none. "
                "Give a folder, or --model.adapters.weights.",
            )
            self.shares = fit_weights(torch.cat([valid_nll()[None], self._other_losses(data, "valid")]))
        return {"weights": self.shares.tolist()}

    def begin(self, task: LanguageModel, data: TextData, split: str) -> None:
        self.other_nll = self._other_losses(data, split)

    def adapt(self, task: LanguageModel, output: Prediction) -> Tensor:
        others = self.other_nll[:, output.batch.positions.to(self.other_nll.device)]
        nll = torch.cat([in_float64(output.nll)[None], others])  # [models,B,T]
        mixed = -(self.shares.log()[:, None, None] - nll).logsumexp(0)
        return mixed if mixed.device == task.device else mixed.float().to(task.device)

    def _other_losses(self, data: TextData, split: str) -> Tensor:
        """Return the other models' losses [others,N], under this test's context rule but their segment lengths."""
        losses = []
        for model in self.models:
            model_data = copy.copy(data)
            model_data.tokenizer = model.task.tokenizer
            model_data.segment = model.segment
            losses.append(token_losses(model.task, model_data, split))
        return torch.stack(losses)


def fit_weights(nll: Tensor) -> Tensor:
    """Return the mixture weights [models] that best explain the tokens whose losses are `nll` [models,N]."""
    weights = torch.full_like(nll[:, 0], 1 / len(nll))
    for _ in range(MAX_ITERATIONS):
        previous = weights
        weights = (weights.log()[:, None] - nll).softmax(0).mean(1)
        if (weights - previous).abs().max() < TOLERANCE:
            break
    return weights
