"""Takes passages from a split, and scores them with a model."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from nextword import LanguageModel, Model, TextData, load
from nextword.data.cache import Split
from nextword.decoding import Cursor
from nextword.errors import require

SplitName = Literal["train", "valid", "test"]
BATCH_TOKENS = 1 << 13  # tokens that are read at a time


def spread(positions: np.ndarray | range, count: int) -> np.ndarray:
    """Return at most `count` of these positions, evenly spaced."""
    return np.array([positions[i] for i in np.linspace(0, len(positions) - 1, min(count, len(positions))).astype(int)])


def cut(split: Split, starts: np.ndarray, length: int) -> Tensor:
    """Return [rows,length]: the tokens from each start. A row that starts at a line's end or at -1 gets <bos>."""
    positions = starts[:, None] + np.arange(length)
    tokens = np.where(positions < 0, split.eos, split.tokens[positions])
    tokens[tokens[:, 0] == split.eos, 0] = split.bos
    return torch.from_numpy(tokens).long()


def passages(data: TextData, name: SplitName, count: int, length: int, whole_lines: bool = False) -> Tensor:
    """Return [rows,length]: at most `count` passages from all over a split.

    With `whole_lines`, each passage begins a line and stays within it.
    """
    split = data.split(name)
    starts: np.ndarray | range = range(-1, len(split) - length + 1)
    if whole_lines:
        lines = split.line_starts()
        starts = lines[np.diff(lines, append=len(split)) >= length] - 1
    shortfall = "no line of" if whole_lines else "fewer than"
    require(len(starts), f"The {name} text has {shortfall} {length:,} tokens. Ask the probe for shorter lengths.")
    return cut(split, spread(starts, count), length)


def losses(model: Model, tokens: Tensor, last: int, offset: int = 0) -> Tensor:
    """Return [rows,last]: the losses of each row's last tokens. A row starts at `offset` in its first segment."""
    task = model.task
    batch_losses = []
    for rows in tokens.to(task.device).split(max(1, BATCH_TOKENS // min(tokens.size(1), model.segment * 4))):
        cursor = Cursor.at_start(task, model.segment, len(rows))
        cursor.position = offset
        hidden = cursor.read(rows[:, :-1])
        batch_losses.append(task.lexicon.nll(hidden[:, -last:], rows[:, -last:]))
    return torch.cat(batch_losses).cpu().double()


def load_companion(path: str, task: LanguageModel, loaded: Model | None = None) -> Model:
    """Load another run with the task's vocabulary, and put it on the task's device.

    `fit` moves the task after its first check, so a later call passes the model that is `loaded` to move it too.
    """
    other = loaded or load(path)
    other.task.to(task.device)
    tokenizer = other.task.tokenizer
    require(
        tokenizer.fingerprint == task.tokenizer.fingerprint and tokenizer.tokens == task.tokenizer.tokens,
        f"{path} has another vocabulary. Train it on the same text, with the same tokenizer.",
    )
    return other
