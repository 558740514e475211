"""What exact resume needs and Lightning does not save: each process's random and carried state, and which
optimizer settings were the user's.
"""

from __future__ import annotations

import random
from copy import deepcopy
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from torch import distributed

from nextword.contracts import map_state
from nextword.errors import require
from nextword.training.groups import groups_of

if TYPE_CHECKING:
    from nextword.task import Task


class ResumeState(Callback):
    def __init__(self) -> None:
        self.restored: dict[str, Any] | None = None
        self.settings: list[dict[str, Any]] = []  # of each parameter group, as this run's options give them
        self.earlier: list[dict[str, Any]] | None = None  # the same, of the run that is resumed
        self.groups: int | None = None  # how many that run had
        self.metrics: dict[str, torch.Tensor] = {}

    def on_fit_start(self, trainer: Trainer, task: Task) -> None:
        self.settings = [deepcopy({k: v for k, v in group.items() if k != "params"}) for group in groups_of(trainer)]
        require(
            self.groups in (None, len(self.settings)),
            "A run cannot change its parameter groups as it resumes. Start a new one with --init_from.",
        )

    def on_train_start(self, trainer: Trainer, task: Task) -> None:
        trainer.callback_metrics.update(self.metrics)
        # A setting that the user has changed beats the stored one. The others may be the optimizer's own state.
        for group, now, then in zip(groups_of(trainer), self.settings, self.earlier or repeat({}), strict=False):
            group.update({key: value for key, value in now.items() if repr(value) != repr(then.get(key, ...))})
        if trainer.global_rank:  # seed_everything would give every process the same dropout masks
            torch.manual_seed(torch.initial_seed() + trainer.global_rank)

    def on_train_batch_start(self, trainer: Trainer, task: Task, *_: Any) -> None:
        if self.restored is None:
            return
        own, self.restored = self.restored, None
        task.carried = map_state(lambda tensor: tensor.to(task.device), own["carried"])
        random.setstate(own["python"])
        np.random.set_state(own["numpy"])
        torch.set_rng_state(own["torch"])
        if task.device.type == "cuda" and own["cuda"] is not None:
            torch.cuda.set_rng_state(own["cuda"], task.device)

    def on_save_checkpoint(self, trainer: Trainer, task: Task, checkpoint: dict[str, Any]) -> None:
        name, keys, *rest = np.random.get_state()
        own = self.restored or {
            "carried": map_state(lambda tensor: tensor.cpu().clone(), task.carried),
            "python": random.getstate(),
            "numpy": (name, np.asarray(keys).tolist(), *rest),  # an array would not load weights-only
            "torch": torch.get_rng_state(),
            "cuda": torch.cuda.get_rng_state(task.device) if task.device.type == "cuda" else None,
        }
        checkpoint["optimizer_settings"] = self.settings
        # EarlyStopping acts on these after the save at an epoch's end.
        checkpoint["callback_metrics"] = {name: value.cpu() for name, value in trainer.callback_metrics.items()}
        checkpoint["processes"] = [own] * trainer.world_size
        if trainer.world_size > 1:
            distributed.all_gather_object(checkpoint["processes"], own)

    def on_load_checkpoint(self, trainer: Trainer, task: Task, checkpoint: dict[str, Any]) -> None:
        self.groups = (
            sum(len(state.get("param_groups", [])) for state in checkpoint.get("optimizer_states", [])) or None
        )
        self.metrics = checkpoint.get("callback_metrics", {})
        self.earlier = checkpoint.get("optimizer_settings")
        processes = checkpoint.get("processes", [])
        if len(processes) == trainer.world_size:  # another number of processes starts both afresh
            self.restored = processes[trainer.global_rank]
