"""`Data`, the LightningDataModule that `TextData` and `ExampleData` subclass."""

from contextlib import suppress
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
from nextword.diagnostics import log
from nextword.errors import UserError, require, require_positive
from nextword.files import digest
from nextword.types import Config, StateDict


class Encoded(Protocol):
    """A split, encoded as ids. Its length is its number of targets."""

    fingerprint: str
    sketch: np.ndarray  # see `overlap`

    def __len__(self) -> int: ...


class Data(LightningDataModule):
    """Reads a train, a valid and a test split from files, and remembers what a model was trained on."""

    segment: int
    """How many tokens a model reads between two calls of its `carry`."""

    context = "sentence"
    """Where the model's state is reset: at each "sentence" or "document", or never within a "stream"."""

    vocabulary_options: tuple[str, ...] = ()
    """The constructor's arguments that cannot change once a model is trained."""

    file_options: tuple[str, ...] = ("encoding", "allow_seen", "allow_unknown")
    """The arguments that describe the training files. They are dropped from a stored config for other files."""

    trainer: Any  # Lightning sets it before it asks for a dataloader

    def __init__(
        self,
        path: str | Path | None,
        batch_size: int,
        encoding: str | None,
        allow_seen: bool = False,
        allow_unknown: bool = False,
    ) -> None:
        super().__init__()
        require_positive(batch_size=batch_size)
        self.path = path
        self.batch_size = batch_size
        self.encoding = encoding
        self.allow_seen = allow_seen
        self.allow_unknown = allow_unknown
        self.trained_on: StateDict = {}  # the `state_dict` in a loaded checkpoint

    # What a subclass implements

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer. It is learned from the training split alone, unless a trained model's has been assigned."""
        raise NotImplementedError

    def split(self, name: str) -> Encoded:
        """Return the "train", "valid" or "test" split."""
        raise NotImplementedError

    def training_batches(self, rank: int, processes: int, seed: int) -> Plan:
        """Return this process's training batches."""
        raise NotImplementedError

    def evaluation_batches(self, name: str, rank: int = 0, processes: int = 1, fitting: bool = False) -> Plan:
        """Return this process's batches of a split. `fitting` is true for the validations within `fit`."""
        raise NotImplementedError

    def protocol(self, name: str) -> Config:
        """Return the settings that a figure on this split depends on, for `test.json`."""
        return {}

    def idle_options(self, command: str) -> dict[str, str]:
        """Map each constructor argument that has no effect in this command, given the others, to the reason."""
        return {}

    def locate(self) -> Path:
        """Return the file or folder that `path` refers to."""
        path = Path(str(self.path)).expanduser().absolute()
        require(self.path, f"{type(self).__name__} needs --data.path: a file, or a folder with train in a file's name.")
        require(path.exists(), f"{self.path} does not exist. Give --data.path a file or a folder.")
        return path

    @cached_property
    def location(self) -> Path:
        return self.locate()

    # Lightning's dataloaders

    def train_dataloader(self) -> TrainingBatches:
        trainer = self.trainer
        seed = trainer.strategy.broadcast(torch.initial_seed())
        batches = self.training_batches(trainer.global_rank, trainer.world_size, seed)
        return TrainingBatches(batches, trainer, self.layout(trainer.world_size))

    def val_dataloader(self) -> Plan:
        return self._evaluation_dataloader("valid")

    def test_dataloader(self) -> Plan:
        return self._evaluation_dataloader("test")

    def _evaluation_dataloader(self, name: str) -> Plan:
        trainer = self.trainer
        return self.evaluation_batches(name, trainer.global_rank, trainer.world_size, trainer.state.fn == "fit")

    def layout(self, processes: int) -> Config:
        """Return the settings that must stay the same for a resumed run to keep its position in the data."""
        return {
            "training text": self.split("train").fingerprint,
            "context": self.context,
            "validation text": self.split("valid").fingerprint,
            "batch size": self.batch_size * processes,
            "segment": self.segment,
        }

    # What the model was trained on

    def state_dict(self) -> StateDict:
        path = self.location
        return {
            "path": str(path),
            "digest": digest(path) if path.is_file() else "",
            "valid": self.split("valid").fingerprint,
            "earlier": self._trained_digests(),
            "sketch": torch.tensor(self._training_sketch(fitting=True)),
        }

    def load_state_dict(self, state: StateDict) -> None:
        self.trained_on = state

    def is_new_file(self) -> bool:
        """Return whether the data is a single file that a loaded model has never seen, so nothing need be held out."""
        path = self.location
        if not (path.is_file() and self.trained_on) or digest(path) in self._trained_digests():
            return False
        if self.trained_on["path"] == str(path):
            require(
                not self.trained_on["digest"],
                f"{path} has changed since training, so its held-out part is unknown. Give another --data.path.",
            )
            return False
        log.info(f"{path.name} was not split for training, so all of it is read.")
        return True

    def is_training_file(self) -> bool:
        """Return whether the data is the file whose splits a loaded model was trained and validated with."""
        path = self.location
        return "valid" in self.trained_on and path.is_file() and digest(path) == self.trained_on["digest"]

    def is_own_corpus(self) -> bool:
        """Return whether these are the splits that a loaded model was trained with, wherever they lie now."""
        with suppress(UserError):  # a folder may hold a test file alone
            return self.split("valid").fingerprint == self.trained_on.get("valid")
        return False

    def seen_in_training(self, name: str, fitting: bool = False) -> float | None:
        """Return the fraction of a split's passages that the model was trained on, or if `fitting` is about to be."""
        return overlap.share(self.split(name).sketch, self._training_sketch(fitting))

    def _training_sketch(self, fitting: bool) -> np.ndarray:
        earlier = np.asarray(self.trained_on.get("sketch", overlap.EMPTY))
        return overlap.sketch(earlier, self.split("train").sketch) if fitting else earlier

    def _trained_digests(self) -> list[str]:
        """Return the digests of the single files that the loaded weights were trained on, in any earlier run."""
        if not self.trained_on:
            return []
        return sorted({self.trained_on["digest"], *self.trained_on.get("earlier", [])})
