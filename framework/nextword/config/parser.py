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
from nextword.types import Config

# Flags that users know from other programs, and ours for the same thing.
COMMON_FLAGS = {"optimizer": "--model.optimizer", "schedule": "--model.schedule", "lr": "--model.optimizer.lr"}
# The lines of jsonargparse's type errors that do not help a user.
UNHELPFUL_LINES = (
    "NoneType|Does not validate against|Subtypes:|Given value type|^Errors:|Problem with given class"
    "|Expected a path but"
)
MAX_ERROR_LENGTH = 400


class Parser(LightningArgumentParser):
    """Lightning's parser, with errors of a line or two."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["parser_mode"] = values.MODE
        super().__init__(*args, allow_abbrev=False, **kwargs)

    def parse_args(self, args: Any = None, *rest: Any, **kwargs: Any) -> Any:
        if args:
            import_plugins(args)
            args = [_prefer_plugin_optimizer(_prefer_existing_file(argument)) for argument in args]
            if kwargs.get("namespace") is not None:  # an outer parser is passing an option on to one class
                args = [_with_original_text(argument) for argument in args]
            args = self._with_switches_set(args)
        with warnings.catch_warnings():  # a swapped class keeps the typed settings, as jsonargparse 4 has it
            warnings.filterwarnings("ignore", "(?s).*kept init_args")
            parsed = super().parse_args(args, *rest, **kwargs)
        return self._with_null_switches_reset(parsed)

    def parse_object(self, settings: Any, *rest: Any, **kwargs: Any) -> Any:
        if isinstance(settings, Namespace) and len(vars(settings)) == 1:
            settings = Namespace({name: values.as_typed(value) for name, value in vars(settings).items()})
        return self._with_null_switches_reset(super().parse_object(settings, *rest, **kwargs))

    def get_defaults(self, *args: Any, **kwargs: Any) -> Namespace:
        """Leave out the default optimizer's arguments, or any optimizer that replaces it would inherit them."""
        defaults = super().get_defaults(*args, **kwargs)
        defaults.pop("optimizer.init_args", None)
        return defaults

    def _with_null_switches_reset(self, parsed: Namespace) -> Namespace:
        """Null gives a true-or-false option its default. jsonargparse would pass None on, which reads as false."""
        for action in self._actions:
            if getattr(action, "_typehint", None) is bool and parsed.get(action.dest, False) is None:
                parsed[action.dest] = action.default
        return parsed

    def resolved(self, options: Namespace) -> Config:
        """Return every setting as plain data, with plugins under their names and not their import paths."""
        text = self.dump(options, skip_unset=False, skip_validation=True)
        return _with_short_names(yaml.safe_load(text))

    def instantiate(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().instantiate(*args, **kwargs)
        except ValueError as error:  # a constructor refuses a setting
            raise refusal(error) from error

    def flags(self) -> list[str]:
        return [option for action in self._actions for option in action.option_strings]

    def _with_switches_set(self, args: Sequence[str]) -> list[str]:
        """Let a boolean option go without a value: --greedy means --greedy true."""
        boolean = [action for action in self._actions if getattr(action, "_typehint", None) in (bool, bool | None)]
        switches = {option for action in boolean for option in action.option_strings}
        pairs = pairwise([*args, "--"])
        return [f"{arg}=true" if arg in switches and following.startswith("--") else arg for arg, following in pairs]

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise UserError(self.explain(message))

    def explain(self, message: str) -> str:
        """Rewrite one of jsonargparse's error messages for a user."""
        if denied := re.search(r"Importing '([\w.]+)' is not allowed", message):
            return (
                f"The checkpoint asks to import {denied[1]}, which is no installed plugin and no class of torch or "
                "Lightning. If you trust it, pass --trust_checkpoint, or trust=True in Python."
            )
        if unknown := re.search(r"Expected a dot import path string: ([^\W\d][\w-]*)\s*$", message, re.MULTILINE):
            return _explain_unknown_class(unknown[1])
        if unknown := re.search(r"[Uu]nrecognized arguments: (--[\w.]+)", message):
            return f"There is no option {unknown[1]}.{self._suggest_flag(unknown[1])} See --help."
        if re.search(r"argument --(model|data|probe)\S*: expected one argument", message):
            return "An option under --model, --data or --probe needs a value, as in --data.lowercase true."
        return _explain_wrong_type(message)[:MAX_ERROR_LENGTH]

    def _suggest_flag(self, flag: str) -> str:
        flags = self.flags()
        if "--config" not in flags and "--ckpt_path" not in flags:  # this is the parser of one class, not of a command
            return ""
        name = flag.rpartition(".")[2].lstrip("-")
        if name in COMMON_FLAGS and "--model" in flags:
            return f" Did you mean {COMMON_FLAGS[name]}?"
        return suggest(flag, flags)


def refusal(error: ValueError) -> UserError:
    """Dig a constructor's error out of the list of types that the parser tried."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, UserError):
        cause = cause.__cause__ or cause.__context__
    return cause or UserError(Parser().explain(str(error)))


def _explain_wrong_type(message: str) -> str:
    """Shorten the error for a value that fits none of its types, which gives a reason for each, nested by key."""
    keys = ".".join(re.findall(r'Parser key "([\w.+]+)":', message) + re.findall(r"In ([\w.+]+):", message))
    message = re.sub(r'Parser key "[\w.+]+":|In [\w.+]+:|Given value: (NestedArg|Namespace|[\[{]).*', "", message)
    message = re.sub(r"<class '([\w.]+)'>|typing\.", r"\1", message)
    lines = dict.fromkeys(line.strip(" -") for line in message.splitlines())
    reason = " ".join(line for line in lines if line and not re.search(UNHELPFUL_LINES, line))
    reason = reason.replace("a int", "an integer")
    if keys and reason.endswith("is not accepted"):
        reason += ". An option such as --model.backbone.help NAME lists a class's options."
    if reason.startswith("Expected a list") and "+=" not in reason:
        reason += ". Append to a list with +="
    return f"In {keys}: {reason}" if keys else reason


def _explain_unknown_class(name: str) -> str:
    if name in registry.installed():
        registry.load(name)  # raises if the plugin is broken
        hint = suggest(name, registry.installed().keys() - {name})
        return f"{name} is another kind of plugin than this option takes.{hint} `nextword plugins` lists the kinds."
    hint = suggest(name, [*registry.installed(), *(key for key in vars(torch.optim) if key[0].isupper())])
    return f"No plugin or class named {name} is installed.{hint} `nextword plugins` lists the plugins."


def _with_original_text(argument: str) -> str:
    """Undo the `str` that an outer parser has applied to an option's value."""
    flag, equals, text = argument.partition("=")
    return flag + equals + ("null" if text == "None" else values.as_typed(text))


def _prefer_existing_file(argument: str) -> str:
    """Treat null as a path, if the option takes a path and a file has that name. Elsewhere null unsets an option."""
    match = re.fullmatch(r"(--(?:run_dir|output|\S*path|input|init_from))=(null|None)", argument)
    return f"{match[1]}=./{match[2]}" if match and Path(match[2]).exists() else argument


def _prefer_plugin_optimizer(argument: str) -> str:
    """Resolve an optimizer's name to the plugin, if a plugin and torch both have that name."""
    for name in registry.installed().keys() & vars(torch.optim):
        argument = re.sub(
            rf'(optimizer=|"(?:optimizer|class_path)": "){name}\b', rf"\g<1>{registry.full_path(name)}", argument
        )
    return argument


def import_plugins(args: Sequence[str]) -> None:
    """Import each plugin that is mentioned, since jsonargparse finds a bare name only among imported classes."""
    words = set(re.findall(r"\w+", " ".join(args)))
    for name in registry.installed():
        if name in words or "help" in words or "-h" in args:
            with suppress(UserError):  # a broken plugin is reported if it is really asked for
                registry.load(name)


def as_arguments(
    configs: Sequence[Mapping[str, object]] = (), options: Mapping[str, object] | None = None
) -> list[str]:
    """Return the command-line arguments for whole configs, followed by single options."""
    arguments = [f"--config={json.dumps(config, ensure_ascii=False)}" for config in configs]
    return arguments + list(map(str, options_of(options)))


def parse_parts(config: Config, arguments: Sequence[str] = ()) -> tuple[Parser, Namespace]:
    """Parse a resolved config's model and data, then its `at_test` options, then `arguments`."""
    parser = Parser()
    parser.add_argument("--config", action="config")
    parser.add_subclass_arguments(Task, "model")
    parser.add_subclass_arguments(Data, "data")
    stored = as_arguments([{"model": config["model"], "data": config["data"]}], config.get("at_test"))
    try:
        return parser, parser.parse_args([*stored, *arguments])
    except UserError as error:
        if config.get("at_test") and not arguments:
            raise UserError(
                f"The at_test options are invalid for this model. Correct them, or pass --at_test '{{}}'. {error}"
            ) from None
        raise


@contextmanager
def opening(config: Mapping[str, object], user_arguments: Sequence[str] = ()) -> Iterator[None]:
    """Parse and build a checkpoint's config within this, so that it imports only the classes that are allowed."""
    import_plugins([json.dumps(config, default=str), *user_arguments])
    with trust.guarded(user_arguments):
        try:
            yield
        except ImportError as error:  # where an argument takes any value, a class is imported only as it is built
            if "is not allowed" not in str(error):
                raise
            raise UserError(Parser().explain(str(error))) from None


def _with_short_names(config: Any) -> Any:
    """Replace each plugin's import path with its name, at any depth."""
    if isinstance(config, list):
        return [_with_short_names(item) for item in config]
    if not isinstance(config, dict):
        return config
    return {
        key: registry.short_name(value) if key == "class_path" else _with_short_names(value)
        for key, value in config.items()
    }
