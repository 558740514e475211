"""What exact resume needs and Lightning does not save: each process's random state and carried state."""

import random
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from torch import distributed

from nextword.contracts import map_state


class Continuity(Callback):
    def __init__(self) -> None:
        self.restored: dict[str, Any] | None = None

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        if trainer.global_rank:  # seed_everything would give every process the same dropout masks
            torch.manual_seed(torch.initial_seed() + trainer.global_rank)

    def on_train_batch_start(self, trainer: Trainer, task: Any, *_: Any) -> None:
        if self.restored is None:
            return
        own, self.restored = self.restored, None
        task.carried = map_state(lambda tensor: tensor.to(task.device), own["carried"])
        random.setstate(own["python"])
        np.random.set_state(own["numpy"])
        torch.set_rng_state(own["torch"])
        if task.device.type == "cuda" and own["cuda"] is not None:
            torch.cuda.set_rng_state(own["cuda"], task.device)

    def on_save_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict[str, Any]) -> None:
        name, keys, *rest = np.random.get_state()
        own = self.restored or {
            "carried": map_state(lambda tensor: tensor.cpu().clone(), task.carried),
            "python": random.getstate(),
            "numpy": (name, np.asarray(keys).tolist(), *rest),  # an array would not load weights-only
            "torch": torch.get_rng_state(),
            "cuda": torch.cuda.get_rng_state(task.device) if task.device.type == "cuda" else None,
        }
        checkpoint["processes"] = [own] * trainer.world_size
        if trainer.world_size > 1:
            distributed.all_gather_object(checkpoint["processes"], own)

    def on_load_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict[str, Any]) -> None:
        processes = checkpoint.get("processes", [])
        if len(processes) == trainer.world_size:  # another number of processes starts both afresh
            self.restored = processes[trainer.global_rank]
