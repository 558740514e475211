"""The contract of a format that other tools read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nextword.runs.model import Model
    from nextword.task import Task


class Exporter(ABC):
    """Writes a trained model, and leaves it as it was."""

    default = False
    """Whether `export` takes it, for a model that it suits, where no --format is given."""

    writes_folder = False
    """Whether it makes a folder, and not a file."""

    example_model: str | None = None
    """The backbone, model or task on which `nextword.testing` tries it, if not a small recurrent one."""

    def objection(self, task: Task) -> str | None:
        """Why this format cannot hold `task`."""
        return None

    @abstractmethod
    def write(self, model: Model, path: Path) -> None:
        """Make the file or the folder `path`."""
