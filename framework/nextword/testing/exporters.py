"""Checks of exporters."""

from pathlib import Path

from nextword import registry
from nextword.config.catalogue import kind
from nextword.runs.model import Model
from nextword.runs.origin import Origin
from nextword.testing.assertions import expect, expect_same_weights
from nextword.testing.context import CheckContext
from nextword.types import Config


def _task_config(context: CheckContext) -> Config:
    """Return the config of the task that `CheckContext.new_task` makes."""
    host = context.host.plugin
    width = {"width": context.width}
    if kind(host) != "backbone":
        return {"class_path": host.__name__, "init_args": width if kind(host) == "task" else {}}
    lexicon = {"class_path": registry.default("lexicon").__name__, "init_args": {"tied": False}}
    return {"class_path": "LanguageModel", "init_args": width | {"backbone": host.__name__, "lexicon": lexicon}}


def _export(context: CheckContext) -> Path:
    """Export the trained task, and return the path of the file or folder."""
    data = context.data
    model = Model(context.task, data.context, data.segment, data, Origin(_task_config(context)))
    path = context.new_folder() / "model"
    model.export(path, context.make())
    return path


def writes_something(context: CheckContext) -> None:
    context.train()
    path = _export(context)
    files = [path, *path.rglob("*")]
    expect(any(file.is_file() and file.stat().st_size for file in files), "it has written no data to `path`")


def leaves_the_model_that_it_writes(context: CheckContext) -> None:
    with expect_same_weights(context.task, "the weights are different afterwards"):
        _export(context)
