"""The contract of an analysis of a trained model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

from nextword.types import Record

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from nextword.data.text_data import TextData
    from nextword.language_model import LanguageModel


@dataclass
class Chart:
    """A line chart as data, so that a report can draw several runs into one."""

    x: str
    y: str
    lines: dict[str, tuple[list[float], list[float]]]  # label: (xs, ys)
    log_x: bool = False
    log_y: bool = False
    bands: dict[str, tuple[list[float], list[float]]] = field(default_factory=dict)  # label: (lows, highs)


@dataclass
class Findings:
    """A probe's results, each under a name. Everything except `figures` must be plain data that JSON can hold."""

    numbers: dict[str, float | None] = field(default_factory=dict)  # logged, and averaged over seeds
    tables: dict[str, list[Record]] = field(default_factory=dict)  # rows with equal keys
    charts: dict[str, Chart] = field(default_factory=dict)
    figures: dict[str, Figure] = field(default_factory=dict)  # begin one with `nextword.plots.canvas`
    notes: list[str] = field(default_factory=list)
    sheets: dict[str, list[Record]] = field(default_factory=dict)  # long tables, which are only written as TSV files
    methods: str = ""  # a paragraph for a paper, on how the figures were made


class Probe(ABC):
    """Analyses a model without changing it."""

    needs: tuple[str, ...] = ("lexicon", "text")
    """What the task's `offers` must include. Without "text" the probe also suits a translator, and with () any task."""

    example_model: str | None = None
    """The backbone, model or task on which `nextword.testing` tries the probe. By default a small recurrent one."""

    panels: tuple[str, ...] = ()
    """The numbers that the wandb workspace plots."""

    pictures: tuple[str, ...] = ()
    """The titles of the charts and figures that it shows."""

    @classmethod
    def example(cls, folder: Path) -> Self:
        """Return an instance that `nextword.testing` can try on about twenty tokens. It may write into `folder`."""
        return cls()

    @classmethod
    def view(cls, task: LanguageModel, data: TextData, text: str, word: str | None) -> Findings | None:
        """Return what `nextword explore` shows for a typed text and its selected word, or None if nothing applies."""
        return None

    def check(self, task: LanguageModel) -> None:  # noqa: B027
        """Raise `UserError` if the probe does not apply to `task` or cannot read its files. Called before training."""

    @abstractmethod
    def measure(self, task: LanguageModel, data: TextData) -> Findings:
        """Run the analysis. Called in evaluation mode, without gradients, and with separately seeded generators."""
