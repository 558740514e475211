"""Works out from a study's folder which commands it still needs.

A new run's folder is named by a hash of all that its weights depend on, so a changed setting makes a new run and loses
no old one. A finished step leaves a stamp, with the hash of its settings and that of the file which it wrote.
"""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from nextword.config.trust import is_trusted
from nextword.errors import UserError
from nextword.files import digest, replacing
from nextword.privacy import HIDDEN, names_only
from nextword.runs import checkpoint
from nextword.runs.folder import holds, read_config
from nextword.runs.importing import importer_of
from nextword.types import Config, Record
from nextword_plugins.commands.study.design import ARM_PREFIX, Design, map_strings, references, strings_in
from nextword_plugins.commands.study.identity import (
    changed_settings,
    inputs_key,
    key_of,
    outside,
    relevant_settings,
    without,
)
from nextword_plugins.commands.study.plan import LENGTH_OPTIONS, Plan, Variant, as_arguments, fit_arguments


@dataclass
class Step:
    """One command, which writes the file `output` in the folder `run`."""

    run: Path
    output: Path
    key: str  # a hash of all that the output depends on
    command: list[str] = field(default_factory=list)  # the words after `nextword`
    title: str = ""
    wandb_group: str = ""
    config: Config = field(default_factory=dict)  # resolved, for a step that trains

    def file(self, suffix: str) -> Path:
        """Return where its "json" stamp, its "log" or the id of its SLURM "job" is kept."""
        name = "-".join(self.output.relative_to(self.run).with_suffix("").parts)
        return self.run.parents[1] / "steps" / f"{self.run.name}-{name}.{suffix}"

    def write_stamp(self, warnings: list[str], diverged: str | None = None) -> None:
        """Record that it is done, or why it has diverged. Unlike a crash, a divergence would happen again."""
        sha256 = None if diverged else digest(self.output)
        stamp = {"key": self.key, "diverged": diverged, "sha256": sha256, "warnings": warnings}
        with replacing(self.file("json")) as file:
            file.write(json.dumps(stamp).encode())

    @property
    def stamp(self) -> Record:
        """The stamp's contents. It is empty if there is none for this key."""
        with suppress(OSError, ValueError):
            stamp = json.loads(self.file("json").read_bytes())
            if stamp["key"] == self.key:
                return stamp
        return {}

    @property
    def done(self) -> bool:
        return self.output.is_file() and self.stamp.get("sha256") == digest(self.output)


def weights_step(run: Path) -> Step:
    """Return the step that writes a run's weights. Its key is the end of the folder's name."""
    return Step(run, run / "best.ckpt", run.name.rpartition("-")[2])


@dataclass
class ArmStatus:
    """How far an arm has come. Steps are listed by their output, since several seeds or variants may share one."""

    ready: dict[Path, Step] = field(default_factory=dict)
    done: dict[Path, Step] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)  # the cause, by the step's title
    trials: list[Record] = field(default_factory=list)  # the settings and the validation figure of each variant
    chosen: Variant | None = None
    runs: dict[int, Path] = field(default_factory=dict)  # the chosen variant's trained runs, by seed
    tests: dict[int, Path] = field(default_factory=dict)  # by seed
    probed: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))  # the finished probes, by seed
    complete: bool = False  # whether it has every figure that was asked for


class Study:
    """The plans, and the folder that shows how far they have been carried out."""

    def __init__(self, design: Design, plans: dict[str, Plan], folder: Path) -> None:
        self.design = design
        self.plans = plans
        self.folder = folder.expanduser().absolute()
        self.crashes: dict[Path, str] = {}  # the cause, by the step's output; the next command tries them again
        self.statuses: dict[str, ArmStatus] = {}
        self._runs: dict[str, Path] = {}  # by key

    def ready_steps(self) -> list[Step]:
        """Update `statuses`, and return the steps that can be taken now."""
        self.statuses = {name: ArmStatus() for name in self.plans}

        def needs_other_arms(plan: Plan) -> bool:
            return bool(plan.parent or references([plan.arm.settings, plan.arm.tune]))

        for plan in sorted(self.plans.values(), key=needs_other_arms):
            self._train(plan)
        ready: dict[Path, Step] = {}
        for name, status in self.statuses.items():
            self._measure(self.plans[name], status)
            ready |= status.ready
        return list(ready.values())

    def count_steps(self, plan: Plan) -> int:
        """Return how many steps an arm has in all."""
        count = plan.runs + len(plan.arm.seeds) * (1 + len(plan.arm.probes))
        if plan.arm.source and not plan.parent:
            count += 1  # the import or the copy
        if len(plan.variants) > 1:
            count += len(plan.variants)  # the validations
        return count

    def _train(self, plan: Plan) -> None:
        status = self.statuses[plan.arm.name]
        status.chosen = self._tune(plan, status) if len(plan.variants) > 1 else plan.variants[0]
        for seed in plan.arm.seeds:
            if status.chosen and (run := self._trained_run(plan, status.chosen, seed)):
                status.runs[seed] = run

    def _tune(self, plan: Plan, status: ArmStatus) -> Variant | None:
        """Validate each variant with the first seed. Return the best, once it and its neighbours are all done."""
        seed = plan.arm.seeds[0]
        costs = []
        waiting = False
        status.trials = []
        for variant in plan.variants:
            earlier_failures = len(status.failures)
            run = self._trained_run(plan, variant, seed)
            output = run and self._evaluate("validate", plan, variant, seed, run)
            cost, figure = _read_validation(output) if output else (math.inf, None)
            waiting |= not output and len(status.failures) == earlier_failures
            costs.append(cost)
            status.trials.append({"settings": variant.tuned, "validation": figure})
        if waiting or min(costs) == math.inf:
            return None
        winners = [variant for variant, cost in zip(plan.variants, costs, strict=True) if cost == min(costs)]
        best = min(winners, key=lambda variant: len(plan.untried(variant)))  # of equals, one inside the grid
        return self._tune(plan, status) if plan.extend(best) else best

    def _measure(self, plan: Plan, status: ArmStatus) -> None:
        """Test and probe each of an arm's trained runs."""
        arm = plan.arm
        for seed, run in status.runs.items():
            assert status.chosen
            if output := self._evaluate("test", plan, status.chosen, seed, run):
                status.tests[seed] = output
            for name in arm.probes:
                if settings := self._with_runs(plan, arm.probes[name], seed):
                    command = ["probe", f"--ckpt_path={run}", f"--name={name}", *as_arguments(settings)]
                    key = key_of(settings, outside(settings), status.chosen.test_text, digest(run / "best.ckpt"))
                    step = Step(run, run / "probes" / f"{name}.json", key, command)
                    if self._request(step, f"probe {name} on", plan, {}, seed):
                        status.probed[seed].append(name)
        results = len(status.tests) + sum(map(len, status.probed.values()))
        status.complete = results == len(arm.seeds) * (1 + len(arm.probes))

    def _trained_run(self, plan: Plan, variant: Variant, seed: int) -> Path | None:
        """Return the run's folder once it holds the weights. Until then, request the step that makes them."""
        arm = plan.arm
        if plan.parent:
            return self.statuses[plan.parent.arm.name].runs.get(seed)
        if arm.source:  # all its variants have the same weights
            variant = plan.variants[0]
        step = weights_step(self._run_folder(plan, variant, seed))
        if not arm.source:
            step.command = ["fit", *fit_arguments(arm, variant.settings), f"--seed_everything={seed}"]
            step.config = variant.config | {"seed_everything": seed}
        elif importer_of(arm.source):  # its text is held out as the other arms' is
            text_settings = {name: value for name, value in variant.settings.items() if name.startswith("data.")}
            step.command = ["import", arm.source, *as_arguments(text_settings)]
        else:
            step.command = ["copy", arm.source]
        step.command.append(f"--run_dir={step.run}")
        tuned = {} if arm.source else variant.tuned
        return step.run if self._request(step, step.command[0], plan, tuned, seed) else None

    def _run_folder(self, plan: Plan, variant: Variant, seed: int) -> Path:
        """Return the folder that has this run's key in its name, or else holds this run, or else a new one."""
        key = key_of(variant.key, seed)
        if key not in self._runs:
            name = "-".join(re.findall(r"[\w.]+", plan.arm.name))[:40].lstrip(".")
            if not plan.arm.source:
                name += f"-seed{seed}"
            existing = sorted(self.folder.glob(f"runs/*-{key}"))  # an arm that is renamed keeps its runs
            existing = existing or self._matching_runs(variant, seed)
            self._runs[key] = existing[0] if existing else self.folder / "runs" / f"{name}-{key}"
        return self._runs[key]

    def _matching_runs(self, variant: Variant, seed: int) -> list[Path]:
        """Find a run by what its checkpoint records, since a new release of nextword may give it another key."""
        config = variant.config | {"seed_everything": seed}
        intact = []
        trained_by_hand = []
        for run in self._runs_by_settings[_settings_key(config)]:
            step = weights_step(run)
            with suppress(OSError, UserError, KeyError):  # no checkpoint, or none that `fit` wrote
                saved = checkpoint.read(step.output)
                if variant.inputs_key != inputs_key(saved.layout, saved.vocabulary, saved.tokenizer, saved.sources):
                    continue
                same_settings = not changed_settings(saved.config, config)
                overwritten = step.stamp.get("sha256") and not step.done
                if same_settings and not overwritten:
                    intact.append(run)
                elif overwritten and not same_settings:  # the worker will refuse it, and say why
                    trained_by_hand.append(run)
        return intact + trained_by_hand

    @cached_property
    def _runs_by_settings(self) -> dict[str, list[Path]]:
        runs = defaultdict(list)
        for path in sorted(self.folder.glob("runs/*/config.yaml")):
            if holds(path.parent):  # and is no copy of a run from outside
                with suppress(UserError):
                    runs[_settings_key(read_config(path.parent))].append(path.parent)
        return runs

    def _evaluate(self, command: str, plan: Plan, variant: Variant, seed: int, run: Path) -> Path | None:
        """Return the file that "test" or "validate" has written. Until it has, request that step."""
        settings = self._with_runs(plan, variant.settings, seed) if plan.arm.source else {}
        if settings is None:
            return None
        test_text = (plan.parent or plan).variants[0].test_text if command == "test" else ""
        key = key_of(variant.key, settings, test_text, digest(run / "best.ckpt"))
        output = run / f"{command}.json"
        if not (plan.parent or plan).arm.source and "data.path" not in settings:
            path = variant.config["data"]["init_args"]["path"]
            if path and path != read_config(run)["data"]["init_args"]["path"]:  # the text has been moved
                settings["data.path"] = path
        if plan.arm.source and (plan.parent or len(plan.variants) > 1):  # several results share this run's folder
            output = run / f"{command}-{key}.json"
        if settings:  # with which the command would choose a name of its own
            settings["output"] = output
        step = Step(run, output, key, [command, f"--ckpt_path={run}", *as_arguments(settings)])
        return output if self._request(step, command, plan, variant.tuned, seed) else None

    def _with_runs(self, plan: Plan, settings: Config, seed: int) -> Config | None:
        """Replace each arm:NAME by that arm's run of this seed, or of its first. Return None until those exist."""
        runs = {}
        for name in references(settings):
            other = self.design.peers(plan.arm)[name].name
            seeds = self.plans[other].arm.seeds
            runs[ARM_PREFIX + name] = self.statuses[other].runs.get(seed if seed in seeds else seeds[0])
        if not all(runs.values()):
            return None
        return map_strings(settings, lambda text: str(runs.get(text, text)))

    def _request(self, step: Step, verb: str, plan: Plan, tuned: Config, seed: int) -> bool:
        """Note a step in its arm's status as done, failed or ready. Return whether it is done."""
        name = plan.arm.name
        step.title = plan.label(f"{verb} {name} ({describe(tuned)})" if tuned else f"{verb} {name}", seed)
        step.wandb_group = f"{self.design.name}/{name}"
        if is_trusted():
            step.command.append("--trust_checkpoint")
        status = self.statuses[name]
        if step.done:
            status.done[step.output] = step
        elif cause := step.stamp.get("diverged") or self.crashes.get(step.output):
            status.failures[step.title] = cause
        else:
            status.ready[step.output] = step
        return step.output in status.done

    def without_folders(self, note: str) -> str:
        """Return a note for the shared results. The study's files go by their place in it, and others by their name."""
        note = note.replace(f"{self.folder}{os.sep}", "")
        settings = [[plan.arm.probes, *(variant.config for variant in plan.variants)] for plan in self.plans.values()]
        folders = {os.path.dirname(text) for text in strings_in(settings) if names_only(text) != text}
        folders |= {str(Path.home()), str(Path.cwd())}
        for folder in sorted(folders - {os.sep}, key=len, reverse=True):  # these may have spaces in their names
            note = note.replace(folder + os.sep, f"{HIDDEN}/")
        return re.sub(r"(?<![^\s'\"(=])(\w\w+:)?/\S+", lambda path: names_only(path[0]), note)

    def warnings(self) -> Iterator[str]:
        """Yield the steps' warnings, each with the arms that gave it, and then what each arm lacks."""
        arms_by_warning: dict[str, dict[str, None]] = defaultdict(dict)
        for name, status in self.statuses.items():
            for step in status.done.values():
                for warning in step.stamp.get("warnings", []):
                    arms_by_warning[warning][name] = None
        for warning, names in arms_by_warning.items():
            yield f"{', '.join(names)}: {warning}"

        for name, status in self.statuses.items():
            arm = self.plans[name].arm
            for title, cause in status.failures.items():
                yield f"Could not {title}: {cause}"
            if not status.tests:
                yield f"{name} has no result."
            elif len(status.tests) < len(arm.seeds):
                yield f"{name} has {len(status.tests)} of its {len(arm.seeds)} seeds, which may flatter it."
            if not status.chosen:
                continue
            for setting, point in self.plans[name].untried(status.chosen):
                best = f"{name}: the best {setting}, {status.chosen.tuned[setting]}, is at the edge of the grid"
                if point:
                    yield f"{best}, and the arm cannot take the next value, {point[setting]}."
                else:
                    yield f"{best}, and `extend: {arm.extend}` allows no more values. Raise that, or move the grid."


def describe(settings: Config) -> str:
    """Return settings in short, as in "width 200, lr 0.01"."""
    return ", ".join(f"{name.rpartition('.')[2]} {value}" for name, value in names_only(settings).items())


def _settings_key(config: Config) -> str:
    """Hash a run's settings, but not its length, which changes when someone trains it further by hand."""
    return key_of(without(relevant_settings(config), LENGTH_OPTIONS))


def _read_validation(path: Path) -> tuple[float, float | None]:
    """Return the cost that tuning minimises, and the figure as people read it."""
    record = json.loads(path.read_bytes())
    figure = record[record.get("headline", "perplexity")]
    if figure is None:
        return math.inf, None
    return -figure if "headline" in record else figure, figure  # of a headline, more is better
