"""Collects the arguments of a Trainer's job, in rising priority: the checkpoint, then configs and options in order."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import yaml

from nextword.config import catalogue, configs
from nextword.config.options import Option, flattened, without
from nextword.config.parser import as_arguments
from nextword.diagnostics import inform
from nextword.errors import UserError, require
from nextword.runs import checkpoint, folder, stored
from nextword.runs.checkpoint import FOR_TRAINING, Checkpoint
from nextword.runs.importing import locate
from nextword.runs.upgrade import upgrade_config
from nextword.types import Config

DEFAULT_CONFIG = "lstm"


class Layer(NamedTuple):
    """The settings that one config or one option contributes."""

    settings: Config  # by dotted name
    from_user: bool  # False for a shipped or stored config
    is_config: bool = True  # False for a single option


@dataclass
class Request:
    """What a job has been asked to do, before its arguments are parsed."""

    command: str  # fit, validate, test or predict
    base_arguments: list[str] = field(default_factory=list)  # from a checkpoint or the default config
    user_arguments: list[str] = field(default_factory=list)  # with each config's contents in place of its name
    user_settings: Config = field(default_factory=dict)  # what `user_arguments` set, by dotted name
    layers: list[Layer] = field(default_factory=list)  # the base's and then the user's, in rising priority
    label: str = ""  # names a new run folder
    stored_config: Config | None = None  # the config in `base_arguments`, if it comes from an earlier run
    path: Path | None = None  # the checkpoint that is resumed, tested or started from
    saved: Checkpoint | None = None  # that checkpoint's contents
    resuming: bool = False


def gather(command: str, options: Sequence[Option]) -> Request:
    """Read the configs and the checkpoint that these options name."""
    request = Request(command)
    for option in options:
        if option.name == "config":
            _add_config(request, option.value)
            continue
        layer = Layer(_settings_of(option), from_user=True, is_config=False)
        request.user_arguments.append(str(option))
        request.user_settings |= layer.settings
        request.layers.append(layer)

    base = [{"data": {"class_path": "TextData"}}, *(_earlier_run(request) or _default_configs(request))]
    request.base_arguments = as_arguments(base, _at_test_options(request))
    request.layers = [Layer(flattened(config), from_user=False) for config in base] + request.layers
    return request


def _earlier_run(request: Request) -> list[Config]:
    """Open the run that --ckpt_path or --init_from names, if there is one, and return the configs to inherit."""
    fitting = request.command == "fit"
    ckpt_path = request.user_settings.get("ckpt_path")
    init_from = request.user_settings.get("init_from") if fitting else None
    run_dir = _false_start(str(ckpt_path)) if fitting and ckpt_path else None
    if run_dir:  # the run has nothing to resume from, so it starts again
        request.stored_config = folder.read_config(run_dir)
        if init_from := request.stored_config.get("init_from"):
            _read_checkpoint(request, init_from)
        return [request.stored_config, {"run_dir": str(run_dir)}]
    if not (ckpt_path or init_from):
        return []
    request.resuming = fitting and bool(ckpt_path)
    saved = _read_checkpoint(request, ckpt_path or init_from)
    request.stored_config = saved.config
    return [_inherited_config(request, saved)]


def _read_checkpoint(request: Request, name: object) -> Checkpoint:
    request.path = locate(str(name), "last.ckpt" if request.resuming else "best.ckpt")
    request.saved = checkpoint.read(request.path)
    return request.saved


def _default_configs(request: Request) -> list[Config]:
    """Return the configs to start from when there is no earlier run: none if the user has chosen a model."""
    names = request.user_settings.keys()
    wants_help = any("help" in name or name == "print_config" for name in names)
    require(
        request.command == "fit" or wants_help,
        f"`nextword {request.command}` needs a trained model: --ckpt_path RUN/best.ckpt.",
    )
    if names.isdisjoint(["model", "model.class_path"]):
        request.label = request.label or DEFAULT_CONFIG
        return configs.read(DEFAULT_CONFIG)
    # The parser must know the model's class before it meets one of the model's options.
    first = next(layer for layer in request.layers if any(name.startswith("model") for name in layer.settings))
    name = next(iter(first.settings))
    names_class = first.is_config or "model" in first.settings or name == "model.class_path"
    require(
        names_class or "help" in str(first.settings), f"Give --{name} after the --config or --model that it changes."
    )
    return []


def _at_test_options(request: Request) -> Config:
    if not request.stored_config or request.command not in ("test", "predict"):
        return {}
    at_test = request.user_settings.get("at_test", request.stored_config.get("at_test"))
    if isinstance(at_test, str):
        with suppress(yaml.YAMLError):  # the parser reports it later
            at_test = yaml.safe_load(at_test)
    return at_test if isinstance(at_test, dict) else {}


def _settings_of(option: Option) -> Config:
    """Return what one option sets. Its value may be a whole component: {"class_path": ..., "init_args": ...}."""
    if option.value and "class_path" in option.value:
        with suppress(yaml.YAMLError, RecursionError):
            component = yaml.safe_load(option.value)
            if isinstance(component, dict):
                return flattened({option.name: component})
    return {option.name: option.value}


def _add_config(request: Request, name: str | None) -> None:
    if not name:
        raise UserError("--config needs a file or a name. `nextword configs` lists the names.")
    files = [upgrade_config(file) for file in configs.read(name)]
    path = Path(name).expanduser()
    written_by_run = path.name == "config.yaml" and folder.holds(path.parent)
    from_user = path.is_file() and not written_by_run
    request.label = path.stem
    if _gives_only_backbone(request, files):
        backbones = (file.get("model", {}).get("init_args", {}).get("backbone") for file in files)
        files = [{"model": {"init_args": {"backbone": backbone}}} for backbone in backbones if backbone]
        inform(f"{name} is a language model's config, so it gives this task its backbone alone.")
    request.user_arguments += as_arguments(files)
    for file in files:
        request.user_settings |= flattened(file)
        request.layers.append(Layer(flattened(file), from_user and file is files[-1]))


def _gives_only_backbone(request: Request, files: list[Config]) -> bool:
    """Return whether these files define a language model, after a config whose data no language model can read."""
    settings = {name: value for file in files for name, value in flattened(file).items()}
    earlier_data = request.user_settings.get("data")
    if not earlier_data or "data" in settings or earlier_data not in catalogue.names("data"):
        return False
    model = str(settings.get("model"))
    return model.endswith("LanguageModel") or ("model.backbone" in settings and model in catalogue.names("model"))


def _false_start(ckpt_path: str) -> Path | None:
    """Return the run folder that --ckpt_path names, if that run stopped before it could be resumed."""
    path = Path(ckpt_path).expanduser()
    run_dir = path.parent if path.name == "last.ckpt" else path
    return run_dir if folder.is_false_start(run_dir) else None


def _inherited_config(request: Request, saved: Checkpoint) -> Config:
    """Return the checkpoint's config without the settings that do not apply to this job."""
    config = saved.config
    dropped = ["wandb"] if "WANDB_MODE" in os.environ else []
    if request.command != "fit":  # a model that was trained on eight GPUs must test on a laptop
        config = stored.for_use(config)
        dropped += ["trainer", "compile", "probes"]
    elif not request.resuming:  # a new run does not need an optimizer or schedule that the user replaces
        config = stored.for_use(config, [name for name in FOR_TRAINING if f"model.{name}" in request.user_settings])
    config = without(config, dropped)
    for name in checkpoint.class_names(config):
        origin = saved.sources.get(name, "").partition(",")[0]
        if origin and "." not in name:
            checkpoint.require_plugin(request.path, name, origin)
    reads_other_text = request.command == "predict" or ("data.path" in request.user_settings and not request.resuming)
    return stored.for_other_text(config) if reads_other_text else config
