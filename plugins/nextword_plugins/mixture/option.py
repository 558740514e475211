"""`fit --data.mixture`, which is short for `--data Mixture --data.mixture`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from nextword.config.options import Option, options_of
from nextword.data.standard import CORPORA
from nextword.errors import require


def mixture(options: Sequence[Option]) -> list[Option]:
    """Several corpora, each with its share, as in "{books: 0.7, talk: 0.3}". It returns the options in full."""
    require(all(option.name != "data.path" for option in options), "Give either --data.path or --data.mixture.")
    shares = None
    value = [option.value for option in options if option.name == "data.mixture"][-1]
    with suppress(yaml.YAMLError):
        shares = yaml.load(value or "", yaml.BaseLoader)  # so that a folder named 2024 or no keeps its name
    example = '"{books: 0.7, talk: 0.3}"'
    require(
        isinstance(shares, dict) and shares and all(shares.values()),
        f"--data.mixture takes corpora with shares, and a space after each colon, as in {example}.",
    )
    assert shares
    settings = {"data": "Mixture", "data.path": None, "data.context": "stream"}
    in_full = {_located(name): _number(share) for name, share in shares.items()}
    require(len(in_full) == len(shares), "--data.mixture names one corpus twice.")
    others = [option for option in options if option.name != "data.mixture"]
    return [*options_of(settings), *others, *options_of({"data.mixture": in_full})]


def _located(name: str) -> str:
    """Return a path in full, so that `test` works from any folder. Another name may be a standard corpus's."""
    path = Path(name).expanduser()
    require(path.exists() or name in CORPORA, f"{name} in --data.mixture does not exist.")
    return str(path.absolute()) if path.exists() else name


def _number(share: object) -> object:
    with suppress(TypeError, ValueError):
        return float(share)  # type: ignore[arg-type]
    return share
