"""How the parser reads an option's value. A path or a text must come through as it was typed."""

import logging
from contextvars import ContextVar
from typing import TypeVar

import yaml
from jsonargparse import get_loader, set_dumper, set_loader

from nextword.config.configs import dump

T = TypeVar("T")

MODE = "nextword"
# The value that was loaded last, with the text that it came from.
_latest: ContextVar[tuple[object, str]] = ContextVar("latest", default=(None, ""))


def _load(text: str) -> object:
    value = get_loader("yaml")(text)
    is_explicit = text.lstrip().startswith(("[", "{")) or text.endswith("\n")  # text from a file ends in a newline
    if value is None or (isinstance(value, list) and not is_explicit):
        return text  # YAML would misread text such as "#1.txt", "~" and "- no"
    _latest.set((value, text))
    return value


def as_typed(value: T) -> T | str:
    """Return the original text of a list or mapping that an outer parser has just loaded, or else the value.

    The outer parser passes the value, or its `str`, to the parser of a class. Only that one knows the option's
    type, and so whether "Note: it rains" is a mapping or a sentence.
    """
    parsed, text = _latest.get()
    if isinstance(parsed, list | dict) and value in (parsed, str(parsed)):
        return text
    return value


set_loader(MODE, _load, (yaml.YAMLError, UnicodeError))  # a file name need not be UTF-8
set_dumper(MODE, dump)

# jsonargparse builds a debug record for each allowed import path and each parsed class, and then discards it.
logging.getLogger("jsonargparse_null_logger").disabled = True
