"""Collects the arguments of a Trainer's job.

What the user has typed, as an option or in a config of their own, beats what is shipped or stored, wherever it stands.
Otherwise the later setting wins.
"""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import yaml

from nextword.config import catalogue, configs
from nextword.config.options import Option, flattened, options_of, without
from nextword.config.parser import as_arguments
from nextword.diagnostics import inform
from nextword.errors import UserError, require
from nextword.runs import checkpoint, folder, stored
from nextword.runs.checkpoint import FOR_TRAINING, Checkpoint
from nextword.runs.importing import locate
from nextword.runs.upgrade import upgrade_config
from nextword.types import Config

DEFAULT_CONFIG = "lstm"
NO_LENGTH = {"tokens": None, "trainer.max_epochs": -1, "trainer.max_steps": -1}  # with the value that sets no limit


class Layer(NamedTuple):
    """One config file or one option."""

    source: Config | Option
    typed: bool = False  # False for a shipped or stored one

    @property
    def settings(self) -> Config:
        """What it sets, by dotted name. An option's value may be a whole part, with a class_path and init_args."""
        if not isinstance(self.source, Option):
            return flattened(self.source)
        if self.source.value and "class_path" in self.source.value:
            with suppress(yaml.YAMLError, RecursionError):
                if isinstance(part := yaml.safe_load(self.source.value), dict):
                    return flattened({self.source.name: part})
        return {self.source.name: self.source.value}

    @property
    def argument(self) -> str:
        return str(self.source) if isinstance(self.source, Option) else as_arguments([self.source])[0]


def merged(layers: Iterable[Layer]) -> Config:
    """Return what these layers set, by dotted name."""
    return {name: value for layer in layers for name, value in layer.settings.items()}


@dataclass
class Request:
    """What a job has been asked to do, before its arguments are parsed."""

    command: str  # fit, validate, test or predict
    layers: list[Layer] = field(default_factory=list)  # in rising priority
    user_arguments: list[str] = field(default_factory=list)  # the options, and the contents of the configs they name
    user_settings: Config = field(default_factory=dict)  # what `user_arguments` set, by dotted name
    label: str = ""  # names a new run folder
    stored_config: Config | None = None  # of the earlier run that the job starts from
    path: Path | None = None  # the checkpoint that is resumed, tested or started from
    saved: Checkpoint | None = None  # that checkpoint's contents
    resuming: bool = False

    @property
    def typed(self) -> Config:
        return merged(layer for layer in self.layers if layer.typed)

    @property
    def given(self) -> Config:
        """The shipped and stored settings."""
        return merged(layer for layer in self.layers if not layer.typed)


def gather(command: str, options: Sequence[Option]) -> Request:
    """Read the configs and the checkpoint that these options name."""
    request = Request(command)
    layers = sorted(_read_layers(request, options), key=lambda layer: layer.typed)
    request.user_arguments = [layer.argument for layer in layers]
    request.user_settings = merged(layers)

    base = [{"data": {"class_path": "TextData"}}, *(_earlier_run(request) or _default_configs(request))]
    request.layers = [*map(Layer, deepcopy(base)), *map(Layer, _at_test_options(request)), *layers]
    _forget_swapped_parts(request)
    request.layers += map(Layer, _lifted_lengths(request))
    request.layers.sort(key=lambda layer: layer.typed)
    return request


def _read_layers(request: Request, options: Sequence[Option]) -> list[Layer]:
    """Return the options and the configs that they name. Beside another task, a language model gives its backbone."""
    groups = [_read_config(request, option) if option.name == "config" else [Layer(option, True)] for option in options]
    data = merged(layer for group in groups for layer in group).get("data")
    has_task = data and data in catalogue.names("data")
    layers: list[Layer] = []
    backbones: list[Layer] = []
    for option, group in zip(options, groups, strict=True):
        if not (has_task and option.name == "config" and _is_language_model(merged(group))):
            layers += group
            continue
        inform(f"{option.value} is a language model's config, so it gives this task its backbone alone.")
        for layer in group:
            if backbone := _model_settings(layer).get("backbone"):
                # A shipped one must follow the task's own config.
                place = layers if layer.typed else backbones
                place.append(Layer({"model": {"init_args": {"backbone": backbone}}}, layer.typed))
    return layers + backbones


def _read_config(request: Request, option: Option) -> list[Layer]:
    if not option.value:
        raise UserError("--config needs a file or a name. `nextword configs` lists the names.")
    request.label = Path(option.value).stem
    layers = []
    for path, config in configs.read_files(option.value).items():
        is_stored = path.name == "config.yaml" and folder.holds(path.parent)
        is_shipped = path.is_relative_to(configs.shipped_folder().resolve())
        layers.append(Layer(upgrade_config(config), typed=not (is_stored or is_shipped)))
    return layers


def _is_language_model(settings: Config) -> bool:
    model = str(settings.get("model"))
    has_backbone = "model.backbone" in settings and model in catalogue.names("model")
    return "data" not in settings and (model.endswith("LanguageModel") or has_backbone)


def _model_settings(layer: Layer) -> Config:
    """Return the arguments that a config gives the model, such as its backbone."""
    model = None if isinstance(layer.source, Option) else layer.source.get("model")
    return model.get("init_args", {}) if isinstance(model, dict) else {}


def _forget_swapped_parts(request: Request) -> None:
    """Drop the shipped and stored settings that were written for another class than the one that a part ends with."""
    chosen = merged(request.layers)
    classes: dict[str, str] = {}  # of each part, in the layers so far
    for layer in request.layers:
        parts = {} if layer.typed else _model_settings(layer)
        for name, part in list(parts.items()):
            new_class = str(chosen.get(f"model.{name}"))
            has_weights = request.saved and name not in FOR_TRAINING  # which depend on the stored settings
            if has_weights or not isinstance(part, dict) or not re.fullmatch(r"(?!null$|None$)[\w./]+", new_class):
                continue
            classes[name] = part.get("class_path", classes.get(name, new_class))
            if classes[name].rpartition(".")[2] != new_class.rpartition(".")[2]:
                parts[name] = new_class
                if name == "optimizer":  # the groups' rates were chosen for it
                    parts.pop("groups", None)


def _lifted_lengths(request: Request) -> list[Option]:
    """Return the options that lift the shipped and stored lengths, if the user has typed one."""
    typed = request.typed
    lengths = {name: str(typed[name]) for name in NO_LENGTH if str(typed.get(name)) not in ("None", "null", "-1")}
    steps = lengths.get("trainer.max_steps", "")
    only_pauses = "ckpt_path" in typed and len(lengths) == 1 and steps.isdigit() and not _is_past_end(request, steps)
    if request.command != "fit" or not lengths or only_pauses:
        return []
    lifted = request.given.keys() - typed.keys()
    return options_of({name: value for name, value in NO_LENGTH.items() if name in lifted})


def _is_past_end(request: Request, step: str) -> bool:
    """Return whether the epochs or tokens of a resumed run would end it before this step."""
    if not (saved := request.saved):
        return False
    ends = [state["total"] for state in saved.progress.get("callbacks", {}).values() if "total" in state]  # annealing
    if saved.finished and saved.global_step != request.given.get("trainer.max_steps"):
        ends.append(saved.global_step)
    return any(end < int(step) for end in ends)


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
    """Return the configs to start from when there is no earlier run."""
    settings = request.user_settings
    wants_help = any("help" in name or name == "print_config" for name in settings)
    require(
        request.command == "fit" or wants_help,
        f"`nextword {request.command}` needs a trained model: --ckpt_path RUN/best.ckpt.",
    )
    if model := settings.get("model", settings.get("model.class_path")):
        return [{"model": model}]  # the parser must know the class before it meets one of its options
    request.label = request.label or DEFAULT_CONFIG
    return configs.read(DEFAULT_CONFIG)


def _at_test_options(request: Request) -> list[Option]:
    if not request.stored_config or request.command not in ("test", "predict"):
        return []
    at_test = request.user_settings.get("at_test", request.stored_config.get("at_test"))
    if isinstance(at_test, str):
        with suppress(yaml.YAMLError):  # the parser reports it later
            at_test = yaml.safe_load(at_test)
    return options_of(at_test) if isinstance(at_test, dict) else []


def _false_start(ckpt_path: str) -> Path | None:
    """Return the run folder that --ckpt_path names, if that run stopped before it could be resumed."""
    path = Path(ckpt_path).expanduser()
    run_dir = path.parent if path.name == "last.ckpt" else path
    return run_dir if folder.is_false_start(run_dir) else None


def _inherited_config(request: Request, saved: Checkpoint) -> Config:
    """Return the checkpoint's config without the settings that do not apply to this job."""
    config = without(saved.config, ["wandb"] if "WANDB_MODE" in os.environ else [])
    if request.command != "fit":  # a model that was trained on eight GPUs must test on a laptop
        config = without(stored.for_use(config), ["trainer", "compile", "probes"])
    elif not request.resuming:  # a new run does not need an optimizer or schedule that the user replaces
        config = stored.for_use(config, [name for name in FOR_TRAINING if f"model.{name}" in request.user_settings])
        config = stored.for_new_run(config)
    for name in checkpoint.class_names(config):
        origin = saved.sources.get(name, "").partition(",")[0]
        if origin and "." not in name:
            checkpoint.require_plugin(request.path, name, origin)
    reads_other_text = request.command == "predict" or ("data.path" in request.user_settings and not request.resuming)
    return stored.for_other_text(config) if reads_other_text else config
