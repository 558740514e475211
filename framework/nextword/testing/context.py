"""The context that every check is given: the plugin, and a tiny task and data set to try it in."""

import inspect
import random
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor, nn

from nextword import registry
from nextword.config.catalogue import kind
from nextword.data.base import Data
from nextword.data.text_data import TextData
from nextword.language_model import LanguageModel
from nextword.supervised import Supervised
from nextword.task import Task
from nextword.testing.assertions import CheckFailed
from nextword.types import Config

WORDS = "abcdefgh"  # each letter is a word of the tiny texts
SEGMENT = 12  # tokens in a row of training, and so the fewest that a plugin must be able to read


@dataclass
class CheckContext:
    """The plugin that is being checked. After `train`, it also has a tiny task in evaluation mode, and its data."""

    plugin: type[Any]  # of any kind, so each check knows its methods
    settings: Config  # the user's arguments for the plugin
    width: int
    length: int  # of the longest text to try
    folder: Path  # temporary

    def make(self, *arguments: object, **options: Any) -> Any:
        """Return an instance of the plugin. The user's settings override `options`."""
        if kind(self.plugin) in ("regularizer", "model") and hasattr(self.plugin, "example") and not self.settings:
            return self.plugin.example()
        if "backbone" in inspect.signature(self.plugin).parameters:
            options.setdefault("backbone", registry.default("backbone"))
        return self.plugin(*arguments, **options | self.settings)

    @cached_property
    def host(self) -> "CheckContext":
        """The context of the plugin that the task is built around.

        That is this plugin, unless it names an `example_model`, as probes and exporters do.
        """
        if not hasattr(self.plugin, "example_model"):
            return self
        name = self.plugin.example_model
        plugin = registry.load(name) if name else registry.default("example_model")
        return CheckContext(plugin, {}, self.width, self.length, self.folder)

    def new_task(self, **arguments: Any) -> Task:
        """Return a task that is not built yet, by default a language model. `arguments` go to its constructor."""
        plugin_kind = kind(self.plugin)
        make = self.make
        if plugin_kind == "regularizer":
            arguments.setdefault("regularizers", [make()])
        if self.host is not self:
            return self.host.new_task(**arguments)
        if plugin_kind == "task":
            return make(width=self.width, **arguments)
        if plugin_kind == "model":
            return make(**arguments)
        defaults: Config = {
            "backbone": make if plugin_kind == "backbone" else registry.default("backbone"),
            "lexicon": make if plugin_kind == "lexicon" else partial(registry.default("lexicon"), tied=False),
            "optimizer": partial(torch.optim.Adam, lr=0.01),
        }
        return LanguageModel(width=self.width, **defaults | arguments)

    def new_folder(self) -> Path:
        """Return an empty folder, which is deleted after the checks."""
        return Path(tempfile.mkdtemp(dir=self.folder))

    def new_text(self, test: str = " ".join(WORDS * 3), segment: int = SEGMENT) -> TextData:
        """Return a corpus with this test split. The train and valid splits are random words, the same each time."""
        generator = random.Random(0)
        folder = self.new_folder()
        for name, line_count in ("train", 24), ("valid", 4):
            lines = (generator.choices(WORDS, k=generator.randint(2, 8)) for _ in range(line_count))
            (folder / f"{name}.txt").write_text("".join(" ".join(words) + "\n" for words in lines))
        (folder / "test.txt").write_text(test)
        return TextData(folder, "word", batch_size=3, segment=segment, verbatim=True)

    def train(self, **arguments: Any) -> None:
        """Set `task` and `data`, and train for a few steps. `arguments` go to `new_task`."""
        task = self.new_task(**arguments)
        self.task = task
        self.data: Data = task.data_class.example(self.folder) if isinstance(task, Supervised) else self.new_text()
        with torch.enable_grad():
            quiet_trainer().fit(task, self.data)
        task.eval()
        self.auxiliary = task.auxiliary
        task.auxiliary = nn.ModuleDict()  # the other checks are of the model alone

    @property
    def model(self) -> LanguageModel:
        """The task, for the checks that need a language model."""
        assert isinstance(self.task, LanguageModel)
        return self.task

    @cached_property
    def tokens(self) -> Tensor:
        """Random ids [3,length], the same for every check."""
        return torch.randint(len(self.task.tokenizer), (3, self.length))

    @contextmanager
    def at_full_length(self) -> Iterator[None]:
        """Wrap the first long input. If a short one has worked, a crash here may be a limit by design, so say that."""
        try:
            yield
        except CheckFailed:
            raise
        except Exception as error:
            raise CheckFailed(
                f"it fails on {self.length} tokens ({type(error).__name__}: {error}). If it has a limit by design, "
                "give that as --length N, or in Python as length=N (check_length=N if it has a `length` of its own)"
            ) from error


def quiet_trainer(**options: Any) -> Trainer:
    """Return a Trainer for two epochs on the CPU, which prints and saves nothing."""
    return Trainer(
        accelerator="cpu",
        max_epochs=2,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )


def trains(context: CheckContext) -> None:
    context.train()
