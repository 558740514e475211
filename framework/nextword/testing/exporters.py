"""Checks of exporters."""

import tempfile
from pathlib import Path
from typing import Any

from nextword import registry
from nextword.config.catalogue import kind
from nextword.runs.model import Model
from nextword.runs.origin import Origin
from nextword.testing.assertions import expect, weights_kept
from nextword.testing.context import CheckContext


def _settings(context: CheckContext) -> dict[str, Any]:
    """What a config would say for the task that `CheckContext.new_task` makes."""
    host, width = context.host.plugin, {"width": context.width}
    if kind(host) != "backbone":
        return {"class_path": host.__name__, "init_args": width if kind(host) == "task" else {}}
    lexicon = {"class_path": registry.default("lexicon").__name__, "init_args": {"tied": False}}
    return {"class_path": "LanguageModel", "init_args": width | {"backbone": host.__name__, "lexicon": lexicon}}


def _exported(context: CheckContext) -> Path:
    path, data = Path(tempfile.mkdtemp(dir=context.folder), "model"), context.data
    Model(context.task, data.context, data.segment, data, Origin(_settings(context))).export(path, context.make())
    return path


def writes_something(context: CheckContext) -> None:
    context.train()
    path = _exported(context)
    expect(any(file.is_file() and file.stat().st_size for file in [path, *path.rglob("*")]), "`path` holds nothing")


def leaves_the_model_that_it_writes(context: CheckContext) -> None:
    with weights_kept(context.task, "the weights are different afterwards"):
        _exported(context)
