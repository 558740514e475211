"""The part of a checkpoint's config that still applies when its model is used again."""

import copy
from collections.abc import Sequence
from typing import Any

from jsonargparse import ArgumentError

from nextword.config.options import without
from nextword.config.parser import Parser, opening
from nextword.data.base import Data
from nextword.data.example_data import ExampleData
from nextword.data.text_data import TextData
from nextword.errors import UserError
from nextword.registry import HOME, full_path, top_package
from nextword.runs.checkpoint import FOR_TRAINING
from nextword.schedules import Schedule
from nextword.task import OptimizerFactory
from nextword.types import Config

TRAINING_TYPES = {"optimizer": OptimizerFactory, "schedule": Schedule}


def for_use(config: Config, optional: Sequence[str] = FOR_TRAINING) -> Config:
    """Drop a third-party optimizer or schedule that is unavailable here, since only training needs those."""
    config = copy.deepcopy(config)
    settings = config["model"]["init_args"]
    for name in optional:
        if component := settings.get(name):
            class_path = component.get("class_path") if isinstance(component, dict) else component
            is_third_party = top_package(full_path(str(class_path))) not in HOME
            if is_third_party and _parse_or_none(component, TRAINING_TYPES[name]) is None:
                del settings[name]
    return config


def for_new_run(config: Config) -> Config:
    """Keep the settings of the model and the data, and the run's length. Drop loggers, callbacks, devices and such."""
    trainer = {name: value for name, value in config.get("trainer", {}).items() if name in ("max_epochs", "max_steps")}
    kept = {name: value for name, value in config.items() if name in ("model", "data", "at_test", "tokens")}
    return kept | {"trainer": trainer}


def for_other_text(config: Config) -> Config:
    """Drop the data's settings that describe the training files."""
    data = config["data"]
    name = data.get("class_path", "TextData")
    data_class = TextData if name == "TextData" else _parse_or_none(full_path(name), type[Data])
    file_options = (data_class or ExampleData).file_options
    return config | {"data": data | {"init_args": without(data["init_args"], file_options)}}


def _parse_or_none(value: object, kind: object) -> Any:
    """Parse a value from a checkpoint as this type. Return None if it is invalid or may not be imported."""
    parser = Parser()
    parser.add_argument("--value", type=kind)
    try:
        with opening({"value": value}):
            return parser.parse_object({"value": value}).value
    except (UserError, ArgumentError):
        return None
