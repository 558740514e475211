"""The figures of the reading analyses."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nextword import plots
from nextword.report.profiles import add_legend, add_title, line_style
from nextword_plugins.probes.reading.regression import Regression

if TYPE_CHECKING:
    from nextword_plugins.probes.reading.effects import Effect

COLUMNS = 3
MAX_PANELS = 12
Interval = tuple[float, float | None, float | None]  # an estimate, and its bounds


def _panels(titles: Sequence[str]) -> tuple[Figure, list[Axes]]:
    """Return a figure with a panel for each title, on the same scales."""
    titles = titles[:MAX_PANELS]
    columns = min(COLUMNS, len(titles))
    rows = math.ceil(len(titles) / columns)
    size = (5.5, 3.6) if len(titles) == 1 else (7, 0.5 + 2.4 * rows)
    figure, grid = plots.canvas(*size, nrows=rows, ncols=columns, sharex=True, sharey=True, squeeze=False)
    for axes in grid.flat[len(titles) :]:
        axes.remove()
    for axes, title in zip(grid.flat, titles if len(titles) > 1 else [], strict=False):
        add_title(axes, title)
    return figure, list(grid.flat[: len(titles)])


def _label(figure: Figure, x: str, y: str) -> None:
    figure.supxlabel(x, fontsize=9)
    figure.supylabel(y, fontsize=9)


def _bars(intervals: Sequence[Interval]) -> np.ndarray:
    """Return [2,n]: how far each interval reaches below and above its estimate."""
    estimates, lows, highs = np.array(intervals, float).reshape(-1, 3).T
    return np.abs([estimates - lows, highs - estimates])


def shape(fits: Mapping[str, tuple[Regression, list[int]]]) -> Figure:
    """Draw the partial residuals of the times against surprisal, in bins of equally many words.

    Each fit comes with its columns of surprisal, from this word's backwards.
    """
    figure, panels = _panels([*fits])
    handles = {}
    for axes, (fit, columns) in zip(panels, fits.values(), strict=False):
        for lag, (label, column) in enumerate(
            zip(["this word", "the word before", "two words before"], columns, strict=False)
        ):
            bits = fit.x[:, column]
            slope = fit.weights[column]
            effect = fit.residuals + slope * bits
            bins = np.array_split(bits.argsort(kind="stable"), int(np.clip(len(bits) // 50, 2, 15)))
            xs = np.array([bits[words].mean() for words in bins])
            ys = [effect[words].mean() for words in bins]
            errors = [1.96 * effect[words].std(ddof=1) / math.sqrt(len(words)) for words in bins]
            handles[label] = axes.errorbar(xs, ys, errors, linestyle="", elinewidth=0.8, **line_style(lag))
            axes.plot(xs, slope * xs, color=plots.COLOURS[lag], linewidth=0.8)
    _label(figure, "surprisal (bits)", "slowdown (ms)")
    add_legend(figure, handles)
    return figure


def gains(intervals: Mapping[str, Interval]) -> Figure:
    """Draw each model's held-out gain with its interval."""
    figure, axes = plots.canvas(5.5, 1 + 0.3 * len(intervals))
    places = range(len(intervals))
    estimates = [estimate for estimate, _, _ in intervals.values()]
    axes.errorbar(estimates, places, xerr=_bars([*intervals.values()]), linestyle="", capsize=2, **line_style(0))
    axes.axvline(0, color="#888888", linewidth=0.8)
    axes.set_yticks(places, [*map(plots.plain, intervals)])
    axes.set(xlabel="held-out gain in log-likelihood (nats per word)", ylim=(len(intervals) - 0.5, -0.5))
    return figure


def effects(found: Sequence["Effect"]) -> Figure:
    """Draw a panel for each contrast and unit, with a line for each source over the words after the critical one."""
    contrasts = list(dict.fromkeys(effect.contrast for effect in found))[:MAX_PANELS]
    units = list(dict.fromkeys(effect.unit for effect in found))
    sources = list(dict.fromkeys(effect.source for effect in found))
    size = max(4.5, 1 + 2 * len(contrasts)), 0.8 + 2.2 * len(units)
    figure, grid = plots.canvas(*size, nrows=len(units), ncols=len(contrasts), sharex=True, sharey="row", squeeze=False)
    handles = {}
    for row, unit in zip(grid, units, strict=True):
        row[0].set(ylabel=f"difference ({unit})")
        for axes, contrast in zip(row, contrasts, strict=True):
            axes.axhline(0, color="#888888", linewidth=0.8)
            for index, source in enumerate(sources):
                points = [one for one in found if (one.contrast, one.unit, one.source) == (contrast, unit, source)]
                if points:
                    xs = [point.offset + 0.08 * (index - (len(sources) - 1) / 2) for point in points]
                    bars = _bars([(point.mean, point.low, point.high) for point in points])
                    means = [point.mean for point in points]
                    handles[source] = axes.errorbar(xs, means, bars, capsize=2, elinewidth=0.8, **line_style(index))
    for axes, contrast in zip(grid[0], contrasts, strict=True):
        add_title(axes, contrast)
        axes.set_xticks(sorted({effect.offset for effect in found}))
    figure.supxlabel("words after the critical one", fontsize=9)
    add_legend(figure, handles)
    return figure


def scatter(points: Mapping[str, tuple[np.ndarray, np.ndarray]], x: str, y: str) -> Figure:
    """Draw a panel of points for each model, with the means of ten bins of equally many."""
    figure, panels = _panels([*points])
    for axes, (xs, ys) in zip(panels, points.values(), strict=False):
        opacity = float(np.clip(300 / len(xs), 0.04, 0.7))
        axes.scatter(xs, ys, 6, plots.COLOURS[0], alpha=opacity, linewidths=0, rasterized=len(xs) > 2000)
        if len(xs) >= 50:
            bins = np.array_split(xs.argsort(kind="stable"), 10)
            axes.plot([xs[part].mean() for part in bins], [ys[part].mean() for part in bins], **line_style(1))
    _label(figure, x, y)
    return figure
