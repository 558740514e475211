"""Counts the FLOPs of training on one token, in the same way for any model, including a third party's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from nextword.contracts import Prediction, Regularizer, State, map_state
from nextword.data.base import Data
from nextword.diagnostics import inform
from nextword.runs.probing import isolated_eval
from nextword.task import Task
from nextword.training.meter import Meter

# Once the model's memory is full, the sample ends at whichever limit comes first.
MAX_BATCHES = 4
MAX_TOKENS = 512
Result = TypeVar("Result")


def flops_per_token(task: Task, data: Data) -> float | None:
    """Return three times the FLOPs of a forward pass's matrix products, and what the regularizers add.

    The backward pass takes two products for each. They are counted on two rows of the first training batches.
    """
    if not task.automatic_optimization:
        return None
    try:
        with _as_in_training(task):
            forward, output = _forward_flops(task, data)
            return 3 * forward + sum(_added_by(each, task, data, forward, output) for each in task.regularizers)
    except Exception as error:  # such as a kernel that needs a GPU; training must go on without the count
        inform(f"This run's FLOPs are not recorded, since a forward pass on the CPU failed: {error}")
        return None


@contextmanager
def _as_in_training(task: Task) -> Iterator[None]:
    """Within this the task's parts compute what they do in training, and nothing that they change is kept."""
    buffers = [(buffer, buffer.clone()) for buffer in task.buffers()]
    meter, carried = task.meter, task.carried
    task.meter = Meter()
    # oneDNN's kernels and fused attention would hide their products from the counter.
    with isolated_eval(task), torch.backends.mkldnn.flags(False, None, None, None), sdpa_kernel(SDPBackend.MATH):
        for part in task.children():
            part.train()
        try:
            yield
        finally:
            task.meter, task.carried = meter, carried
            for buffer, before in buffers:
                buffer.copy_(before)


def _counted(function: Callable[[], Result]) -> tuple[int, Result]:
    with FlopCounterMode(display=False) as counter:
        result = function()
    return counter.get_total_flops(), result


def _forward_flops(task: Task, data: Data) -> tuple[float, Prediction]:
    """Return the mean FLOPs of a token over an epoch, and the last batch's prediction.

    Batches cost more while the model's memory grows. Those after that stand for the rest of the epoch.
    """
    batches: Any = data.training_batches(0, 1, 0)
    two_rows = replace(batches, processes=max(1, data.batch_size // 2))
    plan = batches.plan(0)
    growing: list[tuple[int, int]] = []  # the FLOPs and the tokens of each batch
    full: list[tuple[int, int]] = []
    state = None
    for entry in plan:
        batch = two_rows.load(entry)
        starting, task.carried = _counted(partial(task.start, batch)) if batch.fresh else (0, state)
        flops, output = _counted(partial(task.predict, batch, task.carried))
        state = task.carry(output.state)
        grows = not full and not (batch.fresh and growing) and _size(state) > _size(task.carried)
        (growing if grows else full).append((starting + flops, batch.size))
        if len(full) == MAX_BATCHES or sum(tokens for _, tokens in full) >= MAX_TOKENS:
            break
    share = (len(plan) - len(growing)) / max(1, len(full))  # how many batches each of the full ones stands for
    weighted = growing + [(share * flops, share * tokens) for flops, tokens in full]
    return sum(flops for flops, _ in weighted) / sum(tokens for _, tokens in weighted), output


def _size(state: State) -> int:
    tensors: list[torch.Tensor] = []
    map_state(lambda tensor: tensors.append(tensor) or tensor, state)  # type: ignore[func-returns-value]
    return sum(tensor.numel() for tensor in tensors)


def _added_by(regularizer: Regularizer, task: Any, data: Any, forward: float, output: Prediction) -> float:
    """Return a regularizer's FLOPs for a token: as it states them, or as a copy of it spends them on one batch."""
    stated = regularizer.flops(task, data, forward)
    kind = type(regularizer)
    if stated is not None or (kind.prepare, kind.penalty) == (Regularizer.prepare, Regularizer.penalty):
        return stated or 0
    try:
        trial = deepcopy(regularizer, {id(task): task})
        preparing, _ = _counted(partial(trial.prepare, task, deepcopy(output.batch)))
        penalizing, _ = _counted(partial(trial.penalty, task, output))
    except Exception:  # as it may before its `build`
        inform(f"The FLOPs of {kind.__name__} are not counted. It can state them in a method `flops`.")
        return 0
    return (preparing + 3 * penalizing) / max(1, output.batch.size)
