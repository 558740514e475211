"""Gathers what a Trainer's job is to parse, in rising priority: the checkpoint, then configs and options in order."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from nextword.config import configs
from nextword.config.options import Option, flattened
from nextword.config.parser import as_arguments
from nextword.errors import UserError, require
from nextword.runs import checkpoint, stored
from nextword.runs.checkpoint import Checkpoint

DEFAULT_CONFIG = "lstm"


@dataclass
class Request:
    command: str  # fit, validate, test or predict
    base: list[str] = field(default_factory=list)  # the parser's arguments that come from a checkpoint or by default
    own: list[str] = field(default_factory=list)  # the user's, with every config spelt out
    named: dict[str, Any] = field(default_factory=dict)  # what those set, by dotted name
    label: str = "run"  # names a new run folder
    path: Path | None = None  # of the checkpoint that is resumed, tested or started from
    saved: Checkpoint | None = None  # its contents
    resuming: bool = False


def gather(command: str, options: Sequence[Option]) -> Request:
    request = Request(command)
    for option in options:
        if option.name == "config":
            require(option.value, "--config needs a file or a name. `nextword configs` lists the names.")
            request.label, files = Path(str(option.value)).stem, configs.read(str(option.value))
            request.own += as_arguments(files)
            for file in files:
                request.named |= flattened(file)
        else:
            request.own.append(str(option))
            request.named[option.name] = option.value

    named, base = request.named, [{"data": {"class_path": "TextData"}}]
    at_test: Any = {}
    if start := named.get("ckpt_path") or (named.get("init_from") if command == "fit" else None):
        request.resuming = command == "fit" and bool(named.get("ckpt_path"))
        request.path = checkpoint.locate(str(start), "last.ckpt" if request.resuming else "best.ckpt")
        request.saved = checkpoint.read(request.path)
        base.append(_still_applying(request, request.saved.config))
    elif command != "fit" and not any("help" in name or name == "print_config" for name in named):
        raise UserError(f"`nextword {command}` needs a trained model: --ckpt_path RUN/best.ckpt.")
    elif not named.keys() & {"model", "model.class_path"}:
        base += configs.read(DEFAULT_CONFIG)
        request.label = request.label if request.label != "run" else DEFAULT_CONFIG
    if request.saved and command in ("test", "predict"):
        at_test = named.get("at_test", request.saved.config.get("at_test"))
        with suppress(yaml.YAMLError):  # the parser will name the fault
            at_test = yaml.safe_load(at_test) if isinstance(at_test, str) else at_test
    request.base = as_arguments(base, at_test if isinstance(at_test, dict) else {})
    return request


def _still_applying(request: Request, config: dict[str, Any]) -> dict[str, Any]:
    dropped = {"wandb"} if "WANDB_MODE" in os.environ else set()
    if request.command != "fit":  # a model that was trained on eight GPUs must test on a laptop
        config, dropped = stored.for_use(config), dropped | {"trainer", "compile", "probes"}
    config = {name: value for name, value in config.items() if name not in dropped}
    other_files = request.command == "predict" or ("data.path" in request.named and not request.resuming)
    return stored.for_other_text(config) if other_files else config
