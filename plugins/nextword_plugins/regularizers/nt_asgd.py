"""NT-ASGD, from Merity et al. (2018), "Regularizing and Optimizing LSTM Language Models".

Training never leaves the raw weights or the optimizer that it began with. Once validation stalls, the mean
of all later weights is kept beside them, and that mean is what is validated and saved as the model.
"""

import logging
from typing import Any

from lightning.pytorch import Trainer

from nextword import Batch, Task
from nextword.errors import require_positive
from nextword_plugins.regularizers.averaging import Averaging

log = logging.getLogger("nextword.plugins")


class NTASGD(Averaging):
    """Averages the weights from the moment that validation stops improving (Merity et al., 2018)."""

    def __init__(self, patience: int = 5, finetune: bool = False, restart_epoch: int | None = None) -> None:
        """
        Args:
            patience: Validation has stalled when its loss is above the best one, not counting this many latest ones.
            finetune: Average from the first step, and end the run at a stall. Use it with --init_from.
            restart_epoch: Begin the average afresh after this many epochs, as ON-LSTM's fine-tuning does.
        """
        super().__init__(averaging=finetune)
        require_positive(restart_epoch=restart_epoch)
        self.patience = patience
        self.finetune = finetune
        self.restart_epoch = restart_epoch
        self.losses: list[float] = []

    def on_train_batch_start(self, trainer: Trainer, task: Task, batch: Batch, index: int) -> None:
        if index == 0 and trainer.current_epoch == self.restart_epoch:
            self.averaging = True
            self.count = 0
            self.average = []

    def on_validation_end(self, trainer: Trainer, task: Task) -> None:
        super().on_validation_end(trainer, task)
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

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"losses": self.losses}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.losses = state["losses"]
