"""Word vectors by frequency band, and the pictures of their cone."""

from itertools import pairwise
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from nextword_plugins.probes.similarity import Space

if TYPE_CHECKING:
    from matplotlib.figure import Figure

UNSEEN = "not in the text"


def rank_bands(size: int) -> dict[str, slice]:
    """Return the bands of `size` ranks by their labels: up to 100, up to 1,000, and so on.

    A last band of only a few words joins the one before.
    """
    borders = [10**power for power in range(2, 8) if 1.2 * 10**power <= size]
    return {f"{start + 1:,}–{end:,}": slice(start, end) for start, end in pairwise([0, *borders, size])}


def frequency_bands(space: Space) -> dict[str, Tensor]:
    """Return the ids in each band of at least two words, or nothing if there is only one such band."""
    bands = {label: space.ranked[band] for label, band in rank_bands(len(space.ranked)).items()}
    bands[UNSEEN] = (_ranks(space) == 0).nonzero()[:, 0]
    bands = {label: ids for label, ids in bands.items() if len(ids) > 1}
    return bands if len(bands) > 1 else {}


def _ranks(space: Space) -> Tensor:
    """Return [V]: each word's frequency rank from 1, or 0 if it has none."""
    ranks = torch.zeros(len(space.words), dtype=torch.long)
    ranks[space.ranked] = torch.arange(len(space.ranked)) + 1
    return ranks


def band_title(band: str) -> str:
    return band if band in ("", UNSEEN) else f"ranks {band}"


def draw_cones(space: Space, directions: Tensor, bands: dict[str, Tensor]) -> "Figure":
    """Draw the vectors along their first two singular directions, a panel for each band. Unranked words are grey."""
    from matplotlib.colors import LogNorm

    from nextword import plots

    points = space.vectors.double() @ directions[:, :2]
    points = torch.nn.functional.pad(points, (0, 1))[:, :2]  # there may be only one direction
    ranks = _ranks(space)
    size = (4.6, 3.6) if len(bands) == 1 else (1 + 2.2 * len(bands), 2.6)
    figure, panels = plots.canvas(*size, ncols=len(bands), sharex=True, sharey=True, squeeze=False)
    dots = None
    for axes, (band, ids) in zip(panels[0], bands.items(), strict=True):
        style = {"s": 4 if len(ids) > 500 else 12, "linewidths": 0, "rasterized": True}
        unranked = ids[ranks[ids] == 0]
        ranked = ids[ranks[ids] > 0]
        if len(unranked):
            axes.scatter(*points[unranked].T, color="darkgrey", **style)
        if len(ranked):
            ranked = ranked[ranks[ranked].argsort(descending=True)]  # the frequent words are drawn last, on top
            norm = LogNorm(1, len(space.ranked))
            dots = axes.scatter(*points[ranked].T, c=ranks[ranked], norm=norm, cmap="viridis", **style)
        axes.plot(0, 0, "+", color="crimson", markersize=11)
        axes.set(xlabel="first singular direction", title=band_title(band))
    panels[0, 0].set_ylabel("second singular direction")
    if dots:
        figure.colorbar(dots, ax=panels, label="frequency rank")
    return figure
