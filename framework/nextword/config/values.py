"""How the parser reads an option's value. A path or a text must come through as it was typed."""

import logging
from contextvars import ContextVar
from typing import Any

import yaml
from jsonargparse import get_loader, set_dumper, set_loader

from nextword.config.configs import dump

MODE = "nextword"
_latest: ContextVar[tuple[Any, str]] = ContextVar("latest", default=(None, ""))


def _load(text: str) -> Any:
    value = get_loader("yaml")(text)
    spelt_out = text.lstrip().startswith(("[", "{")) or text.endswith("\n")  # the latter comes from a file
    if value is None or (isinstance(value, list) and not spelt_out):  # as YAML reads "#1.txt", "~" and "- no"
        return text
    _latest.set((value, text))
    return value


def as_typed(value: Any) -> Any:
    """The text of a value that an outer parser has just parsed, and hands to a part as it is or printed.

    Only the part knows the option's type, and so whether "Note: it rains" is a mapping or a sentence.
    """
    parsed, text = _latest.get()
    if isinstance(parsed, list | dict) and value in (parsed, str(parsed)):
        return text
    return value


set_loader(MODE, _load, (yaml.YAMLError, UnicodeError))  # a file name need not be UTF-8
set_dumper(MODE, dump)

# jsonargparse builds a debug record for each allowed import path and each parsed class, and then discards it.
logging.getLogger("jsonargparse_null_logger").disabled = True
