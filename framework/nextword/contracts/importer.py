"""The contract of a source of trained models."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor

from nextword.data.tokenizers import Tokenizer
from nextword.types import Config, StateDict


@dataclass
class Imported:
    """A model from another library, converted to nextword's config and weights."""

    config: Config  # as in a config file, with "model" and "data"
    tokenizer: Tokenizer
    state_dict: dict[str, Tensor]  # of the task that the config describes
    inventory: StateDict = field(default_factory=dict)
    # Ids [B,T], and the original model's log-probabilities [B,T,V] after each. The import must reproduce them.
    reference: tuple[Tensor, Tensor] | None = None
    checked: bool = False  # whether the importer has compared them itself. The weights are then stored without a load


class Importer(ABC):
    """Lets users write NAME:SOURCE wherever a checkpoint is expected. NAME is the plugin's name, in any case."""

    default = False
    """Whether `nextword import` uses this importer for a source that has no NAME."""

    @classmethod
    def example(cls, folder: Path) -> str:
        """Write a tiny model into `folder` for `nextword.testing`, and return its source."""
        raise NotImplementedError(f"{cls.__name__}.example must write a tiny model for the checks.")

    @abstractmethod
    def version(self, source: str) -> str:
        """Return a string that changes whenever the model does. It is the import's cache key, so it must be quick."""

    @abstractmethod
    def read(self, source: str) -> Imported:
        """Load and convert the model, or raise `UserError` with the reason why that is impossible."""
