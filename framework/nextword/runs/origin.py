"""Where a loaded model came from, for the exporters that must build it again or describe it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from nextword.runs import checkpoint
from nextword.task import Task

BESIDE = (*checkpoint.FOR_TRAINING, "regularizers", "groups", "adapters")  # no part of what a loaded model computes


@dataclass
class Origin:
    """It holds no weights, which would double a model's memory."""

    settings: dict[str, Any]  # the config's "model" as it was built: with `at_test` and the options on top
    training_tokens: int | None = None
    path: Path | None = None  # of the checkpoint

    @property
    def network(self) -> dict[str, Any]:
        """The settings on which its outputs depend."""
        return _network(self.settings)

    def blueprint(self, task: Task) -> dict[str, Any]:
        """What `blank` needs for this language model. It names none of the user's files."""
        return {
            "config": {"model": self.network, "data": {"class_path": "TextData", "init_args": {}}},
            "vocabulary": task.tokenizer.tokens,
            "tokenizer": task.tokenizer.settings(),
            "inventory": task.inventory,
        }

    def test_record(self, task: Task) -> dict[str, Any] | None:
        """The run's test.json, if it is about the weights that `task` has now. Its "model" is cut like `network`."""
        if not self.path or not self.path.is_file():
            return None
        try:
            record = json.loads(self.path.with_name("test.json").read_bytes())
            tested, model = record["checkpoint"]["sha256"], _network(record["model"])
        except (OSError, ValueError, KeyError, TypeError):
            return None
        saved, now = checkpoint.read(self.path), task.state_dict()
        same = saved.sha256 == tested and all(torch.equal(now[k].cpu(), v) for k, v in saved.state_dict.items())
        return record | {"model": model} if same else None


def _network(model: dict[str, Any]) -> dict[str, Any]:
    return model | {"init_args": {k: v for k, v in model.get("init_args", {}).items() if k not in BESIDE}}
