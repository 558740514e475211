"""Puts tested runs side by side, and says when their figures do not measure the same thing."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nextword.data import overlap
from nextword.errors import UserError, require
from nextword.files import digest, losses_path

RESAMPLES = 2000
# Every other key of a protocol is a rule of counting, which the task or its data has put there.
NOT_RULES = {
    "split",
    "complete",
    "segment",
    "adapters",
    "text",
    "seen_in_training",
    "vocabulary",
    "vocabulary_size",
    "tokenizer",
}
FINDINGS = ("settings", "step", "numbers", "tables", "charts", "figures", "notes")


@dataclass
class Result:
    """One `test.json`."""

    name: str
    record: dict[str, Any]
    lines: np.ndarray | None  # [2,lines]: the loss and the number of tokens in each
    folder: Path

    @classmethod
    def read(cls, given: str) -> "Result":
        path = Path(given)
        require(path.exists(), f"{given} does not exist.")
        path = path.parent / "test.json" if path.suffix == ".ckpt" else path / "test.json" if path.is_dir() else path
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
        folder = path.absolute().parent.name
        name = folder if path.name == "test.json" else f"{folder}/{path.name.removesuffix('.json')}"
        return cls(name, record, lines, path.parent)

    @cached_property
    def findings(self) -> dict[str, dict[str, Any]]:
        """What probes have written in the run's folder, by name."""
        found = {}
        for path in sorted(self.folder.glob("probes/*.json")):
            try:
                record = json.loads(path.read_bytes())
                found[path.stem] = {key: record[key] for key in FINDINGS}
            except (ValueError, KeyError, TypeError):
                raise UserError(f"{path} was not written by `nextword probe`, or is damaged.") from None
        return found


class Interval(NamedTuple):
    metric: str
    difference: float
    low: float
    high: float


class Group(list[Result]):
    """Runs that differ only in their seed."""

    @property
    def name(self) -> str:
        """Seeds named lstm-1 and lstm-2 are lstm-{1,2}."""
        names = [result.name for result in self]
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

    def by_length(self) -> tuple[str, dict[Any, list[float]]]:
        """What length is counted in, and each seed's headline at each length."""
        tables = [result.record.get("tables", {}).get("by length", []) for result in self]
        unit = next(iter(tables[0][0])) if tables[0] else ""
        return unit, {rows[0][unit]: [row[self.headline] for row in rows] for rows in zip(*tables, strict=True)}

    def mean(self, metric: str) -> float:
        return statistics.mean(result.record[metric] for result in self)

    def spread(self, metric: str) -> float | None:
        """The standard deviation over seeds."""
        return statistics.stdev(result.record[metric] for result in self) if len(self) > 1 else None

    def lines(self) -> np.ndarray | None:
        known = [result.lines for result in self if result.lines is not None]
        return np.mean(known, axis=0) if len(known) == len(self) and self.protocol["complete"] else None

    def takes(self, result: Result) -> bool:
        def settings(record: dict[str, Any]) -> Any:  # what adapters were given is part of the model
            return record["training"]["settings"], record["model"], record["protocol"] | {"adapters": None}

        new_seed = all(other.record["training"]["seed"] != result.record["training"]["seed"] for other in self)
        return new_seed and settings(self.record) == settings(result.record)


def group(results: Sequence[Result]) -> list[Group]:
    groups: list[Group] = []
    for result in results:
        home = next((known for known in groups if known.takes(result)), None)
        if home is None:
            groups.append(home := Group())
        home.append(result)
    kinds = list(dict.fromkeys(each.headline or "perplexity" for each in groups))
    require(len(kinds) == 1, f"These runs are of different tasks: they are judged by {' and by '.join(kinds)}.")
    return groups


def caveats(first: Group, other: Group) -> list[str]:
    """Why the figures of `other` cannot simply be read against those of `first`."""
    a, b, notes = first.protocol, other.protocol, []
    if not b["complete"]:
        notes.append("only part of the text was scored")
    if (b.get("seen_in_training") or 0) >= overlap.NOTABLE:
        notes.append(f"{b['seen_in_training']:.0%} of the text was seen in training")
    if a["text"] != b["text"]:
        notes.append(f"another text than {first.name}, so no figure is comparable")
    if a["vocabulary"] != b["vocabulary"] and not first.headline:
        note = f"another vocabulary than {first.name} ({b['vocabulary_size']:,} against {a['vocabulary_size']:,})"
        note += ", so perplexity is not comparable"
        if first.record["unknown"] or other.record["unknown"]:
            note += "; unknown words are cheap, so bits per byte favours the run with more of them"
        notes.append(note)
    rules = [key for key in a if key not in NOT_RULES]
    changed = [f"{key} {b[key]} against {a[key]}" for key in rules if a.get(key) and b.get(key) and a[key] != b[key]]
    if adapters(first) != adapters(other):
        changed.append(f"{adapters(other) or 'no adapter'} against {adapters(first) or 'none'}")
    if changed:
        notes.append(f"another protocol than {first.name} ({', '.join(changed)})")
    return notes


def adapters(runs: Group) -> str:
    return " + ".join(adapter["name"] for adapter in runs.protocol["adapters"])


def paired_bootstrap(first: Group, other: Group) -> Interval | None:
    """`other` minus `first`, with the 95% interval that resampling the text's lines gives.

    It is in perplexity where the vocabularies agree, and otherwise in bits per byte.
    """
    a, b = first.lines(), other.lines()
    if a is None or b is None or first.protocol["text"] != other.protocol["text"] or a.shape != b.shape:
        return None
    same_tokens = first.protocol["vocabulary"] == other.protocol["vocabulary"]
    bits_per_byte_per_nat = first.record["bits_per_byte"] / first.record["nll"]

    def difference(lines: np.ndarray) -> float:
        nll_a, nll_b = a[0, lines].sum() / a[1, lines].sum(), b[0, lines].sum() / a[1, lines].sum()
        return float(np.exp(nll_b) - np.exp(nll_a) if same_tokens else (nll_b - nll_a) * bits_per_byte_per_nat)

    draw, count = np.random.default_rng(0), a.shape[1]
    if count < 10:  # too few to resample
        return None
    low, high = np.percentile([difference(draw.integers(count, size=(count,))) for _ in range(RESAMPLES)], [2.5, 97.5])
    return Interval("perplexity" if same_tokens else "bits_per_byte", difference(np.arange(count)), low, high)
