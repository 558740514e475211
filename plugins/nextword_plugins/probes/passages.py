"""Stretches of held-out text, and a model's reading of them."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from nextword import LanguageModel, Model, TextData, load
from nextword.data.cache import Split
from nextword.decoding import Cursor
from nextword.errors import require

SplitName = Literal["train", "valid", "test"]
BATCH = 1 << 13  # tokens that are read at a time


def spread(places: np.ndarray | range, count: int) -> np.ndarray:
    """At most `count` of these places, evenly spaced."""
    return np.array([places[i] for i in np.linspace(0, len(places) - 1, min(count, len(places))).astype(int)])


def cut(split: Split, starts: np.ndarray, length: int) -> Tensor:
    """[rows,length]: the tokens from each start. A row that begins before a line begins with <bos>."""
    places = starts[:, None] + np.arange(length)
    tokens = np.where(places < 0, split.eos, split.tokens[places])
    tokens[tokens[:, 0] == split.eos, 0] = split.bos
    return torch.from_numpy(tokens).long()


def passages(data: TextData, name: SplitName, count: int, length: int, whole_lines: bool = False) -> Tensor:
    """[rows,length]: at most `count` passages from all over a split, or only those that begin a line and stay in it."""
    split = data.split(name)
    starts: np.ndarray | range = range(-1, len(split) - length + 1)
    if whole_lines:
        lines = split.line_starts()
        starts = lines[np.diff(lines, append=len(split)) >= length] - 1
    what = "no line of" if whole_lines else "fewer than"
    require(len(starts), f"The {name} text has {what} {length:,} tokens. Ask the probe for shorter lengths.")
    return cut(split, spread(starts, count), length)


def losses(model: Model, tokens: Tensor, last: int, offset: int = 0) -> Tensor:
    """[rows,last]: the losses of the last tokens of each row, which is read from `offset` in its first segment."""
    task, parts = model.task, []
    for rows in tokens.to(task.device).split(max(1, BATCH // min(tokens.size(1), model.segment * 4))):
        cursor = Cursor.at_start(task, model.segment, len(rows))
        cursor.position = offset
        parts.append(task.lexicon.nll(cursor.read(rows[:, :-1])[:, -last:], rows[:, -last:]))
    return torch.cat(parts).double().cpu()


def companion(path: str, task: LanguageModel, loaded: Model | None = None) -> Model:
    """Another run that reads the same tokens, on the task's device. `fit` moves the task after its first check."""
    other = loaded or load(path)
    other.task.to(task.device)
    require(
        (other.task.tokenizer.fingerprint, other.task.tokenizer.tokens)
        == (task.tokenizer.fingerprint, task.tokenizer.tokens),
        f"{path} has another vocabulary. Train it on the same text, with the same tokenizer.",
    )
    return other
