"""Reads SyntaxGym's test suites."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from nextword.data.corpus import list_files
from nextword.data.records import suffix
from nextword.data.text import read_lines
from nextword.errors import UserError, require
from nextword.types import Record
from nextword_plugins.probes.formulas import holds

CIRCUITS = {  # of Hu et al. (2020), by how a suite's name begins
    "agreement": "number_",
    "licensing": "npi_|reflexive_",
    "garden-path effects": "mvrr|npz_|nn-nv",
    "gross syntactic state": "subordination",
    "center embedding": "center_embed",
    "long-distance dependencies": "fgd|cleft",
}
Item = dict[str, dict[str, str]]  # the text of each region, by condition and region
T = TypeVar("T")


class Suite(NamedTuple):
    """A test suite: items, and the predictions that each should fulfil, as formulas."""

    name: str
    formulas: list[str]
    region_names: dict[str, str]
    items: dict[str, Item]

    @property
    def circuit(self) -> str:
        """The group of suites that this one belongs to."""
        return next((circuit for circuit, start in CIRCUITS.items() if re.match(start, self.name)), "other")


def read_suites(path: Path, encoding: str | None) -> list[Suite]:
    """Read one suite, or all those in a folder."""
    files = list_files(path, lambda file: suffix(file) == ".json") if path.is_dir() else [path]
    require(files, f"{path} holds no .json file of a suite.")
    suites: dict[str, Suite] = {}
    for file in files:
        stem = file.name.partition(".")[0]
        text = "\n".join(read_lines(file, encoding, "--probe.encoding", plain=False))
        try:
            suite = _suite(json.loads(text), stem)
        except UserError as error:
            raise UserError(f"{file}: {error}.") from None
        except json.JSONDecodeError as error:
            raise UserError(
                f"{file}, line {error.lineno} is not valid JSON, as a suite must be: {error.msg}."
            ) from None
        except (KeyError, TypeError, AttributeError, ValueError, RecursionError) as error:
            fault = f"{error} is missing" if isinstance(error, KeyError) else "a field has the wrong type"
            raise UserError(f"{file} is not a SyntaxGym suite: {fault}.") from None
        name = stem if suite.name in suites else suite.name  # a copy keeps its meta.name
        require(name not in suites, f"{path} has two suites named {name}.")
        suites[name] = suite._replace(name=name)
    return [*suites.values()]


def _suite(record: Record, name: str) -> Suite:
    meta = record.get("meta", {})
    require(meta.get("metric", "sum") == "sum", f"its metric is {meta.get('metric')}, and only sum is supported")
    formulas = [str(entry if isinstance(entry, str) else entry["formula"]) for entry in record["predictions"]]
    items = _keyed("item", [(item["item_number"], _item(item)) for item in record["items"]])
    require(formulas and items, "it needs a prediction and an item")
    for number, item in items.items():
        for index, formula in enumerate(formulas, 1):
            try:
                holds(formula, {condition: dict.fromkeys(regions, 0.0) for condition, regions in item.items()})
            except UserError as error:
                raise UserError(f"in prediction {index}, for item {number}, {error}") from None
    names = {str(number): str(label) for number, label in record.get("region_meta", {}).items()}
    return Suite(str(meta.get("name") or name), formulas, names, items)


def _item(item: Record) -> Item:
    def regions(condition: Record) -> dict[str, str]:
        texts = sorted((int(region["region_number"]), region["content"].strip()) for region in condition["regions"])
        return _keyed(f"in item {item['item_number']}, region", texts)

    conditions = [(condition["condition_name"], regions(condition)) for condition in item["conditions"]]
    return _keyed(f"in item {item['item_number']}, condition", conditions)


def _keyed(what: str, pairs: Sequence[tuple[object, T]]) -> dict[str, T]:
    """Return the pairs as a dictionary, and refuse a key that repeats. `what` names a key in the message."""
    values: dict[str, T] = {}
    for key, value in pairs:
        require(str(key) not in values, f"{what} {key} is given twice")
        values[str(key)] = value
    return values
