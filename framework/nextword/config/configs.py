"""Config files: the shipped ones by name, and the user's own."""

import json
import re
from itertools import accumulate
from pathlib import Path
from typing import Any

import yaml

from nextword.data.text import open_text
from nextword.errors import UserError, require, suggest

LARGEST = 100_000  # characters


def shipped() -> dict[str, Path]:
    """Return the shipped configs by name: the starters, and then the published recipes, named CORPUS/MODEL."""
    folder = shipped_folder()
    named = {path.relative_to(folder).with_suffix("").as_posix(): path for path in folder.rglob("*.yaml")}
    names = sorted(named, key=lambda name: ("/" in name, name))
    return {name: named[name] for name in names if not name.startswith("studies/")}


def shipped_folder() -> Path:
    """A wheel has the configs inside this package, and a checkout has them at its root."""
    package = Path(__file__).parent
    return package / "shipped" if (package / "shipped").is_dir() else package.parents[2] / "configs"


def read(name: str, folder: Path = Path(), seen: tuple[Path, ...] = ()) -> list[dict[str, Any]]:
    """A config by path or shipped name, after those that it `extends`. Later ones win."""
    path = folder / Path(name).expanduser()
    if not path.is_file():
        known = shipped()
        require(
            name in known,
            f"{name} is neither a file nor a shipped config.{suggest(name, known)} `nextword configs` lists them.",
        )
        path = known[name]
    require(path.resolve() not in seen, f"{path} extends itself.")
    config = parse(path)
    require(isinstance(config, dict), f"{path} holds no settings. `nextword configs lstm` prints an example.")
    base = config.pop("extends", None)
    return [*(read(str(base), path.parent, (*seen, path.resolve())) if base else []), config]


def parse(path: Path) -> Any:
    with open_text(path, option="") as file:
        text = file.read(LARGEST + 1)
    require(len(text) <= LARGEST, f"{path} has over {LARGEST:,} characters, which no config needs.")
    # Editors indent with tabs, and web pages with no-break spaces. YAML takes neither.
    if (tab := re.search(r"(?m)^ *\t+ *[^\s#]", text)) and re.search(r"(?m)^\t* +\t*[^\s#]", text):
        number = text.count("\n", 0, tab.start()) + 1
        raise UserError(
            f"{path}, line {number} is indented with a tab, among lines with spaces. Use spaces throughout."
        )
    text = re.sub(r"(?m)(^|(?<=[-:,]))[ \t\xa0]+|(?<![ \t\xa0])[ \t\xa0]++(?=$|#)", lambda gap: _spaces(gap[0]), text)
    try:
        config = yaml.load(text, _Loader)
        # A few aliases can stand for gigabytes, so the config is spelt out piece by piece.
        for size in accumulate(map(len, json.JSONEncoder().iterencode(config))):
            require(size <= LARGEST, f"{path} has over {LARGEST:,} characters once its aliases are spelt out.")
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        line = f", line {mark.line + 1}" if mark else ""
        raise UserError(f"{path}{line} is not valid YAML: {problem or str(error).splitlines()[0]}.") from None
    except UserError:
        raise
    except (RecursionError, TypeError, ValueError):
        raise UserError(f"{path} must hold plain text, numbers, lists and mappings, not too deeply nested.") from None
    return config


def _spaces(gap: str) -> str:
    return gap.replace("\xa0", " ").replace("\t", "  ")


class _Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number and dates as text, and refuses a repeated key, which would hide the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Quotes the text "1e-3", which would be read back as a number."""


def dump(config: Any) -> str:
    return yaml.dump(config, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10_000)  # a path keeps its line


for _each in _Loader, _Dumper:
    _each.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), [*"-+0123456789"]
    )
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)
