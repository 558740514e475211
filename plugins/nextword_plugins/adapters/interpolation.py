"""Jelinek & Mercer (1980), "Interpolated Estimation of Markov Source Parameters from Sparse Data".

p(w) = Σ_m λ_m p_m(w)        with λ fitted on validation text by expectation-maximisation
"""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

import nextword
from nextword import Adapter, LanguageModel, Prediction, TextData
from nextword.errors import require
from nextword.machine import float64_device, in_float64
from nextword.types import Record
from nextword_plugins.mixing import fit_weights, load_causal, mixed_log_probs, other_losses, require_validation_text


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
        self.models = self.models or [load_causal(run, "run") for run in self.runs]
        for run, model in zip(self.runs, self.models, strict=True):
            model.task.to(task.device)
            require(
                model.task.tokenizer.fingerprint == task.tokenizer.fingerprint,
                f"{run} has another vocabulary, so it cannot be mixed in. Train both on the same text and tokenizer.",
            )
        if self.weights is not None:
            device = float64_device(task.device)
            self.shares = torch.tensor(self.weights, dtype=torch.float64, device=device) / sum(self.weights)
        else:
            require_validation_text(data, "Interpolation fits its weights", "--model.adapters.weights")
            self.shares = fit_weights(torch.cat([valid_nll()[None], other_losses(self.models, data, "valid")]))
        return {"weights": self.shares.tolist()}

    def other_models(self) -> list[nn.Module]:
        return [model.task for model in self.models]

    def begin(self, task: LanguageModel, data: TextData, split: str) -> None:
        self.other_nll = other_losses(self.models, data, split)

    def adapt(self, task: LanguageModel, output: Prediction) -> Tensor:
        others = self.other_nll[:, output.batch.positions.to(self.other_nll.device)]
        nll = torch.cat([in_float64(output.nll)[None], others])  # [models,B,T]
        mixed = -mixed_log_probs(-nll, self.shares)
        return mixed if mixed.device == task.device else mixed.float().to(task.device)
