"""The contract of an analysis of a trained model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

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
    """What a probe found, each part by name. All but the figures is plain data that JSON can hold."""

    numbers: dict[str, float | None] = field(default_factory=dict)  # logged, and averaged over seeds
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # rows with equal keys
    charts: dict[str, Chart] = field(default_factory=dict)
    figures: dict[str, Figure] = field(default_factory=dict)  # begin one with `nextword.plots.canvas`
    notes: list[str] = field(default_factory=list)
    sheets: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # long tables: each only becomes a TSV file


class Probe(ABC):
    """Looks at a model and leaves it as it was."""

    needs: tuple[str, ...] = ("lexicon", "text")
    """What the task must offer. Without "text" it also suits a translator, and with () every task."""

    example_model: str | None = None
    """The backbone, model or task on which `nextword.testing` tries it, if not a small recurrent one."""

    panels: tuple[str, ...] = ()
    """The numbers that the wandb workspace plots."""

    pictures: tuple[str, ...] = ()
    """The titles of the charts and figures that it shows."""

    @classmethod
    def example(cls, folder: Path) -> Self:
        """An instance that `nextword.testing` can try on some twenty tokens. Its files may go into `folder`."""
        return cls()

    def check(self, task: LanguageModel) -> None:  # noqa: B027
        """Raise `UserError` if this probe means nothing for `task`, or cannot read its files. `fit` asks first."""

    @abstractmethod
    def measure(self, task: LanguageModel, data: TextData) -> Findings:
        """Called in evaluation mode, without gradients, and with random generators that are seeded for it alone."""
