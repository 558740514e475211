"""Reads and checks a study's file. It imports no torch."""

import itertools
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nextword.config import configs
from nextword.config.options import Option, amount, without
from nextword.errors import UserError, require, suggest
from nextword.privacy import names_only
from nextword.types import Config

ARM_KEYS = ("match", "tune", "seeds", "probes", "extend", "against")  # an arm may override these keys of the study
FILE_KEYS = ("base", "arms", "axis", "paired", "columns", *ARM_KEYS)
MATCH_KEYS = ("parameters", "by", "embeddings", "flops")
RESERVED = ("run_dir", "seed_everything", "output")  # the study sets these itself
ARM_PREFIX = "arm:"  # begins a value that stands for another arm's run of the same seed
DATA_PREFIX = "$DATA"  # begins a path in the folder that --data names
EARLIER = "'"  # ends the name of an appending option, and of its settings, once another of that name follows
EXTEND = 2  # the most values that are added at each end of a grid, unless the file says otherwise
MAX_EXTEND = 20
MAX_RUNS = 10_000
MAX_AMOUNT = 10**24  # of parameters, tokens or FLOPs


@dataclass
class Arm:
    """One row of the table. With an axis, each arm of the file makes one of these for each value."""

    name: str  # such as lstm@1M
    name_in_file: str  # such as lstm
    axis_value: object  # such as 1M, or None
    configs: list[str]
    base: Config  # the settings of all arms
    settings: Config  # those of this arm alone
    source: str | None  # for an arm that does not train: another arm, a run, or a model to import
    match: Config
    tune: Config  # the values to try, by setting
    seeds: list[int]
    probes: dict[str, Config]  # the options of `nextword probe`, by the name of the findings
    extend: int = EXTEND
    against: str | None = None  # the arm that it is compared with, if that is not the first


@dataclass
class Design:
    """What a study's file asks for."""

    name: str
    axis: str | None
    arms: list[Arm]
    paired: bool = False  # whether intervals pair the arms' runs by their seeds
    columns: Sequence[str] = ()  # of the table, after those that it always has

    def peers(self, arm: Arm) -> dict[str, Arm]:
        """Return the arms at the same value of the axis, this one included, by their names in the file."""
        return {other.name_in_file: other for other in self.arms if other.axis_value == arm.axis_value}


def shipped() -> dict[str, Path]:
    """Return the file of each shipped study, by name."""
    return {path.stem: path for path in sorted(configs.shipped_folder().glob("studies/*.yaml"))}


def override(first: Config, second: Config) -> Config:
    """Join two sets of settings as a command line does: in their order, and with what each appends to a list."""
    lists = tuple(name.removesuffix("+") + end for name in second if name.endswith("+") for end in "+.")
    marks = EARLIER * (1 + max((name.count(EARLIER) for name in second), default=0))  # more than any in `second`
    earlier = {name + marks if name.startswith(lists) else name: value for name, value in first.items()}
    return without(earlier, second) | second


def settings_of(options: Sequence[Option]) -> Config:
    """Return the settings of a command line, on which --config and an appending option may be repeated."""
    settings: Config = {}
    for option in options:
        value = [*settings.get("config", []), option.value] if option.name == "config" else option.value
        settings = override(settings, {option.name: value})
    return settings


def read(name: str, data: Path | None = None, settings: Config | None = None, seeds: list[int] | None = None) -> Design:
    """Read a file or a shipped study. `data` stands for $DATA, `settings` join its base, and `seeds` replace its."""

    def expand_data(text: str) -> str:
        if not text.startswith(DATA_PREFIX):
            return text
        if not data:
            raise UserError(f"This study reads {text}. Give --data the folder that holds it.")
        return f"{data.expanduser().absolute()}{text.removeprefix(DATA_PREFIX)}"

    path = Path(name).expanduser()
    if not path.is_file():
        hint = f"{suggest(name, shipped())} `nextword study` lists them."
        require(name in shipped(), f"{name} is neither a file nor a shipped study.{hint}")
        path = shipped()[name]
    file = _mapping(configs.parse(path), str(path), FILE_KEYS)
    file["base"] = override(_mapping(file.get("base"), "base"), settings or {})
    if seeds:
        file["seeds"] = seeds
    file = map_strings(file, expand_data)

    axes = _grid(file.get("axis"), "axis")
    require(len(axes) < 2, f"A study has one axis, not {' and '.join(axes)}.")
    axis, axis_values = next(iter(axes.items()), (None, [None]))
    entries = _mapping(file.get("arms"), "arms")
    require(entries, f"{path} has no arms. Give each a name and its settings, as in arms: {{lstm: {{config: lstm}}}}.")
    arms = []
    runs = 0
    for axis_value, (arm_name, entry) in itertools.product(axis_values, entries.items()):
        try:
            arm = _read_arm(arm_name, _mapping(entry, "it"), file, axis, axis_value, path.parent)
        except UserError as error:
            raise UserError(f"Arm {arm_name}: {error}") from None
        arms.append(arm)
        runs += math.prod(map(len, arm.tune.values())) + max(0, len(arm.seeds) - 1)
        require(runs <= MAX_RUNS, f"A study may have at most {MAX_RUNS:,} runs. Give `tune` fewer values.")
    paired = file.get("paired", False)
    require(isinstance(paired, bool), "paired must be true or false.")
    return Design(path.stem, axis, arms, paired, [*map(str, _as_list(file.get("columns")))])


def _read_arm(name: str, settings: Config, file: Config, axis: str | None, axis_value: object, folder: Path) -> Arm:
    """Make an arm of its entry in the file. The keys that are no options of `fit` are taken out of `settings`."""
    require(name.strip() and len(name) <= 100, "its name must have from 1 to 100 characters.")
    base = dict(file["base"])
    require("ckpt_path" not in base, "ckpt_path belongs in an arm, and not in base.")
    source = settings.pop("ckpt_path", None)
    require(not (source and "config" in settings), "it has a ckpt_path, so it takes no config.")

    # An arm that does not train inherits only the probes.
    inherited = without(file, ("match", "tune", "seeds")) if source else file
    has_own_probes = bool(settings.get("probes"))
    match, tune, seeds, probes, extend, against = (settings.pop(key, inherited.get(key)) for key in ARM_KEYS)
    extend = EXTEND if extend is None else extend
    require(type(extend) is int and 0 <= extend <= MAX_EXTEND, f"extend must be a number from 0 to {MAX_EXTEND}.")
    if against is not None:
        against = str(against)
        names = [*map(str, file["arms"])]
        require(against in names, f"there is no arm named {against} to compare it against.{suggest(against, names)}")
    if source and source in file["arms"]:  # the weights are the other arm's, and so are the probes' findings
        require(not has_own_probes, f"it has the weights of {source}, so give its `probes` to that arm.")
        probes = None
    elif source:
        require(len(_as_list(seeds)) < 2, "it has the weights of one run, so it takes no `seeds`.")

    match = _mapping(match, "match", MATCH_KEYS)
    if axis and not source:
        target = match if axis in ("parameters", "flops") else settings
        target[axis] = axis_value
    for key in match.keys() & {"parameters", "flops"}:
        match[key] = amount(f"match.{key}", match[key], MAX_AMOUNT)
    require(isinstance(match.get("embeddings", True), bool), "match.embeddings must be true or false.")

    config_names = []
    for section in base, settings:
        require(section.get("config", True), "config is empty. Give it a name or a file.")
        for config in map(str, _as_list(section.pop("config", None))):
            beside_study = (folder / config).absolute()
            config_names.append(str(beside_study) if beside_study.is_file() else config)

    tune = _grid(tune, "tune")
    for key in RESERVED:
        hint = " Use seeds." if "seed" in key else ""
        require(key not in base | settings | tune, f"the study sets {key} itself.{hint}")
    for key in tune:
        require(key not in settings, f"it sets {key}, which is also tuned. Give it `tune: null`, or another grid.")
    return Arm(
        f"{name}@{_axis_label(axis_value, file)}" if axis else name,
        name,
        axis_value,
        config_names,
        base,
        settings,
        source and str(source),
        match,
        tune,
        _read_seeds(seeds) or ([] if source else [1]),
        _read_probes(probes),
        extend,
        against,
    )


def _axis_label(value: object, file: Config) -> object:
    """Return a value of the axis as an arm's name shows it. Absolute paths lose the folders that they share."""
    paths = [text for text in strings_in(file["axis"]) if os.path.isabs(text)]
    if value not in paths:
        return names_only(value)
    return os.path.relpath(str(value), os.path.commonpath([os.path.dirname(path.rstrip("/")) for path in paths]))


def _read_seeds(value: object) -> list[int]:
    seeds = _as_list(value)
    require(isinstance(value, list) or value in (None, 1), f"seeds must be a list, such as [1, 2, 3], not {value}.")
    valid = all(type(seed) is int and 0 <= seed < 2**32 for seed in seeds)
    require(valid and len(set(seeds)) == len(seeds), f"seeds must be a list of different whole numbers, not {seeds}.")
    return seeds


def _read_probes(value: object) -> dict[str, Config]:
    probes: dict[str, Config] = {}
    for entry in _as_list(value):
        options = {"probe": entry} if isinstance(entry, str) else _mapping(entry, "a probe")
        require(
            isinstance(options.get("probe"), str),
            "a probe must be a name, or a mapping such as {probe: Parsing, probe.path: FILE}.",
        )
        name = str(options.pop("name", options["probe"].rpartition(".")[2]))
        require(
            re.fullmatch(r"\w[\w-]*", name) and name not in probes,
            f"give the probe {name} a unique `name` of letters, digits and hyphens.",
        )
        probes[name] = {"probe": options["probe"]} | options  # the class must come before its options
    return probes


def _mapping(value: object, what: str, allowed_keys: tuple[str, ...] = ()) -> Config:
    """Return a copy of a mapping, with its keys in the short spelling of options. Null gives an empty one."""
    if not isinstance(value, Mapping | None):
        raise UserError(f"{what} must be a mapping of names to values, not {str(value)[:60]}.")
    mapping = {str(key).removeprefix("--").replace("init_args.", ""): item for key, item in (value or {}).items()}
    for key in mapping:
        if allowed_keys and key not in allowed_keys:
            hint = f"{suggest(key, allowed_keys)} Its keys are {', '.join(allowed_keys)}."
            raise UserError(f"{what} has no key {key}.{hint}")
    return mapping


def _grid(value: object, what: str) -> Config:
    grid = _mapping(value, what)
    for key, values in grid.items():
        different = isinstance(values, list) and 0 < len(values) == len({*map(repr, values)})
        require(different, f"{what} needs a list of different values for {key}, not {str(values)[:60]}.")
    return grid


def _as_list(value: object) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def map_strings(value: Any, change: Callable[[str], object]) -> Any:
    """Return a copy of nested lists and mappings, with `change` applied to each value that is a string."""
    if isinstance(value, dict):
        return {key: map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def strings_in(value: object) -> list[str]:
    """Return each value in nested lists and mappings that is a string."""
    strings: list[str] = []
    map_strings(value, strings.append)
    return strings


def references(value: object) -> list[str]:
    """Return the arms that these settings name as arm:NAME."""
    return [text.removeprefix(ARM_PREFIX) for text in strings_in(value) if text.startswith(ARM_PREFIX)]
