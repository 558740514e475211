"""Confidence intervals for accuracies, and a bar chart of them."""

import math
from collections.abc import Sequence
from statistics import mean
from typing import TYPE_CHECKING

from nextword import Findings, LanguageModel
from nextword.language_model import is_masked
from nextword.types import Record

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Z = 1.959964  # the normal quantile of a 95% interval
MAX_BARS = 100


def with_interval(counts: Sequence[tuple[int, int]]) -> dict[str, float]:
    """Return the mean accuracy over groups of (right, total), with a 95% interval over their items.

    For one group it is Wilson's (1927). For several, theirs are combined as in Zou, Huang & Zhang (2009).
    """
    shares = []
    below = []
    above = []
    for right, count in counts:
        share = right / count
        scale = 1 + Z * Z / count
        centre = (share + Z * Z / (2 * count)) / scale
        half_width = Z * math.sqrt(share * (1 - share) / count + (Z / (2 * count)) ** 2) / scale
        shares.append(share)
        below.append(share - (centre - half_width))
        above.append(centre + half_width - share)
    accuracy = mean(shares)
    low = accuracy - math.hypot(*below) / len(counts)
    high = accuracy + math.hypot(*above) / len(counts)
    return {"accuracy": accuracy, "low": round(low, 12) + 0.0, "high": round(high, 12)}  # adding 0.0 turns -0.0 to 0.0


def draw_accuracy(rows: list[Record], label_column: str, unit: str, chance: float | None = None) -> "Figure":
    """Draw a bar with its interval for each row. `unit` says what was counted, such as pairs."""
    from nextword import plots

    rows = rows[:MAX_BARS]
    figure, axes = plots.canvas(6.4, 1.2 + 0.17 * len(rows))
    positions = range(len(rows))
    right = [row["accuracy"] for row in rows]
    axes.barh(positions, right, color=plots.COLOURS[5], label="right")
    if any(row.get("ties") for row in rows):
        axes.barh(positions, [row["ties"] for row in rows], left=right, color="#cccccc", label="tied")
    axes.hlines(positions, [row["low"] for row in rows], [row["high"] for row in rows], "black", lw=0.8, label="95%")
    if chance:
        axes.axvline(chance, color="#333333", linewidth=0.8, linestyle="--")
    axes.set_yticks(positions, [plots.plain(row[label_column]) for row in rows], fontsize=7.5)
    axes.set(xlim=(0, 1), ylim=(len(rows) - 0.4, -0.6), xlabel=f"share of {unit}")
    figure.legend(loc="outside upper right", ncols=3)
    return figure


def label_method(task: LanguageModel, findings: Findings) -> None:
    """Say in the notes, and in each row of the sheets, if the scores are a masked model's and so no surprisals."""
    if is_masked(task):
        findings.notes.append(f"The sentences are scored by {task.method}, which is no probability.")
        for rows in findings.sheets.values():
            for row in rows:
                row["scored_by"] = task.method
