"""Checks of importers."""

import tempfile
from pathlib import Path

from nextword.runs.importing import convert
from nextword.testing.subject import Subject
from nextword.testing.verdicts import expect, through_a_file


def _source(subject: Subject) -> str:
    return subject.plugin.example(Path(tempfile.mkdtemp(dir=subject.folder)))


def imports_its_example(subject: Subject) -> None:
    through_a_file(convert(subject.make().read(_source(subject))).as_keys())


def knows_a_version_again(subject: Subject) -> None:
    source = _source(subject)
    expect(subject.make().version(source) == subject.make().version(source), "the same model has two versions")
