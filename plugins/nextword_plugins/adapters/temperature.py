"""Guo et al. (2017), "On Calibration of Modern Neural Networks".

    p_T(w) = p(w)^β / Σ_v p(v)^β        β = 1 / T

A model that has seen its text many times is too sure of itself on new text. The loss is convex in β, with the
derivatives E[log p] − log p(target) and Var[log p] under p_T, so Newton's method finds the best in two or three passes.
"""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

from nextword import Adapter, LanguageModel, Prediction, TextData
from nextword.errors import require, require_positive
from nextword.evaluation import token_losses
from nextword.types import Record
from nextword_plugins.mixing import require_validation_text

MAX_PASSES = 8
TOLERANCE = 0.01  # after a smaller step, β is off by about the step's square


class Temperature(Adapter):
    """Flattens or sharpens every distribution by one temperature, fitted on validation text (Guo et al., 2017)."""

    def __init__(self, temperature: float | None = None) -> None:
        """
        Args:
            temperature: The temperature, if it is not to be fitted. Above 1 flattens.
        """
        require_positive(temperature=temperature)
        self.temperature = temperature
        self.beta = 1 / (temperature or 1)

    @classmethod
    def example(cls, task: LanguageModel) -> Self:
        return cls(1.5)

    def calibrate(self, task: LanguageModel, data: TextData, valid_nll: Callable[[], Tensor]) -> Record:
        require(
            self not in task.adapters[1:],
            "Temperature acts on the model's own distribution, so put it first in --model.adapters.",
        )
        if self.temperature is None:
            require_validation_text(data, "Temperature is fitted", "--model.adapters.temperature")
            self.beta = fitted_beta(task, data)
        return {"temperature": 1 / self.beta}

    def adapt(self, task: LanguageModel, output: Prediction) -> Tensor:
        def nll(log_probs: Tensor, targets: Tensor) -> Tensor:
            return -(self.beta * log_probs).log_softmax(1).gather(1, targets[:, None])[:, 0]

        batch = output.batch
        return batch.spread(task.lexicon.map_rows(nll, batch.real(output.hidden), batch.real(batch.targets)))


class _Derivatives(Adapter):
    """Sums the first and the second derivative of the loss with respect to β, over a pass."""

    def __init__(self, beta: float) -> None:
        self.beta = beta
        self.sums = torch.zeros(2, dtype=torch.float64)

    def adapt(self, task: LanguageModel, output: Prediction) -> Tensor:
        batch = output.batch
        rows = task.lexicon.map_rows(self.of_rows, batch.real(output.hidden), batch.real(batch.targets))  # [N,2]
        self.sums += rows.sum(0).cpu()
        return output.nll

    def of_rows(self, log_probs: Tensor, targets: Tensor) -> Tensor:
        probs = (self.beta * log_probs).softmax(1)  # [N,V]
        relative = log_probs.sub(log_probs.gather(1, targets[:, None])).nan_to_num_(neginf=0)  # to the target's
        weighted = probs.mul_(relative)
        mean = weighted.sum(1)
        return torch.stack([mean, weighted.mul_(relative).sum(1) - mean**2], 1)


def fitted_beta(task: LanguageModel, data: TextData) -> float:
    """Return the inverse temperature at which the validation loss is lowest."""
    beta = 1.0
    for _ in range(MAX_PASSES):
        derivatives = _Derivatives(beta)
        token_losses(task, data, "valid", [derivatives])
        slope, curvature = derivatives.sums.tolist()
        step = min(max(-slope / max(curvature, 1e-12), -beta / 2), beta)  # at most halving or doubling it
        beta += step
        if abs(step) < TOLERANCE:
            break
    return beta
