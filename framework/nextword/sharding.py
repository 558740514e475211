"""Sharded training under Lightning's `ModelParallelStrategy`.

Between steps each process holds its share of the weights, gradients and optimizer state. During a step it holds the
`units` of a backbone one at a time, and all other weights whole. In an evaluation it holds everything. So no plugin
needs to know about the shards.
"""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn


def shard(task: Any, units: Sequence[nn.Module] = ()) -> None:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard, register_fsdp_forward_method

    # cuDNN would move an RNN's weights into one buffer of its own. FSDP would go on filling the old ones, and the RNN
    # would never see an update. Unflattened, they are copied at each call, of which cuDNN warns.
    warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")
    for module in task.modules():
        if isinstance(module, nn.RNNBase):
            vars(module)["flatten_parameters"] = lambda: None
    mesh = init_device_mesh(task.trainer.strategy.root_device.type, (task.trainer.world_size,))
    for module in *units, task:
        fully_shard(module, mesh=mesh)
    task.enter_shards = lambda: None
    for method in "training_step", "enter_shards":
        register_fsdp_forward_method(task, method)


def is_sharded(task: Any) -> bool:
    return hasattr(task, "unshard")


def gather(task: Any) -> None:
    """Give every process all the weights, until `release`. Each can then read as much or as little as it likes."""
    if is_sharded(task):
        task.enter_shards()  # FSDP takes the first unit that is called for the outermost
        for unit in filter(is_sharded, task.modules()):
            unit.set_reshard_after_forward(False, recurse=False)
            unit.unshard()


def release(task: Any) -> None:
    for unit in filter(is_sharded, task.modules()):
        unit.set_reshard_after_forward(unit is not task, recurse=False)
        unit.reshard()


def whole(tensor: Tensor) -> Tensor:
    """All of a tensor that may be sharded. Every process must ask."""
    return tensor.full_tensor() if _is_distributed(tensor) else tensor  # type: ignore[attr-defined]


def like(parameter: Any, tensor: Tensor) -> Tensor:
    """A whole tensor, sharded as `parameter` is."""
    if not _is_distributed(parameter):
        return tensor
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(tensor.to(parameter.device), parameter.device_mesh, parameter.placements)


def _is_distributed(tensor: Tensor) -> bool:
    module = sys.modules.get("torch.distributed.tensor")  # slow to import, and without it there are no shards
    return module is not None and isinstance(tensor, module.DTensor)
