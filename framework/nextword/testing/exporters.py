"""Checks of exporters."""

import tempfile
from pathlib import Path

from nextword.runs.model import Model
from nextword.testing.subject import Subject
from nextword.testing.verdicts import expect, weights_kept


def _exported(subject: Subject) -> Path:
    path, data = Path(tempfile.mkdtemp(dir=subject.folder), "model"), subject.data
    Model(subject.task, data.context, data.segment, data).export(path, subject.make())
    return path


def writes_something(subject: Subject) -> None:
    subject.train()
    path = _exported(subject)
    expect(any(file.is_file() and file.stat().st_size for file in [path, *path.rglob("*")]), "`path` holds nothing")


def leaves_the_model_that_it_writes(subject: Subject) -> None:
    with weights_kept(subject.task, "the weights are different afterwards"):
        _exported(subject)
