"""Krause et al. (2018), "Dynamic Evaluation of Neural Sequence Models", with plain gradient steps.

θ ← θ − η ∇loss + λ (θ₀ − θ)        after each segment has been scored
"""

import torch
from torch import Tensor

from nextword import Adapter, LanguageModel, Prediction, TextData
from nextword.errors import require, require_fraction, require_positive


class DynamicEvaluation(Adapter):
    """Learns from each segment of the test text once it is scored (Krause et al., 2018)."""

    changes_weights = True

    def __init__(self, lr: float = 0.1, decay: float = 0.002) -> None:
        """
        Args:
            lr: The step η on the mean loss of a segment. The best value depends on the model.
            decay: The share λ of the way back to the trained weights that each step goes.
        """
        require_positive(lr=lr)
        require_fraction(decay=decay)
        self.lr, self.decay = lr, decay

    def begin(self, task: LanguageModel, data: TextData, split: str) -> None:
        self.parameters = [parameter for parameter in task.parameters() if parameter.requires_grad]
        require(self.parameters, f"DynamicEvaluation takes gradient steps, and {type(task).__name__} has no gradient.")
        require(
            data.context == "stream" and data.streams == 1,
            "DynamicEvaluation reads the text in order, so it needs --data.context stream and --data.streams 1.",
        )
        require(not torch.is_inference_mode_enabled(), "DynamicEvaluation needs Trainer(inference_mode=False).")
        self.trained = [parameter.detach().clone() for parameter in self.parameters]

    def adapt(self, task: LanguageModel, output: Prediction) -> Tensor:
        if output.batch.size:
            with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):  # cuDNN: no backward in eval mode
                loss = task.predict(output.batch, output.initial).total / output.batch.size
            gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
            for parameter, trained, gradient in zip(self.parameters, self.trained, gradients, strict=True):
                parameter.lerp_(trained, self.decay).sub_(gradient, alpha=self.lr)
        return output.nll

    def end(self, task: LanguageModel) -> None:
        for parameter, trained in zip(self.parameters, self.trained, strict=True):
            parameter.detach().copy_(trained)
