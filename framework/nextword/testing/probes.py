"""Checks of probes."""

import json
from dataclasses import asdict, replace

from nextword.runs.probing import run_probe
from nextword.testing.assertions import expect, expect_same_weights
from nextword.testing.context import CheckContext


def _findings_as_json(context: CheckContext) -> str:
    """Run a new instance of the probe, and return all that it finds but the figures."""
    probe = context.make() if context.settings else context.plugin.example(context.folder)
    findings = run_probe(probe, context.task, context.data)
    expect(findings.numbers or findings.tables or findings.charts or findings.figures, "it finds nothing")
    return json.dumps(asdict(replace(findings, figures={})))


def finds_the_same_plain_data_each_time(context: CheckContext) -> None:
    expect(_findings_as_json(context) == _findings_as_json(context), "a second run finds something else")


def leaves_the_weights_and_gradients(context: CheckContext) -> None:
    context.task.zero_grad()
    with expect_same_weights(context.task, "the weights are different afterwards"):
        _findings_as_json(context)
    no_gradients = all(parameter.grad is None for parameter in context.task.parameters())
    expect(no_gradients, "it leaves gradients, which the next step of training would apply")


PROBE_CHECKS = [finds_the_same_plain_data_each_time, leaves_the_weights_and_gradients]
