"""Reads tested runs, puts the seeds of one experiment together, and takes differences."""

import csv
import json
import math
import shlex
import statistics
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import yaml

from nextword.data.text import read_lines
from nextword.errors import UserError, require
from nextword.files import digest, losses_path, name_for
from nextword.runs import upgrade
from nextword.types import Config, Record
from nextword_plugins.commands.compare.intervals import Interval, Sample, interval, paired
from nextword_plugins.names import names_only

FINDINGS_KEYS = ("settings", "step", "numbers", "tables", "charts", "figures", "notes")
FEWEST_LINES = 10  # fewer say too little about other texts
PER_TEXT = ("bits_per_byte", "bits_per_character", "perplexity_per_word")  # the figures that are not per token


@dataclass
class Result:
    """One `test.json`, with what else its run's folder holds."""

    name: str
    record: Record
    lines: (
        np.ndarray | None
    )  # [2 or 3,lines]: each line's loss, its tokens, and its spelling or the headline without it
    folder: Path

    @classmethod
    def read(cls, source: str, allow_untested: bool = False) -> "Result":
        """Read a run folder, a checkpoint, a test's file or hf:NAME. An untested run gives an empty record."""
        path = Path(source)
        is_import = ":" in source and not path.exists()
        if is_import:
            from nextword.runs.importing import locate, results_folder  # which needs torch

            path = results_folder(source, locate(source)) / "test.json"
        require(is_import or path.exists(), f"{source} does not exist.")
        weights = None  # the checkpoint that the test must be about
        if path.suffix == ".ckpt":
            weights = path
            own = path.with_name(f"{name_for(weights, 'test')}.json")
            path = own if own.exists() else path.with_name("test.json")  # where earlier releases wrote every test
        elif path.is_dir():
            path /= "test.json"
        name = names_only(source) if is_import else path.absolute().parent.name
        if not path.exists():
            probed = allow_untested and any(path.parent.glob("probes/*.json"))
            require(probed, f"{source} has not been tested. Run: nextword test --ckpt_path {shlex.quote(source)}")
            return cls(name, {}, None, path.parent)

        try:
            record = json.loads(path.read_bytes())
            weights = weights or path.with_name(record["checkpoint"]["name"])
            tested_digest = record["checkpoint"]["sha256"]
            lines = np.load(losses_path(path)) if losses_path(path).exists() else None
        except (ValueError, KeyError, TypeError, EOFError):
            raise UserError(f"{path} was not written by `nextword test`, or is damaged.") from None
        metric = record.get("headline", "perplexity")
        require(record[metric] is not None, f"The {metric} in {path} is not finite.")
        require(
            Path(source) == path or not weights.exists() or digest(weights) == tested_digest,
            f"{path} is about other weights than {weights}. Run: nextword test --ckpt_path {shlex.quote(str(weights))}",
        )
        if record.get("unknown") and "headline" not in record and "unknown_words" not in record["protocol"]:
            record |= dict.fromkeys(PER_TEXT, math.nan)  # an earlier release did not charge for their spelling
        if path.name != "test.json":
            name += "/" + path.name.removesuffix(".json")
        return cls(name, record, lines, path.parent)

    @property
    def training(self) -> Record:
        """What the test recorded about the training of its weights."""
        return self.record["training"]

    @cached_property
    def findings(self) -> dict[str, Record]:
        """What probes have written in the run's folder, by name."""
        findings = {}
        for path in sorted(self.folder.glob("probes/*.json")):
            try:
                record = json.loads(path.read_bytes())
                findings[path.stem] = {key: record[key] for key in FINDINGS_KEYS} | {"sha256": record.get("sha256")}
            except (ValueError, KeyError, TypeError):
                raise UserError(f"{path} was not written by `nextword probe`, or is damaged.") from None
        return findings

    @cached_property
    def config(self) -> Config:
        """The run's config. It is empty unless the test's file is in the folder of the run that it tested."""
        with suppress(OSError, yaml.YAMLError):
            text = (self.folder / "config.yaml").read_bytes()
            if text.startswith(f"# run {self.training['run_id']}".encode()):
                config = yaml.safe_load(text)
                if isinstance(config, dict) and {"model", "data"} <= config.keys():
                    return upgrade.upgrade_config(config)
        return {}

    @cached_property
    def experiment(self) -> Record:
        """The fingerprints of its training `settings` and its `validation_text`.

        Earlier releases left the text out of them, so theirs are taken again from the tested checkpoint. Without that,
        nothing shows that the run is like any other.
        """
        if "validation_text" in self.training:
            return self.training
        from nextword.runs import checkpoint, results  # which need torch

        with suppress(OSError, UserError):
            saved = checkpoint.read(self.folder / self.record["checkpoint"]["name"])
            if saved.sha256 == self.record["checkpoint"]["sha256"]:
                return results.experiment(saved)
        return {"settings": self.training["run_id"], "validation_text": self.protocol["text"]}

    @property
    def protocol(self) -> Record:
        return self.record["protocol"]

    def logged(self, key: str) -> Iterator[tuple[float, float]]:
        """Yield each value of a key in the run's metrics, after the number of tokens trained on until then."""
        path = self.folder / "metrics.csv"
        tokens = 0.0
        for row in csv.DictReader(read_lines(path) if path.exists() else []):
            with suppress(ValueError):  # a row that is being written
                tokens = float(row.get("train/tokens") or tokens)
                if row.get(key):
                    yield tokens, float(row[key])

    @cached_property
    def run_tokens(self) -> int:
        """The tokens that the whole run has trained on, or 0 if unknown. The tested weights may have had fewer."""
        with suppress(UserError, csv.Error):  # a damaged log must not hide the test figures
            counts = self.config and [int(tokens) for tokens, _ in self.logged("train/tokens")]
            if counts:
                return max(*counts, self.training.get("tokens") or 0)
        return 0

    def is_other_seed_of(self, other: "Result") -> bool:
        """Return whether both were trained and tested in the same way, but with different seeds."""
        record = self.record
        keys = upgrade.shared_protocol_keys(record, other.record) - {"adapters"}  # their settings are in the model
        return (
            self.training["seed"] != other.training["seed"]
            and upgrade.comparable(record["model"]) == upgrade.comparable(other.record["model"])
            and all(record["protocol"][key] == other.record["protocol"][key] for key in keys)
            and all(other.sources.get(name, source) == source for name, source in self.sources.items())
            and self.experiment["settings"] == other.experiment["settings"]
        )

    @property
    def sources(self) -> dict[str, str]:
        """The version and the hash of each third-party plugin."""
        return self.record.get("sources") or {}


class Group(list[Result]):
    """Runs that differ only in their seed. They share a row of the table."""

    label = ""  # takes the place of the runs' names

    @property
    def name(self) -> str:
        """The name of the row. Seeds named lstm-1 and lstm-2 are lstm-{1,2}."""
        names = [result.name for result in self]
        stem, *other_stems = {name.rstrip("0123456789") for name in names}
        if self.label or len(names) == 1 or other_stems:
            return self.label or ", ".join(names)
        return f"{stem}{{{','.join(name.removeprefix(stem) for name in names)}}}"

    @property
    def record(self) -> Record:
        return self[0].record

    @property
    def protocol(self) -> Record:
        return self.record["protocol"]

    @property
    def headline(self) -> str | None:
        """The figure by which a tagger, a translator or a classifier is judged. A language model has none."""
        return self.record.get("headline")

    @property
    def metric(self) -> str:
        return self.headline or "perplexity"

    def values(self, metric: str) -> list[float]:
        return [result.record[metric] for result in self]

    @property
    def is_charged(self) -> bool:
        """Whether every seed has paid for spelling its unknown words, and so has figures per byte and per word."""
        return not any(math.isnan(result.record["bits_per_byte"] or 0) for result in self)

    @property
    def loses(self) -> set[str]:
        """What of the text its tokenizer does not read. Of an earlier release's test, only --data.lowercase shows."""
        lost: set[str] = set()
        for result in self:
            if "tokenizer_loses" in result.protocol:
                lost.update(result.protocol["tokenizer_loses"])
            elif result.config.get("data", {}).get("init_args", {}).get("lowercase"):
                lost.add("capitals")
        return lost

    def by_length(self) -> tuple[str, dict[float, list[float]]]:
        """Return the unit of length, and each seed's headline at each length. Both are empty for most tasks."""
        tables = [result.record.get("tables", {}).get("by length", []) for result in self]
        unit = next(iter(tables[0][0])) if tables[0] else ""
        return unit, {rows[0][unit]: [row[self.headline] for row in rows] for rows in zip(*tables, strict=True)}

    def costs(self) -> Record:
        """Return what the tested weights cost, as means over the seeds. Earlier releases did not record them all."""
        costs = {"parameters_without_embeddings": self.record.get("parameters_without_embeddings")}
        for name in "tokens", "flops":
            values = [result.training.get(name) for result in self]
            costs[f"training_{name}"] = None if None in values else statistics.mean(values)  # type: ignore[type-var]
        return costs


def group(results: Iterable[Result]) -> list[Group]:
    """Put the seeds of each experiment together."""
    groups: list[Group] = []
    for result in results:
        for members in groups:
            if all(map(result.is_other_seed_of, members)):
                members.append(result)
                break
        else:
            groups.append(Group([result]))
    require_one_task(groups)
    return groups


def require_one_task(groups: Sequence[Group]) -> None:
    metrics = dict.fromkeys(group.metric for group in groups)
    require(len(metrics) < 2, f"These runs are of different tasks: they are judged by {' and by '.join(metrics)}.")


def common_metric(groups: Sequence[Group]) -> str:
    """Return the figure in which all of these can be compared."""
    one_vocabulary = len({group.protocol["vocabulary"] for group in groups}) == 1
    return groups[0].metric if one_vocabulary or groups[0].headline else "bits_per_byte"


def scored_same_text(first: Group, other: Group) -> bool:
    """Return whether both were tested on the whole of one text."""
    complete = first.protocol["complete"] and other.protocol["complete"]
    return complete and first.protocol["text"] == other.protocol["text"]


def charge_for_same_text(first: Group, other: Group) -> bool:
    """Return whether the bits per byte of both pay for the same characters, spacing aside."""
    lost = first.loses - {"spacing"}
    same_loss = lost == other.loses - {"spacing"} and "characters" not in lost  # which may be different ones
    return same_loss and first.is_charged and other.is_charged


def difference(
    first: Group, other: Group, by_seed: bool = False, metric: str | None = None
) -> tuple[str, Interval] | None:
    """Return the figure in which two rows can be compared, if there is one, and `other` minus `first` in it.

    Runs of the same weights are paired. With `by_seed`, so are those of the same seeds. A `metric` is the figure
    to use, where the two can be compared in it.
    """
    if not scored_same_text(first, other):
        return None
    if metric != "bits_per_byte" or not charge_for_same_text(first, other):
        metric = common_metric([first, other])
    if metric == "bits_per_byte" and not charge_for_same_text(first, other):
        return None

    def partner_key(result: Result) -> object:
        return result.training["seed"] if by_seed else result.record.get("checkpoint", {}).get("sha256")

    first_by_key, other_by_key = ({partner_key(result): result for result in side} for side in (first, other))
    is_paired = first_by_key.keys() == other_by_key.keys() and 1 < len(first_by_key) == len(first) == len(other)
    if is_paired:
        other = Group(other_by_key[key] for key in first_by_key)

    figures = [np.array(side.values(metric), float) for side in (first, other)]
    try:
        deltas = [np.stack([_jackknife_deltas(result, metric, first[0]) for result in side]) for side in (first, other)]
        samples = map(Sample, figures, deltas)
    except LookupError:
        samples = map(Sample, figures)
    return metric, paired(*samples) if is_paired else interval(*samples)


def _jackknife_deltas(result: Result, metric: str, reference: Result) -> np.ndarray:
    """Return the figure less what it would be without each line, or raise LookupError if that was not recorded.

    Lines are taken to have as many tokens as they have in `reference`.
    """
    lines = result.lines
    if lines is None or reference.lines is None or not lines.shape[1] == reference.lines.shape[1] >= FEWEST_LINES:
        raise LookupError
    figure = result.record[metric]
    if "headline" in result.record:
        return figure - lines[2]  # an IndexError, and so a LookupError, if the task gives no third row
    losses = lines[0]
    if metric == "bits_per_byte":
        losses = losses + lines[2:].sum(0)  # with the spelling of unknown words, where that was recorded
    sizes = reference.lines[1]
    nll = losses.sum() / sizes.sum()
    nll_deltas = nll - (losses.sum() - losses) / (sizes.sum() - sizes)
    slope = figure if metric == "perplexity" else figure / (nll or 1)  # of the figure as a function of the loss
    return nll_deltas * slope
