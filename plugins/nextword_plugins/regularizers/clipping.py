"""Pascanu et al. (2013), "On the Difficulty of Training Recurrent Neural Networks"."""

from lightning.pytorch import Trainer
from torch import nn
from torch.optim import Optimizer

from nextword import Regularizer, Task
from nextword.errors import require, require_positive


class GradientClipping(Regularizer):
    """Limits the gradient by norm or by value, and logs its norm before clipping (Pascanu et al., 2013)."""

    needs = ()
    panels = ("gradient_norm",)

    def __init__(self, norm: float | None = 0.25, value: float | None = None) -> None:
        """
        Args:
            norm: Scale the whole gradient down to at most this length.
            value: First limit each entry to ± this. With both null, the norm is only logged.
        """
        require_positive(norm=norm, value=value)
        self.norm = norm
        self.value = value

    def on_before_optimizer_step(self, trainer: Trainer, task: Task, optimizer: Optimizer) -> None:
        require(
            not (optimizer.defaults.get("fused") and getattr(trainer.precision_plugin, "scaler", None)),
            "A fused optimizer leaves 16-mixed gradients scaled, so they cannot be clipped. Use bf16-mixed.",
        )
        parameters = list(task.parameters())
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        norm = nn.utils.get_total_norm(gradients)
        task.meter.note("gradient_norm", norm)
        if self.value:
            nn.utils.clip_grad_value_(parameters, self.value)
            norm = nn.utils.get_total_norm(gradients)
        if self.norm:
            nn.utils.clip_grads_with_norm_(parameters, self.norm, norm)
