"""Builds every arm before any is trained: checks it, matches its size, gives it its budget, and names its runs."""

import hashlib
import json
import logging
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from nextword import diagnostics, registry
from nextword.config.options import Option, flattened, options_of
from nextword.config.parser import Parser, opening, parse_parts
from nextword.contracts import Probe
from nextword.diagnostics import warn
from nextword.errors import UserError, require
from nextword.files import digest
from nextword.runs import checkpoint
from nextword.runs.flops import flops_per_token
from nextword.runs.folder import INCIDENTAL
from nextword.runs.importing import importer_of, locate
from nextword.runs.jobs import job
from nextword.runs.lightning_cli import NextwordCLI
from nextword.runs.model import OF_A_PROBES_TEXT, require_meaningful
from nextword.runs.upgrade import comparable
from nextword.training.groups import without_embeddings
from nextword_plugins.commands.study.design import ARM, Arm, Design, Settings, substituted
from nextword_plugins.commands.study.matching import TOLERANCE, matched

LENGTHS = ("tokens", "trainer.max_epochs", "trainer.max_steps")
OF_THE_TEXT = ("data.path", "data.encoding", "data.column", "data.verbatim")  # what an untrained arm takes from base


@dataclass
class Variant:
    """An arm at one point of its grid, for any seed."""

    tuned: Settings
    settings: Settings  # all that follow its configs
    key: str  # of all that its result depends on
    test_key: str = ""
    parameters: int | None = None
    tokens: int | None = None
    flops: float | None = None
    seconds: float | None = None  # an estimate for one run
    config: Any = None  # resolved
    vocabulary: str = ""


@dataclass
class Plan:
    arm: Arm
    variants: list[Variant]
    matched: Settings
    parent: "Plan | None" = None  # the arm whose weights it tests in another way

    @property
    def runs(self) -> int:
        """How many it trains: its grid with the first seed, and the best of that with the others."""
        return 0 if self.arm.source else len(self.variants) + len(self.arm.seeds) - 1


def plans(design: Design, timed: bool = False) -> dict[str, Plan]:
    found: dict[str, Plan] = {}
    budgets: dict[Any, Settings] = {}  # the length of the first arm that trains in steps, for each point of the axis
    for arm in design.arms:
        try:
            with _quietly() as warnings:
                for line in references([arm.own, arm.tune, arm.probes]):
                    design.beside(arm, line)
                if arm.source:
                    found[arm.name] = _untrained(arm, design, found)
                else:
                    found[arm.name] = _trained(arm, budgets.setdefault(arm.point, {}), timed)
        except UserError as error:
            raise UserError(f"Arm {arm.name}: {error}") from None
        for warning in warnings:
            warn(warning)
    return found


def references(value: Any) -> list[str]:
    """The arms that these settings name."""
    return [text.removeprefix(ARM) for text in _texts(value) if text.startswith(ARM)]


def _texts(value: Any) -> list[str]:
    texts: list[str] = []
    substituted(value, texts.append)
    return texts


def options(arm: Arm, settings: Settings) -> list[Option]:
    return [Option("--config", name) for name in arm.configs] + options_of(settings)


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:10]


def outside(config: Any) -> list[Any]:
    """The code of each plugin that a config names, and the contents of each file."""
    texts = _texts(config)
    modules = {registry.full_path(text).rpartition(".")[0] for text in texts if text in registry.installed()}
    modules |= {name.rpartition(".")[0] for name in checkpoint.class_names(config)}
    own = [name for name in sorted(modules) if name.partition(".")[0] not in registry.HOME - {"nextword_plugins"}]
    paths = [os.path.expanduser(text) for text in texts if text.strip("./~\0") and text not in registry.installed()]
    return [*map(registry.source_digest, filter(None, own)), *(digest(file) for path in paths for file in _files(path))]


def _files(name: str) -> list[Path]:
    """A run stands for its weights, and not for the tests and probes that gather beside them. A study is no input."""
    for path in os.path.join(name, "best.ckpt"), name:
        if os.path.isfile(path):
            return [Path(path)]
    found: list[Path] = []
    for home, folders, files in os.walk(name):
        if {"runs", "steps"} <= {*folders}:
            folders.clear()
        else:
            found += (Path(home, file) for file in files)
    return sorted(filter(Path.is_file, found))


def _trained(arm: Arm, budget: Settings, timed: bool) -> Plan:
    require(not references(arm.own | arm.tune), f"only an arm with a ckpt_path, or a probe, can name {ARM}NAME.")
    bare = _after({name: value for name, value in arm.base.items() if not name.startswith("model.")}, arm.own)
    try:
        config, counted = _parsed(arm, settings := _after(arm.base, arm.own))
    except UserError as error:  # what base says of neural models does not hold for one that is counted
        config, counted = None, False
        with suppress(UserError):
            config, counted = _parsed(arm, settings := bare)
        if not counted:
            raise error from None
    if counted:  # it has no rate, no width and no luck
        settings = {name: value for name, value in settings.items() if name not in LENGTHS}
        tune = {name: values for name, values in arm.tune.items() if not name.startswith("model.optimizer")}
        arm = replace(arm, match={}, tune=tune, seeds=arm.seeds[:1])
    elif not budget:
        budget |= {"tokens": config["tokens"]} if config["tokens"] else {LENGTHS[1]: config["trainer"]["max_epochs"]}
    elif not settings.keys() & LENGTHS:
        settings |= budget

    def size(change: Settings) -> int:
        with _quietly(), job("fit", options(arm, _after(settings, change))) as parts:
            parts.prepare()
            return _size(parts, arm)

    by, found = str(arm.match.get("by", "model.width")), {}
    if "parameters" in arm.match:
        start: Any = flattened(config).get(by)
        require(type(start) is int and start > 0, f"match.by needs a setting with a whole number, and {by} is {start}.")
        require(by not in arm.tune, f"{by} cannot be both matched and tuned.")
        if by in arm.own:
            warn(f"Arm {arm.name}: its {by} is only where matching starts. To keep it, give it `match: null`.")
        found = {by: matched(lambda value: size({by: value}), arm.match["parameters"], by, start)}
    variants = [_variant(arm, _after(_after(settings, found), tuned), tuned, timed) for tuned in arm.grid()]
    same = len({variant.vocabulary for variant in variants}) == 1
    require(same, "its grid changes the vocabulary, and with it what validation measures. Make those separate arms.")
    return Plan(arm, variants, found)


def _parsed(arm: Arm, settings: Settings) -> tuple[Any, bool]:
    """Its resolved config, and whether it is counted and not trained in steps."""
    with _quietly(), job("fit", options(arm, settings)) as parts:
        return parts.resolved, not parts.model.automatic_optimization


def _variant(arm: Arm, settings: Settings, tuned: Settings, timed: bool) -> Variant:
    if "flops" in arm.match:
        with _quietly(), job("fit", options(arm, settings)) as parts:
            parts.prepare()
            cost = flops_per_token(parts.model, parts.datamodule) or 0
        require(cost, "its FLOPs cannot be counted. Give it `match: null`, and tokens of its own.")
        others = {name: value for name, value in settings.items() if name not in LENGTHS}
        settings = others | {"tokens": max(1, round(arm.match["flops"] / cost))}
    with job("fit", options(arm, settings)) as parts:
        task, data, config, trainer = parts.model, parts.datamodule, parts.resolved, parts.build_trainer()
        parts.prepare("train", "valid")
        if any("." in name and name.partition(".")[0] not in registry.HOME for name in checkpoint.class_names(config)):
            with opening(config):  # as its test will
                parse_parts(config)
        texts = [data.split(name).fingerprint for name in ("train", "valid", "test")]
        if target := arm.match.get("parameters"):
            size = _size(parts, arm)
            require(abs(size / target - 1) <= TOLERANCE, f"{tuned} takes it to {size:,} parameters. Make it an arm.")
        for own in arm.probes.values():
            if probe := _probe(own):
                try:
                    task.check_compatible(probe)
                except UserError as error:
                    raise UserError(f"{error} Give this arm `probes: null`, or a list of its own.") from None
        stored = {k: v for k, v in flattened(comparable(config)).items() if k not in (*INCIDENTAL, "data.path")}
        parts_alone = config["model"], config["data"]["class_path"], type(task.tokenizer).__name__, config["init_from"]
        key = key_of(stored, texts[:2], task.tokenizer.fingerprint, outside(list(parts_alone)))
        variant = Variant(tuned, settings, key, texts[2], config=config, vocabulary=task.tokenizer.fingerprint)
        if task.automatic_optimization:
            variant.parameters = sum(parameter.numel() for parameter in task.parameters())
            epochs, steps, batches = trainer.max_epochs or -1, trainer.max_steps, data.training_batches(0, 1, 0)
            per_step = batches.plan(0)[0].size * trainer.accumulate_grad_batches
            limits = [config["tokens"] or 0, epochs * len(data.split("train")), steps * per_step]
            require(max(limits) > 0, "it would train for ever. Give base `tokens`, such as 3M.")
            variant.tokens = min(limit for limit in limits if limit > 0)
            optimizer = _refusing(task.configure_optimizers)
            if timed:
                variant.flops = variant.tokens * (flops_per_token(task, data) or 0) or None
                variant.seconds = variant.tokens * _seconds_per_token(parts, optimizer)
    return variant


def _untrained(arm: Arm, design: Design, earlier: dict[str, Plan]) -> Plan:
    assert arm.source
    require(not arm.match, "it has a ckpt_path, so there is nothing to match.")
    parent, own = None, arm.own
    if arm.source in (other.line for other in design.arms):
        parent = earlier.get(design.beside(arm, arm.source).name)
        hint = f"For a folder of that name, write ./{arm.source}."
        require(parent and not parent.parent, f"{arm.source} must come before it, and have weights of its own. {hint}")
        assert parent
        require({*arm.seeds} <= {*parent.arm.seeds}, f"its seeds must be among those of {arm.source}.")
        config, identity = parent.variants[0].config, ""
    else:
        path = locate(arm.source)
        config, identity = checkpoint.read(path).config, digest(path)
        own = _after({name: value for name, value in arm.base.items() if name in OF_THE_TEXT}, own)
    arm, variants = replace(arm, seeds=arm.seeds or parent.arm.seeds if parent else [0]), []
    for tuned in arm.grid():
        settings = _after(own, tuned)
        for name in settings:
            require(
                name.startswith(("model.", "data.")), f"it has a ckpt_path, so it does not train, and has no {name}."
            )
        parser, parsed = parse_parts(config, list(map(str, options_of(settings))))
        if not references(settings):
            data = parser.instantiate(parsed).data
            require(data.location.exists(), f"{data.path} does not exist.")
        text = None if parent else parsed.data.init_args.get("path")  # a stored run may name its own
        key = key_of(
            identity, [*settings.items()], outside([settings, text and str(Path(text).expanduser().absolute())])
        )
        variants.append(Variant(tuned, settings, key, config=config))
    for options_of_probe in arm.probes.values():
        _probe(options_of_probe)
    return Plan(arm, variants, {}, parent)


def is_import(arm: Arm) -> bool:
    return bool(arm.source and importer_of(arm.source))


def _probe(settings: Settings) -> Probe | None:
    """One that names another arm is only parsed, since that arm has yet to be trained."""
    require_meaningful([*settings], OF_A_PROBES_TEXT)
    parser = Parser()
    parser.add_argument("--probe", type=Probe, required=True)
    own = {name: value for name, value in settings.items() if not name.startswith(("model.", "data."))}
    parsed = parser.parse_args(list(map(str, options_of(own))))
    return None if references(own) else parser.instantiate(parsed).probe


def _after(first: Settings, second: Settings) -> Settings:
    """Options act in their order, so one that is given again moves to the end."""
    return {name: value for name, value in first.items() if name not in second} | second


def _size(parts: NextwordCLI, arm: Arm) -> int:
    if arm.match.get("embeddings", True):
        return sum(parameter.numel() for parameter in parts.model.parameters())
    return without_embeddings(parts.model)


def _refusing(build: Any) -> Any:
    try:
        return build()
    except ValueError as error:  # torch's optimizers refuse a setting so
        raise UserError(str(error)) from None


def _seconds_per_token(parts: NextwordCLI, optimizer: torch.optim.Optimizer) -> float:
    """The fastest of a few steps on the device that will train it."""
    device, batches = parts.trainer.strategy.root_device, parts.datamodule.training_batches(0, 1, 0)
    task, best = parts.model.to(device), math.inf
    for entry in batches.plan(0)[:4]:
        began, batch = time.perf_counter(), batches.load(entry).to(device)

        def loss(batch: Any = batch) -> Any:
            optimizer.zero_grad()
            with parts.trainer.precision_plugin.forward_context():
                total = task.predict(batch, task.start(batch)).total / batch.size
            total.backward()
            return total

        optimizer.step(loss).item()  # type: ignore[attr-defined]
        best = min(best, (time.perf_counter() - began) / batch.size)
    return best


@contextmanager
def _quietly() -> Iterator[list[str]]:
    """Hide progress lines and collect warnings, since an arm is built many times."""
    logger = logging.getLogger("nextword")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with diagnostics.collect(quiet=True) as warnings:
            yield warnings
    finally:
        logger.setLevel(level)
