"""`nextword fit`, with its logging, samples and checkpoints, against a bare loop over the same model."""

import contextlib
import io
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer

from nextword import LanguageModel, TextData, load
from nextword.cli.main import main
from nextword.evaluation import token_losses

STEPS = 400
TURN = 10  # steps; the loops take turns this often, because a machine's speed drifts by more than they differ


class Turns(Callback):
    """Pauses `fit` to let the bare loop take as many steps."""

    bare: ClassVar[Iterator[None]] = iter(())
    seconds: ClassVar[dict[str, float]] = {}

    def on_train_start(self, *_: Any) -> None:
        self.seconds.update(bare=0, both=-time.perf_counter())

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step % TURN == 0:
            began = time.perf_counter()
            list(islice(self.bare, TURN))
            if trainer.strategy.root_device.type == "cuda":
                torch.cuda.synchronize()
            self.seconds["bare"] += time.perf_counter() - began

    def on_train_end(self, *_: Any) -> None:
        self.seconds["both"] += time.perf_counter()


def fit(folder: Path, device: torch.device, *options: str) -> Path:
    run = Path(tempfile.mkdtemp(dir=folder))
    where = f"--data.path={folder}", f"--run_dir={run}", f"--trainer.accelerator={device.type}"
    text = "--data.tokenizer=word", "--data.shift=false"
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        main(["fit", "--wandb=offline", "--trainer.max_epochs=1", *text, *where, *options])
    return run


def bare(model: LanguageModel, data: TextData) -> Iterator[None]:
    """The same epoch and validation, with nothing else. Yields after each step."""
    tokens = torch.tensor(data.split("train").tokens, device=model.device).long().view(20, -1)
    optimizer: Any = model.configure_optimizers()
    state = None
    for step, (inputs, targets) in enumerate(zip(tokens.split(35, 1), tokens.roll(-1, 1).split(35, 1), strict=True), 1):
        optimizer.zero_grad()
        output = model.step(inputs, state)
        state = model.carry(output.state)
        (model.lexicon.losses(output.hidden.flatten(0, 1), targets.flatten())[1] / targets.numel()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        optimizer.step()
        if step == STEPS:
            token_losses(model.eval(), data, "valid").sum().item()
        yield


def row(device: torch.device) -> list[str]:
    """One epoch of the lstm starter on random text with a vocabulary of 10,000."""
    with tempfile.TemporaryDirectory() as name:
        folder, draw = Path(name), np.random.default_rng(0)
        for split, lines in ("train", 20 * STEPS), ("valid", STEPS):
            text = "".join(" ".join(map(str, words)) + "\n" for words in draw.integers(9998, size=(lines, 34)))
            (folder / f"{split}.txt").write_text(text)
        model = load(fit(folder, device, "--trainer.max_steps=1"), device=device).task  # a warm-up too
        data = TextData(folder, streams=10)
        data.tokenizer = model.tokenizer
        Turns.bare, began = bare(model.train(), data), time.perf_counter()
        fit(folder, device, f"--trainer.callbacks+={__name__}.Turns")
        around = time.perf_counter() - began - Turns.seconds["both"]
    plain, loop = Turns.seconds["bare"], Turns.seconds["both"] - Turns.seconds["bare"]
    return [f"{plain:.1f}", f"{loop:.1f}", f"{around:.1f}", f"{(loop + around) / plain - 1:+.1%}"]
