"""Runs a probe so that it cannot change what training does next."""

import random
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng

from nextword.contracts import Findings, Probe


def examine(probe: Probe, task: Any, data: Any) -> Findings:
    from nextword import plots

    modes = {module: module.training for module in task.modules()}
    try:
        with (
            isolate_rng(include_cuda=task.device.type == "cuda"),
            torch.inference_mode(False),
            torch.no_grad(),
            torch.compiler.set_stance("force_eager"),  # a probe's shapes are not worth compiling for
            plots.style(),
        ):
            for seed in random.seed, np.random.seed, torch.manual_seed:
                seed(0)
            task.eval().admit(probe)
            return probe.measure(task, data)
    finally:
        for module, training in modes.items():
            module.train(training)
