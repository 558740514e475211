"""Checks of importers."""

from nextword.runs.importing import convert
from nextword.testing.assertions import expect, save_and_load
from nextword.testing.context import CheckContext


def imports_its_example(context: CheckContext) -> None:
    source = context.plugin.example(context.new_folder())
    imported = context.make().read(source)
    imported.checked = False
    checkpoint = convert(imported)
    save_and_load(checkpoint.as_keys())


def knows_a_version_again(context: CheckContext) -> None:
    source = context.plugin.example(context.new_folder())
    expect(context.make().version(source) == context.make().version(source), "`version` differs between two calls")
