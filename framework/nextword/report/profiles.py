"""Surprisal along a text: word by word, or by region and condition."""

import math
import statistics
import textwrap
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from matplotlib.figure import Figure
from scipy import special

from nextword import plots

WORDS, PANELS = 22, 10  # in a panel, and in a figure
MARKERS = "osD^vP<>X*"


def _look(index: int) -> dict[str, Any]:
    """Lines differ in their markers too, for print without colour."""
    return {"color": plots.COLOURS[index % 10], "marker": MARKERS[index % 10], "markersize": 3.5, "linewidth": 1.1}


def _label(axes: Any, names: Sequence[str], room: int) -> None:
    """Side by side, in up to three lines of `room` characters, or else slanted."""
    shown = [plots.plain(name, 24) for name in names]
    wrapped = [textwrap.wrap(name, max(1, room), break_long_words=False) or [""] for name in shown]
    if all(len(lines) <= 3 and max(map(len, lines)) <= room for lines in wrapped):
        axes.set_xticks(range(len(names)), ["\n".join(lines) for lines in wrapped])
    else:
        axes.set_xticks(range(len(names)), shown, rotation=40, ha="right", rotation_mode="anchor")
    axes.grid(axis="y", alpha=0.25)


class WordProfile:
    """The first texts, with a line for each model."""

    def __init__(self) -> None:
        self.panels: dict[tuple[Any, ...], dict[str, Sequence[float]]] = {}
        self.cut = False  # whether some words had no room

    def add(self, model: str, title: str, words: Sequence[str], values: Sequence[float]) -> None:
        for first in range(0, len(words), WORDS):
            key = title, first, *words[first : first + WORDS]
            if key not in self.panels and len(self.panels) == PANELS:
                self.cut = True
                return
            self.panels.setdefault(key, {})[model] = values[first : first + WORDS]

    def figure(self, measure: str) -> Figure:
        widest = max(len(key) - 2 for key in self.panels)
        models = [*dict.fromkeys(model for lines in self.panels.values() for model in lines)]
        width = min(7, 2.5 + 0.45 * widest)
        figure, grid = plots.canvas(
            width, 0.7 + 1.8 * len(self.panels), nrows=len(self.panels), sharey=True, squeeze=False
        )
        handles = {}
        for (axes,), ((title, first, *words), lines) in zip(grid, self.panels.items(), strict=True):
            for model, values in lines.items():
                (handles[model],) = axes.plot(values, **_look(models.index(model)))
            _label(axes, words, int(10 * width / widest))
            axes.set(xlim=(-0.5, widest - 0.5), ylabel=measure)
            if not first and len(self.panels) > 1:
                axes.set_title(plots.plain(title, 70), loc="left", fontsize=9)
        axes.set_ylim(bottom=0)
        _legend(figure, handles)
        return figure


@dataclass
class Region:
    places: list[int] = field(default_factory=list)
    # By model and condition, and then by item.
    values: dict[tuple[str, str], dict[Hashable, list[float]]] = field(default_factory=dict)


class RegionProfile:
    """A panel for each model and a line for each condition: the mean over items, with Student's 95% interval."""

    def __init__(self) -> None:
        self.regions: dict[tuple[str, int], Region] = {}  # by name, and by how often a text has had that name
        self.models: dict[str, None] = {}
        self.conditions: dict[str, None] = {}

    @property
    def legible(self) -> bool:
        return len(self.conditions) <= len(MARKERS) and len(self.regions) <= 40

    def add(self, model: str, condition: str, names: Sequence[str], values: Sequence[float], item: Hashable) -> None:
        """One text. Neighbours of one name are summed, as a region's words. An item's texts are averaged."""
        self.models[model] = self.conditions[condition] = None
        seen, runs = Counter[str](), groupby(zip(names, values, strict=True), lambda pair: pair[0])
        for place, (name, run) in enumerate(runs):
            seen[name] += 1
            region = self.regions.setdefault((name, seen[name]), Region())
            region.places.append(place)
            region.values.setdefault((model, condition), {}).setdefault(item, []).append(sum(value for _, value in run))

    def rows(self) -> list[dict[str, Any]]:
        ordered = sorted(self.regions.items(), key=lambda item: statistics.fmean(item[1].places))
        return [
            {"model": model, "condition": condition, "place": place, "region": name, **mean_with_interval(items)}
            for place, ((name, _), region) in enumerate(ordered)
            for (model, condition), items in region.values.items()
        ]

    def figure(self, measure: str) -> Figure:
        rows, handles = self.rows(), {}
        names = [*{row["place"]: row["region"] for row in rows}.values()]
        figure, grid = plots.canvas(6.4, 1 + 2.4 * len(self.models), nrows=len(self.models), sharey=True, squeeze=False)
        for (axes,), model in zip(grid, self.models, strict=True):
            for index, condition in enumerate(self.conditions):
                own = [row for row in rows if (row["model"], row["condition"]) == (model, condition)]
                shift = 0.06 * (index - (len(self.conditions) - 1) / 2)
                xs, ys = [row["place"] + shift for row in own], [row["mean"] for row in own]
                errors = [math.nan if row["high"] is None else row["high"] - row["mean"] for row in own]
                handles[condition] = axes.errorbar(xs, ys, errors, capsize=2, elinewidth=0.8, **_look(index))
            _label(axes, names, 80 // len(names))
            axes.set(ylabel=measure)
            if len(self.models) > 1:
                axes.set_title(plots.plain(model, 70), loc="left", fontsize=9)
        _legend(figure, handles)
        return figure


def mean_with_interval(items: dict[Hashable, list[float]]) -> dict[str, Any]:
    values = [*map(statistics.fmean, items.values())]
    count, mean = len(values), statistics.fmean(values)
    if count == 1:
        return {"items": 1, "mean": mean, "low": None, "high": None}
    variance = sum((value - mean) ** 2 for value in values) / (count - 1)
    half = float(special.stdtrit(count - 1, 0.975)) * math.sqrt(variance / count)
    return {"items": count, "mean": mean, "low": mean - half, "high": mean + half}


def _legend(figure: Figure, handles: dict[str, Any]) -> None:
    if len(handles) > 1:
        labels = [plots.plain(name, 40) for name in handles]
        across = max(1, int(13 * figure.get_figwidth()) // (7 + max(map(len, labels))))
        figure.legend([*handles.values()], labels, loc="outside upper center", ncols=across)
