"""Bengio et al. (2015), "Scheduled Sampling for Sequence Prediction with Recurrent Neural Networks".

A model trained on gold text alone never sees its own mistakes. Here each input is the gold token only
with a probability ε that falls during training, and otherwise the model's own prediction.
"""

import math
from dataclasses import replace
from typing import Literal

import torch

from nextword import Batch, LanguageModel, Regularizer, TextData
from nextword.decoding import Sampler, roll_in
from nextword.errors import require, require_positive

DEFAULT_K = {"linear": 1.0, "exponential": 0.9999, "inverse_sigmoid": 1000.0}


class ScheduledSampling(Regularizer):
    """Feeds the model its own predictions, more often as training goes on (Bengio et al., 2015)."""

    changes_inputs = True

    panels = ("gold_probability",)

    def __init__(
        self,
        schedule: Literal["linear", "exponential", "inverse_sigmoid"] = "inverse_sigmoid",
        k: float | None = None,
        slope: float = 1e-4,
        floor: float = 0.75,
        greedy: bool = False,
        two_pass: bool = False,
    ) -> None:
        """
        Args:
            schedule: ε at update i is k − slope·i, or k^i, or k / (k + exp(i / k)).
            k: By default 1, 0.9999 and 1000 for the three schedules.
            slope: The linear schedule's fall per update.
            floor: ε never falls below this.
            greedy: Feed the likeliest token, not a sample.
            two_pass: Make all predictions in one pass over the gold text (Mihaylova & Martins, 2019).
                This is faster, but no prediction sees the ones before it.
        """
        self.k = DEFAULT_K[schedule] if k is None else k
        require_positive(k=self.k)
        require(schedule != "exponential" or self.k <= 1, f"The exponential schedule needs k ≤ 1, not {k}.")
        require(schedule != "inverse_sigmoid" or self.k >= 1, f"The inverse sigmoid needs k ≥ 1, not {k}.")
        require(0 <= floor <= 1, f"floor is a probability, and cannot be {floor}.")
        self.schedule = schedule
        self.slope = slope
        self.floor = floor
        self.two_pass = two_pass
        self.sampler = Sampler(temperature=0 if greedy else 1)

    def gold_probability(self, update: int) -> float:
        """Return ε, the probability of feeding the gold token, at this optimizer step."""
        if self.schedule == "linear":
            epsilon = self.k - self.slope * update
        elif self.schedule == "exponential":
            epsilon = self.k**update
        else:
            epsilon = self.k / (self.k + math.exp(min(update / self.k, 700)))  # a larger exponent would overflow
        return min(1.0, max(self.floor, epsilon))

    def flops(self, task: LanguageModel, data: TextData, forward: float) -> float:
        """Return those of one more forward pass, which is a little too much: not every token is predicted in it."""
        return forward if self.floor < 1 else 0

    def prepare(self, task: LanguageModel, batch: Batch) -> Batch:
        epsilon = self.gold_probability(task.global_step)
        task.meter.note("gold_probability", epsilon)
        if epsilon == 1:
            return batch
        use_prediction = torch.rand(batch.inputs.shape, device=batch.inputs.device) >= epsilon  # [B,T]
        return replace(batch, inputs=roll_in(task, batch, use_prediction, self.sampler, self.two_pass))
