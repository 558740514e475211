"""Warns about options that will not do what the user expects."""

import inspect
import sys
from collections.abc import Iterable, Mapping

from nextword import registry
from nextword.config.options import flattened
from nextword.diagnostics import warn
from nextword.runs.request import Request
from nextword.types import Config


def _same_reason(reason: str, names: str, prefix: str = "") -> dict[str, str]:
    """Map each of these space-separated option names to the reason."""
    return {prefix + name: reason for name in names.split()}


TRAINING = _same_reason("it acts in training alone", "optimizer schedule groups regularizers init_range", "model.")
TRAINING_LOOP = """
    max_epochs min_epochs max_steps min_steps max_time limit_train_batches overfit_batches accumulate_grad_batches
    gradient_clip_val gradient_clip_algorithm val_check_interval check_val_every_n_epoch num_sanity_val_steps
    log_every_n_steps enable_checkpointing
"""
FIT_ONLY = {
    **TRAINING,
    **_same_reason("it acts in training alone", TRAINING_LOOP, "trainer."),
    **_same_reason("it is an option of `fit`", "run_dir init_from tokens save_minutes save_at_tokens data.fit_streams"),
    "probes": "it is an option of `fit`; use `nextword probe`",
}
SPLITS = {"fit": ["train", "val"], "validate": ["val"], "test": ["test"], "predict": ["predict"]}


def idle_options(request: Request, config: Config) -> dict[str, str]:
    """Return the options that have no effect in this job, whatever the model is, each with the reason."""
    command = request.command
    trainer = config["trainer"]
    unread = [name for name in ("val", "test", "predict") if name not in SPLITS[command]]
    idle = {f"trainer.limit_{name}_batches": f"`{command}` reads no such batches" for name in unread}
    idle["trainer.use_distributed_sampler"] = "the data shares out its own batches"
    if trainer["logger"] is False:
        idle["wandb"] = "--trainer.logger false turns all logging off"
    if command != "fit":
        idle |= FIT_ONLY
        if command != "test" or request.user_settings.get("output"):
            idle["wandb"] = "only `fit`, and `test` without --output, log to the run"
        if command == "validate":
            idle["at_test"] = "`validate` takes the settings of training"
        if command == "predict":
            idle |= {"data.path": "`predict` reads --input", "model.adapters": "`predict` applies none"}
        return idle
    if trainer["enable_checkpointing"] is False:
        idle |= _same_reason("--trainer.enable_checkpointing is false", "save_minutes save_at_tokens")
    if trainer["limit_val_batches"] == 0:
        idle |= _same_reason("validation is switched off", "probes trainer.val_check_interval data.fit_streams")
    if request.saved:
        idle["model.init_range"] = "the weights come from the checkpoint"
    if request.user_settings.get("ckpt_path") and request.resuming:
        idle |= _same_reason("a resumed run keeps its own weights and random numbers", "init_from seed_everything")
    return idle


def warn_unused(names: Iterable[str], idle: Mapping[str, str]) -> None:
    """Warn about each of these options that is in `idle`, or is nested under one that is."""
    for name in names:
        name = name.rstrip("+")
        for idle_name, reason in idle.items():
            if _is_within(name, idle_name):
                warn(f"--{name} has no effect: {reason}.")
                break


def warn_overruled(request: Request, config: Config) -> None:
    """Warn about single options that a later config overrides, or whose class was replaced by one that lacks them."""
    resolved = flattened(config)
    later_configs: Config = {}
    for layer in reversed(request.layers):
        if layer.is_config:
            later_configs |= layer.settings
            continue
        for name, value in layer.settings.items():
            class_name = resolved.get(name.rpartition(".")[0])
            exists = any(_is_within(key, name.rstrip("+")) for key in resolved)
            if name in later_configs and str(later_configs[name]) != value and not isinstance(resolved.get(name), list):
                warn(f"--{name} has no effect: a later --config sets it again.")
            elif isinstance(class_name, str) and not exists and value not in ("null", "{}"):
                warn(f"--{name} has no effect: {class_name}, which came later, has no such setting.")


def warn_inherited(request: Request, config: Config) -> None:
    """Warn about the settings that a class inherits from the one that the user has replaced with it."""
    resolved = flattened(config)
    classes: dict[str, str] = {}  # the latest class of each component, such as model.backbone
    swaps: dict[str, tuple[str, set[str]]] = {}  # each component's replaced class, and the options that were set since
    for layer in request.layers:
        for name, value in layer.settings.items():
            is_component = isinstance(value, str) and any(key.startswith(f"{name}.") for key in resolved)
            if is_component:
                new_class = value.rpartition(".")[2]
                if classes.get(name, new_class) != new_class:
                    swaps.pop(name, None)
                    if layer.from_user:
                        swaps[name] = (classes[name], set())
                classes[name] = new_class
        for _, set_since in swaps.values():
            set_since.update(layer.settings)

    for component, (old_class, set_since) in swaps.items():
        inherited = []
        for parameter, default in _defaults(str(resolved.get(component))).items():
            name = f"{component}.{parameter}"
            if name not in resolved or name in set_since or name in classes:
                continue
            if resolved[name] != (list(default) if isinstance(default, tuple) else default):
                inherited.append(f"{parameter} {resolved[name]} (its own default is {default})")
        if inherited:
            warn(f"{classes[component]} keeps settings of {old_class}: {', '.join(inherited)}.")


def _is_within(name: str, parent: str) -> bool:
    """Return whether a dotted name is `parent` or is nested under it."""
    return f"{name}.".startswith(f"{parent}.")


def _defaults(class_name: str) -> dict[str, object]:
    """Return the defaults of a class's constructor and of its bases'. The parser has already imported the class."""
    module, _, attribute = registry.full_path(class_name).rpartition(".")
    plugin = getattr(sys.modules.get(module or "nextword"), attribute, object)
    defaults = {}
    for base in reversed(plugin.__mro__):  # a subclass comes later, and wins
        if constructor := vars(base).get("__init__"):
            for name, parameter in inspect.signature(constructor).parameters.items():
                if parameter.default is not parameter.empty:
                    defaults[name] = parameter.default
    return defaults
