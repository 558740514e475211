"""Keeps the folders of the user's machine out of what is shared: /home/ann/book.txt is written as .../book.txt."""

import re
from collections.abc import Callable
from typing import Any

HIDDEN = "..."  # stands for the folders
# An absolute path up to its last name. It may follow an importer's name, as in hf:/home/ann/model.
FOLDERS = re.compile(r"^(\w\w+:)?(/[^/]|[A-Za-z]:[/\\]|\\\\).*[/\\](?=[^/\\])")


def names_only(value: Any) -> Any:
    """Return nested lists and mappings with each absolute path cut down to its name."""
    return map_texts(value, lambda text: FOLDERS.sub(rf"\1{HIDDEN}/", text))


def in_folder(value: Any, folder: object) -> Any:
    """Undo `names_only` for paths that all lie in one folder."""
    return map_texts(value, lambda text: text.replace(HIDDEN, str(folder), 1) if text.startswith(HIDDEN) else text)


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Return nested lists and mappings with `change` applied to each string, keys included."""
    if type(value) is dict:
        return {map_texts(key, change): map_texts(item, change) for key, item in value.items()}
    if type(value) is list:
        return [map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def with_folders(value: Any, original: Any) -> Any:
    """Undo `names_only`, wherever `original` has a path of the same name in the same place."""
    if isinstance(value, dict) and isinstance(original, dict):
        keys = {names_only(key): key for key in original}
        return {keys.get(key, key): with_folders(item, original.get(keys.get(key))) for key, item in value.items()}
    if isinstance(value, list) and isinstance(original, list) and len(value) == len(original):
        return list(map(with_folders, value, original))
    return original if isinstance(value, str) and value == names_only(original) else value
