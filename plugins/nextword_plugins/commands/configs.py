"""List the shipped configs, or print one to start your own from."""

from argparse import ArgumentParser
from typing import IO

from nextword.config.configs import shipped
from nextword.errors import require, suggest

USES_TORCH = False


def configs(arguments: list[str], out: IO[str]) -> None:
    """List the shipped configs, or print one."""
    parser = ArgumentParser("nextword configs", description=__doc__)
    parser.add_argument("name", nargs="?", help="the config to print")
    name = parser.parse_args(arguments).name
    paths = shipped()
    if name:
        require(name in paths, f"No shipped config is named {name}.{suggest(name, paths)}")
        out.write(paths[name].read_text(encoding="utf-8"))
        return
    width = max(map(len, paths)) + 2
    for name, path in paths.items():
        summary = path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")
        print(f"{name:{width}}{summary}", file=out)
