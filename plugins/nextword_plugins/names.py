"""Takes the folders out of paths, since a comparison's page and charts are meant to be shared."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nextword.errors import require

# The folders of a path that begins with /, ~/ or a drive, where it is not in the middle of a word or of a URL.
FOLDERS = re.compile(r"""(?<![^\s'"(=:\[])(?:~|[A-Za-z]:)?[/\\](?:[^\s/\\'"]+[/\\])+(?=\S)|(?<!\w)~[/\\]""")


def names_only(value: Any) -> Any:
    """Return plain data with each absolute path in its strings cut down to its last name."""
    if isinstance(value, str):
        home = Path.home()
        if home.name:  # its own name may have a space in it
            value = re.sub(rf"(?<!\w){re.escape(str(home))}(?!\w)", "~", value)
        return FOLDERS.sub("", value)
    if isinstance(value, list | tuple):
        return type(value)(map(names_only, value))
    if isinstance(value, dict):
        return dict(zip(_numbered(names_only(list(value))), map(names_only, value.values()), strict=True))
    return value


def tell_apart(names: Sequence[str], folders: Sequence[Path]) -> list[str]:
    """Put as few of their folders' parents before the runs' names as it takes to make these differ."""
    home = Path.home()
    distinct = len(set(zip(names, (folder.resolve() for folder in folders), strict=True)))
    names = list(names)
    parents = [folder.resolve().parent for folder in folders]
    while len(set(names)) < distinct and any(parent.name and parent != home for parent in parents):
        for index, parent in enumerate(parents):
            if parent.name and parent != home:
                names[index] = f"{parent.name}/{names[index]}"
                parents[index] = parent.parent
    return _numbered(names)


def model_titles(models: Sequence[str | Path]) -> dict[str, str]:
    """Return a short name for each run, checkpoint or hf:NAME, which tells it from the others."""
    names = [*map(str, models)]
    require(len(set(names)) == len(names), "Name each model once.")
    paths = [Path(re.sub(r"^\w\w+:", "", name)).expanduser() for name in names]
    folders = [path.parent if path.name == "best.ckpt" else path for path in paths]
    return dict(zip(names, tell_apart([folder.resolve().name for folder in folders], folders), strict=True))


def _numbered(names: list[str]) -> list[str]:
    """Number the repeats of each name."""
    repeats = [names[:index].count(name) for index, name in enumerate(names)]
    return [f"{name} ({count + 1})" if count else name for name, count in zip(names, repeats, strict=True)]
