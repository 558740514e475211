"""Reads the padded rows of a `transformers` batch, each as if it stood alone."""

from copy import copy

import torch
from torch import Tensor
from torch.nn import functional as F

from nextword import LanguageModel
from nextword.decoding import Cursor


class Memory:
    """The cache that `transformers` passes between calls. Rows that have read equally many tokens share a cursor."""

    is_compileable = False

    def __init__(self, task: LanguageModel, segment: int, width: int, rows: int) -> None:
        self.task = task
        self.width = width
        self.length = 0
        self.groups = [(torch.arange(rows, device=task.device), Cursor.at_start(task, segment, rows))]
        self.pending: tuple[Tensor, Tensor] | None = None  # what `skim` has read, and the cursors have not

    def read(self, ids: Tensor, real: Tensor) -> Tensor:
        """[B,T] -> hidden [B,T,H]. `real` is false on padding, which gets the latest state before it, or zeros."""
        self._catch_up()
        self.length += ids.size(1)
        return self._advance(ids, real)

    def skim(self, ids: Tensor, real: Tensor) -> Tensor:
        """Do a first `read` in one pass, whatever the rows' lengths. The cursors catch up only if the rows go on."""
        if real.all():
            return self.read(ids, real)
        self.pending = (ids.clone(), real)
        self.length = ids.size(1)
        _, cursor = self.groups[0]
        return _unpack(copy(cursor).read(self._pack(ids, real)), real)

    def _catch_up(self) -> None:
        if self.pending:
            self._advance(*self.pending)
            self.pending = None

    def _advance(self, ids: Tensor, real: Tensor) -> Tensor:
        """Read the rows with their cursors. A group splits when its rows have different numbers of real tokens."""
        packed = self._pack(ids, real)
        counts = real.sum(1)
        groups = []
        hidden = torch.zeros(*ids.shape, self.width, dtype=next(self.task.parameters()).dtype, device=ids.device)
        for rows, shared in self.groups:
            for count in counts[rows].unique().tolist():
                chosen = counts[rows] == count
                cursor = copy(shared)
                if not chosen.all():
                    cursor.select(chosen.nonzero()[:, 0])
                if count:
                    hidden[rows[chosen], :count] = cursor.read(packed[rows[chosen], :count]).to(hidden)
                groups.append((rows[chosen], cursor))
        self.groups = groups
        return _unpack(hidden, real)

    def _pack(self, ids: Tensor, real: Tensor) -> Tensor:
        """Move the padding to each row's end, where a causal model does not see it."""
        order = (~real).byte().argsort(dim=1, stable=True)
        return ids.masked_fill(~real, self.task.tokenizer.eos).gather(1, order)

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.length

    def reorder_cache(self, beam_idx: Tensor) -> None:
        self._catch_up()
        groups = []
        for rows, cursor in self.groups:
            new_rows, sources = (beam_idx.to(rows)[:, None] == rows).nonzero(as_tuple=True)
            if len(new_rows):
                cursor.select(sources)
                groups.append((new_rows, cursor))
        self.groups = groups


def _unpack(packed: Tensor, real: Tensor) -> Tensor:
    """Undo `_pack` on hidden states [B,T,H]."""
    rows = torch.arange(len(packed), device=packed.device)[:, None]
    return F.pad(packed, (0, 0, 1, 0))[rows, real.cumsum(1)]
