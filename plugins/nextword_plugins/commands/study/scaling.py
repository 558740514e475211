"""A study's figure along its axis, with a power law fitted to each arm (Kaplan et al., 2020)."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure
from scipy import optimize, special

from nextword import Chart, plots
from nextword.privacy import names_only
from nextword.types import Record
from nextword_plugins.commands.compare import charts
from nextword_plugins.commands.compare.comparison import Group
from nextword_plugins.commands.study.design import Design

COSTS = {"tokens": "training tokens", "flops": "training FLOPs"}
POINTS_FOR_A_FLOOR = 5
CAPTION = (
    "The loss at size x is fitted as floor + scale / x to the power α. R² is the share of the variance of its "
    "logarithm that the fit explains. The interval is the wider of that over the seeds and that over the points."
)
Points = list[tuple[object, list[float]]]  # each value of the axis, with every seed's figure


class PowerLaw(NamedTuple):
    """loss = floor + scale · x^−exponent"""

    exponent: float
    low: float | None  # the exponent's 95% interval
    high: float | None
    scale: float
    floor: float
    interval_over: str
    r_squared: float


def fit_power_law(xs: np.ndarray, losses: np.ndarray) -> PowerLaw | None:
    """Fit the `losses` [points,seeds] at `xs` [points]. With enough points there is a floor, and otherwise it is 0.

    The interval is the wider of two: over the seeds' own exponents, and from how far the points lie off the curve. So
    seeds that agree on a curve of another shape do not make the exponent look certain.
    """
    points, seeds = losses.shape
    if len(set(xs)) < 2 or losses.min() <= 0:
        return None
    means = losses.mean(1)
    floor = _best_floor(xs, means)
    exponent, scale = _straight_line(xs, means - floor)
    curve = scale * xs**-exponent
    misses = np.log(means / (floor + curve))
    r_squared = float(1 - np.mean(misses**2) / np.log(means).var()) if np.ptp(means) else 1.0

    half_widths = {}
    if seeds > 1:
        exponents = [_straight_line(xs, own - _best_floor(xs, own))[0] for own in losses.T]
        half_widths["seeds"] = special.stdtrit(seeds - 1, 0.975) * statistics.stdev(exponents) / math.sqrt(seeds)
    # How the logarithm of the curve moves with that of its scale, with its exponent, and with its floor.
    slopes = np.column_stack([curve, -curve * np.log(xs / xs.min()), np.ones(points)]) / (floor + curve)[:, None]
    slopes = slopes[:, : 3 if floor else 2]
    if freedom := points - slopes.shape[1]:
        variance = np.sum(misses**2) / freedom * np.linalg.pinv(slopes.T @ slopes)[1, 1]
        half_widths["points"] = special.stdtrit(freedom, 0.975) * math.sqrt(variance)
    if not half_widths:
        return PowerLaw(exponent, None, None, scale, floor, "", r_squared)
    over = max(half_widths, key=half_widths.__getitem__)
    half_width = float(half_widths[over])
    return PowerLaw(exponent, exponent - half_width, exponent + half_width, scale, floor, over, r_squared)


def _straight_line(xs: np.ndarray, excess: np.ndarray) -> tuple[float, float]:
    """Return the exponent and the scale of the straight line through the logarithms."""
    slope, intercept = np.polyfit(np.log(xs), np.log(excess), 1)
    return -float(slope), math.exp(intercept)


def _best_floor(xs: np.ndarray, losses: np.ndarray) -> float:
    """Return the floor, between 0 and the least loss, with which the curve misses the losses least."""
    if len(xs) < POINTS_FOR_A_FLOOR:
        return 0.0

    def miss(floor: float) -> float:
        exponent, scale = _straight_line(xs, losses - floor)
        return float(np.sum(np.log(losses / (floor + scale * xs**-exponent)) ** 2))

    best = optimize.minimize_scalar(miss, bounds=(0, 0.999 * losses.min()), options={"xatol": 1e-9})
    return float(best.x) if best.fun < miss(0) else 0.0


def draw(design: Design, groups: Mapping[str, Group], metric: str) -> tuple[Figure, dict[str, PowerLaw]]:
    """Return the figure and each arm's law. Sizes and costs are those of the tested weights, not those aimed at."""
    axis = str(design.axis)
    is_loss = metric in ("perplexity", "bits_per_byte")
    measure = "nll" if metric == "perplexity" else metric
    label = {"nll": "test loss (nats per token)", "bits_per_byte": "test loss (bits per byte)"}.get(measure, metric)
    x_label = COSTS.get(axis, axis)
    lines: dict[str, Points] = defaultdict(list)
    levels = {}  # of the arms that do not move along the axis, such as an n-gram model
    for arm in design.arms:
        if group := groups.get(arm.name):
            x = arm.axis_value
            if axis == "parameters":
                with_embeddings = arm.match.get("embeddings", True)
                x = group.record["parameters" if with_embeddings else "parameters_without_embeddings"]
                x_label = x_label if with_embeddings else "non-embedding parameters"
            elif axis in COSTS:
                x = group.costs()[f"training_{axis}"]
            if x is None or (arm.source and arm.source not in design.peers(arm)):
                levels[arm.name_in_file] = statistics.mean(group.values(measure))
            else:
                lines[arm.name_in_file].append((x, group.values(measure)))

    values = [x for points in lines.values() for x, _ in points]
    is_numeric = all(type(x) in (int, float) and math.isfinite(x) for x in values)  # type: ignore[arg-type]
    is_logarithmic = is_numeric and all(x > 0 for x in values)  # type: ignore[operator]
    seeds = {}
    laws = {}
    for name, points in lines.items():
        points = sorted(points) if is_numeric else [(plots.plain(str(names_only(x))), ys) for x, ys in points]
        seeds[name] = [x for x, _ in points], [ys for _, ys in points]
        is_size = axis in ("parameters", *COSTS) or axis.endswith("width")
        if is_loss and is_size and is_logarithmic:
            count = min(len(ys) for _, ys in points)
            law = fit_power_law(np.array(seeds[name][0], float), np.array([ys[:count] for _, ys in points]))
            if law:
                laws[name] = law
    chart = Chart(x_label, label.replace("_", " "), {}, log_x=is_logarithmic, log_y=is_loss and is_logarithmic)
    with plots.style():
        figure = plots.draw(charts.banded(chart, seeds))  # type: ignore[arg-type]
        _annotate(figure, laws, levels, list(seeds), chart.log_y)
    return figure, laws


def _annotate(
    figure: Figure, laws: Mapping[str, PowerLaw], levels: Mapping[str, float], names: list[str], log_y: bool
) -> None:
    """Draw each arm's law through its points, and a level line for each arm that has no place on the axis."""
    (axes,) = figure.axes
    handles = {}
    for name, line in zip(names, list(axes.lines), strict=True):
        if law := laws.get(name):
            xs = np.geomspace(np.min(line.get_xdata()), np.max(line.get_xdata()), 50)
            axes.plot(xs, law.floor + law.scale * xs**-law.exponent, color=line.get_color(), linewidth=1)
            line.set(linestyle="", marker="o", markersize=4)
        handles[plots.plain(name, 24) + (f"\nα = {shown_exponent(law)}" if law else "")] = line
    for name, level in levels.items():
        colour = plots.COLOURS[len(handles) % len(plots.COLOURS)]
        handles[plots.plain(name, 24)] = axes.axhline(level, color=colour, linestyle=":", linewidth=1)
    if log_y:  # losses span far less than a power of ten
        axes.yaxis.set(major_locator=ticker.MaxNLocator(6), minor_locator=ticker.NullLocator(), major_formatter="{x:g}")
    figure.legends.clear()
    figure.set_figwidth(6.8)
    figure.legend(handles.values(), handles, loc="outside right upper")


def shown_exponent(law: PowerLaw) -> str:
    return f"{law.exponent:.3f}" + ("" if law.low is None else f" [{law.low:.3f}, {law.high:.3f}]")


def rows(laws: Mapping[str, PowerLaw]) -> list[Record]:
    """Return a table of the laws."""
    return [
        {
            "power law": name,
            "α [95%]": shown_exponent(law),
            "interval over": law.interval_over,
            "R²": law.r_squared,
            "scale": law.scale,
            "floor": law.floor,
        }
        for name, law in laws.items()
    ]
