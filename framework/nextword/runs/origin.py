"""Where a loaded model came from, for the exporters that must build it again or describe it."""

from dataclasses import dataclass
from pathlib import Path

from nextword.config.options import without
from nextword.privacy import names_only
from nextword.runs import checkpoint
from nextword.task import Task
from nextword.types import Config

# The settings that do not affect what a loaded model computes.
NOT_IN_NETWORK = (*checkpoint.FOR_TRAINING, "regularizers", "groups", "adapters")


@dataclass
class Origin:
    """A loaded model's settings and checkpoint. It holds no weights, which would double the model's memory."""

    settings: Config  # the config's "model" as it was built: with `at_test` and the options on top
    training_tokens: int | None = None
    path: Path | None = None  # of the checkpoint

    @property
    def network(self) -> Config:
        """The settings on which the model's outputs depend."""
        return network_of(self.settings)

    def blueprint(self, task: Task) -> Config:
        """Return what `blank` needs to rebuild this language model. It names none of the user's files."""
        return {
            "config": {"model": self.network, "data": {"class_path": "TextData", "init_args": {}}},
            "vocabulary": task.tokenizer.tokens,
            "tokenizer": task.tokenizer.settings(),
            "inventory": task.inventory,
        }


def network_of(model: Config) -> Config:
    return names_only(model | {"init_args": without(model.get("init_args", {}), NOT_IN_NETWORK)})
