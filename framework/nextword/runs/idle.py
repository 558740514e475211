"""Refuses a typed option that asks for another result and cannot act."""

import inspect
from collections.abc import Iterable, Mapping

from nextword.config.options import Option, flattened
from nextword.errors import UserError, require
from nextword.runs.request import Request
from nextword.types import Config


def _same_reason(reason: str, names: str, prefix: str = "") -> dict[str, str]:
    """Map each of these space-separated option names to the reason."""
    return {prefix + name: reason for name in names.split()}


TRAINING = _same_reason("it acts in training alone", "optimizer schedule groups regularizers init_range", "model.")
TRAINING_LOOP = """
    max_epochs min_epochs max_steps min_steps max_time limit_train_batches overfit_batches accumulate_grad_batches
    gradient_clip_val gradient_clip_algorithm
"""
FIT_ONLY = {
    **TRAINING,
    **_same_reason("it acts in training alone", TRAINING_LOOP, "trainer."),
    **_same_reason("it is an option of `fit`", "run_dir init_from tokens save_at_tokens save_at_words"),
    "probes": "it is an option of `fit`; use `nextword probe`",
}
SPLITS = {"fit": ["train", "val"], "validate": ["val"], "test": ["test"], "predict": ["predict"]}


def idle_options(request: Request, config: Config) -> dict[str, str]:
    """Return the options that have no effect in this job, whatever the model is, each with the reason."""
    command = request.command
    trainer = config["trainer"]
    unread = [name for name in ("val", "test", "predict") if name not in SPLITS[command]]
    idle = {f"trainer.limit_{name}_batches": f"`{command}` reads no such batches" for name in unread}
    logs = command == "fit" or (command == "test" and not request.user_settings.get("output"))
    if config["wandb"] == "online" and (trainer["logger"] is False or not logs):
        idle["wandb"] = "only `fit` and `test` log to the run, and not with --output or --trainer.logger false"
    if command != "fit":
        idle |= FIT_ONLY
        if command == "validate":
            idle["at_test"] = "`validate` takes the settings of training"
        if command == "predict":
            idle |= {"data.path": "`predict` reads --input", "model.adapters": "`predict` applies none"}
        return idle
    if trainer["enable_checkpointing"] is False:
        idle |= _same_reason("--trainer.enable_checkpointing is false", "save_at_tokens save_at_words")
    if trainer["limit_val_batches"] == 0:
        idle["probes"] = "validation is switched off"
    if request.saved and (request.user_settings.get("ckpt_path") or config["init_from"]):
        idle["model.init_range"] = "the weights come from the checkpoint"
    if request.user_settings.get("ckpt_path") and request.resuming:
        idle |= _same_reason("a resumed run keeps its own weights and random numbers", "init_from seed_everything")
    return idle


def refuse_typed(request: Request, config: Config, defaults: Config, idle: Mapping[str, str]) -> None:
    """Refuse each typed option in `idle` that makes the resolved config differ from what it would be anyway."""
    typed = request.typed
    anyway = defaults | flattened(request.stored_config or {}) | request.given
    changed = [name for name, value in flattened(config).items() if value != anyway.get(name)]
    refuse(changed, {name: reason for name, reason in idle.items() if _has(typed, name)})


def refuse(names: Iterable[str], idle: Mapping[str, str]) -> None:
    """Refuse any of these options that is in `idle`, or is nested under one that is."""
    for name, reason in idle.items():
        if _has(names, name):
            raise UserError(f"--{name} can have no effect: {reason}. Leave it out.")


def refuse_lost(request: Request, config: Config) -> None:
    """Refuse a typed option whose class was then replaced by one that lacks it."""
    resolved = flattened(config)
    for source, typed in request.layers:
        if typed and isinstance(source, Option) and source.value not in ("null", "{}", "[]"):
            part = resolved.get(source.name.rpartition(".")[0])
            is_lost = isinstance(part, str) and not _has(resolved, source.name.rstrip("+"))
            require(not is_lost, f"--{source.name} can have no effect: {part} has no such setting. Leave it out.")


def _has(names: Iterable[str], option: str) -> bool:
    """Return whether one of these dotted names is the option, appends to it or is nested under it."""
    return any(f"{name.rstrip('+')}.".startswith(f"{option}.") for name in names)


def defaults_of(part: object) -> Config:
    """Return the defaults of an object's constructor and of its bases'."""
    constructors = [vars(base).get("__init__", object.__init__) for base in reversed(type(part).__mro__)]
    return {name: each.default for init in constructors for name, each in inspect.signature(init).parameters.items()}
