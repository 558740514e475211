"""Saves and restores what an exact resume needs and Lightning leaves out."""

from __future__ import annotations

import random
from copy import deepcopy
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer

from nextword.contracts import map_state
from nextword.errors import require
from nextword.training.groups import groups_of
from nextword.types import StateDict

if TYPE_CHECKING:
    from nextword.task import Task


class ResumeState(Callback):
    """Checkpoints each process's random generators and carried state, and the optimizer settings that the user gave."""

    def __init__(self) -> None:
        self.settings: list[StateDict] = []  # of each parameter group, as this run's options give them
        # The rest is read from the checkpoint that the run resumes from.
        self.saved_settings: list[StateDict] = []
        self.saved_group_count = 0
        self.saved_metrics: StateDict = {}
        self.pending: StateDict | None = None  # this process's state, until the first batch restores it

    def on_fit_start(self, trainer: Trainer, task: Task) -> None:
        self.settings = [
            deepcopy({name: value for name, value in group.items() if name != "params"}) for group in groups_of(trainer)
        ]
        require(
            self.saved_group_count in (0, len(self.settings)),
            "A run cannot change its parameter groups as it resumes. Start a new one with --init_from.",
        )

    def on_train_start(self, trainer: Trainer, task: Task) -> None:
        trainer.callback_metrics.update(self.saved_metrics)
        # A setting that the user has changed overrides the restored value. The others are left as restored, because
        # the optimizer may keep its own state in them.
        for group, new, old in zip(groups_of(trainer), self.settings, self.saved_settings or repeat({}), strict=False):
            for name, value in new.items():
                if name not in old or repr(value) != repr(old[name]):
                    group[name] = value
        if trainer.global_rank:  # seed_everything would give every process the same dropout masks
            torch.manual_seed(torch.initial_seed() + trainer.global_rank)

    def on_train_batch_start(self, trainer: Trainer, task: Task, *_: object) -> None:
        state = self.pending
        if state is None:
            return
        self.pending = None
        task.carried = map_state(lambda tensor: tensor.to(task.device), state["carried"])
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])
        torch.set_rng_state(state["torch"])
        if task.device.type == "cuda" and state["cuda"] is not None:
            torch.cuda.set_rng_state(state["cuda"], task.device)

    def on_save_checkpoint(self, trainer: Trainer, task: Task, checkpoint: StateDict) -> None:
        algorithm, keys, *rest = np.random.get_state()
        state = self.pending or {
            "carried": map_state(lambda tensor: tensor.cpu().clone(), task.carried),
            "python": random.getstate(),
            "numpy": (algorithm, np.asarray(keys).tolist(), *rest),  # an array would not load with weights_only
            "torch": torch.get_rng_state(),
            "cuda": torch.cuda.get_rng_state(task.device) if task.device.type == "cuda" else None,
        }
        checkpoint["optimizer_settings"] = self.settings
        # EarlyStopping acts on these after the save at an epoch's end.
        checkpoint["callback_metrics"] = {name: value.cpu() for name, value in trainer.callback_metrics.items()}
        checkpoint["processes"] = [state] * trainer.world_size
        if trainer.world_size > 1:
            torch.distributed.all_gather_object(checkpoint["processes"], state)

    def on_load_checkpoint(self, trainer: Trainer, task: Task, checkpoint: StateDict) -> None:
        optimizers = checkpoint.get("optimizer_states", [])
        self.saved_group_count = sum(len(optimizer.get("param_groups", [])) for optimizer in optimizers)
        self.saved_metrics = checkpoint.get("callback_metrics", {})
        self.saved_settings = checkpoint.get("optimizer_settings", [])
        processes = checkpoint.get("processes", [])
        if len(processes) == trainer.world_size:  # with another number of processes, none of this state is restored
            self.pending = processes[trainer.global_rank]
