"""`nextword fit`, with its logging, samples and checkpoints, against a bare loop over the same model."""

import contextlib
import io
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback

import nextword
from nextword.cli.main import main
from nextword.evaluation import token_losses

STEPS = 200
clock: dict[str, float] = {}


class Clock(Callback):
    def on_train_start(self, *_: Any) -> None:
        clock["began"] = time.perf_counter()

    def on_train_end(self, *_: Any) -> None:
        clock["ended"] = time.perf_counter()


def fit(folder: Path, device: torch.device) -> tuple[Path, float, float]:
    """The run, the seconds in Lightning's loop, and the seconds around it."""
    options = [
        f"--data.path={folder}",
        f"--run_dir={tempfile.mkdtemp(dir=folder)}",
        f"--trainer.accelerator={device.type}",
    ]
    began = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()):
        main(["fit", "--wandb=offline", "--trainer.max_epochs=1", f"--trainer.callbacks+={__name__}.Clock", *options])
    loop = clock["ended"] - clock["began"]
    return Path(out.getvalue().strip()), loop, time.perf_counter() - began - loop


def bare(run: Path, folder: Path, device: torch.device) -> float:
    """The same epoch and validation, with nothing else."""
    model = nextword.load(run, device=device).task.train()
    data = nextword.TextData(folder, streams=10)
    data.tokenizer = model.tokenizer
    tokens = torch.tensor(data.split("train").tokens, device=device).long().view(20, -1)
    optimizer, state = model.configure_optimizers(), None
    began = time.perf_counter()
    for inputs, targets in zip(tokens.split(35, 1), tokens.roll(-1, 1).split(35, 1), strict=True):
        optimizer.zero_grad()
        output = model.step(inputs, state)
        state = model.carry(output.state)
        (model.lexicon.losses(output.hidden.flatten(0, 1), targets.flatten())[1] / targets.numel()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        optimizer.step()
    token_losses(model.eval(), data, "valid").sum().item()
    return time.perf_counter() - began


def row(device: torch.device, repeats: int) -> list[str]:
    """One epoch of the lstm starter on random text with a vocabulary of 10,000."""
    with tempfile.TemporaryDirectory() as name:
        folder, draw = Path(name), np.random.default_rng(0)
        for split, lines in ("train", 20 * STEPS), ("valid", STEPS):
            text = "".join(" ".join(map(str, words)) + "\n" for words in draw.integers(9998, size=(lines, 34)))
            (folder / f"{split}.txt").write_text(text)
        rounds = []
        for _ in range(repeats):
            run, loop, around = fit(folder, device)
            rounds.append((bare(run, folder, device), loop, around))
    plain, loop, around = map(statistics.median, zip(*rounds, strict=True))
    return [f"{STEPS} steps", f"{plain:.2f}", f"{loop:.2f}", f"{loop / plain - 1:+.1%}", f"{around:.2f}"]
