"""NT-ASGD, from Merity et al. (2018), "Regularizing and Optimizing LSTM Language Models".

Training never leaves the raw weights or the optimizer that it began with. Once validation stalls, the mean
of all later weights is kept beside them, and that mean is what is validated and saved as the model.
"""

import logging
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from nextword import Regularizer, Task
from nextword.errors import require_positive
from nextword.sharding import like, whole

log = logging.getLogger("nextword.plugins")


class NTASGD(Regularizer):
    """Averages the weights from the moment that validation stops improving (Merity et al., 2018)."""

    needs = ()

    def __init__(self, patience: int = 5, finetune: bool = False, restart_epoch: int | None = None) -> None:
        """
        Args:
            patience: Validation has stalled when it is worse than the best of those over this many back.
            finetune: Average from the first step, and end the run at a stall. Use it with --init_from.
            restart_epoch: Begin the average afresh after this many epochs, as ON-LSTM's fine-tuning does.
        """
        require_positive(restart_epoch=restart_epoch)
        self.patience, self.finetune, self.restart_epoch = patience, finetune, restart_epoch
        self.averaging, self.losses = finetune, list[float]()
        self.count, self.average = 0, list[Tensor]()
        self._raw: list[Tensor] = []  # of a checkpoint, whose state_dict is the average

    @torch.no_grad()
    def on_train_start(self, trainer: Trainer, task: Task) -> None:
        if self._raw:
            self.average = [parameter.detach().clone() for parameter in task.parameters()]
            for parameter, raw in zip(task.parameters(), self._raw, strict=True):
                parameter.copy_(like(parameter, raw))
        self._raw, self._step = [], trainer.global_step

    def on_train_batch_start(self, trainer: Trainer, task: Task, batch: Any, index: int) -> None:
        if index == 0 and trainer.current_epoch == self.restart_epoch:
            self.averaging, self.count, self.average = True, 0, []

    @torch.no_grad()
    def on_train_batch_end(self, trainer: Trainer, task: Task, *_: Any) -> None:
        if self.averaging and trainer.global_step > self._step:  # not while gradients accumulate
            self.count += 1
            self.average = self.average or [parameter.detach().clone() for parameter in task.parameters()]
            for mean, parameter in zip(self.average, task.parameters(), strict=True):
                mean.lerp_(parameter, 1 / self.count)
        self._step = trainer.global_step

    def on_validation_start(self, trainer: Trainer, task: Task) -> None:
        self.swap(task)

    def on_validation_end(self, trainer: Trainer, task: Task) -> None:
        self.swap(task)
        if trainer.sanity_checking:
            return
        earlier = self.losses[: max(0, len(self.losses) - self.patience)]
        stalled = bool(earlier) and task.results["nll"] > min(earlier)
        self.losses.append(task.results["nll"])
        if stalled and self.finetune:
            trainer.should_stop = True
        elif stalled and not self.averaging:
            log.info(f"Validation has stalled, so the weights are averaged from step {trainer.global_step:,}.")
            self.averaging = True

    def on_fit_end(self, trainer: Trainer, task: Task) -> None:
        self.swap(task)  # the trained model is the average
        self._raw, self.average = self.average, []

    @torch.no_grad()
    def swap(self, task: Task) -> None:
        """Exchange the model's weights with the average, if there is one yet."""
        for parameter, other in zip(task.parameters(), self.average, strict=False):
            held = parameter.clone()
            parameter.copy_(other)
            other.copy_(held)

    def on_save_checkpoint(self, trainer: Trainer, task: Task, checkpoint: dict[str, Any]) -> None:
        if self.average:
            checkpoint["callbacks"][self.state_key]["raw"] = [whole(p.detach()) for p in task.parameters()]
            means = {
                id(parameter): whole(mean) for parameter, mean in zip(task.parameters(), self.average, strict=True)
            }
            for name, parameter in task.named_parameters(remove_duplicate=False):
                checkpoint["state_dict"][name] = means[id(parameter)]

    def state_dict(self) -> dict[str, Any]:
        return {"averaging": self.averaging, "losses": self.losses, "count": self.count, "raw": self._raw}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.averaging, self.losses = state["averaging"], state["losses"]
        self.count, self._raw = state["count"], state["raw"]
