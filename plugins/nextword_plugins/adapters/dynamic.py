"""Krause et al. (2018), "Dynamic Evaluation of Neural Sequence Models".

θ ← θ − η ∇loss + λ (θ₀ − θ)        after each segment has been scored

In their RMS form each weight's step is divided by its typical gradient, so that rare words learn as fast as others.
"""

import torch
from torch import Tensor

from nextword import Adapter, Batch, LanguageModel, Prediction, State, TextData
from nextword.errors import require, require_fraction, require_positive

BATCHES = 50  # training batches on which the typical gradient is measured


class DynamicEvaluation(Adapter):
    """Learns from each segment of the test text once it is scored (Krause et al., 2018)."""

    changes_weights = True

    def __init__(self, lr: float = 0.1, decay: float = 0.002, rms: float | None = None) -> None:
        """
        Args:
            lr: The step η on the mean loss of a segment. The best value depends on the model.
            decay: The share λ of the way back to the trained weights that each step goes.
            rms: Divide a step by the root mean square of its gradient on the training text, plus this, such as 1e-4.
        """
        require_positive(lr=lr, rms=rms)
        require_fraction(decay=decay)
        self.lr = lr
        self.decay = decay
        self.rms = rms

    def begin(self, task: LanguageModel, data: TextData, split: str) -> None:
        self.parameters = [parameter for parameter in task.parameters() if parameter.requires_grad]
        require(self.parameters, f"DynamicEvaluation takes gradient steps, and {type(task).__name__} has no gradient.")
        require(
            data.context == "stream" and data.streams == 1,
            "DynamicEvaluation reads the text in order, so it needs --data.context stream and --data.streams 1.",
        )
        require(not torch.is_inference_mode_enabled(), "DynamicEvaluation needs Trainer(inference_mode=False).")
        self.trained = [parameter.detach().clone() for parameter in self.parameters]
        self.scales = self.gradient_scales(task, data) if self.rms else []

    def gradient_scales(self, task: LanguageModel, data: TextData) -> list[Tensor]:
        """Return the root mean square of each parameter's gradient on the first training batches, plus `rms`."""
        squares = list(map(torch.zeros_like, self.parameters))
        state = None
        batches = data.training_batches(0, 1, 0)
        sample = batches.plan(0)[:BATCHES]
        for entry in sample:
            batch = batches.load(entry).to(task.device)
            gradients, state = self.gradients(task, batch, task.start(batch) if batch.fresh else state)
            state = task.carry(state)
            for square, gradient in zip(squares, gradients, strict=True):
                square.addcmul_(gradient, gradient)
        return [(square / len(sample)).sqrt() + (self.rms or 0) for square in squares]

    def gradients(self, task: LanguageModel, batch: Batch, state: State) -> tuple[tuple[Tensor, ...], State]:
        """Return the gradients of the batch's mean loss, and the state after the batch."""
        with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):  # cuDNN: no backward in eval mode
            output = task.predict(batch, state)
            loss = output.total / batch.size
        return torch.autograd.grad(loss, self.parameters, materialize_grads=True), output.state

    def adapt(self, task: LanguageModel, output: Prediction) -> Tensor:
        if output.batch.size:
            gradients, _ = self.gradients(task, output.batch, output.initial)
            steps = map(torch.div, gradients, self.scales) if self.rms else gradients
            for parameter, trained, step in zip(self.parameters, self.trained, steps, strict=True):
                parameter.lerp_(trained, self.decay).sub_(step, alpha=self.lr)
        return output.nll

    def end(self, task: LanguageModel) -> None:
        for parameter, trained in zip(self.parameters, self.trained, strict=True):
            parameter.detach().copy_(trained)
