"""Checks of probes."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from nextword import registry
from nextword.config.catalogue import kind
from nextword.testing import language, tasks
from nextword.testing.verdicts import expect, weights_kept
from nextword.training.probing import examine


@dataclass
class Subject:
    """A probe, and a model that it suits."""

    plugin: Any
    width: int
    settings: dict[str, Any]
    folder: Path

    def train(self) -> None:
        model = registry.load(self.plugin.example_model)
        host: Any = (tasks if kind(model) == "task" else language).Subject(model, self.width, {}, self.folder)
        host.train()
        self.task = host.task
        self.data = host.data if kind(model) == "task" else host.new_data(" ".join(language.WORDS * 3))
        self.task.attach(self.data)

    def findings(self) -> str:
        probe = self.plugin(**self.settings) if self.settings else self.plugin.example(self.folder)
        found = examine(probe, self.task, self.data)
        expect(found.numbers or found.tables or found.charts or found.figures, "it finds nothing")
        return json.dumps(asdict(replace(found, figures={})))


def trains(subject: Subject) -> None:
    subject.train()


def finds_the_same_plain_data_each_time(subject: Subject) -> None:
    expect(subject.findings() == subject.findings(), "a second look finds something else")


def leaves_the_weights_and_gradients(subject: Subject) -> None:
    subject.task.zero_grad()
    with weights_kept(subject.task, "the weights are different afterwards"):
        subject.findings()
    expect(all(p.grad is None for p in subject.task.parameters()), "it leaves gradients for training to pick up")


PROBE_CHECKS = [finds_the_same_plain_data_each_time, leaves_the_weights_and_gradients]
