"""The manual tells the truth: the tutorial runs, the links lead somewhere, and the declared API is there."""

import ast
import inspect
import json
import re
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path

import pytest

from helpers import COMMANDS, ROOT, nextword, shared
from nextword import registry

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.thorough
def test_the_tutorials_commands_run():
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text("utf-8"), re.DOTALL)
    shutil.copy(shared("prose-en") / "alice.txt", "book.txt")
    printed = {}
    for line in "".join(blocks).replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if arguments[0] == "explore":  # which serves until it is stopped, and has tests of its own
            continue
        if program == "nextword":
            printed[arguments[0]] = nextword(*arguments)
            assert printed[arguments[0]], line
        else:
            subprocess.run(line, shell=True, check=True)
    assert json.loads(printed["test"])["perplexity"] < 300
    assert "text alone (one seed)" in printed["compare"]


def test_the_site_builds_with_a_search_and_the_docstrings():
    subprocess.run(
        [sys.executable, "-m", "mkdocs", "build", "-f", ROOT / "mkdocs.yml", "-d", Path("site-of-docs").absolute()],
        check=True,
    )
    assert "Open a checkpoint, or the" in Path("site-of-docs/search/search_index.json").read_text("utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], anchor


def test_the_manual_names_every_command_and_built_in_plugin():
    commands, catalogue = ((ROOT / f"docs/{name}.md").read_text("utf-8") for name in ("commands", "plugins"))
    assert [name for name in COMMANDS if f"`nextword {name}`" not in commands] == []
    own = [name for name, entries in registry.installed().items() if entries[0].module.startswith("nextword_plugins.")]
    assert [name for name in own if f"`{name}`" not in catalogue] == []


def declared():
    """The module and the name of each entry in the public API."""
    paths = re.findall(r"(?m)^::: (\S+)", (ROOT / "docs/api.md").read_text("utf-8"))
    return {tuple(path.rsplit(".", 1)) for path in paths}


def test_the_package_exports_what_is_declared():
    assert {name for module, name in declared() if module == "nextword"} == set(import_module("nextword").__all__)


def test_the_plugins_that_people_copy_use_only_the_declared_api():
    kinds = "architectures", "regularizers", "optimizers", "schedules"
    folders = [ROOT / "examples", *(ROOT / "plugins/nextword_plugins" / kind for kind in kinds)]
    used = set()
    for path in (path for folder in folders for path in folder.rglob("*.py")):
        modules = {}  # those that a file imports whole, by the name that it gives them
        for node in ast.walk(tree := ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {a.asname or a.name: a.name for a in node.names if a.name.partition(".")[0] == "nextword"}
            elif isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "nextword":
                for alias in node.names:
                    if hasattr(import_module(node.module), "__path__") and find_spec(f"{node.module}.{alias.name}"):
                        modules[alias.asname or alias.name] = f"{node.module}.{alias.name}"
                    else:
                        used.add((node.module, alias.name))
        attributes = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute))
        used |= {(modules[owner], node.attr) for node in attributes if (owner := ast.unparse(node.value)) in modules}
    assert ("nextword", "Backbone") in used
    for_devices = {("nextword.sharding", "like"), ("nextword.sharding", "whole"), ("nextword.machine", "has_bfloat16")}
    assert used - declared() == for_devices  # which only sharded weights and native bfloat16 need


def signatures(members=lambda cls: vars(cls).items()):
    """The parameters of all that is public, with = after an optional one. A plugin's are its config keys."""
    found = {f"{module}.{name}": getattr(import_module(module), name) for module, name in declared()}
    own = [name for name, entries in registry.installed().items() if entries[0].module.startswith("nextword_plugins.")]
    for path, value in [*found.items()]:
        if isinstance(value, type) and value.__module__.startswith("nextword"):
            found |= {f"{path}.{name}": getattr(value, name) for name, _ in members(value) if name[0] != "_"}
    found |= {name: registry.load(name) for name in own}

    def spelt(parameter):
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        return stars + parameter.name + "=" * (parameter.default is not parameter.empty)

    def parameters(value):
        ours = str(getattr(value, "__module__", "")).startswith("nextword") and not str(value).startswith("typing")
        plain = inspect.isroutine(value) or (isinstance(value, type) and not issubclass(value, Exception))
        return list(map(spelt, inspect.signature(value).parameters.values())) if ours and plain else []

    return {path: parameters(value) for path, value in sorted(found.items())}


def test_every_released_call_still_binds():
    """To add to the record: `python tests/test_manual.py > tests/api.txt`. No line of it may lose a word."""
    today = signatures(lambda cls: [(name, None) for name in dir(cls)])  # a method may move to a base class
    for name, *released in map(str.split, (ROOT / "tests/api.txt").read_text().splitlines()):
        assert name in today
        named = list(takewhile(lambda parameter: parameter[0] != "*", released))
        kept, added = today[name][: len(named)], today[name][len(named) :]
        assert all(now in (then, then + "=") for then, now in zip(named, kept, strict=True)), name
        assert all(parameter[0] == "*" or parameter[-1] == "=" for parameter in added), name
        assert set(released) - set(named) <= set(added), name


if __name__ == "__main__":
    for name, parameters in signatures().items():
        print(name, *parameters)
