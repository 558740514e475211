"""Draws the surprisal along a text, word by word."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.figure import Figure

from nextword import plots
from nextword.report.profiles import add_legend, add_title, label_x_axis, line_style

WORDS_PER_PANEL = 22
MAX_PANELS = 10


class Panel(NamedTuple):
    """The words of a text that fit into one row of a figure."""

    title: str
    start: int  # the index of its first word in the text
    words: tuple[str, ...]


class WordProfile:
    """A figure of the first few texts, word by word, with a line for each model."""

    def __init__(self) -> None:
        self.panels: dict[Panel, dict[str, Sequence[float]]] = defaultdict(dict)  # the values of each model
        self.cut = False  # whether some words were left out for lack of room

    def add(self, model: str, title: str, words: Sequence[str], values: Sequence[float]) -> None:
        """Add one model's values for the words of one text."""
        for start in range(0, len(words), WORDS_PER_PANEL):
            end = start + WORDS_PER_PANEL
            panel = Panel(title, start, tuple(words[start:end]))
            if panel not in self.panels and len(self.panels) == MAX_PANELS:
                self.cut = True
                return
            self.panels[panel][model] = values[start:end]

    def figure(self, measure: str) -> Figure:
        """Draw the figure. `measure` labels the y axis."""
        most_words = max(len(panel.words) for panel in self.panels)
        models = list(dict.fromkeys(model for lines in self.panels.values() for model in lines))
        count = len(self.panels)
        width = min(7, 2.5 + 0.45 * most_words)  # inches
        figure, grid = plots.canvas(width, 0.7 + 1.8 * count, nrows=count, sharey=True, squeeze=False)
        handles = {}
        for axes, panel in zip(grid.flat, self.panels, strict=True):
            for model, values in self.panels[panel].items():
                (handles[model],) = axes.plot(values, **line_style(models.index(model)))
            label_x_axis(axes, panel.words, int(10 * width / most_words))
            axes.set(xlim=(-0.5, most_words - 0.5), ylabel=measure)
            if panel.start == 0 and count > 1:
                add_title(axes, panel.title)
        axes.set_ylim(bottom=0)
        add_legend(figure, handles)
        return figure
