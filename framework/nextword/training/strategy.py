"""Lightning's `ModelParallelStrategy`, with the checkpoints of any other run."""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch.strategies import ModelParallelStrategy, Strategy
from lightning_utilities import apply_to_collection
from torch import Tensor
from torch.optim import Optimizer

from nextword.sharding import like, whole


class Sharded(ModelParallelStrategy):
    """The original writes a folder of shards, not atomically, and cannot resume an optimizer that has no state."""

    save_checkpoint = Strategy.save_checkpoint
    load_checkpoint = Strategy.load_checkpoint

    @property
    def lightning_restore_optimizer(self) -> bool:
        return True

    def lightning_module_state_dict(self) -> dict[str, Any]:
        return _on_the_host(Strategy.lightning_module_state_dict(self))

    def optimizer_state(self, optimizer: Optimizer) -> dict[str, Any]:
        return _on_the_host(Strategy.optimizer_state(self, optimizer))

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        task: Any = self.lightning_module
        own = task.state_dict()
        task.load_state_dict({name: like(own[name], value) for name, value in checkpoint["state_dict"].items()}, strict)

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        for optimizer, saved in zip(self.optimizers, checkpoint["optimizer_states"], strict=True):
            parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            for index, state in saved["state"].items():
                shape = parameters[index].shape
                state |= {k: like(parameters[index], v) for k, v in state.items() if getattr(v, "shape", None) == shape}
            optimizer.load_state_dict(saved)


def _on_the_host(state: dict[str, Any]) -> dict[str, Any]:
    return apply_to_collection(state, Tensor, lambda tensor: whole(tensor).cpu())
