"""The rows of a comparison: the test figures, and the numbers that probes have found."""

import statistics
from collections.abc import Sequence
from typing import Any

from nextword.errors import printable
from nextword.runs import comparison
from nextword.runs.comparison import Group
from nextword.tables import cell, fixed


def figures(first: Group, group: Group) -> dict[str, Any]:
    record = group.record
    interval = None if group is first else comparison.paired_bootstrap(first, group)
    return {
        "run": group.name,
        "seeds": len(group),
        "parameters": record["parameters"],
        "training_seconds": statistics.mean(result.record["training"]["seconds"] for result in group),
        "tokens": record["tokens"],
        "unknown_rate": record["unknown"] / record["tokens"],
        "perplexity": group.mean("perplexity"),
        "perplexity_sd": group.spread("perplexity"),
        "bits_per_byte": group.mean("bits_per_byte"),
        "bits_per_byte_sd": group.spread("bits_per_byte"),
        **dict(zip(["difference_in", "difference", "low", "high"], interval or [None] * 4, strict=True)),
        "note": "; ".join(comparison.caveats(first, group)),
    }


def formatted(row: dict[str, Any]) -> dict[str, str]:
    def with_spread(metric: str, digits: int) -> str:
        spread = row[f"{metric}_sd"]
        return fixed(row[metric], digits) + ("" if spread is None else f" ± {fixed(spread, digits)}")

    difference, seconds = "", row["training_seconds"]
    if row["difference_in"]:
        digits, unit = (2, "") if row["difference_in"] == "perplexity" else (3, " bits/byte")
        value, low, high = (fixed(row[key], digits, "+") for key in ("difference", "low", "high"))
        difference = f"{value} [{low}, {high}]{unit}"
    return {
        "run": printable(row["run"]) + (" *" if row["note"] else ""),
        "seeds": str(row["seeds"]),
        "parameters": f"{row['parameters']:,}",
        "training": f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min",
        "tokens": f"{row['tokens']:,}",
        "unknown": f"{row['unknown_rate']:.1%}",
        "perplexity": with_spread("perplexity", 2),
        "bits/byte": with_spread("bits_per_byte", 3),
        "difference [95%]": difference,
    }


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
    notes = [
        f"{name} saw {result.name} at step {result.findings[name]['step']:,}, not at the tested step {tested:,}."
        for result in probed
        if result.findings[name]["step"] != (tested := result.record["training"]["steps"])
    ]
    for group in groups:
        if 0 < (seen := sum(name in result.findings for result in group)) < len(group):
            notes.append(f"{name} has seen only {seen} of the {len(group)} seeds of {group.name}.")
    settings = [result.findings[name]["settings"] for result in probed]
    if differing := sorted({key for one in settings for key in one if one[key] != settings[0].get(key)}):
        notes.append(f"{name} had different settings between runs: {', '.join(differing)}.")
    return notes
