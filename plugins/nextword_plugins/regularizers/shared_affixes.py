"""Botha & Blunsom (2014), "Compositional Morphology for Word Representations and Language Modelling".

    vector(word) = its own + Σ vector(affix) / √(its affixes)        E = O + S A

An affix is any beginning or ending that two words share, so "walked" learns from "walking" and from "talked". The
sum is linear, and only the sum is ever used. So A is not kept: its step, which Adam takes from the gradient Sᵀ ∇E, is
added straight to the embedding. The model has no more parameters than before, and exports as before.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.nn import functional as F

from nextword import LanguageModel, Regularizer
from nextword.errors import require, require_positive
from nextword.sharding import like, whole

SHORTEST_PREFIX = 3  # characters
LONGEST_AFFIX = 12


def affixes_of(word: str) -> list[str]:
    """Return a word's beginnings, itself among them, and its endings. A space marks the side of the word's edge."""
    if not word[:1].isalpha():
        return []
    prefixes = [f" {word[:length]}" for length in range(SHORTEST_PREFIX, min(len(word), LONGEST_AFFIX) + 1)]
    suffixes = [f"{word[-length:]} " for length in range(1, min(len(word) - 1, LONGEST_AFFIX) + 1)]
    return prefixes + suffixes


class Sparse(NamedTuple):
    """A sparse matrix by rows, as `F.embedding_bag` takes it. That multiplies faster than torch's sparse tensors."""

    columns: Tensor
    row_starts: Tensor
    values: Tensor

    @classmethod
    def of(cls, rows: Sequence[dict[int, float]], device: torch.device) -> "Sparse":
        columns = torch.tensor([column for row in rows for column in row], dtype=torch.long)
        row_starts = torch.tensor([0, *map(len, rows)]).cumsum(0)[:-1]
        values = torch.tensor([value for row in rows for value in row.values()])
        return cls(columns.to(device), row_starts.to(device), values.to(device))

    def times(self, dense: Tensor) -> Tensor:
        values = self.values.to(dense.dtype)
        return F.embedding_bag(self.columns, dense, self.row_starts, mode="sum", per_sample_weights=values)


def shared_affixes(words: Sequence[str]) -> tuple[list[dict[int, float]], list[dict[int, float]]]:
    """Return S by rows, one for each word, and its transpose, with a row for each affix that words share."""
    holders = defaultdict(list)
    for number, word in enumerate(words):
        for affix in affixes_of(word):
            holders[affix].append(number)
    shared = [numbers for numbers in holders.values() if len(numbers) > 1]
    own: list[list[int]] = [[] for _ in words]
    for affix_number, numbers in enumerate(shared):
        for number in numbers:
            own[number].append(affix_number)
    by_word = [{affix: len(affixes) ** -0.5 for affix in affixes} for affixes in own]
    by_affix = [{number: len(own[number]) ** -0.5 for number in numbers} for numbers in shared]
    return by_word, by_affix


def widest_tables(task: LanguageModel) -> list[Any]:
    """Return the embedding's tables in the order of the ids, without any narrower ones for the rare words."""
    tables = list(task.embeddings().values())
    return list(takewhile(lambda table: table.size(1) == tables[0].size(1), tables))


class SharedAffixes(Regularizer):
    """Lets words that begin or end alike learn from each other, which helps rare ones (Botha & Blunsom, 2014)."""

    def __init__(self, lr: float = 0.008) -> None:
        """
        Args:
            lr: Adam's rate for the affixes' vectors. It follows the schedule.
        """
        require_positive(lr=lr)
        self.lr = lr
        self.adam: torch.optim.Adam | None = None
        self.saved: dict[str, Any] = {}  # Adam's state, from a checkpoint

    def check(self, task: LanguageModel) -> None:
        super().check(task)
        require(
            sum(map(len, task.embeddings().values())) == len(task.tokenizer),
            "SharedAffixes needs a trained embedding with one vector for each token.",
        )

    def on_train_start(self, trainer: Trainer, task: LanguageModel) -> None:
        tables = widest_tables(task)
        tokens = task.tokenizer.tokens[: sum(map(len, tables))]
        by_word, by_affix = shared_affixes([task.tokenizer.readable(token).strip() for token in tokens])
        if not by_affix:  # as among characters
            return
        self.by_word = Sparse.of(by_word, task.device)
        self.by_affix = Sparse.of(by_affix, task.device)
        self.change = torch.zeros(len(by_affix), tables[0].size(1), dtype=tables[0].dtype, device=task.device)  # of A
        self.adam = torch.optim.Adam([self.change], fused=task.device.type in ("cpu", "cuda"))
        if self.saved:
            self.adam.load_state_dict(self.saved)

    @torch.no_grad()
    def on_before_optimizer_step(self, trainer: Trainer, task: LanguageModel, optimizer: object) -> None:
        if self.adam is None:
            return
        tables = widest_tables(task)
        gradient = torch.cat([whole(table.grad) for table in tables])  # [V,D]
        self.change.grad = self.by_affix.times(gradient)
        if trainer.precision == "16-mixed":  # which overflows now and then
            self.change.grad.nan_to_num_(0, 0, 0)
        self.change.zero_()
        self.adam.param_groups[0]["lr"] = self.lr * task.schedule.share(trainer)
        self.adam.step()
        changes = self.by_word.times(self.change).split([len(table) for table in tables])
        for table, change in zip(tables, changes, strict=True):
            table.add_(like(table, change))

    def state_dict(self) -> dict[str, Any]:
        return self.adam.state_dict() if self.adam else self.saved

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.saved = state
