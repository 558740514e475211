"""Charts that hold several runs, each as the mean of its seeds in a band from the lowest to the highest."""

import hashlib
import re
import statistics
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from nextword import Chart, plots
from nextword.errors import require
from nextword.files import digest, replacing
from nextword.runs.findings import file_name
from nextword_plugins.commands.compare.comparison import Group, Result
from nextword_plugins.commands.compare.summary import probe_names, probed_results
from nextword_plugins.names import names_only

Line = tuple[list[float], list[float]]
Seeds = tuple[list[float], list[list[float]]]  # each x, and the seeds' values there
Scale = Callable[[Group], Hashable]  # gives equal values for groups that may share an axis

EMPTY: tuple[list[Any], list[Any]] = ([], [])  # a line that is not shown keeps its place, and so its colour
ALL_RUNS = ""  # stands in place of a run's name for a figure that holds them all
COST_AXES = {
    "parameters_without_embeddings": "non-embedding parameters",
    "training_tokens": "training tokens",
    "training_flops": "training FLOPs",
}
DRAWN = ".charts"  # lists the SHA-256 of each chart that `compare` has drawn in a folder
MAX_POINTS = 200  # a longer curve is averaged down to this many
X_TOLERANCE = 0.02  # seeds may have seen a few tokens more or fewer at each point
PER_TOKEN = re.compile(r"\b(loss|perplexity|surprisal|nats|bits)\b", re.IGNORECASE)  # in the label of an axis


class Figures(NamedTuple):
    curves: dict[str, Figure]  # by title
    probes: dict[str, dict[str, dict[str, Figure]]]  # by probe, title, and run or ALL_RUNS


def _token_scale(group: Group) -> Hashable:
    """Losses per token can share an axis only under one text, one vocabulary and one kind of figure."""
    return group.protocol["text"], group.protocol["vocabulary"], group.metric


def _training_scale(group: Group, per_token: bool = True) -> Hashable:
    """Learning curves must also be of one corpus, which the test's text does not show if it was another."""
    text = _token_scale(group) if per_token else (group.protocol["text"], group.metric)
    return text, group[0].experiment["validation_text"]


def _by_scale(title: str, groups: Sequence[Group], scale: Scale) -> Iterator[tuple[str, set[str]]]:
    """Yield a title for each scale, and the names of the groups that are on it."""
    for number, value in enumerate(dict.fromkeys(map(scale, groups)), 1):
        names = {group.name for group in groups if scale(group) == value}
        yield f"{title} ({number})" if number > 1 else title, names


def _by_point(lines: Sequence[Line]) -> Seeds:
    """Put the seeds' lines together. One that has other points than the first is left out."""
    first_xs = lines[0][0]
    alike = [
        ys
        for xs, ys in lines
        if len(xs) == len(first_xs) and (xs == first_xs or np.allclose(xs, first_xs, X_TOLERANCE))
    ]
    return first_xs, np.array(alike, float).T.tolist()


def banded(chart: Chart, seeds: dict[str, Seeds]) -> Chart:
    """Return the chart with a line through the means of each name's seeds, and a band where there are several."""
    lines = {}
    bands = {}
    for name, (xs, values) in seeds.items():
        lines[name] = xs, [float(np.mean(point)) for point in values]
        if any(len(point) > 1 for point in values):
            bands[name] = [*map(min, values)], [*map(max, values)]
    return replace(chart, lines=lines, bands=bands)


def curve(result: Result, key: str) -> Line:
    """Return a logged value against the millions of tokens trained on, which is fair between batch sizes."""
    points = [(tokens / 1e6, value) for tokens, value in result.logged(key)]
    if not points:
        return EMPTY
    means = [chunk.mean(0) for chunk in np.array_split(np.array(points), min(MAX_POINTS, len(points)))]
    return tuple(np.transpose(means).tolist())


def _loss_by_flops(result: Result) -> Line:
    training = result.training
    if not training.get("flops"):
        return EMPTY
    millions, losses = curve(result, "train/loss")
    return [1e6 * tokens * training["flops"] / training["tokens"] for tokens in millions], losses


def _learning_curves(groups: Sequence[Group], line_of: Callable[[Result], Line]) -> dict[str, Seeds]:
    """Adapters have no part in training, so a run that is also here without them is drawn under that name alone."""
    unadapted = {result.folder for group in groups if not group.protocol["adapters"] for result in group}
    seeds = {}
    for group in groups:
        is_duplicate = group.protocol["adapters"] and all(result.folder in unadapted for result in group)
        seeds[group.name] = EMPTY if is_duplicate else _by_point([*map(line_of, group)])
    return seeds


def _curves(groups: Sequence[Group]) -> dict[str, Figure]:
    """Draw the task's figure by length where it has one, the learning curves, and the test loss against each cost."""
    figures = {}

    def add(title: str, chart: Chart, scale: Scale) -> None:
        for numbered_title, names in _by_scale(title, [group for group in groups if chart.lines[group.name][0]], scale):
            lines = {name: line if name in names else EMPTY for name, line in chart.lines.items()}
            figures[numbered_title] = plots.draw(replace(chart, lines=lines))

    metric = groups[0].metric
    unit, _ = groups[0].by_length()
    if unit:
        seeds = {}
        for group in groups:
            _, values = group.by_length()
            seeds[group.name] = [*values], [*values.values()]
        add(f"{metric} by length", banded(Chart(unit, metric, {}), seeds), lambda group: group.protocol["text"])

    titles = {
        f"val/{metric}": f"validation {metric}",
        "train/loss": "training loss",
        "train/gradient_norm": "gradient norm",
    }
    for key, title in titles.items():
        chart = Chart("million tokens", title, {}, log_y=key == "train/gradient_norm")
        chart = banded(chart, _learning_curves(groups, partial(curve, key=key)))
        add(title, chart, partial(_training_scale, per_token=bool(PER_TOKEN.search(title))))
    chart = Chart("training FLOPs", "training loss", {}, log_x=True)
    add("training loss by FLOPs", banded(chart, _learning_curves(groups, _loss_by_flops)), _training_scale)

    for name, axis in COST_AXES.items():
        points = {}
        for group in groups:
            cost = group.costs()[name]
            points[group.name] = ([cost], [statistics.mean(group.values("nll"))]) if cost else EMPTY
        if sum(point != EMPTY for point in points.values()) > 1:
            add(f"test loss by {axis}", Chart(axis, "test loss", points, log_x=True), _token_scale)
    return figures


def group_chart(group: Group, probe: str, title: str) -> Chart | None:
    """Return one of a probe's charts, averaged over the seeds that have it."""
    stored = [result.findings[probe]["charts"].get(title) for result in probed_results([group], probe)]
    charts = [Chart(**names_only(chart)) for chart in stored if chart]
    if not charts:
        return None
    seeds = {
        label: _by_point([chart.lines[label] for chart in charts if label in chart.lines]) for label in charts[0].lines
    }
    return banded(charts[0], seeds)


def _probe_figures(groups: Sequence[Group], probe: str) -> dict[str, dict[str, Figure]]:
    """Draw each of a probe's charts once for all the runs, or once for each where they have many or different lines."""
    figures = {}
    titles = (title for result in probed_results(groups, probe) for title in result.findings[probe]["charts"])
    for title in dict.fromkeys(titles):
        charts = {}
        for group in groups:
            if chart := group_chart(group, probe, title):
                charts[group.name] = chart
        first, *_ = charts.values()
        if len(first.lines) > 2 or any(chart.lines.keys() != first.lines.keys() for chart in charts.values()):
            figures[title] = {name: plots.draw(chart) for name, chart in charts.items()}
            continue
        scale = _token_scale if PER_TOKEN.search(first.y) else lambda _: None
        for numbered_title, names in _by_scale(title, [group for group in groups if group.name in charts], scale):
            merged = replace(first, lines={}, bands={})
            for group, label in product(groups, first.lines):
                name = f"{group.name}: {label}" if len(first.lines) > 1 else group.name
                merged.lines[name] = EMPTY
                if group.name in names:
                    chart = charts[group.name]
                    merged.lines[name] = chart.lines[label]
                    if label in chart.bands:
                        merged.bands[name] = chart.bands[label]
            figures[numbered_title] = {ALL_RUNS: plots.draw(merged, len(first.lines))}
    return figures


def draw(groups: Sequence[Group]) -> Figures:
    with plots.style():
        return Figures(_curves(groups), {probe: _probe_figures(groups, probe) for probe in probe_names(groups)})


def _files(figures: Figures, formats: Sequence[str]) -> dict[str, bytes]:
    """Render each figure that holds all the runs, under its file's name."""
    by_title = dict(figures.curves)
    for probe, charts in figures.probes.items():
        by_title |= {f"{probe} {title}": by_run[ALL_RUNS] for title, by_run in charts.items() if ALL_RUNS in by_run}
    with plots.style():
        return {
            f"{file_name(names_only(title))}.{suffix}": plots.render(by_title[title], suffix)
            for title, suffix in product(by_title, formats)
        }


def _write_files(folder: Path, files: dict[str, bytes]) -> None:
    for name, contents in files.items():
        with replacing(folder / name) as file:
            file.write(contents)


def write(folder: Path, figures: Figures, formats: Sequence[str] = ("png",)) -> list[str]:
    """Write each figure that holds all the runs, and return the files' names."""
    files = _files(figures, formats)
    _write_files(folder, files)
    return list(files)


def write_over_own(folder: Path, figures: Figures) -> None:
    """Like `write`, but refuse to replace any file except a chart that is as this function wrote it."""
    require(not folder.is_file(), f"--charts takes a folder's name, and {folder} is a file's.")
    files = _files(figures, ["png"])
    drawn = set((folder / DRAWN).read_text().split()) if (folder / DRAWN).is_file() else set()
    for name in files:
        path = folder / name
        require(
            not path.exists() or digest(path) in drawn,
            f"--charts would overwrite {path}, which is not as `compare` drew it. Choose another folder, or delete it.",
        )
    drawn.update(hashlib.sha256(contents).hexdigest() for contents in files.values())
    _write_files(folder, {DRAWN: "\n".join(sorted(drawn)).encode(), **files})
