"""What a study's file asks for."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nextword.config import configs
from nextword.config.options import amount
from nextword.errors import UserError, require, suggest

PER_ARM = ("match", "tune", "seeds", "probes")  # an arm may have its own
KEYS = ("base", "arms", "axis", *PER_ARM)
MATCH = ("parameters", "by", "embeddings", "flops")
OURS = ("run_dir", "seed_everything", "output")  # settings that the study makes itself
ARM, DATA = "arm:", "$DATA"  # in a value: another arm's run of the same seed, and the folder of --data
MOST_RUNS = 10_000
Settings = dict[str, Any]


@dataclass
class Arm:
    """One row of the table. On an axis, each arm of the file makes one for each value."""

    name: str
    line: str  # the name in the file
    point: Any  # on the axis, or None
    configs: list[str]
    base: Settings
    own: Settings
    source: str | None  # for an arm that does not train: another arm, a run, or a model to import
    match: Settings
    tune: dict[str, list[Any]]
    seeds: list[int]
    probes: dict[str, Settings]  # the options of `nextword probe`, by the name of the findings

    def grid(self) -> list[Settings]:
        return [dict(zip(self.tune, values, strict=True)) for values in itertools.product(*self.tune.values())]


@dataclass
class Design:
    name: str
    axis: str | None
    arms: list[Arm]

    def beside(self, arm: Arm, line: str) -> Arm:
        """The arm of that name at the same point of the axis."""
        found = [other for other in self.arms if (other.line, other.point) == (line, arm.point)]
        require(found, f"There is no arm named {line}.{suggest(line, [other.line for other in self.arms])}")
        return found[0]


def shipped() -> dict[str, Path]:
    folder = configs.shipped_folder() / "studies"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def read(name: str, data: Path | None = None, settings: Settings | None = None, **replaced: Any) -> Design:
    """A file, or a shipped study. `settings` are added to its base, and `replaced` takes the place of its keys."""
    path = Path(name).expanduser()
    if not path.is_file():
        hint = f"{suggest(name, shipped())} `nextword study` lists them."
        require(name in shipped(), f"{name} is neither a file nor a shipped study.{hint}")
        path = shipped()[name]
    file = _mapping(configs.parse(path), str(path), KEYS) | replaced
    file = _in_folder(file | {"base": _mapping(file.get("base"), "base") | (settings or {})}, data)
    base, axis = file["base"], _grid(file.get("axis"), "axis")
    require(len(axis) < 2, f"A study has one axis, not {' and '.join(axis)}.")
    lines = _mapping(file.get("arms"), "arms")
    require(lines, f"{path} has no arms. Give each a name and its settings, as in arms: {{lstm: {{config: lstm}}}}.")
    arms: list[Arm] = []
    runs = 0
    for point in next(iter(axis.values()), [None]):
        for line, given in lines.items():
            try:
                arms.append(_arm(line, _mapping(given, "it"), base, file, dict.fromkeys(axis, point), path.parent))
            except UserError as error:
                raise UserError(f"Arm {line}: {error}") from None
            runs += _size(arms[-1].tune) + max(0, len(arms[-1].seeds) - 1)
            require(runs <= MOST_RUNS, f"A study may have {MOST_RUNS:,} runs. Make its grid smaller.")
    return Design(path.stem, next(iter(axis), None), arms)


def _arm(line: str, own: Settings, base: Settings, file: Settings, place: Settings, folder: Path) -> Arm:
    require(line.strip() and len(line) <= 100, "its name must have from 1 to 100 characters.")
    base, own, source = dict(base), dict(own), own.get("ckpt_path")
    require("ckpt_path" not in base, "ckpt_path belongs in an arm, and not in base.")
    inherited = {key: file.get(key) for key in (("probes",) if source else PER_ARM)}
    plan = inherited | {key: own.pop(key) for key in PER_ARM if key in own}
    if source and source in file["arms"]:  # the weights are the other arm's, and so are the probes' findings
        plan["probes"] = None
    match = _mapping(plan.get("match"), "match", MATCH)
    for key, point in place.items():
        if not source:
            (match if key in ("parameters", "flops") else own)[key] = point
    for key in match.keys() & {"parameters", "flops"}:
        match[key] = amount(f"match.{key}", match[key], 10**24)
    require(isinstance(match.get("embeddings", True), bool), "match.embeddings is true or false.")
    require(all(each.get("config", True) for each in (base, own)), "config is empty. Give it a name or a file.")
    names = [str(name) for each in (base, own) for name in _listed(each.pop("config", None))]
    require(not (source and "config" in file["arms"][line]), "it has a ckpt_path, so it takes no config.")
    own.pop("ckpt_path", None)
    tune, seeds = _grid(plan.get("tune"), "tune"), _listed(plan.get("seeds"))
    for key in OURS:
        require(key not in base | own | tune, f"the study sets {key} itself." + " Use seeds." * ("seed" in key))
    for key in tune:
        require(key not in own, f"its {key} would be lost to tuning. Give it `tune: null`, or a grid of its own.")
    listed = isinstance(plan.get("seeds"), list) or seeds in ([], [1])
    require(listed, f"seeds is a list, such as [1, 2, 3], and not {plan.get('seeds')}.")
    whole = all(type(seed) is int and 0 <= seed < 2**32 for seed in seeds)
    require(whole and len(set(seeds)) == len(seeds), f"seeds is a list of different whole numbers, not {seeds}.")
    point = next(iter(place.values()), None)
    return Arm(
        line + "".join(f"@{value}" for value in place.values()),
        line,
        point,
        [str((folder / name).absolute()) if (folder / name).is_file() else name for name in names],
        base,
        own,
        source and str(source),
        match,
        tune,
        seeds or ([] if source else [1]),
        dict(_probes(plan.get("probes"))),
    )


def _probes(given: Any) -> Iterator[tuple[str, Settings]]:
    seen = set()
    for each in _listed(given):
        options = {"probe": each} if isinstance(each, str) else _mapping(each, "a probe")
        require(
            isinstance(options.get("probe"), str), "a probe is a name, or as in {probe: Parsing, probe.path: FILE}."
        )
        name = str(options.pop("name", options["probe"].rpartition(".")[2]))
        require(re.fullmatch(r"\w[\w-]*", name) and name not in seen, f"give the probe {name} a `name` of its own.")
        seen.add(name)
        yield name, {"probe": options["probe"]} | options


def _mapping(value: Any, what: str, keys: tuple[str, ...] = ()) -> Settings:
    require(isinstance(value, Mapping | None), f"{what} must be a mapping of names to values, not {str(value)[:60]}.")
    found = {str(key).removeprefix("--").replace("init_args.", ""): item for key, item in (value or {}).items()}
    for key in found if keys else ():
        require(key in keys, f"{what} has no key {key}.{suggest(key, keys)} Its keys are {', '.join(keys)}.")
    return found


def _grid(value: Any, what: str) -> dict[str, list[Any]]:
    grid = _mapping(value, what)
    for key, values in grid.items():
        different = isinstance(values, list) and 0 < len(values) == len({*map(repr, values)})
        require(different, f"{what} needs a list of different values for {key}, not {str(values)[:60]}.")
    return grid


def _size(grid: dict[str, list[Any]]) -> int:
    return math.prod(map(len, grid.values()))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def substituted(value: Any, change: Callable[[str], Any]) -> Any:
    """With each text in it changed."""
    if isinstance(value, dict):
        return {key: substituted(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [substituted(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _in_folder(file: Settings, data: Path | None) -> Settings:
    def located(text: str) -> str:
        require(data or not text.startswith(DATA), f"This study reads {text}. Give --data the folder that holds it.")
        return str(data) + text.removeprefix(DATA) if text.startswith(DATA) else text

    return substituted(file, located)
