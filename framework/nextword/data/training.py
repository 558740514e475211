"""The training dataloader, which stays in step with the Trainer."""

from collections.abc import Iterator
from typing import Any

from lightning.pytorch.callbacks import GradientAccumulationScheduler

from nextword.data.batches import Batch, Plan
from nextword.errors import require
from nextword.types import Config, StateDict


class TrainingBatches:
    """Yields an epoch's batches. It reads its position from the Trainer, so a resumed run continues exactly."""

    def __init__(self, batches: Plan, trainer: Any, layout: Config) -> None:
        self.batches = batches
        self.trainer = trainer  # Lightning does not declare all the attributes that are read here
        self.layout = layout

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Batch]:
        trainer = self.trainer
        for callback in trainer.callbacks:
            if isinstance(callback, GradientAccumulationScheduler):
                callback.on_train_epoch_start(trainer)  # a run that resumes within an epoch would skip this hook
        accumulate = trainer.accumulate_grad_batches
        plan = self.batches.plan(trainer.current_epoch)[: int(trainer.num_training_batches)]
        for index in range(trainer.fit_loop.epoch_loop.batch_idx + 1, len(plan)):
            batch = self.batches.load(plan[index])
            # Lightning averages over accumulated batches and processes. The weight makes that a mean over tokens.
            first = index - index % accumulate
            update_size = sum(entry.size for entry in plan[first : first + accumulate])
            batch.weight = batch.size * accumulate * trainer.world_size / update_size
            batch.shared_size = plan[index].size
            yield batch

    def state_dict(self) -> StateDict:
        return {"layout": self.layout, "seed": self.batches.seed}

    def load_state_dict(self, state: StateDict) -> None:
        require_same(self.layout, state["layout"])
        self.batches.seed = state["seed"]


def require_same(layout: Config, stored: Config) -> None:
    """Raise `UserError` if a run is resumed with data settings that would move its position in the data."""
    changed = [name for name, value in layout.items() if stored.get(name) != value]
    require(
        not changed,
        f"Cannot resume with another {' and '.join(changed)}: the position in the data would be lost. "
        "Use --init_from in place of --ckpt_path to start a new run from these weights.",
    )
