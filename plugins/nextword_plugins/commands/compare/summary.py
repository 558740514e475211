"""The rows of a comparison: the test figures, and the numbers that probes have found."""

import statistics
from collections.abc import Iterable, Sequence
from itertools import takewhile

from nextword.errors import printable
from nextword.runs.upgrade import comparable
from nextword.tables import cell, fixed
from nextword.types import Record
from nextword_plugins.commands.compare.caveats import caveats
from nextword_plugins.commands.compare.comparison import PER_TEXT, Group, Result, common_metric, difference

COSTS = {"parameters_without_embeddings": "non-embedding", "training_tokens": "trained on", "training_flops": "FLOPs"}
DIFFERENCE_COLUMNS = ("difference_in", "difference", "low", "high", "interval_covers")
BENCHMARK_PREFIX = "harness-"  # findings whose name begins so are always shown


def mean_and_spread(values: list[float]) -> tuple[float, float | None]:
    """Return the mean, and the standard deviation if there are several values."""
    return statistics.mean(values), statistics.stdev(values) if len(values) > 1 else None


def figures(groups: Sequence[Group], group: Group, by_seed: bool = False, wanted: str | None = None) -> Record:
    """Return a group's row, as the CSV file has it. The first of `groups` is the baseline.

    The difference is in the `wanted` figure, if it can be.
    """
    record = group.record
    row = {
        "run": group.name,
        "seeds": len(group),
        "parameters": record["parameters"],
        "training_seconds": statistics.mean(result.training["seconds"] for result in group),
    }
    if group.headline:
        row["examples"] = record["examples"]
        leading_keys = takewhile(lambda key: key != "examples", record)  # a task's metrics come first
        metrics = [key for key in leading_keys if isinstance(record[key], float)]
    else:
        row["tokens"] = record["tokens"]
        row["unknown_rate"] = record["unknown"] / record["tokens"]
        metrics = ["perplexity", "bits_per_byte"]
        all_per_word = all(result.record.get("perplexity_per_word") for other in groups for result in other)
        if all_per_word and common_metric(groups) != "perplexity":
            metrics.append("perplexity_per_word")
    for metric in metrics:
        is_withheld = metric in PER_TEXT and not group.is_charged
        row[metric], row[f"{metric}_sd"] = (None, None) if is_withheld else mean_and_spread(group.values(metric))
    row |= dict.fromkeys(DIFFERENCE_COLUMNS)
    if group is not groups[0] and (comparison := difference(groups[0], group, by_seed, wanted)):
        metric, interval = comparison
        row |= zip(DIFFERENCE_COLUMNS, [metric, *interval], strict=True)
    row["note"] = "; ".join(caveats(groups, group))
    return row | group.costs()


def notes(rows: Iterable[Record]) -> list[str]:
    return [printable(f"{row['run']}: {row['note']}.") for row in rows if row.get("note")]


def formatted(row: Record, implied: str = "perplexity") -> dict[str, str]:
    """Return a row of `figures` as people read it, by column. A difference names its unit, unless that is `implied`."""
    cells = {
        "run": printable(f"{row['run']} *" if row["note"] else row["run"]),
        "seeds": str(row["seeds"]),
        "parameters": f"{row['parameters']:,}",
    }
    for name, title in COSTS.items():
        cells[title] = rounded(row[name])
    seconds = row["training_seconds"]
    cells["training"] = f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
    if "examples" in row:
        cells["examples"] = f"{row['examples']:,}"
    else:
        cells["tokens"] = f"{row['tokens']:,}"
        cells["unknown"] = f"{row['unknown_rate']:.1%}"
    for metric in row:
        if f"{metric}_sd" in row:
            cells[metric.replace("_per_", "/")] = _with_spread(row[metric], row[f"{metric}_sd"], _digits(metric))
    cells["difference [95%]"] = _format_difference(row, implied) if row["difference_in"] else ""
    cells["interval covers"] = row["interval_covers"] or ""
    return cells


def rounded(count: float | None) -> str:
    """Return a count to three digits, as in 2.79M."""
    if count is None:
        return ""
    count = float(f"{count:.3g}")
    power = min(6, (len(str(int(count))) - 1) // 3)
    return f"{count / 1000**power:g}{' kMGTPE'[power]}".strip()


def _digits(metric: str) -> int:
    return 3 if metric == "bits_per_byte" else 2


def _with_spread(mean: float | None, spread: float | None, digits: int) -> str:
    if mean is None:
        return ""
    return fixed(mean, digits) if spread is None else f"{fixed(mean, digits)} ± {fixed(spread, digits)}"


def _format_difference(row: Record, implied: str) -> str:
    metric = row["difference_in"]
    digits = _digits(metric)
    text = fixed(row["difference"], digits, "+")
    if row["low"] is not None:
        text += f" [{fixed(row['low'], digits, '+')}, {fixed(row['high'], digits, '+')}]"
    return text if metric == implied else f"{text} {metric.replace('bits_per_', 'bits/')}"


def length_rows(groups: Sequence[Group]) -> list[dict[str, str]]:
    """Return each group's headline at each length, where its task reports that."""
    lengths = sorted({length for group in groups for length in group.by_length()[1]})
    rows = []
    for group in groups:
        unit, values = group.by_length()
        if unit:
            row = {f"{group.headline} by {unit}": group.name}
            for length in lengths:
                row[str(length)] = _with_spread(*mean_and_spread(values[length]), 1) if length in values else ""
            rows.append(row)
    return rows


def probe_names(groups: Sequence[Group]) -> list[str]:
    return sorted({name for group in groups for result in group for name in result.findings})


def probed_results(groups: Sequence[Group], probe: str) -> list[Result]:
    return [result for group in groups for result in group if probe in result.findings]


def probe_numbers(group: Group, probe: str) -> dict[str, tuple[float, float | None]]:
    """Return the mean and the standard deviation of each number that all the probed seeds have."""
    seeds = [result.findings[probe]["numbers"] for result in probed_results([group], probe)]
    by_key = {key: [numbers.get(key) for numbers in seeds] for first in seeds for key in first}
    return {key: mean_and_spread(values) for key, values in by_key.items() if None not in values}


def probe_rows(groups: Sequence[Group], probe: str) -> list[dict[str, str]]:
    """Return a table of a probe's numbers, with a row for each group that it has seen."""
    keys = dict.fromkeys(key for group in groups for key in probe_numbers(group, probe))
    rows = []
    for group in groups:
        if probed_results([group], probe):
            numbers = probe_numbers(group, probe)
            row = {probe: group.name}
            for key in keys:
                mean, spread = numbers.get(key, (None, None))
                row[key.replace("_", " ")] = f"{cell(mean)} ± {cell(float(f'{spread:.2g}'))}" if spread else cell(mean)
            rows.append(row)
    return rows


def probe_caveats(groups: Sequence[Group], probe: str) -> list[str]:
    """Return the reasons why a probe's findings may not be about the tested weights, or about the same thing."""
    results = probed_results(groups, probe)
    notes = []
    for result in results:
        if not result.record:
            continue
        findings = result.findings[probe]
        tested = result.training["steps"]
        if findings["step"] != tested:
            notes.append(f"{probe} saw {result.name} at step {findings['step']:,}, not at the tested step {tested:,}.")
        elif findings["sha256"] not in (None, result.record["checkpoint"]["sha256"]):
            notes.append(f"{probe} saw other weights of {result.name} than the tested ones.")
    for group in groups:
        seen = len(probed_results([group], probe))
        if 0 < seen < len(group):
            notes.append(f"{probe} has seen only {seen} of the {len(group)} seeds of {group.name}.")
    settings = [comparable(result.findings[probe]["settings"]) for result in results]
    differing = [key for key in set().union(*settings) if any(one.get(key) != settings[0].get(key) for one in settings)]
    if differing:
        notes.append(f"{probe} had different settings between runs: {', '.join(sorted(differing))}.")
    return notes
