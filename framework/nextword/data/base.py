"""What every task's LightningDataModule has in common."""

import logging
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from lightning.pytorch import LightningDataModule

from nextword.data import overlap
from nextword.data.batches import Plan
from nextword.data.tokenizers import Tokenizer
from nextword.data.training import TrainingBatches
from nextword.errors import require
from nextword.files import digest

log = logging.getLogger(__name__)


class Encoded(Protocol):
    """A split as a model reads it. Its length is its number of targets."""

    fingerprint: str
    sketch: np.ndarray

    def __len__(self) -> int: ...


class Data(LightningDataModule):
    """Files that hold a train, a valid and a test split."""

    segment: int
    """How many tokens a model reads before `carry` lets it forget."""

    context = "sentence"
    """Or "stream", where state runs on across lines."""

    vocabulary_options: tuple[str, ...] = ()
    """The constructor's arguments that a trained model has settled."""

    file_options: tuple[str, ...] = ("encoding",)
    """Those that describe the training files, and are dropped from a stored config when other files are read."""

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """Learned from the training split alone, unless a trained model's has been assigned."""
        raise NotImplementedError

    def split(self, name: str) -> Encoded:
        """The "train", "valid" or "test" split."""
        raise NotImplementedError

    def training_batches(self, rank: int, processes: int, seed: int) -> Plan:
        raise NotImplementedError

    def evaluation_batches(self, name: str, rank: int = 0, processes: int = 1, fitting: bool = False) -> Plan:
        raise NotImplementedError

    def protocol(self, name: str) -> dict[str, Any]:
        """The settings that a figure on this split depends on, for `test.json`."""
        return {}

    def idle_options(self, command: str) -> dict[str, str]:
        """The constructor's arguments that do nothing in this command under the others, each with the reason."""
        return {}

    def locate(self) -> Path:
        """The file or folder that `path` stands for."""
        path = Path(str(self.path)).expanduser().absolute()
        require(self.path, f"{type(self).__name__} needs --data.path: a file, or a folder with train in a file's name.")
        require(path.exists(), f"{self.path} does not exist. Give --data.path a file or a folder.")
        return path

    def __init__(self, path: str | Path | None, batch_size: int, encoding: str | None) -> None:
        super().__init__()
        self.path, self.batch_size, self.encoding = path, batch_size, encoding
        self.trained_on: dict[str, Any] | None = None  # set by a checkpoint

    @cached_property
    def location(self) -> Path:
        return self.locate()

    def is_new_file(self) -> bool:
        """Whether this is one file that a loaded model has never seen, so that nothing need be held out."""
        path = self.location
        if not (path.is_file() and self.trained_on) or digest(path) in self._seen():
            return False
        if self.trained_on["path"] == str(path):
            message = f"{path} has changed since training, so its held-out part is unknown. Give another --data.path."
            require(not self.trained_on["digest"], message)
            return False
        log.info(f"No part of {path.name} was held out in training, so all of it is scored.")
        return True

    def seen_in_training(self, name: str, fitting: bool = False) -> float | None:
        """The share of a split's passages that the model has trained on, or is about to."""
        return overlap.share(self.split(name).sketch, self._sketch(fitting))

    def _sketch(self, fitting: bool) -> np.ndarray:
        earlier = np.asarray((self.trained_on or {}).get("sketch", overlap.EMPTY))
        return overlap.sketch(earlier, self.split("train").sketch) if fitting else earlier

    def state_dict(self) -> dict[str, Any]:
        path, sketch = self.location, torch.tensor(self._sketch(True))
        return {
            "path": str(path),
            "digest": digest(path) if path.is_file() else "",
            "earlier": self._seen(),
            "sketch": sketch,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.trained_on = state

    def _seen(self) -> list[str]:
        """The single files that the loaded weights were trained on, in this run or those that it began from."""
        return sorted({self.trained_on["digest"], *self.trained_on.get("earlier", [])}) if self.trained_on else []

    def train_dataloader(self) -> TrainingBatches:
        trainer = self.trainer
        assert trainer is not None
        seed = trainer.strategy.broadcast(torch.initial_seed())
        batches = self.training_batches(trainer.global_rank, trainer.world_size, seed)
        return TrainingBatches(batches, trainer, self.layout(trainer.world_size))

    def layout(self, processes: int) -> dict[str, Any]:
        """What must stay the same for a run to keep its place in the data."""
        return {
            "training text": self.split("train").fingerprint,
            "context": self.context,
            "validation text": self.split("valid").fingerprint,
            "batch size": self.batch_size * processes,
            "segment": self.segment,
        }

    def val_dataloader(self) -> Plan:
        return self._shard("valid")

    def test_dataloader(self) -> Plan:
        return self._shard("test")

    def _shard(self, name: str) -> Plan:
        trainer = self.trainer
        assert trainer is not None
        return self.evaluation_batches(name, trainer.global_rank, trainer.world_size, trainer.state.fn == "fit")
