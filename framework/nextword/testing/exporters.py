"""Checks of exporters."""

import tempfile
from pathlib import Path
from typing import Any

from nextword import registry
from nextword.config.catalogue import kind
from nextword.runs.model import Model
from nextword.runs.origin import Origin
from nextword.testing.subject import Subject
from nextword.testing.verdicts import expect, weights_kept


def _settings(subject: Subject) -> dict[str, Any]:
    """What a config would say for the task that `Subject.new_task` makes."""
    host, width = subject.host.plugin, {"width": subject.width}
    if kind(host) != "backbone":
        return {"class_path": host.__name__, "init_args": width if kind(host) == "task" else {}}
    lexicon = {"class_path": registry.default("lexicon").__name__, "init_args": {"tied": False}}
    return {"class_path": "LanguageModel", "init_args": width | {"backbone": host.__name__, "lexicon": lexicon}}


def _exported(subject: Subject) -> Path:
    path, data = Path(tempfile.mkdtemp(dir=subject.folder), "model"), subject.data
    Model(subject.task, data.context, data.segment, data, Origin(_settings(subject))).export(path, subject.make())
    return path


def writes_something(subject: Subject) -> None:
    subject.train()
    path = _exported(subject)
    expect(any(file.is_file() and file.stat().st_size for file in [path, *path.rglob("*")]), "`path` holds nothing")


def leaves_the_model_that_it_writes(subject: Subject) -> None:
    with weights_kept(subject.task, "the weights are different afterwards"):
        _exported(subject)
