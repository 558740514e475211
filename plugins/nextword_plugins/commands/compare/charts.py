"""Charts that hold several runs, each as the mean of its seeds in a band from the lowest to the highest."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from nextword import plots
from nextword.contracts import Chart
from nextword.files import replacing
from nextword.runs.findings import file_name
from nextword_plugins.commands.compare.comparison import Group, Result
from nextword_plugins.commands.compare.summary import probe_names

Line = tuple[list[float], list[float]]
Seeds = tuple[list[float], list[list[float]]]  # each x, and the seeds' values there
CURVES = {"train/loss": "training loss", "train/gradient_norm": "gradient norm"}
AXES = {
    "parameters_without_embeddings": "non-embedding parameters",
    "training_tokens": "training tokens",
    "training_flops": "training FLOPs",
}
POINTS = 200  # a longer curve is averaged down to about this many
PER_TOKEN = re.compile(r"\b(loss|perplexity|surprisal|nats|bits)\b", re.IGNORECASE)  # in the label of an axis


class Drawn(NamedTuple):
    """Figures by title. A probe's are as `probe_charts` gives them."""

    curves: dict[str, Figure]
    probes: dict[str, dict[str, dict[str, Figure]]]


def text_of(group: Group) -> Hashable:
    return group.protocol["text"]


def tokens_of(group: Group) -> Hashable:
    """Equal where losses per token can share an axis."""
    return text_of(group), group.protocol["vocabulary"]


def corpus_of(group: Group) -> Hashable:
    """The corpus of the learning curves, where the test was on another."""
    path = (group[0].config or {}).get("data", {}).get("init_args", {}).get("path")
    return None if path == group.record["data"] else path


def apart(title: str, groups: Sequence[Group], scale: Callable[[Group], Hashable]) -> Iterator[tuple[str, set[str]]]:
    """A title for each scale, and the names of the groups that are on it."""
    for number, each in enumerate(dict.fromkeys(map(scale, groups)), 1):
        yield title + f" ({number})" * (number > 1), {group.name for group in groups if scale(group) == each}


def by_point(lines: Sequence[Line]) -> Seeds:
    """Seeds may have seen a few tokens more or fewer at each point, and a line that has other points is left out."""
    xs = lines[0][0]
    alike = [ys for others, ys in lines if len(others) == len(xs) and (others == xs or np.allclose(others, xs, 0.02))]
    return xs, np.array(alike, float).T.tolist()


def banded(chart: Chart, seeds: dict[str, Seeds]) -> Chart:
    lines = {name: (xs, [float(np.mean(y)) for y in ys]) for name, (xs, ys) in seeds.items()}
    bands = {name: ([*map(min, ys)], [*map(max, ys)]) for name, (_, ys) in seeds.items() if any(y[1:] for y in ys)}
    return replace(chart, lines=lines, bands=bands)


def curve(result: Result, key: str) -> Line:
    """A logged value against the millions of tokens trained on, which is fair between batch sizes."""
    points = [(tokens / 1e6, value) for tokens, value in result.logged(key)]
    means = [part.mean(0) for part in np.array_split(np.array(points), min(POINTS, len(points)))] if points else []
    return [float(x) for x, _ in means], [float(y) for _, y in means]


def by_flops(result: Result) -> Line:
    """The training loss against the FLOPs until then."""
    training, (millions, losses) = result.record["training"], curve(result, "train/loss")
    if not training.get("flops"):
        return [], []
    return [1e6 * tokens * training["flops"] / training["tokens"] for tokens in millions], losses


def learning(groups: Sequence[Group], line: Callable[[Result], Line]) -> dict[str, Seeds]:
    """Adapters have no part in training, so a run that is also here without them is drawn under that name alone."""
    plain = {result.folder for group in groups if not group.protocol["adapters"] for result in group}
    return {
        group.name: ([], [])
        if group.protocol["adapters"] and {result.folder for result in group} <= plain
        else by_point([line(result) for result in group])
        for group in groups
    }


def curves(groups: Sequence[Group]) -> Iterator[tuple[str, Figure]]:
    """The task's figure by length, where it has one, and the learning curves."""
    figure, (unit, _) = groups[0].headline or "perplexity", groups[0].by_length()

    def drawn(title: str, chart: Chart, scale: Callable[[Group], Hashable]) -> Iterator[tuple[str, Figure]]:
        for own, names in apart(title, [group for group in groups if chart.lines[group.name][0]], scale):
            # A run that is not shown keeps its place, and so its colour.
            lines = {name: line if name in names else ([], []) for name, line in chart.lines.items()}
            yield own, plots.draw(replace(chart, lines=lines))

    if unit:
        found = {group.name: group.by_length()[1] for group in groups}
        lengths = {name: (list(seeds), list(seeds.values())) for name, seeds in found.items()}
        yield from drawn(f"{figure} by length", banded(Chart(unit, figure, {}), lengths), text_of)
    for key, title in {f"val/{figure}": f"validation {figure}", **CURVES}.items():
        lines = learning(groups, partial(curve, key=key))
        chart = banded(Chart("million tokens", title, {}, log_y=key == "train/gradient_norm"), lines)
        if PER_TOKEN.search(title):
            yield from drawn(title, chart, lambda group: (tokens_of(group), corpus_of(group)))
        else:
            yield from drawn(title, chart, lambda group: (text_of(group), corpus_of(group)))
    chart = banded(Chart("training FLOPs", "training loss", {}, log_x=True), learning(groups, by_flops))
    yield from drawn("training loss by FLOPs", chart, lambda group: (tokens_of(group), corpus_of(group)))
    for name, axis in AXES.items():  # a point for each run
        costs = {group.name: (group.costs()[name], group.mean("nll")) for group in groups}
        points = {label: ([x], [y]) if x else ([], []) for label, (x, y) in costs.items()}
        if sum(bool(xs) for xs, _ in points.values()) > 1:
            yield from drawn(f"test loss by {axis}", Chart(axis, "test loss", points, log_x=True), tokens_of)


def group_chart(group: Group, probe: str, title: str) -> Chart | None:
    found = [result.findings.get(probe, {}).get("charts", {}).get(title) for result in group]
    if not (charts := [Chart(**chart) for chart in found if chart]):
        return None
    lines = {label: by_point([c.lines[label] for c in charts if label in c.lines]) for label in charts[0].lines}
    return banded(charts[0], lines)


def probe_charts(groups: Sequence[Group], probe: str) -> Iterator[tuple[str, dict[str, Figure]]]:
    """By title: one figure for all the runs, under the name "", or one for each where a run has many lines.

    Losses per token have a figure for each text and vocabulary.
    """
    results = [result for group in groups for result in group if probe in result.findings]
    for title in dict.fromkeys(title for result in results for title in result.findings[probe]["charts"]):
        charts = {group.name: chart for group in groups if (chart := group_chart(group, probe, title))}
        first, *_ = charts.values()
        if len(first.lines) > 2 or any(chart.lines.keys() != first.lines.keys() for chart in charts.values()):
            yield title, {name: plots.draw(chart) for name, chart in charts.items()}
            continue
        scale = tokens_of if PER_TOKEN.search(first.y) else lambda _: None
        for own, names in apart(title, [group for group in groups if group.name in charts], scale):
            lines, bands = {}, {}
            for group, label in product(groups, first.lines):
                name, shown = group.name + f": {label}" * (len(first.lines) > 1), group.name in names
                lines[name] = charts[group.name].lines[label] if shown else ([], [])
                if shown and label in charts[group.name].bands:
                    bands[name] = charts[group.name].bands[label]
            yield own, {"": plots.draw(replace(first, lines=lines, bands=bands), len(first.lines))}


def draw(groups: Sequence[Group]) -> Drawn:
    with plots.style():
        return Drawn(dict(curves(groups)), {name: dict(probe_charts(groups, name)) for name in probe_names(groups)})


def write(folder: Path, drawn: Drawn, kinds: Sequence[str] = ("png",)) -> list[str]:
    """Return the files' names."""
    figures = dict(drawn.curves)
    for probe, charts in drawn.probes.items():
        figures |= {f"{probe} {title}": found[""] for title, found in charts.items() if "" in found}
    files = {f"{file_name(title)}.{kind}": (figures[title], kind) for title, kind in product(figures, kinds)}
    with plots.style():
        for name, (figure, kind) in files.items():
            with replacing(folder / name) as file:
                file.write(plots.render(figure, kind))
    return [*files]
