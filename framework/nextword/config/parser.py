"""Turns configs and arguments into objects, through jsonargparse, importing only the plugins they name."""

import json
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn

import torch
import yaml
from jsonargparse import Namespace
from lightning.pytorch.cli import LightningArgumentParser

from nextword import registry
from nextword.config import trust, values
from nextword.config.options import options_of
from nextword.data.base import Data
from nextword.errors import UserError, suggest
from nextword.task import Task

# What users of other programs look for.
USUAL = {name: f"--model.{name}" for name in ("optimizer", "schedule")} | {"lr": "--model.optimizer.lr"}


class Parser(LightningArgumentParser):
    """Lightning's parser, with errors of a line or two."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["parser_mode"] = values.MODE
        super().__init__(*args, allow_abbrev=False, **kwargs)

    def parse_args(self, args: Any = None, *rest: Any, **kwargs: Any) -> Any:
        import_plugins(args or [])
        args = args and [_with_plugins_first(_with_files_first(argument)) for argument in args]
        if (
            kwargs.get("namespace") is not None
        ):  # this parses one class's option for an outer parser, which prints values
            pairs = (argument.partition("=") for argument in args or [])
            args = [
                flag + equals + ("null" if text == "None" else values.as_typed(text)) for flag, equals, text in pairs
            ]
        with warnings.catch_warnings():  # that a swapped class keeps settings is documented, and jsonargparse 4's way
            warnings.filterwarnings("ignore", "(?s).*kept init_args")
            parsed = super().parse_args(args and self._with_switches_set(args), *rest, **kwargs)
        return self._with_null_switches_reset(parsed)

    def parse_object(self, settings: Any, *rest: Any, **kwargs: Any) -> Any:
        if isinstance(settings, Namespace) and len(own := vars(settings)) == 1:
            settings = Namespace({name: values.as_typed(value) for name, value in own.items()})
        return self._with_null_switches_reset(super().parse_object(settings, *rest, **kwargs))

    def _with_null_switches_reset(self, parsed: Namespace) -> Namespace:
        """Null gives a true-or-false option its default. jsonargparse would pass None on, which reads as false."""
        for action in self._actions:
            if getattr(action, "_typehint", None) is bool and parsed.get(action.dest, False) is None:
                parsed[action.dest] = action.default
        return parsed

    def resolved(self, options: Namespace) -> dict[str, Any]:
        """Every setting as plain data, with plugins under their names and not their import paths."""
        return _with_short_names(yaml.safe_load(self.dump(options, skip_unset=False, skip_validation=True)))

    def instantiate(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().instantiate(*args, **kwargs)
        except ValueError as error:  # a constructor refuses a setting
            raise refusal(error) from error

    def flags(self) -> list[str]:
        return [option for action in self._actions for option in action.option_strings]

    def _with_switches_set(self, args: Sequence[str]) -> list[str]:
        """An option that takes true or false needs no value: --greedy is --greedy true."""
        boolean = [action for action in self._actions if getattr(action, "_typehint", None) in (bool, bool | None)]
        switches = {option for action in boolean for option in action.option_strings}
        pairs = pairwise([*args, "--"])
        return [f"{arg}=true" if arg in switches and following.startswith("--") else arg for arg, following in pairs]

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise UserError(self.explain(message))

    def explain(self, message: str) -> str:
        if denied := re.search(r"Importing '([\w.]+)' is not allowed", message):
            return (
                f"The checkpoint asks to import {denied[1]}, which is no installed plugin and no class of torch or "
                "Lightning. If you trust it, pass --trust_checkpoint, or trust=True in Python."
            )
        if unknown := re.search(r"Expected a dot import path string: ([^\W\d][\w-]*)\s*$", message, re.MULTILINE):
            return _unknown_class(unknown[1])
        if flag := re.search(r"[Uu]nrecognized arguments: (--[\w.]+)", message):
            own = self.flags() if "--config" in self.flags() or "--ckpt_path" in self.flags() else []  # not a part's
            hint = USUAL.get(flag[1].rpartition(".")[2].lstrip("-")) if "--model" in own else None
            hint = f" Did you mean {hint}?" if hint else suggest(flag[1], own)
            return f"There is no option {flag[1]}.{hint} See --help."
        if re.search(r"argument --(model|data|probe)\S*: expected one argument", message):
            return "A part's option needs a value, as in --data.lowercase true."
        # A value that fits none of its types gets a reason for each, nested by key. Keep the telling ones.
        keys = ".".join(re.findall(r'Parser key "([\w.+]+)":', message) + re.findall(r"In ([\w.+]+):", message))
        message = re.sub(r'Parser key "[\w.+]+":|In [\w.+]+:|Given value: (NestedArg|Namespace|[\[{]).*', "", message)
        noise = r"NoneType|Does not validate against|Subtypes:|Given value type|^Errors:|Problem with given class"
        noise += "|Expected a path but"
        lines = [re.sub(r"<class '([\w.]+)'>|typing\.", r"\1", line).strip(" -") for line in message.splitlines()]
        reason = " ".join(dict.fromkeys(line for line in lines if line and not re.search(noise, line)))
        reason = reason.replace("a int", "an integer")
        if keys and reason.endswith("is not accepted"):
            reason += ". An option such as --model.backbone.help NAME lists a class's own."
        reason += ". Append to a list with +=" * bool(re.fullmatch(r"Expected a list.*", reason) and "+=" not in reason)
        return (f"In {keys}: {reason}" if keys else reason)[:400]


def refusal(error: ValueError) -> UserError:
    """A constructor's own words, which the parser buries in a list of the types that it tried."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, UserError):
        cause = cause.__cause__ or cause.__context__
    return cause or UserError(Parser().explain(str(error)))


def _unknown_class(name: str) -> str:
    if name in registry.installed():
        registry.load(name)  # raises if the plugin is broken
        hint = suggest(name, registry.installed().keys() - {name})
        return f"{name} is another kind of plugin than this option takes.{hint} `nextword plugins` lists the kinds."
    hint = suggest(name, [*registry.installed(), *(key for key in vars(torch.optim) if key[0].isupper())])
    return f"No plugin or class named {name} is installed.{hint} `nextword plugins` lists the plugins."


def _with_files_first(argument: str) -> str:
    """A path option's value stays a path, even if it is null, which elsewhere unsets an option."""
    found = re.fullmatch(r"(--(?:run_dir|output|\S*path|input|init_from))=(null|None)", argument)
    return f"{found[1]}=./{found[2]}" if found and Path(found[2]).exists() else argument


def _with_plugins_first(argument: str) -> str:
    """An optimizer plugin may bear the name of one of torch's, and is then the one that is meant."""
    for name in registry.installed().keys() & vars(torch.optim):
        argument = re.sub(
            rf'(optimizer=|"(?:optimizer|class_path)": "){name}\b', rf"\g<1>{registry.full_path(name)}", argument
        )
    return argument


def import_plugins(args: Sequence[str]) -> None:
    """jsonargparse finds a bare class name among imported classes, so import each plugin that is mentioned."""
    words = set(re.findall(r"\w+", " ".join(args)))
    for name in registry.installed():
        if name in words or "help" in words or "-h" in args:
            with suppress(UserError):  # a broken plugin is reported if it is really asked for
                registry.load(name)


def as_arguments(configs: Sequence[Mapping[str, Any]] = (), options: Mapping[str, Any] | None = None) -> list[str]:
    """Command-line arguments for whole configs, followed by single options."""
    whole = [f"--config={json.dumps(config, ensure_ascii=False)}" for config in configs]
    return whole + list(map(str, options_of(options)))


def parse_parts(config: Mapping[str, Any], arguments: Sequence[str] = ()) -> tuple[Parser, Namespace]:
    """Check a resolved config's test-time model and data, with `arguments` on top."""
    parser = Parser()
    parser.add_argument("--config", action="config")
    parser.add_subclass_arguments(Task, "model")
    parser.add_subclass_arguments(Data, "data")
    stored = as_arguments([{"model": config["model"], "data": config["data"]}], config.get("at_test"))
    try:
        return parser, parser.parse_args([*stored, *arguments])
    except UserError as error:
        if config.get("at_test") and not arguments:
            raise UserError(f"at_test does not suit this model; mend it, or pass --at_test '{{}}'. {error}") from None
        raise


@contextmanager
def opening(config: Mapping[str, Any], own_arguments: Sequence[str] = ()) -> Iterator[None]:
    """Parse and build a checkpoint's config within this, so that it imports only what it may."""
    import_plugins([json.dumps(config, default=str), *own_arguments])
    with trust.guarded(own_arguments):
        try:
            yield
        except ImportError as error:  # where an argument takes any value, a class is imported only as it is built
            if "is not allowed" not in str(error):
                raise
            raise UserError(Parser().explain(str(error))) from None


def _with_short_names(config: Any) -> Any:
    if isinstance(config, dict):
        return {k: registry.short_name(v) if k == "class_path" else _with_short_names(v) for k, v in config.items()}
    return [_with_short_names(item) for item in config] if isinstance(config, list) else config
