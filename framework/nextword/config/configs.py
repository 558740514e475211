"""Config files: the shipped ones by name, and the user's own."""

import json
import re
from collections.abc import Hashable
from itertools import accumulate
from pathlib import Path
from typing import Any

import yaml

from nextword.data.text import open_text
from nextword.errors import UserError, require, suggest
from nextword.types import Config

MAX_CHARACTERS = 100_000


def shipped() -> dict[str, Path]:
    """Return the shipped configs by name: the starters, and then the published recipes, paths CORPUS/MODEL."""
    folder = shipped_folder()
    paths = {path.relative_to(folder).with_suffix("").as_posix(): path for path in folder.rglob("*.yaml")}
    names = sorted(paths, key=lambda name: ("/" in name, name))
    return {name: paths[name] for name in names if not name.startswith("studies/")}


def shipped_folder() -> Path:
    """Return the folder of the shipped configs: inside this package in a wheel, or at the root of a checkout."""
    package = Path(__file__).parent
    return package / "shipped" if (package / "shipped").is_dir() else package.parents[2] / "configs"


def read(name: str) -> list[Config]:
    """Read a config by path or shipped name. Return the configs that it `extends` first, since later ones win."""
    return list(read_files(name).values())


def read_files(name: str, folder: Path = Path(), seen: tuple[Path, ...] = ()) -> dict[Path, Config]:
    """Like `read`, with the file that each config comes from."""
    path = folder / Path(name).expanduser()
    if not path.is_file():
        paths = shipped()
        require(
            name in paths,
            f"{name} is neither a file nor a shipped config.{suggest(name, paths)} `nextword configs` lists them.",
        )
        path = paths[name]
    require(path.resolve() not in seen, f"{path} extends itself.")
    config = parse(path)
    require(isinstance(config, dict), f"{path} holds no settings. `nextword configs lstm` prints an example.")
    base = config.pop("extends", None)
    bases = read_files(str(base), path.parent, (*seen, path.resolve())) if base else {}
    return bases | {path.resolve(): config}


def parse(path: Path) -> Any:
    """Read a YAML file that holds plain data, and refuse any other with a message that names the file."""
    with open_text(path, option="") as file:
        text = file.read(MAX_CHARACTERS + 1)
    require(len(text) <= MAX_CHARACTERS, f"{path} has over {MAX_CHARACTERS:,} characters, which no config needs.")
    try:
        config = yaml.load(_with_plain_spaces(text, path), _Loader)
        # A few aliases can expand to gigabytes, so the size is added up piece by piece.
        for size in accumulate(map(len, json.JSONEncoder().iterencode(config))):
            require(
                size <= MAX_CHARACTERS, f"{path} has over {MAX_CHARACTERS:,} characters once its aliases are expanded."
            )
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise UserError(f"{path}{line} is not valid YAML: {problem}.") from None
    except UserError:
        raise
    except (RecursionError, TypeError, ValueError):
        raise UserError(f"{path} must hold plain text, numbers, lists and mappings, not too deeply nested.") from None
    return config


def _with_plain_spaces(text: str, path: Path) -> str:
    """Replace the tabs that editors indent with and the no-break spaces of web pages. YAML accepts neither."""
    tab_indent = re.search(r"(?m)^ *\t+ *[^\s#]", text)
    space_indent = re.search(r"(?m)^\t* +\t*[^\s#]", text)
    if tab_indent and space_indent:
        line = text.count("\n", 0, tab_indent.start()) + 1
        raise UserError(f"{path}, line {line} is indented with a tab, among lines with spaces. Use spaces throughout.")
    # White space that starts a line or follows one of "-:,", and white space before a comment or the line's end.
    gaps = r"(?m)(^|(?<=[-:,]))[ \t\xa0]+|(?<![ \t\xa0])[ \t\xa0]++(?=$|#)"
    return re.sub(gaps, lambda gap: gap[0].replace("\xa0", " ").replace("\t", "  "), text)


class _Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number and dates as text, and refuses a repeated key, which would hide the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, object]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Quotes the text "1e-3", which would be read back as a number."""


def dump(config: object) -> str:
    return yaml.dump(config, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10_000)  # never wrap a path


for _yaml_class in _Loader, _Dumper:
    _yaml_class.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), [*"-+0123456789"]
    )
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)
