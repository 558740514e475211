"""The commands that a study still needs, worked out from what its folder holds.

A run's folder is named by a hash of all that its weights depend on, so a changed setting makes a new run and loses no
old one. A finished step leaves a stamp, with the hash of its own settings and that of the file which it wrote.
"""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nextword.config.options import options_of
from nextword.files import digest, replacing
from nextword.runs.folder import read_config
from nextword_plugins.commands.study.design import ARM, Design, Settings, substituted
from nextword_plugins.commands.study.plan import Plan, Variant, is_import, key_of, options, outside, references


@dataclass
class Step:
    title: str
    command: list[str]  # as after `nextword`
    run: Path
    output: Path
    key: str
    environment: dict[str, str] = field(default_factory=dict)
    config: Settings | None = None  # resolved, for a step that trains

    def record(self, suffix: str) -> Path:
        """Where its "json" stamp, its "log" or its SLURM "job" is kept."""
        name = "-".join(self.output.relative_to(self.run).with_suffix("").parts)
        return self.run.parents[1] / "steps" / f"{self.run.name}-{name}.{suffix}"

    def stamp(self, warnings: list[str], diverged: str | None = None) -> None:
        found = {"key": self.key, "diverged": diverged, "sha256": None if diverged else digest(self.output)}
        with replacing(self.record("json")) as file:
            file.write(json.dumps(found | {"warnings": warnings}).encode())

    def _stamped(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            if (found := json.loads(self.record("json").read_bytes()))["key"] == self.key:
                return found
        return {}

    @property
    def done(self) -> bool:
        return self.output.is_file() and self._stamped().get("sha256") == digest(self.output)

    @property
    def warnings(self) -> list[str]:
        return self._stamped().get("warnings", [])

    @property
    def diverged(self) -> str | None:
        """That would happen again, so unlike a crash it is remembered."""
        return self._stamped().get("diverged")


@dataclass
class ArmStatus:
    """How far an arm has come."""

    ready: list[Step] = field(default_factory=list)
    done: int = 0  # steps
    trained: int = 0  # runs
    failures: dict[str, str] = field(default_factory=dict)  # the cause, by the step's title
    trials: list[tuple[Variant, float | None]] = field(default_factory=list)  # each with its validation figure
    warnings: list[str] = field(default_factory=list)  # of its steps
    chosen: Variant | None = None
    tests: dict[int, Path] = field(default_factory=dict)  # by seed
    probed: dict[int, list[str]] = field(default_factory=dict)
    whole: bool = False  # whether it has every figure that was asked for


class Study:
    def __init__(self, design: Design, plans: dict[str, Plan], folder: Path) -> None:
        self.design, self.plans, self.folder = design, plans, folder.expanduser().absolute()
        self.crashed: dict[Path, str] = {}  # the cause, by the step's output; the next command tries them again
        self.statuses: dict[str, ArmStatus] = {}
        self._runs: dict[str, Path] = {}

    def ready_steps(self) -> list[Step]:
        """The steps that can be taken now."""
        self.statuses = {name: ArmStatus() for name in self.plans}
        weights: dict[tuple[str, int], Path] = {}  # the chosen runs that are trained, by arm and seed
        for tuned_on_others in False, True:
            for plan in self.plans.values():
                if bool(plan.parent or references([plan.arm.own, plan.arm.tune])) == tuned_on_others:
                    self._train(plan, weights)
        for plan in self.plans.values():
            self._measure(plan, weights)
        return list({step.output: step for each in self.statuses.values() for step in each.ready}.values())

    def steps_of(self, plan: Plan) -> int:
        """How many it has in all."""
        trials, seeds = len(plan.variants), len(plan.arm.seeds)
        runs = 0 if plan.parent else 1 if plan.arm.source else plan.runs
        return runs + trials * (trials > 1) + seeds * (1 + len(plan.arm.probes))

    def _train(self, plan: Plan, weights: dict[tuple[str, int], Path]) -> None:
        status, first = self.statuses[plan.arm.name], plan.arm.seeds[0]
        costs, waiting = [], False
        for variant in plan.variants if plan.variants[1:] else []:
            failures, run = len(status.failures), self._weights(plan, variant, first, weights)
            step = run and self._evaluation("validate", plan, variant, first, run, weights)
            cost, figure = _validated(step.output) if step and self._take(step, status) else (None, None)
            waiting |= cost is None and len(status.failures) == failures
            costs.append(math.inf if cost is None else cost)
            status.trials.append((variant, figure))
        if not costs or (not waiting and min(costs) < math.inf):
            status.chosen = chosen = plan.variants[costs.index(min(costs)) if costs else 0]
            for seed in plan.arm.seeds:
                counted = bool(costs) and seed == first
                if run := self._weights(plan, chosen, seed, weights, ArmStatus() if counted else None):
                    weights[plan.arm.name, seed] = run

    def _measure(self, plan: Plan, weights: dict[tuple[str, int], Path]) -> None:
        arm, status = plan.arm, self.statuses[plan.arm.name]
        for seed in arm.seeds:
            if not (run := weights.get((arm.name, seed))) or not status.chosen:
                continue
            test = self._evaluation("test", plan, status.chosen, seed, run, weights)
            if test and self._take(test, status):
                status.tests[seed] = test.output
            for name, given in arm.probes.items():
                if settings := self._resolved(plan, given, seed, weights):
                    command = ["probe", f"--ckpt_path={run}", f"--name={name}", *map(str, options_of(settings))]
                    key = key_of(settings, outside(settings), status.chosen.test_key, digest(run / "best.ckpt"))
                    step = self._step(f"probe {name} on", plan, {}, seed, command, run / "probes" / f"{name}.json", key)
                    if self._take(step, status):
                        status.probed.setdefault(seed, []).append(name)
        found = len(status.tests) + sum(map(len, status.probed.values()))
        status.whole = found == len(arm.seeds) * (1 + len(arm.probes))

    def _weights(
        self, plan: Plan, variant: Variant, seed: int, weights: dict[Any, Path], status: ArmStatus | None = None
    ) -> Path | None:
        """The run's folder, once it is trained."""
        arm = plan.arm
        if plan.parent:
            return weights.get((plan.parent.arm.name, seed))
        if arm.source:
            variant = plan.variants[0]
        key = key_of(variant.key, seed)
        if key not in self._runs:  # an arm that is renamed keeps its runs
            name = "-".join(re.findall(r"[\w.]+", arm.name))[:40].lstrip(".") + f"-seed{seed}" * (not arm.source)
            known = sorted(self.folder.glob(f"runs/*-{key}"))
            self._runs[key] = known[0] if known else self.folder / "runs" / f"{name}-{key}"
        run = self._runs[key]
        if is_import(arm):  # its text is held out as the other arms' is
            text = {name: value for name, value in variant.settings.items() if name.startswith("data.")}
            command = ["import", str(arm.source), *map(str, options_of(text))]
        elif arm.source:
            command = ["copy", arm.source]
        else:
            command = ["fit", *map(str, options(arm, variant.settings)), f"--seed_everything={seed}"]
        tuned = {} if arm.source else variant.tuned
        step = self._step(command[0], plan, tuned, seed, [*command, f"--run_dir={run}"], run / "best.ckpt", key)
        step.config = None if arm.source else variant.config | {"seed_everything": seed}
        return run if self._take(step, status or self.statuses[arm.name]) else None

    def _evaluation(
        self, command: str, plan: Plan, variant: Variant, seed: int, run: Path, weights: dict[Any, Path]
    ) -> Step | None:
        own = self._resolved(plan, variant.settings, seed, weights) if plan.arm.source else {}
        if own is None:
            return None
        text = (plan.parent or plan).variants[0].test_key * (command == "test")
        key = key_of(variant.key, own, text, digest(run / "best.ckpt"))
        apart = plan.parent or (plan.arm.source and plan.variants[1:])
        output = run / (f"{command}-{key}.json" if apart else f"{command}.json")
        if path := not plan.arm.source and variant.config["data"]["init_args"]["path"]:  # it may have been moved
            own = {"data.path": path} if path != _trained_path(run) else {}
        line = [command, f"--ckpt_path={run}", *map(str, options_of(own)), *[f"--output={output}"] * bool(apart)]
        return self._step(command, plan, variant.tuned, seed, line, output, key)

    def _resolved(self, plan: Plan, settings: Settings, seed: int, weights: dict[Any, Path]) -> Settings | None:
        """With the runs of the arms that they name, once those are trained. Such an arm may lack this seed."""
        runs = {}
        for line in references(settings):
            other = self.plans[self.design.beside(plan.arm, line).name].arm
            runs[ARM + line] = weights.get((other.name, seed if seed in other.seeds else other.seeds[0]))
        return substituted(settings, lambda text: str(runs.get(text, text))) if all(runs.values()) else None

    def _step(
        self, verb: str, plan: Plan, tuned: Settings, seed: int, command: list[str], output: Path, key: str
    ) -> Step:
        run = self.folder.joinpath(*output.relative_to(self.folder).parts[:2])
        title = f"{verb} {plan.arm.name}" + f" ({spelt(tuned)})" * bool(tuned) + f", seed {seed}" * (not is_alone(plan))
        group = {"WANDB_RUN_GROUP": f"{self.design.name}/{plan.arm.name}", "WANDB_JOB_TYPE": "study"}
        return Step(title, command, run, output, key, group)

    def _take(self, step: Step, status: ArmStatus) -> bool:
        """Whether it is done. If not, it is noted as ready or as failed."""
        if step.done:
            status.done += 1
            status.warnings += step.warnings
            status.trained += step.command[0] == "fit"
            return True
        if cause := step.diverged or self.crashed.get(step.output):
            status.failures[step.title] = cause
        else:
            status.ready.append(step)
        return False

    def warnings(self) -> Iterator[str]:
        for said in dict.fromkeys(said for status in self.statuses.values() for said in status.warnings):
            yield f"{', '.join(name for name, each in self.statuses.items() if said in each.warnings)}: {said}"
        for name, status in self.statuses.items():
            arm = self.plans[name].arm
            yield from (f"Could not {title}: {cause}" for title, cause in status.failures.items())
            if 0 < len(status.tests) < len(arm.seeds):
                yield f"{name} has {len(status.tests)} of its {len(arm.seeds)} seeds, which may flatter it."
            elif not status.tests:
                yield f"{name} has no result."
            for setting, values in arm.tune.items() if status.chosen else []:
                best = status.chosen and status.chosen.tuned[setting]
                numbers = values[1:] and all(type(value) in (int, float) for value in values)
                if numbers and best and best in (min(values), max(values)):  # nothing lies below 0
                    side = "larger" if best == max(values) else "smaller"
                    yield f"{name}: the best {setting}, {best}, is at the edge of the grid. Add a {side} value."


def is_alone(plan: Plan) -> bool:
    """Whether its weights come from outside, and so have no seed."""
    return bool((plan.parent or plan).arm.source)


def spelt(settings: Settings) -> str:
    return ", ".join(f"{name.rpartition('.')[2]} {value}" for name, value in settings.items())


def _validated(path: Path) -> tuple[float, float | None]:
    """What tuning minimises, and the figure as people read it."""
    record = json.loads(path.read_bytes())
    figure = record[record.get("headline", "perplexity")]
    return math.inf if figure is None else -figure if "headline" in record else figure, figure


def _trained_path(run: Path) -> str | None:
    return read_config(run)["data"]["init_args"]["path"]
