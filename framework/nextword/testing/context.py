"""What every check is given."""

import inspect
import random
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from nextword import registry
from nextword.config.catalogue import kind
from nextword.data.base import Data
from nextword.data.text_data import TextData
from nextword.language_model import LanguageModel
from nextword.supervised import Supervised
from nextword.task import Task
from nextword.testing.assertions import CheckFailed

WORDS = "abcdefgh"
SEGMENT = 12  # tokens in a row of training, and so the least that a plugin must read


@dataclass
class CheckContext:
    """A plugin on trial. After `train` it has a tiny task, in evaluation mode, and that task's data."""

    plugin: type[Any]
    settings: dict[str, Any]
    width: int
    length: int  # of the longest text to try
    folder: Path  # temporary
    task: Task = field(init=False, repr=False)
    data: Data = field(init=False, repr=False)

    def make(self, *arguments: Any, **options: Any) -> Any:
        """An instance of the plugin, with the user's settings."""
        if "backbone" in inspect.signature(self.plugin).parameters:
            options = {"backbone": registry.default("backbone")} | options
        return self.plugin(*arguments, **options | self.settings)

    @cached_property
    def host(self) -> "CheckContext":
        """The plugin that the task is made around: this one, or the one that a probe or an exporter asks for."""
        if not hasattr(self.plugin, "example_model"):
            return self
        name = self.plugin.example_model
        return CheckContext(
            registry.load(name) if name else registry.default("example_model"), {}, self.width, self.length, self.folder
        )

    def new_task(self, **parts: Any) -> Task:
        """An unbuilt task, by default a language model. `parts` are its arguments, such as an optimizer."""
        role, make = kind(self.host.plugin), self.host.make
        if role == "task":
            return make(width=self.width, **parts)
        if role == "model":
            return make(**parts)
        usual: dict[str, Any] = {
            "backbone": make if role == "backbone" else registry.default("backbone"),
            "lexicon": make if role == "lexicon" else partial(registry.default("lexicon"), tied=False),
            "regularizers": [make()] if role == "regularizer" else [],
            "optimizer": partial(torch.optim.Adam, lr=0.01),
        }
        return LanguageModel(width=self.width, **usual | parts)

    def new_text(self, test: str = " ".join(WORDS * 3), segment: int = SEGMENT) -> TextData:
        """The same train and valid splits each time, in a new folder."""
        draw, path = random.Random(0), Path(tempfile.mkdtemp(dir=self.folder))
        for name, lines in ("train", 24), ("valid", 4):
            text = "".join(" ".join(draw.choices(WORDS, k=draw.randint(2, 8))) + "\n" for _ in range(lines))
            (path / f"{name}.txt").write_text(text)
        (path / "test.txt").write_text(test)
        return TextData(path, batch_size=3, segment=segment, verbatim=True)

    def train(self, **parts: Any) -> None:
        """Set `task` and `data`, and train for a few steps."""
        self.task = task = self.new_task(**parts)
        self.data = task.data_class.example(self.folder) if isinstance(task, Supervised) else self.new_text()
        with torch.enable_grad():
            trainer().fit(task, self.data)
        task.eval()

    @property
    def model(self) -> LanguageModel:
        """`task`, where that is a language model."""
        assert isinstance(self.task, LanguageModel)
        return self.task

    @cached_property
    def tokens(self) -> Tensor:
        """[3,length] ids at random."""
        return torch.randint(len(self.task.tokenizer), (3, self.length))

    @contextmanager
    def at_full_length(self) -> Iterator[None]:
        """For the first long input after a short one has been read: a crash may then be a limit by design."""
        try:
            yield
        except CheckFailed:
            raise
        except Exception as error:
            raise CheckFailed(
                f"it fails on {self.length} tokens ({type(error).__name__}: {error}). If it has a limit by design, "
                "give that as --length N, or in Python as length=N (check_length=N if it has a `length` of its own)"
            ) from error


def trainer(**options: Any) -> Trainer:
    quiet: Any = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(accelerator="cpu", max_epochs=2, enable_checkpointing=False, **quiet, **options)


def trains(context: CheckContext) -> None:
    context.train()
