"""Checks of probes."""

import json
from dataclasses import asdict, replace

from nextword.testing.subject import Subject
from nextword.testing.verdicts import expect, weights_kept
from nextword.training.probing import examine


def _findings(subject: Subject) -> str:
    probe = subject.make() if subject.settings else subject.plugin.example(subject.folder)
    found = examine(probe, subject.task, subject.data)
    expect(found.numbers or found.tables or found.charts or found.figures, "it finds nothing")
    return json.dumps(asdict(replace(found, figures={})))


def finds_the_same_plain_data_each_time(subject: Subject) -> None:
    expect(_findings(subject) == _findings(subject), "a second look finds something else")


def leaves_the_weights_and_gradients(subject: Subject) -> None:
    subject.task.zero_grad()
    with weights_kept(subject.task, "the weights are different afterwards"):
        _findings(subject)
    expect(all(p.grad is None for p in subject.task.parameters()), "it leaves gradients for training to pick up")


PROBE_CHECKS = [finds_the_same_plain_data_each_time, leaves_the_weights_and_gradients]
