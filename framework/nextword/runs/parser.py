"""Turns configs and arguments into objects, through jsonargparse, importing only the plugins they name."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from lightning.pytorch.cli import LightningArgumentParser

import nextword.language_model  # noqa: F401  (so that the name LanguageModel resolves)
from nextword import registry
from nextword.errors import UserError, suggest


class Parser(LightningArgumentParser):
    """Lightning's parser, with errors of a line or two."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, allow_abbrev=False, **kwargs)

    def parse_args(self, args: Any = None, *rest: Any, **kwargs: Any) -> Any:
        import_plugins(args or [])
        return super().parse_args(args, *rest, **kwargs)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if isinstance(ex, UserError):
            raise ex
        raise UserError(self._explain(message))

    def _explain(self, message: str) -> str:
        if unknown := re.search(r"Expected a dot import path string: (\w+)", message):
            return _unknown_class(unknown[1])
        if flag := re.search(r"[Uu]nrecognized arguments: (--[\w.]+)", message):
            known = [option for action in self._actions for option in action.option_strings]
            return f"There is no option {flag[1]}.{suggest(flag[1], known)} See --help."
        # A value that fits none of its types gets a reason for each, nested. Keep the telling ones.
        noise = (
            r"NoneType|Does not validate against|Subtypes:|Given value type|^Errors:|Problem with given class"
        )
        lines = [line.strip(" -") for line in message.splitlines()]
        return " ".join(dict.fromkeys(line for line in lines if line and not re.search(noise, line)))[:400]


def _unknown_class(name: str) -> str:
    import torch

    from nextword import schedules

    if name in registry.installed():
        registry.load(name)  # raises if the plugin is broken
        return f"{name} is another kind of plugin than this option takes. `nextword plugins` lists the kinds."
    classes = [
        key
        for module in (torch.optim, schedules)
        for key, cls in vars(module).items()
        if isinstance(cls, type)
    ]
    hint = suggest(name, [*registry.installed(), *classes])
    return f"No plugin or class named {name} is installed.{hint} `nextword plugins` lists the plugins."


def import_plugins(args: Sequence[str]) -> None:
    """jsonargparse finds a bare class name among imported classes, so import each plugin that is mentioned."""
    words = set(re.findall(r"\w+", " ".join(args)))
    for name in registry.installed():
        if name in words or "help" in words or "-h" in args:
            with suppress(UserError):  # a broken plugin is reported if it is really asked for
                registry.load(name)


def as_arguments(
    configs: Sequence[Mapping[str, Any]] = (), options: Mapping[str, Any] | None = None
) -> list[str]:
    """Command-line arguments for whole configs, followed by single options."""
    arguments = [f"--config={json.dumps(config, ensure_ascii=False)}" for config in configs]
    for name, value in (options or {}).items():
        arguments.append(f"--{name}={value if isinstance(value, str) else json.dumps(value, default=str)}")
    return arguments


def with_short_names(config: Any) -> Any:
    """A resolved config, with plugins under their names and not their import paths."""
    if isinstance(config, dict):
        return {
            k: registry.short_name(v) if k == "class_path" else with_short_names(v) for k, v in config.items()
        }
    return [with_short_names(item) for item in config] if isinstance(config, list) else config
