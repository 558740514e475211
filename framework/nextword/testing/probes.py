"""Checks of probes."""

import json
from dataclasses import asdict, replace

from nextword.runs.probing import run_probe
from nextword.testing.assertions import expect, weights_kept
from nextword.testing.context import CheckContext


def _findings(context: CheckContext) -> str:
    probe = context.make() if context.settings else context.plugin.example(context.folder)
    found = run_probe(probe, context.task, context.data)
    expect(found.numbers or found.tables or found.charts or found.figures, "it finds nothing")
    return json.dumps(asdict(replace(found, figures={})))


def finds_the_same_plain_data_each_time(context: CheckContext) -> None:
    expect(_findings(context) == _findings(context), "a second look finds something else")


def leaves_the_weights_and_gradients(context: CheckContext) -> None:
    context.task.zero_grad()
    with weights_kept(context.task, "the weights are different afterwards"):
        _findings(context)
    expect(all(p.grad is None for p in context.task.parameters()), "it leaves gradients for training to pick up")


PROBE_CHECKS = [finds_the_same_plain_data_each_time, leaves_the_weights_and_gradients]
