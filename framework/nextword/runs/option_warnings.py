"""Tells the user of options that will not do what they seem to."""

import inspect
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from nextword import registry
from nextword.config.options import flattened
from nextword.diagnostics import warn
from nextword.runs.request import Request


def _all(reason: str, prefix: str, names: str) -> dict[str, str]:
    return {prefix + name: reason for name in names.split()}


TRAINING = _all("it acts in training alone", "model.", "optimizer schedule groups regularizers init_range")
LOOP = "max_epochs min_epochs max_steps min_steps limit_train_batches overfit_batches accumulate_grad_batches"
LOOP += " gradient_clip_val gradient_clip_algorithm val_check_interval check_val_every_n_epoch num_sanity_val_steps"
FIT_ALONE = {
    **TRAINING,
    **_all("it acts in training alone", "trainer.", f"{LOOP} max_time log_every_n_steps enable_checkpointing"),
    **_all("it is an option of `fit`", "", "run_dir init_from tokens save_minutes save_at_tokens data.fit_streams"),
    "probes": "it is an option of `fit`; use `nextword probe`",
}
SPLITS = {"fit": ["train", "val"], "validate": ["val"], "test": ["test"], "predict": ["predict"]}


def idle_options(request: Request, config: dict[str, Any]) -> dict[str, str]:
    """What does nothing in this job whatever the model is, and why."""
    command, trainer = request.command, config["trainer"]
    unread = [name for name in ("val", "test", "predict") if name not in SPLITS[command]]
    idle = {f"trainer.limit_{name}_batches": f"`{command}` reads no such batches" for name in unread}
    idle["trainer.use_distributed_sampler"] = "the data shares out its own batches"
    if trainer["logger"] is False:
        idle["wandb"] = "--trainer.logger false turns all logging off"
    if command != "fit":
        idle |= FIT_ALONE
        if command != "test" or request.named.get("output"):
            idle["wandb"] = "only `fit`, and `test` without --output, log to the run"
        if command == "validate":
            idle["at_test"] = "`validate` takes the settings of training"
        if command == "predict":
            idle |= {"data.path": "`predict` reads --input", "model.adapters": "`predict` applies none"}
        return idle
    if trainer["enable_checkpointing"] is False:
        idle |= _all("--trainer.enable_checkpointing is false", "", "save_minutes save_at_tokens")
    if trainer["limit_val_batches"] == 0:
        idle |= _all("validation is switched off", "", "probes trainer.val_check_interval data.fit_streams")
    if request.saved:
        idle["model.init_range"] = "the weights come from the checkpoint"
    if request.named.get("ckpt_path") and request.resuming:
        idle |= _all("a resumed run keeps its own weights and random numbers", "", "init_from seed_everything")
    return idle


def warn_unused(names: Iterable[str], idle: Mapping[str, str]) -> None:
    """Warn of each of these options that is in `idle`, or lies under one that is."""
    for name in dict.fromkeys(name.rstrip("+") for name in names):
        if reason := next((why for key, why in idle.items() if f"{name}.".startswith(f"{key}.")), None):
            warn(f"--{name} has no effect: {reason}.")


def warn_overruled(request: Request, config: dict[str, Any]) -> None:
    """Warn of options that a later config has overruled, or whose part has been swapped for one without them."""
    resolved, later = flattened(config), dict[str, Any]()
    held = {f"{key}."[: dot.end()] for key in resolved for dot in re.finditer(r"\.", f"{key}.")}
    for settings, typed, whole in reversed(request.layers):
        for name, value in settings.items() if typed and not whole else ():
            part = name.rpartition(".")[0]
            if name in later and str(later[name]) != value and not isinstance(resolved.get(name), list):
                warn(f"--{name} has no effect: a later --config sets it again.")
            elif (
                isinstance(resolved.get(part), str)
                and value not in ("null", "{}")
                and f"{name.rstrip('+')}." not in held
            ):
                warn(f"--{name} has no effect: {resolved[part]}, which came later, has no such setting.")
        later |= settings if whole else {}


def warn_inherited(request: Request, config: dict[str, Any]) -> None:
    """Say which settings a part that the user has swapped in took over from the one before it."""
    resolved, classes = flattened(config), dict[str, str]()
    swaps: dict[str, tuple[str, set[str]]] = {}  # by part: the class before, and the settings given since
    for settings, typed, _ in request.layers:
        for name, value in settings.items():
            if isinstance(value, str) and any(key.startswith(f"{name}.") for key in resolved):
                if classes.get(name, _short(value)) != _short(value):
                    swaps = {part: each for part, each in swaps.items() if part != name}
                    swaps |= {name: (classes[name], set())} if typed else {}
                classes[name] = _short(value)
        for _, given in swaps.values():
            given.update(settings)
    for part, (old, given) in swaps.items():
        differing = [
            f"{key} {resolved[name]} (its own default is {default})"
            for key, default in dict(_defaults(str(resolved.get(part)))).items()
            if (name := f"{part}.{key}") in resolved and name not in given and name not in classes
            if resolved[name] != (list(default) if isinstance(default, tuple) else default)
        ]
        if differing:
            warn(f"{classes[part]} keeps settings of {old}: {', '.join(differing)}.")


def _short(value: Any) -> str:
    return str(value).rpartition(".")[2]


def _defaults(name: str) -> Iterator[tuple[str, Any]]:
    """Of a class that has been parsed, and so imported."""
    module, _, attribute = registry.full_path(name).rpartition(".")
    plugin: Any = getattr(sys.modules.get(module or "nextword"), attribute, object)
    for base in reversed(plugin.__mro__):  # its own come last, and win
        parameters = inspect.signature(vars(base).get("__init__", lambda: None)).parameters.values()
        yield from ((each.name, each.default) for each in parameters if each.default is not each.empty)
