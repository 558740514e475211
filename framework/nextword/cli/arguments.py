"""Gathers what the Trainer's commands parse, in rising priority: checkpoint, configs and flags."""

import copy
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from nextword.config import configs
from nextword.config.parser import as_arguments
from nextword.errors import UserError, require
from nextword.runs import checkpoint

DEFAULT_CONFIG = "lstm"


@dataclass
class Request:
    arguments: list[str]  # for the parser, with every config spelt out
    own: list[str]  # those that are the user's, and not the checkpoint's
    label: str  # names a new run folder
    path: Path | None = None  # of the checkpoint that is resumed, tested or started from
    saved: dict[str, Any] | None = None  # its contents
    resuming: bool = False


def gather(command: str, given: Sequence[str]) -> Request:
    arguments, label = [], None
    named: dict[str, Any] = {}  # the options that were set, by dotted name, whether by flag or by file
    remaining = list(given)
    while remaining:
        flag, equals, value = (argument := remaining.pop(0)).partition("=")
        if flag in ("-c", "--config"):
            require(equals or remaining, "--config needs a file or a name. `nextword configs` lists the names.")
            name = value if equals else remaining.pop(0)
            label, files = Path(name).stem, configs.read(name)
            arguments += as_arguments(files)
            for file in files:
                named |= _flatten(file) | ({"at_test": file["at_test"]} if "at_test" in file else {})
        else:
            arguments.append(argument)
            if flag.startswith("--"):
                named[flag[2:].replace("init_args.", "")] = value if equals else next(iter(remaining), None)

    request = Request(arguments, arguments, label or "run")
    base: list[dict[str, Any]] = [{"data": {"class_path": "TextData"}}]
    start = named.get("ckpt_path") or (named.get("init_from") if command == "fit" else None)
    if start:
        request.resuming = command == "fit" and bool(named.get("ckpt_path"))
        request.path = checkpoint.locate(str(start), "last.ckpt" if request.resuming else "best.ckpt")
        request.saved = checkpoint.read(request.path)
        base.append(_stored(command, request.saved["config"], named))
    elif command != "fit" and not any("help" in name or name == "print_config" for name in named) and "-h" not in given:
        raise UserError(f"`nextword {command}` needs a trained model: --ckpt_path RUN/best.ckpt.")
    elif not named.keys() & {"model", "model.class_path"}:
        base += configs.read(DEFAULT_CONFIG)
        request.label = label or DEFAULT_CONFIG
    at_test = {}
    if request.saved and command in ("test", "predict"):
        at_test = named.get("at_test", request.saved["config"]["at_test"])
        with suppress(yaml.YAMLError):  # the parser will name the fault
            at_test = yaml.safe_load(at_test) if isinstance(at_test, str) else at_test
    request.arguments = as_arguments(base, at_test if isinstance(at_test, dict) else {}) + arguments
    return request


def _stored(command: str, config: dict[str, Any], named: dict[str, Any]) -> dict[str, Any]:
    """The part of a checkpoint's config that still applies."""
    config = copy.deepcopy(config)
    if command != "fit":  # a model that was trained on eight GPUs must test on a laptop
        for name in "trainer", "compile", "probes":
            config.pop(name, None)
    if "WANDB_MODE" in os.environ:
        config.pop("wandb", None)
    other_files = command == "predict" or ("data.path" in named and not (command == "fit" and "ckpt_path" in named))
    return checkpoint.for_other_text(config) if other_files else config


def _flatten(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, dict):
            flat |= _flatten(value, prefix if key == "init_args" else f"{prefix}{key}.")
        elif value is not None:
            flat[f"{prefix}{key}"] = value
    return flat
