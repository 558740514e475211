"""The contract of a source of trained models."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from nextword.data.tokenizers import Tokenizer


@dataclass
class Imported:
    """A model from elsewhere, in our terms."""

    config: dict[str, Any]  # as in a config file, with "model" and "data"
    tokenizer: Tokenizer
    state_dict: dict[str, Tensor]  # of the task that the config describes
    inventory: dict[str, Any] = field(default_factory=dict)
    reference: tuple[Tensor, Tensor] | None = None  # ids [B,T], and the original's log-probabilities [B,T,V] after each


class Importer(ABC):
    """Makes NAME:SOURCE stand wherever a checkpoint does, where NAME is the plugin's own in any letter case."""

    default = False
    """Whether `nextword import` takes it for a source without a NAME."""

    @classmethod
    def example(cls, folder: Path) -> str:
        """The source of a tiny model, for `nextword.testing`. Its files go into `folder`."""
        raise NotImplementedError(f"{cls.__name__}.example must write a tiny model for the checks.")

    @abstractmethod
    def version(self, source: str) -> str:
        """What changes whenever the model does, found quickly. An import is kept under it."""

    @abstractmethod
    def read(self, source: str) -> Imported:
        """Or raise `UserError`, with the reason why it cannot be had."""
