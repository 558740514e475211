"""pyproject.toml names what the code imports, so that nothing rests on what another package happens to bring."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from helpers import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = [each for name, extra in PROJECT["optional-dependencies"].items() if name != "dev" for each in extra]
DECLARED = {canonicalize_name(each.name): each.specifier for each in map(Requirement, PROJECT["dependencies"] + EXTRAS)}


def imported(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_imported_package_is_declared():
    files = [*ROOT.glob("framework/**/*.py"), *ROOT.glob("plugins/**/*.py")]
    packages = {name for path in files for name in imported(path)}
    packages -= {"nextword", "nextword_plugins", *sys.stdlib_module_names}
    assert "torch" in packages
    homes = packages_distributions()
    assert {name for name in packages if not DECLARED.keys() & map(canonicalize_name, homes.get(name, []))} == set()


def test_no_pyarrow_is_allowed_that_was_built_for_numpy_1():
    assert "15.0.2" not in DECLARED["pyarrow"]
