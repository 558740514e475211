"""Runs a probe so that it cannot change what training does next."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng

from nextword import advice
from nextword.contracts import Findings, Probe
from nextword.data.base import Data
from nextword.machine import float32
from nextword.task import Task


def run_probe(probe: Probe, task: Task, data: Data) -> Findings:
    from nextword import plots

    with isolated_eval(task), plots.style():
        task.check_compatible(probe)
        if "text" in task.offers and data.context != "sentence":
            advice.warn_of_forgetting(task, data.segment, data.segment)
        return cast(Any, probe).measure(task, data)  # `check_compatible` has checked the task's type


@contextmanager
def isolated_eval(task: Task) -> Iterator[None]:
    """Within this, the task is in evaluation mode, without gradients, and with separate, seeded random numbers."""
    modes = {module: module.training for module in task.modules()}
    try:
        with (
            isolate_rng(include_cuda=task.device.type == "cuda"),
            torch.inference_mode(False),
            torch.no_grad(),
            float32(),
            torch.compiler.set_stance("force_eager"),  # these shapes are not worth compiling for
        ):
            for seed in random.seed, np.random.seed, torch.manual_seed:
                seed(0)
            task.eval()
            yield
    finally:
        for module, training in modes.items():
            module.train(training)
