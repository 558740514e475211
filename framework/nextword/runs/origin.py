"""Where a loaded model came from, for the exporters that must build it again or describe it."""

import json
from dataclasses import dataclass
from pathlib import Path

import torch

from nextword.config.options import without
from nextword.files import name_for
from nextword.privacy import names_only
from nextword.runs import checkpoint
from nextword.task import Task
from nextword.types import Config, Record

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
        return _network(self.settings)

    def blueprint(self, task: Task) -> Config:
        """Return what `blank` needs to rebuild this language model. It names none of the user's files."""
        return {
            "config": {"model": self.network, "data": {"class_path": "TextData", "init_args": {}}},
            "vocabulary": task.tokenizer.tokens,
            "tokenizer": task.tokenizer.settings(),
            "inventory": task.inventory,
        }

    def test_record(self, task: Task) -> Record | None:
        """Return the run's test.json, if it measured the current weights. Its "model" is cut like `network`."""
        if not self.path or not self.path.is_file():
            return None
        try:
            record = json.loads(self.path.with_name(f"{name_for(self.path, 'test')}.json").read_bytes())
            tested_sha256 = record["checkpoint"]["sha256"]
            record["model"] = _network(record["model"])
        except (OSError, ValueError, KeyError, TypeError):
            return None
        saved = checkpoint.read(self.path)
        current = task.state_dict()
        unchanged = (torch.equal(current[name].cpu(), weight) for name, weight in saved.state_dict.items())
        return record if saved.sha256 == tested_sha256 and all(unchanged) else None


def _network(model: Config) -> Config:
    return names_only(model | {"init_args": without(model.get("init_args", {}), NOT_IN_NETWORK)})
