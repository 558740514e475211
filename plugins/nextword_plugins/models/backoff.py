"""A back-off n-gram model, as an ARPA file holds one.

p(w | h) = the stored probability of hw, if there is one;  otherwise  b(h) · p(w | h without its oldest word)
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from nextword_plugins.models.ngrams import NgramLexicon, Table, walk


class Backoff(NgramLexicon):
    """One table for each order, with natural logarithms. The first has a row for every id, and for <s>."""

    def __init__(self, size: int, eos: int, bos: int, order: int) -> None:
        super().__init__(size, eos, bos)
        self.tables: Any = nn.ModuleList(Table(size + 1, "log_p", "log_backoff") for _ in range(order - 1))
        self.tables.append(Table(size + 1, "log_p"))
        unigrams: Any = self.tables[0]
        unigrams.reset(torch.arange(size + 1))
        unigrams.values["log_p"].fill_(-math.log(size))  # uniform, until it is estimated or read

    def contexts(self, history: Tensor) -> Iterator[tuple[Tensor, Tensor, Table]]:
        """From the shortest context up, yield its row [N], its log back-off weight [N] and the next order's table."""
        for length, (table, longer) in enumerate(pairwise(self.tables), 1):
            if len(table):
                rows = walk(self.tables, history[:, -length:])
                yield rows, table.values["log_backoff"][rows].where(rows >= 0, 0), longer

    def nll(self, hidden: Tensor, targets: Tensor) -> Tensor:
        words = targets.flatten()
        log_p = self.tables[0].values["log_p"][words]
        for context, log_backoff, table in self.contexts(self.history(hidden)):
            rows = table.find(context, words)
            log_p += log_backoff
            stored = rows >= 0
            log_p[stored] = table.values["log_p"][rows[stored]]
        return -log_p.view(targets.shape)

    def distribution(self, history: Tensor) -> Tensor:
        log_p = self.tables[0].values["log_p"].repeat(len(history), 1)  # [N,V+1]
        for context, log_backoff, table in self.contexts(history):
            histories, words, rows = table.continuations(context)
            log_p += log_backoff[:, None]
            log_p[histories, words] = table.values["log_p"][rows]
        return log_p[:, : self.size]
