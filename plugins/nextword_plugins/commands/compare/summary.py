"""The rows of a comparison: the test figures, and the numbers that probes have found."""

import statistics
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from nextword.errors import printable
from nextword.runs.upgrade import comparable
from nextword.tables import cell, fixed
from nextword_plugins.commands.compare import comparison
from nextword_plugins.commands.compare.caveats import caveats
from nextword_plugins.commands.compare.comparison import Group

COSTS = {"parameters_without_embeddings": "non-embedding", "training_tokens": "trained on", "training_flops": "FLOPs"}
BENCHMARK = "harness-"  # begins the name of findings that are always shown


def figures(groups: Sequence[Group], group: Group) -> dict[str, Any]:
    record = group.record
    row = {
        "run": group.name,
        "seeds": len(group),
        "parameters": record["parameters"],
        "training_seconds": statistics.mean(result.record["training"]["seconds"] for result in group),
    }
    if group.headline:
        row["examples"] = record["examples"]
        metrics = [name for name in takewhile("examples".__ne__, record) if isinstance(record[name], float)]
    else:
        row |= {"tokens": record["tokens"], "unknown_rate": record["unknown"] / record["tokens"]}
        metrics = ["perplexity", "bits_per_byte"]
        by_word = all(result.record.get("perplexity_per_word") for each in groups for result in each)
        if by_word and len({each.protocol["vocabulary"] for each in groups}) > 1:
            metrics.append("perplexity_per_word")
    for metric in metrics:
        row |= {metric: group.mean(metric), f"{metric}_sd": group.spread(metric)}
    found = None if group is groups[0] else comparison.difference(groups[0], group)
    columns = ["difference_in", "difference", "low", "high", "interval_covers"]
    row |= zip(columns, [found[0], *found[1]] if found else [None] * len(columns), strict=True)
    return row | {"note": "; ".join(caveats(groups, group))} | group.costs()


def formatted(row: dict[str, Any]) -> dict[str, str]:
    seconds = row["training_seconds"]
    cells = {
        "run": printable(row["run"]) + (" *" if row["note"] else ""),
        "seeds": str(row["seeds"]),
        "parameters": f"{row['parameters']:,}",
        **{title: rounded(row[name]) for name, title in COSTS.items()},
        "training": f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min",
        **{count: f"{row[count]:,}" for count in ("examples", "tokens") if count in row},
        **({"unknown": f"{row['unknown_rate']:.1%}"} if "unknown_rate" in row else {}),
    }
    for metric in (name for name in row if f"{name}_sd" in row):
        title, digits = ("bits/byte", 3) if metric == "bits_per_byte" else (metric.replace("_per_", "/"), 2)
        cells[title] = _with_spread(row[metric], row[f"{metric}_sd"], digits)
    cells["difference [95%]"] = _difference(row) if row["difference_in"] else ""
    cells["interval covers"] = row["interval_covers"] or ""
    return cells


def rounded(count: float | None) -> str:
    """To three digits, as in 2.79M."""
    if count is None:
        return ""
    count = float(f"{count:.3g}")
    power = min(6, (len(str(int(count))) - 1) // 3)
    return f"{count / 1000**power:g}{' kMGTPE'[power]}".strip()


def _with_spread(mean: float, spread: float | None, digits: int) -> str:
    return fixed(mean, digits) + ("" if spread is None else f" ± {fixed(spread, digits)}")


def _difference(row: dict[str, Any]) -> str:
    digits, unit = (3, " bits/byte") if row["difference_in"] == "bits_per_byte" else (2, "")
    if row["difference_in"] not in ("perplexity", "bits_per_byte"):
        unit = f" {row['difference_in']}"
    value, *ends = (fixed(row[key], digits, "+") for key in ("difference", "low", "high") if row[key] is not None)
    return value + (f" [{', '.join(ends)}]" if ends else "") + unit


def length_rows(groups: Sequence[Group]) -> list[dict[str, str]]:
    """Each group's headline at each length, where its task reports that."""

    def shown(seeds: list[float] | None) -> str:
        return _with_spread(statistics.mean(seeds), statistics.stdev(seeds) if seeds[1:] else None, 1) if seeds else ""

    found = [(group, *group.by_length()) for group in groups if group.by_length()[0]]
    lengths = sorted({length for _, _, values in found for length in values})
    return [
        {f"{group.headline} by {found[0][1]}": group.name, **{str(n): shown(values.get(n)) for n in lengths}}
        for group, _, values in found
    ]


def probe_names(groups: Sequence[Group]) -> list[str]:
    return sorted({name for group in groups for result in group for name in result.findings})


def probe_numbers(group: Group, name: str) -> dict[str, tuple[float, float | None]]:
    """The mean and the standard deviation of each number that all the probed seeds have."""
    seeds = [result.findings[name]["numbers"] for result in group if name in result.findings]
    values = {key: [numbers.get(key) for numbers in seeds] for numbers in seeds for key in numbers}
    whole = {key: found for key, found in values.items() if None not in found}
    return {key: (statistics.mean(x), statistics.stdev(x) if len(x) > 1 else None) for key, x in whole.items()}


def probe_rows(groups: Sequence[Group], name: str) -> list[dict[str, str]]:
    def shown(mean: float | None = None, spread: float | None = None) -> str:
        return cell(mean) + (f" ± {cell(float(f'{spread:.2g}'))}" if spread else "")

    found = [(group, probe_numbers(group, name)) for group in groups if name in probe_names([group])]
    keys = dict.fromkeys(key for _, numbers in found for key in numbers)
    return [
        {name: group.name, **{key.replace("_", " "): shown(*numbers.get(key, ())) for key in keys}}
        for group, numbers in found
    ]


def probe_caveats(groups: Sequence[Group], name: str) -> list[str]:
    """Why these findings may not be about the tested weights, or about the same thing."""
    probed = [result for group in groups for result in group if name in result.findings]
    with_tests = [result for result in probed if result.record]
    notes = [
        f"{name} saw {result.name} at step {result.findings[name]['step']:,}, not at the tested step {tested:,}."
        for result in with_tests
        if result.findings[name]["step"] != (tested := result.record["training"]["steps"])
    ]
    for result in with_tests:
        found, record = result.findings[name], result.record
        other_weights = found["sha256"] not in (None, record["checkpoint"]["sha256"])
        if other_weights and found["step"] == record["training"]["steps"]:
            notes.append(f"{name} saw other weights of {result.name} than the tested ones.")
    for group in groups:
        if 0 < (seen := sum(name in result.findings for result in group)) < len(group):
            notes.append(f"{name} has seen only {seen} of the {len(group)} seeds of {group.name}.")
    settings = [comparable(result.findings[name]["settings"]) for result in probed]
    if differing := sorted(
        {key for one in settings for key in one if any(other.get(key) != one[key] for other in settings)}
    ):
        notes.append(f"{name} had different settings between runs: {', '.join(differing)}.")
    return notes
