"""What a token costs to train on, counted in the same way for any model, a stranger's too."""

import logging
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from nextword.data.base import Data
from nextword.errors import printable
from nextword.runs.probing import isolated_eval
from nextword.task import Task

log = logging.getLogger(__name__)

BATCHES, TOKENS = 8, 1024  # the sample ends at whichever comes first


def flops_per_token(task: Task, data: Data) -> float | None:
    """Three times the matrix products of a forward pass, since the backward pass takes two for each.

    They are counted on two rows of a few training batches. The first half of those only fills the model's memory.
    """
    if not task.automatic_optimization:
        return None
    batches: Any = data.training_batches(0, 1, 0)
    two_rows, sample = replace(batches, processes=max(1, data.batch_size // 2)), list[Any]()
    for entry in batches.plan(0)[:BATCHES]:
        if len(sample) < 2 or sum(batch.size for batch in sample) < TOKENS:
            sample.append(two_rows.load(entry))
    state, counter, half = None, FlopCounterMode(display=False), len(sample) // 2
    flops = 0
    try:
        # oneDNN's kernels and fused attention would hide their products from the counter.
        with isolated_eval(task), torch.backends.mkldnn.flags(False, None, None, None), sdpa_kernel(SDPBackend.MATH):
            for index, batch in enumerate(sample):
                with counter if index >= half else nullcontext():
                    state = task.carry(task.predict(batch, task.start(batch) if batch.fresh else state).state)
                flops += counter.get_total_flops()
    except Exception as error:  # such as a kernel that needs a GPU; no count is worth a training run
        log.info(printable(f"This run's FLOPs are not recorded, since a forward pass on the CPU failed: {error}"))
        return None
    return 3 * flops / sum(batch.size for batch in sample[half:])
