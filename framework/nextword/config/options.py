"""Options in the order that they were given, whether on a command line or in Python."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from nextword.errors import require
from nextword.types import Config

SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12, "p": 10**15}


class Option(NamedTuple):
    """A flag with its value, such as --model.width=300."""

    flag: str
    value: str | None = None  # a switch has none

    @property
    def name(self) -> str:
        """The name in the form that `nextword.load` takes: model.width for --model.init_args.width."""
        return {"-c": "config", "-h": "help"}.get(self.flag, self.flag.removeprefix("--").replace("init_args.", ""))

    def __str__(self) -> str:
        return self.flag if self.value is None else f"{self.flag}={self.value}"


Settings = Mapping[str, object] | Sequence[str | Option]
"""A mapping such as {"model.width": 300}, or the equivalent command-line arguments."""


def options_of(settings: Settings | None) -> list[Option]:
    """Convert a mapping or command-line arguments to options, pairing each flag with its value."""
    if isinstance(settings, Mapping):
        return [Option(f"--{name}", _as_text(value)) for name, value in settings.items()]
    options: list[Option] = []
    for word in map(str, settings or ()):
        flag, equals, value = word.partition("=")
        if flag in ("-c", "-h") or (flag.startswith("--") and " " not in flag):
            options.append(Option(flag, value if equals else None))
        elif options and options[-1].value is None:
            options[-1] = Option(options[-1].flag, word)
        else:
            options.append(Option(word))  # the parser reports it as unrecognized
    return options


def _as_text(value: object) -> str:
    """Write a Python value as it would be typed on the command line."""
    if isinstance(value, type):
        return f"{value.__module__}.{value.__qualname__}"
    text = json.dumps(value, default=_as_plain_data, ensure_ascii=False)
    return json.loads(text) if text.startswith('"') else text  # a string loses its quotes


def _as_plain_data(value: object) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def amount(name: str, value: object, limit: int = 10**15) -> int:
    """Parse a count as people write it: 20M, 1.5B, 500k, 2e6 or 20,000."""
    pattern = r"(\d{1,3}(?:,\d{3})+|[\d_]{1,20}\.?\d*(?:e\+?\d\d?)?) ?([kmbgtp]?)"
    count = 0
    if match := re.fullmatch(pattern, str(value).strip().lower()):
        number = float("0" + re.sub("[,_]", "", match[1]))
        count = round(number * SCALES[match[2]])
    require(0 < count < limit, f"{name} takes a count such as 500k, 20M or 1.5B, not {str(value)[:40]}.")
    return count


def flattened(config: Mapping[str, object], prefix: str = "") -> Config:
    """Return a config's settings by dotted option name. The name of a component maps to its class."""
    flat: Config = {}
    for key, value in config.items():
        name = prefix.removesuffix(".") if key in ("class_path", "init_args") else f"{prefix}{key}"
        if isinstance(value, dict) and name != "at_test":
            flat |= flattened(value, f"{name}.")
        elif value is not None:
            flat[name] = value
    return flat


def without(config: Config, names: Collection[str]) -> Config:
    """Return a copy of a mapping without these keys."""
    return {name: value for name, value in config.items() if name not in names}
