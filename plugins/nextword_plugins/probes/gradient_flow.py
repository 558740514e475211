"""Pascanu et al. (2013), "On the Difficulty of Training Recurrent Neural Networks".

A loss reaches an input k steps back through a product of k Jacobians, which shrinks or grows exponentially.
In a tanh network, a recurrent matrix of spectral norm below 1 forces it to vanish.
"""

from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from nextword import Batch, Chart, Findings, LanguageModel, Probe, TextData
from nextword.advice import warn_of_forgetting, warn_of_unknown_in_split
from nextword.errors import require, require_positive
from nextword.types import Record
from nextword_plugins.probes.passages import SplitName, passages


class GradientFlow(Probe):
    """The gradient's norm against distance back in time, and the recurrent spectral radii (Pascanu et al., 2013)."""

    panels = ("reach", "spectral_radius")
    pictures = ("gradient by distance",)

    def __init__(self, distance: int = 50, samples: int = 256, split: SplitName = "valid") -> None:
        """
        Args:
            distance: How many tokens to follow the gradient back.
            samples: The passages whose last token's loss is followed.
            split: The text to read.
        """
        require_positive(distance=distance, samples=samples)
        self.distance = distance
        self.samples = samples
        self.split = split

    @classmethod
    def example(cls, folder: Path) -> Self:
        return cls(distance=5)

    def check(self, task: LanguageModel) -> None:
        with torch.enable_grad():
            embedded = task.lexicon.embed(torch.zeros(1, 1, dtype=torch.long, device=task.device))
        require(
            embedded.requires_grad,
            f"{type(task).__name__} has no trainable embedding, so no gradient flows into its input.",
        )

    def measure(self, task: LanguageModel, data: TextData) -> Findings:
        # Whole segments, so that a model that reads in windows has a full one before the target.
        length = (self.distance // data.segment + 1) * data.segment
        tokens = passages(data, self.split, self.samples, length + 1).to(task.device)
        warn_of_unknown_in_split(task, data, self.split)
        warn_of_forgetting(task, length, length)
        norms = torch.cat([input_gradients(task, rows) for rows in tokens.split(16)])[:, : self.distance + 1]
        mean = norms.mean(0)
        median = norms.quantile(0.5, 0)
        distances = list(range(self.distance + 1))
        shown = [k for k in distances if k in (0, 1, 2, 5, self.distance) or k % 10 == 0]

        findings = Findings()
        findings.tables["gradient"] = [
            {"distance": k, "mean norm": mean[k].item(), "median norm": median[k].item()} for k in shown
        ]
        findings.charts["gradient by distance"] = Chart(
            "tokens back", "mean gradient norm", {"mean": ([*distances], mean.tolist())}, log_y=True
        )
        findings.numbers["far_over_near"] = (mean[-1] / mean[0]).item()
        # The reach is the greatest distance at which 1% of the gradient is left.
        findings.numbers["reach"] = max(k for k in distances if not mean[k] < mean[0] / 100)

        spectra: list[Record] = [
            {
                "matrix": name,
                "spectral radius": torch.linalg.eigvals(matrix.cpu().double()).abs().max().item(),
                "spectral norm": torch.linalg.matrix_norm(matrix.cpu().double(), 2).item(),
            }
            for name, matrix in task.backbone.transitions().items()
        ]
        if spectra:
            findings.tables["recurrent matrices"] = spectra
            findings.numbers["spectral_radius"] = max(row["spectral radius"] for row in spectra)
        else:
            findings.notes.append(f"{type(task.backbone).__name__} has no recurrent matrix, and so no spectral radius.")
        return findings


def input_gradients(task: LanguageModel, tokens: Tensor) -> Tensor:
    """[B,T+1] -> [B,T]. Return ‖∂ loss of the last token / ∂ embedding‖, from the latest input backwards."""
    start = task.start(Batch.of(tokens.tolist(), task.tokenizer.bos).to(task.device))
    x = task.lexicon.embed(tokens[:, :-1]).detach().requires_grad_()
    with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):  # cuDNN differentiates only in training
        hidden = task.backbone(x, start).hidden
        loss = task.lexicon.nll(hidden[:, -1], tokens[:, -1]).sum()
    (gradient,) = torch.autograd.grad(loss, x)
    return gradient.cpu().double().norm(dim=2).flip(1)
