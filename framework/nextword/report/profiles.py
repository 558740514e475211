"""Draws the surprisal by region and condition."""

import math
import statistics
import textwrap
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import groupby
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from nextword import plots
from nextword.types import Record

MAX_REGIONS = 40
MARKERS = "osD^vP<>X*"  # one for each of `plots.COLOURS`
ValuesByItem = dict[Hashable, list[float]]


class Region:
    """What all the texts have contributed to one region."""

    def __init__(self) -> None:
        self.positions: list[int] = []  # among the regions of each text
        self.values: dict[tuple[str, str], ValuesByItem] = defaultdict(dict)  # by model and condition


class RegionProfile:
    """A figure of each region's mean over items, with Student's 95% interval.

    It has a panel for each model and a line for each condition.
    """

    def __init__(self) -> None:
        # By name and occurrence, since a text may have several regions of one name.
        self.regions: dict[tuple[str, int], Region] = defaultdict(Region)
        # Sets that keep their order.
        self.models: dict[str, None] = {}
        self.conditions: dict[str, None] = {}

    @property
    def legible(self) -> bool:
        """Whether there are few enough conditions and regions for one figure."""
        return len(self.conditions) <= len(MARKERS) and len(self.regions) <= MAX_REGIONS

    def add(self, model: str, condition: str, names: Sequence[str], values: Sequence[float], item: Hashable) -> None:
        """Add one text, given as the region name and the value of each of its pieces.

        Neighbouring pieces of one name are summed, as the words of a region. The texts of one item are averaged.
        """
        self.models[model] = None
        self.conditions[condition] = None
        occurrences = Counter[str]()
        runs = groupby(zip(names, values, strict=True), lambda piece: piece[0])
        for position, (name, pieces) in enumerate(runs):
            occurrences[name] += 1
            region = self.regions[name, occurrences[name]]
            region.positions.append(position)
            total = sum(value for _, value in pieces)
            region.values[model, condition].setdefault(item, []).append(total)

    def rows(self) -> list[Record]:
        """Return the mean and its interval for each region, model and condition, with the regions in reading order."""
        in_order = sorted(self.regions.items(), key=lambda entry: statistics.fmean(entry[1].positions))
        return [
            {"model": model, "condition": condition, "place": place, "region": name, **_mean_with_interval(items)}
            for place, ((name, _), region) in enumerate(in_order)
            for (model, condition), items in region.values.items()
        ]

    def figure(self, measure: str) -> Figure:
        """Draw the figure. `measure` labels the y axis."""
        rows = self.rows()
        names = {row["place"]: row["region"] for row in rows}
        count = len(self.models)
        figure, grid = plots.canvas(6.4, 1 + 2.4 * count, nrows=count, sharey=True, squeeze=False)
        handles = {}
        for axes, model in zip(grid.flat, self.models, strict=True):
            for index, condition in enumerate(self.conditions):
                points = [row for row in rows if row["model"] == model and row["condition"] == condition]
                shift = 0.06 * (index - (len(self.conditions) - 1) / 2)  # so that the error bars do not overlap
                xs = [point["place"] + shift for point in points]
                ys = [point["mean"] for point in points]
                errors = [math.nan if point["high"] is None else point["high"] - point["mean"] for point in points]
                handles[condition] = axes.errorbar(xs, ys, errors, capsize=2, elinewidth=0.8, **line_style(index))
            label_x_axis(axes, list(names.values()), 80 // len(names))
            axes.set(ylabel=measure)
            if count > 1:
                add_title(axes, model)
        add_legend(figure, handles)
        return figure


def _mean_with_interval(items: ValuesByItem) -> Record:
    values = list(map(statistics.fmean, items.values()))
    count = len(values)
    mean = statistics.fmean(values)
    if count == 1:
        return {"items": 1, "mean": mean, "low": None, "high": None}
    variance = sum((value - mean) ** 2 for value in values) / (count - 1)
    margin = float(special.stdtrit(count - 1, 0.975)) * math.sqrt(variance / count)
    return {"items": count, "mean": mean, "low": mean - margin, "high": mean + margin}


def line_style(index: int) -> Record:
    """Return the style of a line. Lines differ in their markers too, for print without colour."""
    index %= len(MARKERS)
    return {"color": plots.COLOURS[index], "marker": MARKERS[index], "markersize": 3.5, "linewidth": 1.1}


def label_x_axis(axes: Axes, names: Sequence[str], room: int) -> None:
    """Write the names upright if each fits into three lines of `room` characters, and otherwise slanted."""
    labels = [plots.plain(name, 24) for name in names]
    wrapped = [textwrap.wrap(label, max(1, room), break_long_words=False) or [""] for label in labels]
    ticks = range(len(names))
    if all(len(lines) <= 3 and max(map(len, lines)) <= room for lines in wrapped):
        axes.set_xticks(ticks, ["\n".join(lines) for lines in wrapped])
    else:
        axes.set_xticks(ticks, labels, rotation=40, ha="right", rotation_mode="anchor")
    axes.grid(axis="y", alpha=0.25)


def add_title(axes: Axes, title: str) -> None:
    axes.set_title(plots.plain(title, 70), loc="left", fontsize=9)


def add_legend(figure: Figure, handles: dict[str, Any]) -> None:
    """Add a legend if there are several lines. A handle is whatever `plot` or `errorbar` returned."""
    if len(handles) > 1:
        labels = [plots.plain(name, 40) for name in handles]
        # An inch holds about 13 characters, and an entry's line and margins take the room of 7.
        columns = max(1, int(13 * figure.get_figwidth()) // (7 + max(map(len, labels))))
        figure.legend(handles.values(), labels, loc="outside upper center", ncols=columns)
