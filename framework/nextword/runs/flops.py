"""Counts the FLOPs of training on one token, in the same way for any model, including a third party's."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from nextword.data.base import Data
from nextword.data.batches import Batch
from nextword.diagnostics import inform
from nextword.runs.probing import isolated_eval
from nextword.task import Task

# The sample ends at whichever limit comes first.
MAX_BATCHES = 8
MAX_TOKENS = 1024


def flops_per_token(task: Task, data: Data) -> float | None:
    """Return three times the FLOPs of a forward pass's matrix products, since the backward pass takes two for each.

    They are counted on two rows of a few training batches. The first half of those only fills the model's memory.
    """
    if not task.automatic_optimization:
        return None
    batches: Any = data.training_batches(0, 1, 0)
    two_rows = replace(batches, processes=max(1, data.batch_size // 2))
    sample: list[Batch] = []
    for entry in batches.plan(0)[:MAX_BATCHES]:
        if len(sample) < 2 or sum(batch.size for batch in sample) < MAX_TOKENS:
            sample.append(two_rows.load(entry))
    state = None
    counter = FlopCounterMode(display=False)
    half = len(sample) // 2
    flops = 0
    try:
        # oneDNN's kernels and fused attention would hide their products from the counter.
        with isolated_eval(task), torch.backends.mkldnn.flags(False, None, None, None), sdpa_kernel(SDPBackend.MATH):
            for index, batch in enumerate(sample):
                with counter if index >= half else nullcontext():
                    if batch.fresh:
                        state = task.start(batch)
                    state = task.carry(task.predict(batch, state).state)
                flops += counter.get_total_flops()
    except Exception as error:  # such as a kernel that needs a GPU; training must go on without the count
        inform(f"This run's FLOPs are not recorded, since a forward pass on the CPU failed: {error}")
        return None
    return 3 * flops / sum(batch.size for batch in sample[half:])
