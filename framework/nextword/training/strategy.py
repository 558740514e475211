"""Lightning's `ModelParallelStrategy`, changed to write the same checkpoints as an unsharded run."""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch.strategies import ModelParallelStrategy, Strategy
from lightning_utilities import apply_to_collection
from torch import Tensor
from torch.optim import Optimizer

from nextword.sharding import like, whole
from nextword.types import StateDict


class Sharded(ModelParallelStrategy):
    """Saves and loads whole tensors in one file.

    Lightning's class writes a folder of shards, not atomically, and cannot resume an optimizer that has no state.
    """

    save_checkpoint = Strategy.save_checkpoint
    load_checkpoint = Strategy.load_checkpoint

    @property
    def lightning_restore_optimizer(self) -> bool:
        return True

    def lightning_module_state_dict(self) -> StateDict:
        return _gather_on_cpu(Strategy.lightning_module_state_dict(self))

    def optimizer_state(self, optimizer: Optimizer) -> StateDict:
        return _gather_on_cpu(Strategy.optimizer_state(self, optimizer))

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        task: Any = self.lightning_module
        sharded = task.state_dict()
        weights = {name: like(sharded[name], value) for name, value in checkpoint["state_dict"].items()}
        task.load_state_dict(weights, strict)

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        for optimizer, saved in zip(self.optimizers, checkpoint["optimizer_states"], strict=True):
            parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            for index, state in saved["state"].items():
                for name, value in state.items():
                    if getattr(value, "shape", None) == parameters[index].shape:  # a moment, and not a step count
                        state[name] = like(parameters[index], value)
            optimizer.load_state_dict(saved)


def _gather_on_cpu(state: StateDict) -> StateDict:
    return apply_to_collection(state, Tensor, lambda tensor: whole(tensor).cpu())
