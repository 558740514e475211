"""Builds every arm before any is trained: checks it, matches its size, gives it its budget, and hashes its inputs."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import torch

from nextword import Batch, Probe, Task, UserError, diagnostics, registry
from nextword.config.options import flattened, options_of
from nextword.config.parser import Parser, opening, parse_parts
from nextword.errors import require, suggest
from nextword.files import digest
from nextword.runs import checkpoint
from nextword.runs.flops import flops_per_token
from nextword.runs.importing import locate
from nextword.runs.jobs import job
from nextword.runs.lightning_cli import NextwordCLI
from nextword.runs.model import OF_A_PROBES_TEXT, require_meaningful
from nextword.training.groups import without_embeddings
from nextword.types import Config
from nextword_plugins.commands.study import grid, identity
from nextword_plugins.commands.study.design import ARM_PREFIX, EARLIER, Arm, Design, override, references
from nextword_plugins.commands.study.identity import READING_OPTIONS, key_of, outside, without
from nextword_plugins.commands.study.matching import REFUSALS, TOLERANCE, matched

LENGTH_OPTIONS = ("tokens", "trainer.max_epochs", "trainer.max_steps")
# A stored model takes these from base.
TEXT_OPTIONS = ("data.encoding", "data.column", "data.verbatim", *READING_OPTIONS)
TIMED_STEPS = 4
OTHER_VOCABULARY = (
    "its `tune` changes the vocabulary, and with it what validation measures. Make those values separate arms."
)


@dataclass
class Variant:
    """An arm at one point of its grid, for any seed."""

    tuned: Config  # the point of the grid
    settings: Config  # all that follow the arm's configs
    config: Config  # resolved
    key: str  # a hash of all that its results depend on, but for the seed and the test text
    test_text: str = ""  # its fingerprint
    vocabulary: str = ""  # its fingerprint
    inputs_key: str | None = None  # None where a checkpoint cannot show that it had the same inputs
    parameters: int | None = None
    tokens: int | None = None
    flops: float | None = None
    seconds: float | None = None  # an estimate for one run


@dataclass
class Plan:
    """An arm that has been checked, with a variant for each point of its grid."""

    arm: Arm
    variants: list[Variant]
    build: Callable[[Config], Variant]  # makes the variant at any point
    matched: Config = field(default_factory=dict)  # the setting that gives it the wanted size
    parent: "Plan | None" = None  # the arm whose weights it tests in another way
    refused: list[Config] = field(default_factory=list)  # the points beyond its grid that it cannot take

    def untried(self, variant: Variant) -> list[tuple[str, Config | None]]:
        """Return those of a variant's `grid.neighbours` that have no variant."""
        tried = [other.tuned for other in self.variants]
        neighbours = grid.neighbours(variant.tuned, self.arm.tune, self.arm.extend)
        return [(setting, point) for setting, point in neighbours if point not in tried]

    def extend(self, best: Variant) -> bool:
        """Add a variant for each untried neighbour of the best. Return whether any was added."""
        count = len(self.variants)
        for _, point in self.untried(best):
            if point and point not in self.refused:
                try:
                    with _quietly():
                        variant = self.build(point)
                    require(variant.vocabulary == best.vocabulary, OTHER_VOCABULARY)
                    self.variants.append(variant)
                except REFUSALS:  # as of a dropout rate of 1
                    self.refused.append(point)
        return len(self.variants) > count

    @property
    def runs(self) -> int:
        """How many runs it trains: its grid with the first seed, and the best of that with the other seeds."""
        return 0 if self.arm.source else len(self.variants) + len(self.arm.seeds) - 1

    def label(self, text: str, seed: int) -> str:
        """Add the seed to a text, unless the weights come from outside the study and so have none."""
        return text if (self.parent or self).arm.source else f"{text}, seed {seed}"


def plans(design: Design, timed: bool = False) -> dict[str, Plan]:
    """Return each arm's plan by its name. With `timed`, also estimate the FLOPs and the time of each run."""
    planned: dict[str, Plan] = {}
    budgets: dict[object, Config] = {}  # for each value of the axis, the length of the first arm that trains in steps
    for arm in design.arms:
        peers = design.peers(arm)
        try:
            with _quietly() as warnings:
                for name in references([arm.settings, arm.tune, arm.probes]):
                    require(name in peers, f"There is no arm named {name}.{suggest(name, peers)}")
                probes = [_build_probe(settings) for settings in arm.probes.values()]
                if arm.source:
                    planned[arm.name] = _plan_untrained(arm, peers.get(arm.source), planned)
                else:
                    planned[arm.name] = _plan_trained(arm, budgets.setdefault(arm.axis_value, {}), probes, timed)
        except UserError as error:
            raise UserError(f"Arm {arm.name}: {error}") from None
        for warning in warnings:
            diagnostics.warn(warning)
    return planned


def as_arguments(settings: Config) -> list[str]:
    return [str(option) for name, value in settings.items() for option in options_of({name.rstrip(EARLIER): value})]


def fit_arguments(arm: Arm, settings: Config) -> list[str]:
    return [f"--config={name}" for name in arm.configs] + as_arguments(settings)


def _plan_trained(arm: Arm, budget: Config, probes: list[Probe | None], timed: bool) -> Plan:
    """Plan an arm that trains. The first such arm fills `budget`, and later ones without a length take it."""
    require(
        not references(arm.settings | arm.tune), f"only an arm with a ckpt_path, or a probe, can name {ARM_PREFIX}NAME."
    )
    settings, config, counted = _resolve(arm)
    if counted:  # as an n-gram model is: it has no length, learning rate, width or random seed
        settings = without(settings, LENGTH_OPTIONS)
        tune = {name: values for name, values in arm.tune.items() if not name.startswith("model.optimizer")}
        arm = replace(arm, match={}, tune=tune, seeds=arm.seeds[:1])
    elif not budget:
        length = "tokens" if "tokens" in config else "trainer.max_epochs"
        budget[length] = config.get(length)
    elif not settings.keys() & LENGTH_OPTIONS:
        settings |= budget

    match = _match_size(arm, settings, config) if "parameters" in arm.match else {}
    settings = override(settings, match)

    def build(tuned: Config) -> Variant:
        return _build_variant(arm, override(settings, tuned), tuned, probes, timed)

    variants = [*map(build, grid.points(arm.tune))]
    require(len({variant.vocabulary for variant in variants}) == 1, OTHER_VOCABULARY)
    return Plan(arm, variants, build, match)


def _resolve(arm: Arm) -> tuple[Config, Config, bool]:
    """Return the arm's settings, its whole config by option, and whether its model is counted, not trained in steps."""

    def parse(base: Config) -> tuple[Config, Config, bool]:
        settings = override(base, arm.settings)
        with _quietly(), job("fit", options_of(fit_arguments(arm, settings))) as cli:
            return settings, flattened(cli.resolved), not cli.model.automatic_optimization

    try:
        return parse(arm.base)
    except UserError:  # what base says of neural models does not apply to one that is counted
        with suppress(UserError):
            settings, config, counted = parse({k: v for k, v in arm.base.items() if not k.startswith("model.")})
            if counted:
                return settings, config, counted
        raise


def _match_size(arm: Arm, settings: Config, config: Config) -> Config:
    """Return the setting that gives the arm the parameters that `match` asks for."""
    by = str(arm.match.get("by", "model.width"))
    start = config.get(by)
    if type(start) is not int or start <= 0:
        raise UserError(f"match.by must name a setting that is a whole number, and {by} is {start}.")
    require(by not in arm.tune, f"{by} cannot be both matched and tuned.")
    require(by not in arm.settings, f"it sets {by}, which is also matched. Remove that, or give it `match: null`.")

    def size(value: int) -> int:
        with _trial_build(arm, override(settings, {by: value})) as cli:
            return _count_parameters(cli.model, arm.match.get("embeddings", True))

    return {by: matched(size, arm.match["parameters"], by, start)}


def _build_variant(arm: Arm, settings: Config, tuned: Config, probes: list[Probe | None], timed: bool) -> Variant:
    """Build the model and read the data as `fit` will, and check all that can be checked without training."""
    if "flops" in arm.match:
        with _trial_build(arm, settings) as cli:
            cost = flops_per_token(cli.model, cli.datamodule)
        if not cost:
            raise UserError("its FLOPs cannot be counted. Give it `match: null`, and set its tokens.")
        settings = without(settings, LENGTH_OPTIONS) | {"tokens": max(1, round(arm.match["flops"] / cost))}

    with job("fit", options_of(fit_arguments(arm, settings))) as cli:
        cli.build_trainer()
        cli.prepare("train", "valid")
        _check_variant(cli, arm, tuned, probes)
        data = cli.datamodule
        config = cli.resolved
        tokenizer = cli.model.tokenizer
        *texts, test_text = (data.split(name).fingerprint for name in ("train", "valid", "test"))
        dependencies = [config["model"], config["data"]["class_path"], type(tokenizer).__name__, config["init_from"]]
        key = key_of(identity.relevant_settings(config), texts, tokenizer.fingerprint, outside(dependencies))
        variant = Variant(tuned, settings, config, key, test_text, tokenizer.fingerprint)
        if not identity.named_files(dependencies):  # a checkpoint does not record what such a file held
            sources = checkpoint.sources_of(cli.model, config)
            variant.inputs_key = identity.inputs_key(data.layout(1), tokenizer.tokens, tokenizer.settings(), sources)
        if cli.model.automatic_optimization:
            _add_costs(variant, cli, timed)
    return variant


def _check_variant(cli: NextwordCLI, arm: Arm, tuned: Config, probes: list[Probe | None]) -> None:
    config = cli.resolved
    if any("." in name and name.partition(".")[0] not in registry.HOME for name in checkpoint.class_names(config)):
        with opening(config):  # its test will need --trust_checkpoint, so ask for that now
            parse_parts(config)
    if target := arm.match.get("parameters"):
        size = _count_parameters(cli.model, arm.match.get("embeddings", True))
        require(abs(size / target - 1) <= TOLERANCE, f"{tuned} gives it {size:,} parameters. Make that a separate arm.")
    try:
        for probe in filter(None, probes):
            cli.model.check_compatible(probe)
    except UserError as error:
        raise UserError(f"{error} Give this arm `probes: null`, or a list of other probes.") from None


def _add_costs(variant: Variant, cli: NextwordCLI, timed: bool) -> None:
    """Fill in the parameters and the training tokens, and with `timed` the FLOPs and the seconds."""
    data = cli.datamodule
    trainer = cli.trainer
    variant.parameters = _count_parameters(cli.model)
    tokens_per_step = data.training_batches(0, 1, 0).plan(0)[0].size * trainer.accumulate_grad_batches
    limits = [
        variant.config["tokens"] or 0,
        (trainer.max_epochs or 0) * len(data.split("train")),
        trainer.max_steps * tokens_per_step,
    ]
    require(max(limits) > 0, "it would train for ever. Give base `tokens`, such as 3M.")
    variant.tokens = tokens = min(limit for limit in limits if limit > 0)
    try:
        optimizer = cli.model.configure_optimizers()
    except ValueError as error:  # this is how torch's optimizers refuse a setting
        raise UserError(str(error)) from None
    if timed:
        variant.flops = tokens * (flops_per_token(cli.model, data) or 0) or None
        variant.seconds = tokens * _seconds_per_token(cli, optimizer)


def _seconds_per_token(cli: NextwordCLI, optimizer: torch.optim.Optimizer) -> float:
    """Return the pace of the fastest of a few steps, on the device that will train the model."""
    task = cli.model.to(cli.trainer.strategy.root_device)
    batches = cli.datamodule.training_batches(0, 1, 0)

    def closure(batch: Batch) -> float:
        optimizer.zero_grad()
        with cli.trainer.precision_plugin.forward_context():
            loss = task.predict(batch, task.start(batch)).total / batch.size
        loss.backward()
        return loss  # type: ignore[return-value]

    fastest = math.inf
    for entry in batches.plan(0)[:TIMED_STEPS]:
        began = time.perf_counter()
        batch = batches.load(entry).to(task.device)
        optimizer.step(partial(closure, batch)).item()  # type: ignore[attr-defined]  # waits for the device
        fastest = min(fastest, (time.perf_counter() - began) / batch.size)
    return fastest


def _plan_untrained(arm: Arm, parent_arm: Arm | None, earlier: dict[str, Plan]) -> Plan:
    """Plan an arm with a ckpt_path, which names `parent_arm` or else a model from outside the study."""
    require(not arm.match, "it has a ckpt_path, so there is nothing to match.")
    if parent_arm:
        parent = earlier.get(parent_arm.name)
        if not parent or parent.parent:
            raise UserError(
                f"the arm {arm.source} must come before it, and must not take its weights from another arm. "
                f"For a folder of that name, write ./{arm.source}."
            )
        require({*arm.seeds} <= {*parent.arm.seeds}, f"its seeds must be among those of {arm.source}.")
        arm = replace(arm, seeds=arm.seeds or parent.arm.seeds)
        config = parent.variants[0].config
        weights_digest = ""
    else:
        parent = None
        text_settings = {name: value for name, value in arm.base.items() if name in TEXT_OPTIONS}
        arm = replace(arm, seeds=[0], settings=override(text_settings, arm.settings))
        path = locate(str(arm.source))
        config = checkpoint.read(path).config
        weights_digest = digest(path)

    def build(tuned: Config) -> Variant:
        settings = override(arm.settings, tuned)
        for name in settings:
            require(name.startswith(("model.", "data.")), f"it has a ckpt_path and does not train, so remove {name}.")
        parser, parsed = parse_parts(config, as_arguments(settings))
        if not references(settings):
            data = parser.instantiate(parsed).data
            require(data.location.exists(), f"{data.path} does not exist.")
        text = None if parent else parsed.data.init_args.get("path")  # a stored run may name its own
        inputs = outside([settings, text and str(Path(text).expanduser().absolute())])
        return Variant(tuned, settings, config, key_of(weights_digest, [*settings.items()], inputs))

    return Plan(arm, [*map(build, grid.points(arm.tune))], build, parent=parent)


def _build_probe(settings: Config) -> Probe | None:
    """Check a probe's settings. One that names another arm is only parsed, since that arm has yet to be trained."""
    require_meaningful([*settings], OF_A_PROBES_TEXT)
    parser = Parser()
    parser.add_argument("--probe", type=Probe, required=True)
    settings = {name: value for name, value in settings.items() if not name.startswith(("model.", "data."))}
    parsed = parser.parse_args(as_arguments(settings))
    return None if references(settings) else parser.instantiate(parsed).probe


def _count_parameters(task: Task, embeddings: bool = True) -> int:
    return sum(parameter.numel() for parameter in task.parameters()) if embeddings else without_embeddings(task)


@contextmanager
def _trial_build(arm: Arm, settings: Config) -> Iterator[NextwordCLI]:
    """Build a model only to measure it. Its warnings are dropped, since these are not the final settings."""
    with _quietly(), job("fit", options_of(fit_arguments(arm, settings))) as cli:
        cli.prepare()
        yield cli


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
