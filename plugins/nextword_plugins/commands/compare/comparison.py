"""Reads tested runs, puts the seeds of one experiment together, and takes differences."""

import csv
import json
import statistics
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from nextword.data.text import read_lines
from nextword.errors import UserError, require
from nextword.files import digest, losses_path
from nextword.runs import upgrade
from nextword_plugins.commands.compare.intervals import FEWEST_LINES, Interval, Sample, interval, paired

FINDINGS = ("settings", "step", "numbers", "tables", "charts", "figures", "notes")


@dataclass
class Result:
    """One `test.json`."""

    name: str
    record: dict[str, Any]
    lines: np.ndarray | None  # [2 or 3,lines]: each line's loss, its tokens, and the headline without it
    folder: Path

    @classmethod
    def read(cls, given: str, untested: bool = False) -> "Result":
        """With `untested`, a run that has only been probed gives an empty record."""
        path = Path(given)
        if imported := ":" in given and not path.exists():
            from nextword.runs.importing import locate  # which needs torch

            path = locate(given).parent
        require(path.exists(), f"{given} does not exist.")
        path = path.parent / "test.json" if path.suffix == ".ckpt" else path / "test.json" if path.is_dir() else path
        folder = given if imported else path.absolute().parent.name
        if untested and not path.exists() and any(path.parent.glob("probes/*.json")):
            return cls(folder, {}, None, path.parent)
        require(path.exists(), f"{given} has not been tested. Run: nextword test --ckpt_path {given}")
        try:
            record = json.loads(path.read_bytes())
            tested = path.with_name(record["checkpoint"]["name"])
            lines = np.load(losses_path(path)) if losses_path(path).exists() else None
        except (ValueError, KeyError, TypeError, EOFError):
            raise UserError(f"{path} was not written by `nextword test`, or is damaged.") from None
        figure = record.get("headline", "perplexity")
        require(record[figure] is not None, f"The {figure} in {path} is not finite.")
        weights = Path(given) if Path(given).suffix == ".ckpt" else tested
        require(
            Path(given) == path or not weights.exists() or digest(weights) == record["checkpoint"]["sha256"],
            f"{path} is about other weights than {weights}. Run: nextword test --ckpt_path {weights}",
        )
        name = folder if path.name == "test.json" else f"{folder}/{path.name.removesuffix('.json')}"
        return cls(name, record, lines, path.parent)

    @cached_property
    def findings(self) -> dict[str, dict[str, Any]]:
        """What probes have written in the run's folder, by name."""
        found = {}
        for path in sorted(self.folder.glob("probes/*.json")):
            try:
                record = json.loads(path.read_bytes())
                found[path.stem] = {key: record[key] for key in FINDINGS} | {"sha256": record.get("sha256")}
            except (ValueError, KeyError, TypeError):
                raise UserError(f"{path} was not written by `nextword probe`, or is damaged.") from None
        return found

    @cached_property
    def config(self) -> dict[str, Any] | None:
        """The run's config, if this is its own folder."""
        with suppress(OSError, yaml.YAMLError):
            text = (self.folder / "config.yaml").read_bytes()
            if text.startswith(f"# run {self.record['training']['run_id']}".encode()):
                config = yaml.safe_load(text)
                return config if isinstance(config, dict) and {"model", "data"} <= config.keys() else None
        return None

    @cached_property
    def settings(self) -> set[str]:
        """The fingerprint that was recorded, and today's where an earlier release took it from the same config."""
        return upgrade.fingerprints(self.record["training"]["settings"], self.config)

    def logged(self, key: str) -> Iterator[tuple[float, float]]:
        """Each value in the run's metrics, after the number of tokens trained on until then."""
        path, tokens = self.folder / "metrics.csv", 0.0
        for row in csv.DictReader(read_lines(path) if path.exists() else []):
            with suppress(ValueError):  # a row that is being written
                tokens = float(row.get("train/tokens") or tokens)
                if row.get(key):
                    yield tokens, float(row[key])

    @cached_property
    def run_tokens(self) -> int | None:
        """How many the whole run has trained on, which may be more than the tested weights have."""
        try:
            counts = [int(tokens) for tokens, _ in self.logged("train/tokens")] if self.config else []
        except (UserError, csv.Error):  # a damaged log must not hide the test figures
            return None
        return max(*counts, self.record["training"].get("tokens") or 0) if counts else None

    def repeats(self, other: "Result") -> bool:
        """Whether both tested the same model in the same way, whatever their training."""
        a, b = self.record, other.record
        keys = upgrade.shared_protocol_keys(a, b) - {"adapters"}  # their settings are in the model
        ours, theirs = a.get("sources") or {}, b.get("sources") or {}
        return (
            upgrade.comparable(a["model"]) == upgrade.comparable(b["model"])
            and all(a["protocol"][key] == b["protocol"][key] for key in keys)
            and all(theirs.get(name, source) == source for name, source in ours.items())
        )


class Group(list[Result]):
    """Runs that differ only in their seed."""

    label = ""

    @property
    def name(self) -> str:
        """Seeds named lstm-1 and lstm-2 are lstm-{1,2}."""
        names = [self.label] if self.label else [result.name for result in self]
        stems = {name.rstrip("0123456789") for name in names}
        if len(names) == 1 or len(stems) > 1:
            return ", ".join(names)
        return f"{min(stems)}{{{','.join(name.removeprefix(min(stems)) for name in names)}}}"

    @property
    def record(self) -> dict[str, Any]:
        return self[0].record

    @property
    def protocol(self) -> dict[str, Any]:
        return self.record["protocol"]

    @property
    def headline(self) -> str | None:
        """What a tagger, translator or classifier is judged by."""
        return self.record.get("headline")

    @property
    def optimized(self) -> bool:
        """Whether the model is trained in steps, and not counted."""
        return "optimizer" in self.record["model"]["init_args"]

    @property
    def sources(self) -> dict[str, str]:
        """The version and the hash of each plugin from outside."""
        return {name: source for result in self for name, source in (result.record.get("sources") or {}).items()}

    def by_length(self) -> tuple[str, dict[Any, list[float]]]:
        """What length is counted in, and each seed's headline at each length."""
        tables = [result.record.get("tables", {}).get("by length", []) for result in self]
        unit = next(iter(tables[0][0])) if tables[0] else ""
        return unit, {rows[0][unit]: [row[self.headline] for row in rows] for rows in zip(*tables, strict=True)}

    def costs(self) -> dict[str, float | None]:
        """Of the tested weights, as means over the seeds. A run of an earlier release has not recorded them all."""
        found = {"parameters_without_embeddings": [self.record.get("parameters_without_embeddings")]}
        for name in "tokens", "flops":
            found[f"training_{name}"] = [result.record["training"].get(name) for result in self]
        return {name: None if None in values else statistics.mean(values) for name, values in found.items()}  # type: ignore[type-var]

    def mean(self, metric: str) -> float:
        return statistics.mean(result.record[metric] for result in self)

    def spread(self, metric: str) -> float | None:
        """The standard deviation over seeds."""
        return statistics.stdev(result.record[metric] for result in self) if len(self) > 1 else None

    def takes(self, result: Result) -> bool:
        seed = result.record["training"]["seed"]
        return any(result.settings & other.settings for other in self) and all(
            other.record["training"]["seed"] != seed and result.repeats(other) for other in self
        )


def group(results: Sequence[Result]) -> list[Group]:
    groups: list[Group] = []
    for result in results:
        home = next((known for known in groups if known.takes(result)), None)
        if home is None:
            groups.append(home := Group())
        home.append(result)
    require_one_task(groups)
    return groups


def require_one_task(groups: Sequence[Group]) -> None:
    kinds = list(dict.fromkeys(each.headline or "perplexity" for each in groups))
    require(len(kinds) < 2, f"These runs are of different tasks: they are judged by {' and by '.join(kinds)}.")


def difference(first: Group, other: Group) -> tuple[str, Interval] | None:
    """The figure in which two rows can be compared, if any, and `other` minus `first` in it."""
    a, b = first.protocol, other.protocol
    if a["text"] != b["text"] or not (a["complete"] and b["complete"]):
        return None
    metric = first.headline or ("perplexity" if a["vocabulary"] == b["vocabulary"] else "bits_per_byte")

    def sample(runs: Sequence[Result]) -> Sample:
        jackknife_deltas = [
            found for result in runs if (found := _jackknife_deltas(result, metric, first[0].lines)) is not None
        ]
        figures = np.array([result.record[metric] for result in runs], float)
        return Sample(figures, np.stack(jackknife_deltas) if len(jackknife_deltas) == len(runs) else None)

    ours, theirs = ({each.record.get("checkpoint", {}).get("sha256"): each for each in runs} for runs in (first, other))
    if ours.keys() == theirs.keys() and 1 < len(ours) == len(first) == len(other):
        return metric, paired(sample(first), sample([theirs[weights] for weights in ours]))
    return metric, interval(sample(first), sample(other))


def _jackknife_deltas(result: Result, metric: str, reference: np.ndarray | None) -> np.ndarray | None:
    """The figure less what it would be without each line. Lines have the sizes that they have in `reference`."""
    lines, figure = result.lines, result.record[metric]
    if lines is None or reference is None or not lines.shape[1] == reference.shape[1] >= FEWEST_LINES:
        return None
    if "headline" in result.record:
        return figure - lines[2] if len(lines) > 2 else None
    losses, sizes = lines[0], reference[1]
    nll = losses.sum() / sizes.sum()
    jackknife_deltas = nll - (losses.sum() - losses) / (sizes.sum() - sizes)
    return jackknife_deltas * (
        figure if metric == "perplexity" else figure / (nll or 1)
    )  # the figure's slope in the loss
