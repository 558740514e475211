"""Checks of importers."""

import tempfile
from pathlib import Path

from nextword.runs.importing import convert
from nextword.testing.assertions import expect, through_a_file
from nextword.testing.context import CheckContext


def _source(context: CheckContext) -> str:
    return context.plugin.example(Path(tempfile.mkdtemp(dir=context.folder)))


def imports_its_example(context: CheckContext) -> None:
    through_a_file(convert(context.make().read(_source(context))).as_keys())


def knows_a_version_again(context: CheckContext) -> None:
    source = _source(context)
    expect(context.make().version(source) == context.make().version(source), "the same model has two versions")
