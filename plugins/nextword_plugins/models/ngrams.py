"""N-grams as sorted tensors.

An n-gram is a pair (prefix, word), where prefix is the row of its first n − 1 words in the table one
order below. The pair is packed into one integer, so a table is a sorted vector: counting is a sort, looking
up is a binary search, and the words seen after one prefix lie side by side.
"""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from nextword import Lexicon, Tokenizer
from nextword.types import StateDict
from nextword_plugins.kernels.compiled import compiled

# With this many of both, the compiled search is worth loading.
MANY_ROWS = 1 << 21
MANY_SEARCHES = 256


class Table(nn.Module):
    """Sorted (prefix, word) pairs, each with the values named at construction."""

    keys: Tensor

    def __init__(self, words: int, *values: str, trainable: bool = False) -> None:
        super().__init__()
        self.words = words
        self.register_buffer("keys", torch.zeros(0, dtype=torch.long))
        self.values = nn.ParameterDict({name: nn.Parameter(torch.zeros(0), trainable) for name in values})

    def __len__(self) -> int:
        return len(self.keys)

    def reset(self, keys: Tensor) -> None:
        """Replace the table's contents by these sorted keys, with values of zero."""
        self.keys = keys
        for value in self.values.values():
            value.data = value.new_zeros(len(keys))

    def assign(self, name: str, column: Tensor) -> None:
        """Take this tensor as the keys, or as the values of that name. It is not copied, so it may be a mapped file."""
        if name == "keys":
            self.keys = column.to(self.keys)
        else:
            self.values[name].data = column.to(self.values[name])

    def collect(self, prefixes: Tensor, words: Tensor) -> tuple[Tensor, Tensor]:
        """Fill the table with the distinct pairs among these [N]. Return each pair's row, and each row's count.

        The values are zero. A negative prefix or word means that there is no n-gram; its row is -1.
        """
        present = (prefixes >= 0) & (words >= 0)
        keys, rows, counts = (prefixes * self.words + words)[present].unique(return_inverse=True, return_counts=True)
        self.reset(keys)
        return torch.full_like(words, -1).masked_scatter(present, rows), counts

    def pairs(self) -> tuple[Tensor, Tensor]:
        """Return the prefix and the word of each row."""
        return self.keys // self.words, self.keys % self.words

    def find(self, prefixes: Tensor, words: Tensor) -> Tensor:
        """Return the row of each pair, or -1 where the table does not have it."""
        if not len(self):
            return torch.full_like(words, -1)
        is_much_work = len(self) >= MANY_ROWS and len(words) >= MANY_SEARCHES and words.dim() == 1
        if is_much_work and self.keys.is_cpu and (kernels := compiled("ngram_lookup")):
            pairs = prefixes.contiguous().numpy(), words.contiguous().numpy()
            return torch.from_numpy(kernels.find(self.keys.numpy(), *pairs, self.words))
        keys = prefixes * self.words + words
        rows = torch.searchsorted(self.keys, keys).clamp(max=len(self) - 1)
        return rows.where((self.keys[rows] == keys) & (words >= 0), -1)

    def continuations(self, prefixes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Find the n-grams that continue one of `prefixes` [N]. Return each one's index in `prefixes`, word and row."""
        first = torch.searchsorted(self.keys, prefixes * self.words)
        end = torch.searchsorted(self.keys, (prefixes + 1) * self.words)
        counts = end - first
        prefix_indices = torch.repeat_interleave(counts)
        rows = (
            torch.arange(len(prefix_indices), device=prefix_indices.device) + (end - counts.cumsum(0))[prefix_indices]
        )
        return prefix_indices, self.keys[rows] % self.words, rows

    def _load_from_state_dict(self, state: StateDict, prefix: str, *args: Any) -> None:
        """Resize the table to fit what is being loaded, because its size depends on the training text.

        What is never trained is not copied either, so the tables of a large checkpoint stay on disk.
        """
        if prefix + "keys" in state:
            self.assign("keys", state[prefix + "keys"])
            for name, value in self.values.items():
                stored = state.get(f"{prefix}values.{name}")
                is_usable = stored is not None and stored.shape == self.keys.shape and not value.requires_grad
                self.assign(name, stored if is_usable else value.new_zeros(len(self)))  # type: ignore[arg-type]
        super()._load_from_state_dict(state, prefix, *args)


class NgramLexicon(Lexicon):
    """A lexicon whose "embedding" is the id itself, so that a `Window` hands it the last few tokens."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.size = len(tokenizer)
        self.eos = tokenizer.eos
        self.start = self.size  # <s>: one more id, which is never predicted
        markers = tokenizer.eos, tokenizer.bos, tokenizer.eod
        self.line_ends = list(dict.fromkeys(marker for marker in markers if marker is not None))  # <s> follows these

    def embed(self, tokens: Tensor) -> Tensor:
        for marker in self.line_ends[1:]:
            tokens = tokens.masked_fill(tokens == marker, self.eos)
        return tokens[..., None] + 1  # 0 is the window's "nothing"

    def history(self, hidden: Tensor) -> Tensor:
        """Turn windows [...,n] into ids [N,n], oldest first. The latest line end becomes <s>, and all before it -1."""
        ids = hidden.reshape(-1, hidden.size(-1)) - 1
        ends = (ids == self.eos).long()
        later_ends = ends.flip(1).cumsum(1).flip(1) - ends
        return ids.masked_fill(ends.bool(), self.start).masked_fill(later_ends > 0, -1)

    def log_probs(self, hidden: Tensor) -> Tensor:
        return self.distribution(self.history(hidden)).view(*hidden.shape[:-1], self.size)

    @abstractmethod
    def distribution(self, history: Tensor) -> Tensor:
        """Return the log-probabilities [N,V] of the next word after each history [N,n]."""


def walk(tables: Any, words: Tensor) -> Tensor:
    """Return the rows of the n-grams `words` [N,n] in the last of n tables, or -1."""
    rows = torch.zeros(len(words), dtype=torch.long, device=words.device)
    for table, column in zip(tables, words.unbind(1), strict=False):
        rows = table.find(rows, column)
    return rows
