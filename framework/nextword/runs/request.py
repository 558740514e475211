"""Gathers what a Trainer's job is to parse, in rising priority: the checkpoint, then configs and options in order."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from nextword import registry
from nextword.config import catalogue, configs
from nextword.config.options import Option, flattened
from nextword.config.parser import as_arguments
from nextword.errors import UserError, printable, require
from nextword.runs import checkpoint, folder, stored
from nextword.runs.checkpoint import FOR_TRAINING, Checkpoint
from nextword.runs.importing import locate

log = logging.getLogger(__name__)

DEFAULT_CONFIG = "lstm"


class Layer(NamedTuple):
    settings: dict[str, Any]  # by dotted name
    typed: bool  # by the user, and not shipped or stored
    whole: bool = True  # a config, and not one option


@dataclass
class Request:
    command: str  # fit, validate, test or predict
    base: list[str] = field(default_factory=list)  # the parser's arguments that come from a checkpoint or by default
    own: list[str] = field(default_factory=list)  # the user's, with every config spelt out
    named: dict[str, Any] = field(default_factory=dict)  # what those set, by dotted name
    layers: list[Layer] = field(default_factory=list)  # the same step by step, after what `base` sets
    label: str = ""  # names a new run folder
    stored: dict[str, Any] | None = None  # the config in `base`, where it comes from a run and not from the user
    path: Path | None = None  # of the checkpoint that is resumed, tested or started from
    saved: Checkpoint | None = None  # its contents
    resuming: bool = False


def gather(command: str, options: Sequence[Option]) -> Request:
    request = Request(command)
    for option in options:
        if option.name == "config":
            _add_config(request, option.value)
        else:
            request.own.append(str(option))
            request.layers.append(Layer(_settings_of(option), typed=True, whole=False))
    named = request.named = {name: value for layer in request.layers for name, value in layer.settings.items()}

    base: list[dict[str, Any]] = [{"data": {"class_path": "TextData"}}]
    resumed, start = named.get("ckpt_path"), named.get("init_from") if command == "fit" else None
    if command == "fit" and resumed and (home := _false_start(str(resumed))):  # it has nothing to resume: begin again
        request.stored, resumed = folder.read_config(home), None
        start = request.stored.get("init_from")
        base += [request.stored, {"run_dir": str(home)}]
    if resumed or start:
        request.resuming = command == "fit" and bool(resumed)
        request.path = locate(str(resumed or start), "last.ckpt" if request.resuming else "best.ckpt")
        request.saved = checkpoint.read(request.path)
        if request.stored is None:
            request.stored = request.saved.config
            base.append(_still_applying(request, request.stored))
    elif command != "fit" and not any("help" in name or name == "print_config" for name in named):
        raise UserError(f"`nextword {command}` needs a trained model: --ckpt_path RUN/best.ckpt.")
    elif "model" not in named and "model.class_path" not in named and not request.stored:
        base += configs.read(DEFAULT_CONFIG)
        request.label = request.label or DEFAULT_CONFIG
    elif not request.stored:
        first = next(layer for layer in request.layers if any(name.startswith("model") for name in layer.settings))
        (name, *_), knows_class = (
            first.settings,
            first.whole or "model" in first.settings or "help" in str(first.settings),
        )
        require(
            knows_class or name == "model.class_path", f"Give --{name} after the --config or --model that it changes."
        )
    at_test: Any = {}
    if request.stored and command in ("test", "predict"):
        at_test = named.get("at_test", request.stored.get("at_test"))
        with suppress(yaml.YAMLError):  # the parser will name the fault
            at_test = yaml.safe_load(at_test) if isinstance(at_test, str) else at_test
    request.base = as_arguments(base, at_test if isinstance(at_test, dict) else {})
    request.layers[:0] = [Layer(flattened(config), typed=False) for config in base]
    return request


def _settings_of(option: Option) -> dict[str, Any]:
    """A part may be given whole, as {"class_path": ..., "init_args": ...}."""
    with suppress(yaml.YAMLError, RecursionError):
        if "class_path" in (option.value or "") and isinstance(part := yaml.safe_load(str(option.value)), dict):
            return flattened({option.name: part})
    return {option.name: option.value}


def _add_config(request: Request, name: str | None) -> None:
    if not name:
        raise UserError("--config needs a file or a name. `nextword configs` lists the names.")
    files, path = configs.read(name), Path(name).expanduser()
    typed = path.is_file() and not (path.name == "config.yaml" and folder.holds(path.parent, ""))
    request.label = path.stem
    if _lends_its_backbone(request, files):
        backbones = (file.get("model", {}).get("init_args", {}).get("backbone") for file in files)
        files = [{"model": {"init_args": {"backbone": backbone}}} for backbone in backbones if backbone]
        log.info(printable(f"{name} is a language model's config, so it gives this task its backbone alone."))
    request.own += as_arguments(files)
    request.layers += [Layer(flattened(file), typed and file is files[-1]) for file in files]


def _lends_its_backbone(request: Request, files: list[dict[str, Any]]) -> bool:
    """Whether these files make a language model, after a config whose data no language model can read."""
    before = {name: value for layer in request.layers for name, value in layer.settings.items()}
    own = {name: value for file in files for name, value in flattened(file).items()}
    other_data = "data" in before and before["data"] in catalogue.names("data")
    if not other_data or "data" in own:
        return False
    model = str(own.get("model"))
    return model.endswith("LanguageModel") or ("model.backbone" in own and model in catalogue.names("model"))


def _false_start(resumed: str) -> Path | None:
    path = Path(resumed).expanduser()
    home = path.parent if path.name == "last.ckpt" else path
    return home if folder.is_false_start(home) else None


def _still_applying(request: Request, config: dict[str, Any]) -> dict[str, Any]:
    dropped = {"wandb"} if "WANDB_MODE" in os.environ else set()
    if request.command != "fit":  # a model that was trained on eight GPUs must test on a laptop
        config, dropped = stored.for_use(config), dropped | {"trainer", "compile", "probes"}
    elif not request.resuming:  # a new run needs only the parts that it keeps
        config = stored.for_use(config, [name for name in FOR_TRAINING if f"model.{name}" in request.named])
    config = {name: value for name, value in config.items() if name not in dropped}
    for name in checkpoint.class_names(config):
        origin = request.saved.sources.get(name, "").partition(",")[0] if request.saved else ""
        missing = origin and "." not in name and name not in registry.installed()
        require(not missing, f"{request.path} needs the plugin {name} from {origin}, which is not installed.")
    other_files = request.command == "predict" or ("data.path" in request.named and not request.resuming)
    return stored.for_other_text(config) if other_files else config
