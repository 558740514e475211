"""Sharded training under Lightning's `ModelParallelStrategy`.

Between steps, each process holds only its shard of the weights, gradients and optimizer state. During a step it
gathers a backbone's `units` one at a time, and all other weights at once. During an evaluation it gathers everything.
So no plugin needs to know about the shards.

`task` is typed `Any` where FSDP's methods are used, because FSDP adds them to its class at run time.
"""

import sys
import warnings
from typing import Any

from torch import Tensor, nn


def shard(task: Any, units: list[nn.Module]) -> None:
    """Shard `task` across all processes. Each of `units` is gathered separately when it runs."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard, register_fsdp_forward_method

    # cuDNN would move an RNN's weights into one flat buffer. FSDP would go on filling the old tensors, and the RNN
    # would never see an update. So turn flattening off. cuDNN then copies the weights at each call, and warns of it.
    warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")
    for module in task.modules():
        if isinstance(module, nn.RNNBase):
            vars(module)["flatten_parameters"] = lambda: None
    mesh = init_device_mesh(task.trainer.strategy.root_device.type, (task.trainer.world_size,))
    for module in *units, task:
        fully_shard(module, mesh=mesh)
    task.enter_shards = lambda: None  # an empty "forward method", for `gather` to call
    for method in "training_step", "enter_shards":
        register_fsdp_forward_method(task, method)


def is_sharded(task: object) -> bool:
    return hasattr(task, "unshard")


def gather(task: Any) -> None:
    """Give every process all the weights until `release`. The processes then need not run the same batches."""
    if is_sharded(task):
        task.enter_shards()  # FSDP treats the first module that is called as the root
        for unit in filter(is_sharded, task.modules()):
            unit.set_reshard_after_forward(False, recurse=False)
            unit.unshard()


def release(task: Any) -> None:
    """Undo `gather`."""
    for unit in filter(is_sharded, task.modules()):
        unit.set_reshard_after_forward(unit is not task, recurse=False)
        unit.reshard()


def whole(tensor: Tensor) -> Tensor:
    """Return the full tensor, gathered if it is sharded. Every process must make this call."""
    return tensor.full_tensor() if _is_distributed(tensor) else tensor  # type: ignore[attr-defined]


def like(parameter: Any, tensor: Tensor) -> Tensor:
    """Shard a full tensor in the same way as `parameter`."""
    if not _is_distributed(parameter):
        return tensor
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(tensor.to(parameter.device), parameter.device_mesh, parameter.placements)


def _is_distributed(tensor: Tensor) -> bool:
    module = sys.modules.get("torch.distributed.tensor")  # slow to import; if nobody has, nothing is sharded
    return module is not None and isinstance(tensor, module.DTensor)
