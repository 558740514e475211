"""Options in the order that they were given, whether on a command line or in Python."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nextword.errors import require

SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12, "p": 10**15}

Settings = Mapping[str, Any] | Sequence[str]
"""{"model.width": 300}, or the same as command-line arguments."""


class Option(NamedTuple):
    flag: str
    value: str | None = None  # a switch has none

    @property
    def name(self) -> str:
        """As in `nextword.load`: model.width for --model.init_args.width."""
        return {"-c": "config", "-h": "help"}.get(self.flag, self.flag.removeprefix("--").replace("init_args.", ""))

    def __str__(self) -> str:
        return self.flag if self.value is None else f"{self.flag}={self.value}"


def options_of(settings: Settings | None) -> list[Option]:
    if isinstance(settings, Mapping):
        return [Option(f"--{name}", _spelt(value)) for name, value in settings.items()]
    options: list[Option] = []
    for word in map(str, settings or ()):
        flag, equals, value = word.partition("=")
        if flag in ("-c", "-h") or (flag.startswith("--") and " " not in flag):
            options.append(Option(flag, value if equals else None))
        elif options and options[-1].value is None:
            options[-1] = Option(options[-1].flag, word)
        else:
            options.append(Option(word))  # the parser will name it
    return options


def _spelt(value: Any) -> str:
    value = f"{value.__module__}.{value.__qualname__}" if isinstance(value, type) else value
    plain = json.loads(json.dumps(value, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x)))
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def amount(name: str, value: Any, limit: int = 10**15) -> int:
    """A count as people write it: 20M, 1.5B, 500k, 2e6 or 20,000."""
    found = re.fullmatch(
        r"(\d{1,3}(?:,\d{3})+|[\d_]{1,20}\.?\d*(?:e\+?\d\d?)?) ?([kmbgtp]?)", str(value).strip().lower()
    )
    count = round(float(re.sub("[,_]", "", "0" + found[1])) * SCALES[found[2]]) if found else 0
    require(0 < count < limit, f"{name} takes a count such as 500k, 20M or 1.5B, not {str(value)[:40]}.")
    return count


def flattened(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A config's settings under the names of their options. A part's own name has its class."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        name = prefix.removesuffix(".") if key in ("class_path", "init_args") else f"{prefix}{key}"
        if isinstance(value, dict) and name != "at_test":
            flat |= flattened(value, f"{name}.")
        elif value is not None:
            flat[name] = value
    return flat
