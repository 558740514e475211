"""The base class of the weight averages, EMA and NT-ASGD."""

from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from nextword import LanguageModel, Regularizer, Task
from nextword.errors import require
from nextword.sharding import like, whole


class Averaging(Regularizer):
    """Keeps a running mean of the weights. Training goes on with the raw weights; the mean is validated and saved."""

    needs = ()

    def __init__(self, averaging: bool = True) -> None:
        self.averaging = averaging
        self.count = 0
        self.average: list[Tensor] = []
        self._raw: list[Tensor] = []  # the raw weights from a checkpoint, whose state_dict holds the average

    def share(self) -> float:
        """Return the share of the newest weights in the mean, which then covers `count` steps."""
        return 1 / self.count

    def check(self, task: LanguageModel) -> None:
        super().check(task)
        names = [type(other).__name__ for other in task.regularizers if isinstance(other, Averaging)]
        require(len(names) < 2, f"{' and '.join(names)} each replace the weights by an average. Keep one.")

    @torch.no_grad()
    def on_train_start(self, trainer: Trainer, task: Task) -> None:
        if self._raw:
            self.average = [parameter.detach().clone() for parameter in task.parameters()]
            for parameter, raw in zip(task.parameters(), self._raw, strict=True):
                parameter.copy_(like(parameter, raw))
        self._raw = []
        self._step = trainer.global_step

    @torch.no_grad()
    def on_train_batch_end(self, trainer: Trainer, task: Task, *_: object) -> None:
        if self.averaging and trainer.global_step > self._step:  # not while gradients accumulate
            self.count += 1
            self.average = self.average or [parameter.detach().clone() for parameter in task.parameters()]
            for mean, parameter in zip(self.average, task.parameters(), strict=True):
                mean.lerp_(parameter, self.share())
        self._step = trainer.global_step

    def on_validation_start(self, trainer: Trainer, task: Task) -> None:
        self.swap(task)

    def on_validation_end(self, trainer: Trainer, task: Task) -> None:
        self.swap(task)

    def on_fit_end(self, trainer: Trainer, task: Task) -> None:
        self.swap(task)  # the trained model is the average
        self._raw = self.average
        self.average = []

    @torch.no_grad()
    def swap(self, task: Task) -> None:
        """Exchange the model's weights with the average, if there is one yet."""
        for parameter, other in zip(task.parameters(), self.average, strict=False):
            previous = parameter.clone()
            parameter.copy_(other)
            other.copy_(previous)

    def on_save_checkpoint(self, trainer: Trainer, task: Task, checkpoint: dict[str, Any]) -> None:
        if self.average:
            checkpoint["callbacks"][self.state_key]["raw"] = [whole(p.detach()) for p in task.parameters()]
            means = dict(zip(task.parameters(), map(whole, self.average), strict=True))
            for name, parameter in task.named_parameters(remove_duplicate=False):  # tied weights have several names
                checkpoint["state_dict"][name] = means[parameter]

    def state_dict(self) -> dict[str, Any]:
        return {"averaging": self.averaging, "count": self.count, "raw": self._raw}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.averaging = state["averaging"]
        self.count = state["count"]
        self._raw = state["raw"]
