"""Reading padded rows, each as if it stood alone."""

from copy import copy

import torch
from torch import Tensor
from torch.nn import functional as F

from nextword import LanguageModel
from nextword.decoding import Cursor


class Memory:
    """What `transformers` calls a cache. Rows that have read equally many tokens share a cursor."""

    is_compileable = False

    def __init__(self, task: LanguageModel, segment: int, width: int, rows: int) -> None:
        self.task, self.width, self.length = task, width, 0
        self.groups = [(torch.arange(rows, device=task.device), Cursor.at_start(task, segment, rows))]
        self.owed: tuple[Tensor, Tensor] | None = None  # what `skim` has read, and the cursors have not

    def read(self, ids: Tensor, real: Tensor) -> Tensor:
        """[B,T] -> hidden [B,T,H]. Where `real` is false stands the latest state before it, or zeros."""
        self._catch_up()
        self.length += ids.size(1)
        return self._advance(ids, real)

    def skim(self, ids: Tensor, real: Tensor) -> Tensor:
        """The first `read` of rows that will probably not be continued: one pass, whatever their lengths."""
        if real.all():
            return self.read(ids, real)
        self.owed, self.length = (ids.clone(), real), ids.size(1)
        return _spread(copy(self.groups[0][1]).read(self._packed(ids, real)), real)

    def _catch_up(self) -> None:
        if self.owed:
            self._advance(*self.owed)
            self.owed = None

    def _advance(self, ids: Tensor, real: Tensor) -> Tensor:
        packed, counts, groups = self._packed(ids, real), real.sum(1), []
        hidden = torch.zeros(*ids.shape, self.width, dtype=next(self.task.parameters()).dtype, device=ids.device)
        for rows, shared in self.groups:
            for count in counts[rows].unique().tolist():
                own, cursor = counts[rows] == count, copy(shared)
                if not own.all():
                    cursor.select(own.nonzero()[:, 0])
                if count:
                    hidden[rows[own], :count] = cursor.read(packed[rows[own], :count]).to(hidden)
                groups.append((rows[own], cursor))
        self.groups = groups
        return _spread(hidden, real)

    def _packed(self, ids: Tensor, real: Tensor) -> Tensor:
        """With the padding after each row's text, where a causal model does not see it."""
        return ids.masked_fill(~real, self.task.tokenizer.eos).gather(1, (~real).byte().argsort(dim=1, stable=True))

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.length

    def reorder_cache(self, beam_idx: Tensor) -> None:
        self._catch_up()
        groups = []
        for rows, cursor in self.groups:
            places, sources = (beam_idx.to(rows)[:, None] == rows).nonzero(as_tuple=True)
            if len(places):
                cursor.select(sources)
                groups.append((places, cursor))
        self.groups = groups


def _spread(packed: Tensor, real: Tensor) -> Tensor:
    rows = torch.arange(len(packed), device=packed.device)[:, None]
    return F.pad(packed, (0, 0, 1, 0))[rows, real.cumsum(1)]
