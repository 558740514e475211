"""Shares of right answers: their intervals, and a figure of them."""

import math
from collections.abc import Sequence
from statistics import mean
from typing import Any

Z = 1.959964  # for 95%


def with_interval(counts: Sequence[tuple[int, int]]) -> dict[str, float]:
    """The mean accuracy over groups of (right, all), with a 95% interval over their items.

    For one group it is Wilson's (1927). For several, theirs are combined as in Zou, Huang & Zhang (2009).
    """
    shares, below, above = [right / count for right, count in counts], [], []
    for share, (_, count) in zip(shares, counts, strict=True):
        centre = (share + Z * Z / (2 * count)) / (1 + Z * Z / count)
        half = Z * math.sqrt(share * (1 - share) / count + (Z / (2 * count)) ** 2) / (1 + Z * Z / count)
        below.append(share - (centre - half))
        above.append(centre + half - share)
    low, high = mean(shares) - math.hypot(*below) / len(counts), mean(shares) + math.hypot(*above) / len(counts)
    return {"accuracy": mean(shares), "low": round(low, 12) + 0.0, "high": round(high, 12)}


def draw_accuracy(rows: list[dict[str, Any]], name: str, of: str, chance: float | None = None) -> Any:
    """A bar for each row, labelled by its cell `name`."""
    from nextword import plots

    rows = rows[:100]
    figure, axes = plots.canvas(6.4, 1.2 + 0.17 * len(rows))
    places, right = range(len(rows)), [row["accuracy"] for row in rows]
    axes.barh(places, right, color=plots.COLOURS[5], label="right")
    if any(row.get("ties") for row in rows):
        axes.barh(places, [row["ties"] for row in rows], left=right, color="#cccccc", label="tied")
    axes.hlines(places, [row["low"] for row in rows], [row["high"] for row in rows], "black", lw=0.8, label="95%")
    if chance:
        axes.axvline(chance, color="#333333", linewidth=0.8, linestyle="--")
    axes.set_yticks(places, [plots.plain(row[name]) for row in rows], fontsize=7.5)
    axes.set(xlim=(0, 1), ylim=(len(rows) - 0.4, -0.6), xlabel=f"share of {of}")
    figure.legend(loc="outside upper right", ncols=3)
    return figure
