"""A run, from Python. It does what the commands do, with the same results."""

import signal
from pathlib import Path

import torch

from nextword.config.options import Option, Settings, options_of
from nextword.config.trust import trusting
from nextword.errors import require
from nextword.runs import checkpoint
from nextword.runs.fitting import train
from nextword.runs.measuring import evaluate
from nextword.runs.model import Model, load
from nextword.types import Record


class Run:
    """A run folder. With `trust`, its checkpoints may import any class that they name."""

    def __init__(self, folder: str | Path, trust: bool = False) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self.trust = trust
        has_run = any((self.folder / name).is_file() for name in ("config.yaml", "best.ckpt", "last.ckpt"))
        require(has_run, f"{folder} is no run folder: it has no config.yaml, best.ckpt or last.ckpt.")

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @property
    def finished(self) -> bool:
        """Whether it has trained as far as its settings ask."""
        last = self.folder / "last.ckpt"
        return last.exists() and checkpoint.read(last).finished

    def test(self, settings: Settings = ()) -> Record:
        """Measure the best weights on the test split, write `test.json`, and return what it holds."""
        with trusting(self.trust):
            return evaluate("test", self._options(settings))

    def validate(self, settings: Settings = ()) -> Record:
        """Measure the best weights on the validation split, write `validate.json`, and return what it holds."""
        with trusting(self.trust):
            return evaluate("validate", self._options(settings))

    def load(self, settings: Settings = (), device: str | torch.device = "cpu") -> Model:
        """Load the best weights, ready to score and generate."""
        return load(self.folder, settings, device, self.trust)

    def resume(self, settings: Settings = ()) -> "Run":
        """Continue training. `settings` override the stored ones, as in {"trainer.max_epochs": 8}."""
        return _train(self._options(settings), self.trust)

    def _options(self, settings: Settings) -> list[Option]:
        return options_of({"ckpt_path": self.folder}) + options_of(settings)


def fit(config: str | Path | None = None, settings: Settings = (), trust: bool = False) -> Run:
    """Train as `nextword fit` does. Where "run_dir" already holds this very run, resume it or just return it.

    Args:
        config: A shipped config's name, or a file.
        settings: Overrides of the config, such as {"data.path": "book.txt", "run_dir": "runs/book"}.
        trust: Let checkpoints import any class that they name, as they must if you use a class that is not a plugin.
    """
    options = options_of({"config": config}) if config else []
    return _train(options + options_of(settings), trust)


def _train(options: list[Option], trust: bool) -> Run:
    try:
        with trusting(trust):
            return Run(train(options, reuse=True), trust)
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGINT:  # the run is saved, and a notebook's kernel must not exit
            raise KeyboardInterrupt from None
        raise
