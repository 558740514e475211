"""Training batches, in step with the Trainer."""

from collections.abc import Iterator
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import GradientAccumulationScheduler

from nextword.data.batches import Batch, Plan
from nextword.errors import require


class TrainingBatches:
    """Reads its position from the Trainer, so a resumed run cannot be at any other batch."""

    def __init__(self, batches: Plan, trainer: Trainer, layout: dict[str, Any]) -> None:
        self.batches, self.trainer, self.layout = batches, trainer, layout

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Batch]:
        trainer: Any = self.trainer
        for callback in trainer.callbacks:  # this one acts as an epoch begins, a hook that a resumed run skips
            if isinstance(callback, GradientAccumulationScheduler):
                callback.on_train_epoch_start(trainer)
        accumulate = trainer.accumulate_grad_batches
        plan = self.batches.plan(trainer.current_epoch)[: int(trainer.num_training_batches)]
        for index in range(trainer.fit_loop.epoch_loop.batch_idx + 1, len(plan)):
            batch = self.batches.load(plan[index])
            # Lightning averages over accumulated batches and processes. This makes it a mean over tokens.
            first = index - index % accumulate
            update = sum(segment.size for segment in plan[first : first + accumulate])
            batch.weight = batch.size * accumulate * trainer.world_size / update
            batch.shared_size = plan[index].size
            yield batch

    def state_dict(self) -> dict[str, Any]:
        return {"layout": self.layout, "seed": self.batches.seed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        require_same(self.layout, state["layout"])
        self.batches.seed = state["seed"]


def require_same(layout: dict[str, Any], stored: dict[str, Any]) -> None:
    changed = [name for name, value in layout.items() if stored.get(name) != value]
    require(
        not changed,
        f"Cannot resume with another {' and '.join(changed)}: the position in the data would be lost. "
        "Use --init_from in place of --ckpt_path to start a new run from these weights.",
    )
