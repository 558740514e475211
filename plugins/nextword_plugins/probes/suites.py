"""Reads SyntaxGym's test suites."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from nextword.data.corpus import list_files
from nextword.data.records import suffix
from nextword.data.text import read_lines
from nextword.errors import UserError, require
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


class Suite(NamedTuple):
    name: str
    formulas: list[str]
    region_names: dict[str, str]
    items: dict[str, Item]

    @property
    def circuit(self) -> str:
        return next((circuit for circuit, start in CIRCUITS.items() if re.match(start, self.name)), "other")


def read_suites(path: Path, encoding: str | None) -> list[Suite]:
    files = list_files(path, lambda file: suffix(file) == ".json") if path.is_dir() else [path]
    require(files, f"{path} holds no .json file of a suite.")
    suites: dict[str, Suite] = {}
    for file in files:
        text = "\n".join(read_lines(file, encoding, "--probe.encoding"))
        try:
            suite = _suite(json.loads(text), file.name.partition(".")[0])
        except UserError as error:
            raise UserError(f"{file}: {error}.") from None
        except json.JSONDecodeError as error:
            raise UserError(
                f"{file}, line {error.lineno} is not valid JSON, as a suite must be: {error.msg}."
            ) from None
        except (KeyError, TypeError, AttributeError, ValueError, RecursionError) as error:
            fault = f"{error} is missing" if isinstance(error, KeyError) else "its parts are of other kinds"
            raise UserError(f"{file} is no SyntaxGym suite: {fault}.") from None
        name = file.name.partition(".")[0] if suite.name in suites else suite.name  # a copy keeps its meta.name
        require(name not in suites, f"{path} has two suites named {name}.")
        suites[name] = suite._replace(name=name)
    return [*suites.values()]


def _suite(record: Any, name: str) -> Suite:
    meta = record.get("meta", {})
    require(meta.get("metric", "sum") == "sum", f"a region's words are summed, and its metric is {meta.get('metric')}")
    formulas = [str(each if isinstance(each, str) else each["formula"]) for each in record["predictions"]]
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


def _item(item: Any) -> Item:
    def regions(condition: Any) -> dict[str, str]:
        texts = sorted((int(region["region_number"]), region["content"].strip()) for region in condition["regions"])
        return _keyed(f"in item {item['item_number']}, region", texts)

    conditions = [(condition["condition_name"], regions(condition)) for condition in item["conditions"]]
    return _keyed(f"in item {item['item_number']}, condition", conditions)


def _keyed(what: str, pairs: list[tuple[Any, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        require(str(key) not in found, f"{what} {key} is given twice")
        found[str(key)] = value
    return found
