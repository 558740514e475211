"""Charts that hold several runs, with the seeds of each averaged."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from nextword import plots
from nextword.contracts import Chart
from nextword.data.text import read_lines
from nextword.files import replacing
from nextword.report.comparison import Group, Result
from nextword.report.summary import probe_names
from nextword.runs.findings import file_name

Line = tuple[list[float], list[float]]
CURVES = {"train/loss": "training loss", "train/gradient_norm": "gradient norm"}
POINTS = 200  # a longer curve is averaged down to about this many


def mean_line(lines: Sequence[Line]) -> Line:
    """Of the lines that have the first one's points."""
    xs = lines[0][0]
    return xs, np.mean([np.array(ys, float) for others, ys in lines if others == xs], 0).tolist()


def curve(result: Result, key: str) -> Line:
    """A logged value against the millions of tokens trained on, which is fair between batch sizes."""
    path, tokens, points = result.folder / "metrics.csv", 0.0, []
    for row in csv.DictReader(read_lines(path) if path.exists() else []):
        try:
            tokens = float(row.get("train/tokens") or tokens)
            points += [(tokens / 1e6, float(row[key]))] if row.get(key) else []
        except ValueError:  # a row that is being written
            continue
    means = [part.mean(0) for part in np.array_split(np.array(points), min(POINTS, len(points)))] if points else []
    return [float(x) for x, _ in means], [float(y) for _, y in means]


def curves(groups: Sequence[Group]) -> Iterator[tuple[str, Figure]]:
    """The task's figure by length, where it has one, and the learning curves."""
    figure, (unit, _) = groups[0].headline or "perplexity", groups[0].by_length()
    if unit:
        found = {group.name: group.by_length()[1] for group in groups}
        means = {name: (list(seeds), [float(np.mean(x)) for x in seeds.values()]) for name, seeds in found.items()}
        yield f"{figure} by length", plots.draw(Chart(unit, figure, means))
    for key, title in {f"val/{figure}": f"validation {figure}", **CURVES}.items():
        lines = {group.name: mean_line([curve(result, key) for result in group]) for group in groups}
        if any(xs for xs, _ in lines.values()):  # a run without points keeps its place, and so its colour
            yield title, plots.draw(Chart("million tokens", title, lines, log_y=key == "train/gradient_norm"))


def group_chart(group: Group, probe: str, title: str) -> Chart | None:
    found = [result.findings.get(probe, {}).get("charts", {}).get(title) for result in group]
    if not (charts := [Chart(**chart) for chart in found if chart]):
        return None
    lines = {label: mean_line([c.lines[label] for c in charts if label in c.lines]) for label in charts[0].lines}
    return replace(charts[0], lines=lines)


def probe_charts(groups: Sequence[Group], probe: str) -> Iterator[tuple[str, dict[str, Figure]]]:
    """By title: one figure for all the runs, under the name "", or one for each where a run has many lines."""
    results = [result for group in groups for result in group if probe in result.findings]
    for title in dict.fromkeys(title for result in results for title in result.findings[probe]["charts"]):
        charts = {group.name: chart for group in groups if (chart := group_chart(group, probe, title))}
        first, *_ = charts.values()
        if len(first.lines) > 2 or any(chart.lines.keys() != first.lines.keys() for chart in charts.values()):
            yield title, {name: plots.draw(chart) for name, chart in charts.items()}
            continue
        lines = {
            group.name + f": {label}" * (len(first.lines) > 1): (
                charts[group.name].lines[label] if group.name in charts else ([], [])
            )
            for group in groups
            for label in first.lines
        }
        yield title, {"": plots.draw(replace(first, lines=lines), len(first.lines))}


def write(folder: Path, groups: Sequence[Group]) -> None:
    with plots.style():
        figures = dict(curves(groups))
        for probe in probe_names(groups):
            figures |= {f"{probe} {title}": found[""] for title, found in probe_charts(groups, probe) if "" in found}
        for title, figure in figures.items():
            with replacing(folder / f"{file_name(title)}.png") as file:
                file.write(plots.render(figure, "png"))
