"""Runs the layers of a masked model on rows of ids, between the markers that it expects around a text."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nextword import Backbone, Output, UserError
from nextword.types import Record

BATCH = 2048  # tokens that the model reads at a time
Row = tuple[int, ...]  # ids, with the markers


class Markers(NamedTuple):
    """The ids of a model's special tokens."""

    opening: Sequence[int]  # such as [CLS]
    closing: Sequence[int]  # such as [SEP]
    mask: int
    padding: int

    def around(self, tokens: Iterable[int]) -> Row:
        return (*self.opening, *tokens, *self.closing)


class WholeReader(Backbone):
    """The model's layers. `window` is the most tokens that it reads together, with the markers."""

    shift = 0
    """How many places before a token the state lies that predicts it."""

    def __init__(self, window: int, markers: Markers) -> None:
        super().__init__()
        self.window = window
        self.markers = markers
        self.room = window - len(markers.around([]))  # for a text's own tokens

    def forward(self, x: Tensor, state: Any = None) -> Output:
        raise UserError("A masked model reads whole lines of ids, and cannot go on from a state.")

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abstractmethod
    def last_layer(self, ids: Tensor, real: Tensor | None = None) -> Tensor:
        """Return the output [B,T,H] for `ids` [B,T]. `real` [B,T] is false on padding, if there is any."""

    @abstractmethod
    def all_layers(self, ids: Tensor) -> Sequence[Tensor]:
        """Return the embedding's output and each layer's, all [B,T,width], for rows without padding."""

    def batches(self, rows: Sequence[Row]) -> Iterator[tuple[list[int], Tensor]]:
        """Yield the indices of some rows, and their ids [B,T]. They are equally long, so none is padded."""
        by_length = defaultdict(list)
        for index, row in enumerate(rows):
            by_length[len(row)].append(index)
        for length, indices in by_length.items():
            size = max(1, BATCH // length)
            for start in range(0, len(indices), size):
                chosen = indices[start : start + size]
                yield chosen, torch.tensor([rows[index] for index in chosen], device=self.device)

    def protocol(self) -> Record:
        return {"window": self.window, "weights": str(next(self.parameters()).dtype).removeprefix("torch.")}
