"""A back-off n-gram model, as an ARPA file holds one.

p(w | h) = the stored probability of hw, if there is one;  otherwise  b(h) · p(w | h without its oldest word)
"""

import math
import mmap
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nextword import Tokenizer
from nextword_plugins.models.counting.storage import Tape
from nextword_plugins.models.ngrams import NgramLexicon, Table, walk

LARGE = 1 << 24  # bytes, from which a new column stays on disk


class Backoff(NgramLexicon):
    """One table for each order, with natural logarithms. The first has a row for every id, and for <s>."""

    def __init__(self, tokenizer: Tokenizer, order: int) -> None:
        super().__init__(tokenizer)
        size = self.size
        self.tables: Any = nn.ModuleList(Table(size + 1, "log_p", "log_backoff") for _ in range(order - 1))
        self.tables.append(Table(size + 1, "log_p"))
        unigrams: Any = self.tables[0]
        unigrams.reset(torch.arange(size + 1))
        unigrams.values["log_p"].fill_(-math.log(size))  # uniform, until it is estimated or read
        self.mappings: list[mmap.mmap] = []  # of the columns that `adopt` has left on disk

    def adopt(self, order: int, columns: dict[str, Tape]) -> None:
        """Take these as the keys and the values of an order's table."""
        for name, tape in columns.items():
            if len(tape) * tape.row.itemsize < LARGE:
                column = tape.mapped().copy()
            else:
                self.mappings.append(tape.mapping())
                column = np.frombuffer(self.mappings[-1], tape.row)
            self.tables[order - 1].assign(name, torch.from_numpy(column))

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

    def text_log_probs(self, tokens: Tensor) -> Tensor:
        """Return the log-probability of each token of a text [N] that begins a line.

        This is `nll` with one search for each order, since an n-gram's prefix is the one that ended a token earlier.
        """
        ids = tokens.cpu().numpy()
        goes_on = ~np.isin(ids, self.line_ends)  # whether the next token is in the same line
        goes_on[-1:] = False
        log_p = _gather(self.tables[0].values["log_p"], ids)
        places = np.arange(len(ids))  # the tokens whose context of this length is in the model
        contexts = np.roll(np.where(goes_on, ids, self.start), 1)  # its row, for each of those
        for table, longer in pairwise(self.tables):
            pairs = (torch.from_numpy(part).to(tokens.device) for part in (contexts, ids[places]))
            rows = longer.find(*pairs).cpu().numpy()
            (missing,) = np.nonzero(rows < 0)
            log_p[places[missing]] += _gather(table.values["log_backoff"], contexts[missing])
            (stored,) = np.nonzero(rows >= 0)
            places = places[stored]
            log_p[places] = _gather(longer.values["log_p"], rows[stored])
            (continued,) = np.nonzero(goes_on[places])
            places = places[continued] + 1
            contexts = rows[stored[continued]]
        return torch.from_numpy(log_p)

    def distribution(self, history: Tensor) -> Tensor:
        log_p = self.tables[0].values["log_p"].repeat(len(history), 1)  # [N,V+1]
        for context, log_backoff, table in self.contexts(history):
            histories, words, rows = table.continuations(context)
            log_p += log_backoff[:, None]
            log_p[histories, words] = table.values["log_p"][rows]
        return log_p[:, : self.size]


def _gather(values: Tensor, rows: np.ndarray) -> np.ndarray:
    """On the CPU this uses NumPy, which starts no threads of its own beside the caller's."""
    return values.numpy().take(rows) if values.is_cpu else values[torch.from_numpy(rows)].cpu().numpy()
