"""The part of a checkpoint's config that still applies when its model is used again."""

import copy
from collections.abc import Sequence
from typing import Any

from jsonargparse import ArgumentError

from nextword.config.parser import Parser, opening
from nextword.data.base import Data
from nextword.data.example_data import ExampleData
from nextword.data.text_data import TextData
from nextword.errors import UserError
from nextword.registry import HOME, full_path
from nextword.runs.checkpoint import FOR_TRAINING
from nextword.schedules import Schedule
from nextword.task import OptimizerFactory


def for_use(config: dict[str, Any], parts: Sequence[str] = FOR_TRAINING) -> dict[str, Any]:
    """Without a stranger's optimizer or schedule that cannot be had here, since only training needs those."""
    config = copy.deepcopy(config)
    settings = config["model"]["init_args"]
    for name, kind in zip(FOR_TRAINING, (OptimizerFactory, Schedule), strict=True):
        part = settings.get(name) if name in parts else None
        path = full_path(str(part.get("class_path") if isinstance(part, dict) else part))
        if part and path.partition(".")[0] not in HOME and _parsed(part, kind) is None:
            del settings[name]
    return config


def for_other_text(config: dict[str, Any]) -> dict[str, Any]:
    """Without the settings that describe the training files."""
    data = config["data"]
    name = data.get("class_path", "TextData")
    own = (TextData if name == "TextData" else _parsed(full_path(name), type[Data]) or ExampleData).file_options
    return config | {"data": data | {"init_args": {k: v for k, v in data["init_args"].items() if k not in own}}}


def _parsed(value: Any, kind: Any) -> Any:
    parser = Parser()
    parser.add_argument("--value", type=kind)
    try:
        with opening({"value": value}):
            return parser.parse_object({"value": value}).value
    except (UserError, ArgumentError):
        return None
