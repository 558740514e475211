"""Several corpora with a share each, as in the Pile (Gao et al., 2020)."""

import math
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nextword import TextData
from nextword.data.batches import Batches, Group, stream_groups
from nextword.data.cache import Split
from nextword.data.source import Source
from nextword.diagnostics import inform
from nextword.errors import require
from nextword.files import digest
from nextword.training.metrics import passage_starts
from nextword.types import Config, Record, StateDict
from nextword_plugins.mixture.batches import MixedStreams, Supply, passage_borders
from nextword_plugins.mixture.joining import JoinedSource, joined_source, joined_split


class Mixture(TextData):
    """Several corpora, each with its share of the training tokens, and each validated apart.

    An epoch has as many tokens as the corpora have together. Given a `path`, it reads that text alone.
    """

    file_options = (*TextData.file_options, "mixture")

    def __init__(self, mixture: dict[str, float] | None = None, **kwargs: Any) -> None:
        """
        Args:
            mixture: What --data.path would name, each with its weight. The weights need not add up to 1.
        """
        weights = mixture or {}
        if weights:
            require(not kwargs.get("path"), "Give either --data.path or --data.mixture.")
            require(kwargs.get("context") in (None, "stream"), "A mixture is read with --data.context stream.")
            kwargs["context"] = "stream"
        super().__init__(**kwargs)
        self.corpora: dict[str, TextData] = {}
        self.shares: dict[str, float] = {}
        for path, weight in weights.items():
            name = Path(path).name
            require(0 < weight < math.inf, f"In --data.mixture, {name} needs a weight above 0, not {weight}.")
            require(name not in self.corpora, f"Two corpora of --data.mixture are named {name}. Rename one.")
            kwargs["path"] = path
            self.corpora[name] = TextData(**kwargs)
            self.corpora[name]._given_tokenizer = self._given_tokenizer  # type: ignore[method-assign]
            self.shares[name] = weight / sum(weights.values())
        self.path = self.path or " and ".join(self.corpora) or None  # for messages

    def locate(self) -> Path:
        return Path() if self.corpora else super().locate()

    def state_dict(self) -> StateDict:
        """Also record the corpora that are single files, so that a test of one alone reads its held-out part."""
        state = super().state_dict()
        state["earlier"] += [digest(corpus.location) for corpus in self.corpora.values() if corpus.location.is_file()]
        return state

    def load_state_dict(self, state: StateDict) -> None:
        super().load_state_dict(state)
        for corpus in self.corpora.values():
            corpus.load_state_dict(state)

    def choose_ends(self) -> bool:
        if not self.corpora:
            return super().choose_ends()
        self.end_documents = self.source("train").ends
        return self.end_documents

    @cached_property
    def _sample(self) -> str:
        return self.source("train").sample() if self.corpora else self._leading_source.sample()

    def source(self, name: str) -> Source:
        if not self.corpora:
            return super().source(name)
        for corpus in self.corpora.values():
            corpus.end_documents = self.end_documents
            corpus.tokenizer_class = self.tokenizer_class
        return joined_source([corpus.source(name) for corpus in self.corpora.values()])

    def splits(self, name: str) -> list[Split]:
        """Return each corpus's tokens of "train", "valid" or "test"."""
        for corpus in self.corpora.values():
            corpus.tokenizer = self.tokenizer
        return [corpus.split(name) for corpus in self.corpora.values()]

    def split(self, name: str) -> Split:
        if not self.corpora:
            return super().split(name)
        key = name, self.tokenizer.key
        if key not in self._splits:
            source = self.source(name)
            assert isinstance(source, JoinedSource)
            self._splits[key] = joined_split(self.splits(name), source, self.tokenizer)
        return self._splits[key]

    def tokens_per_word(self) -> float:
        if not self.corpora:
            return super().tokens_per_word()
        self.splits("train")
        return 1 / sum(self.shares[name] / corpus.tokens_per_word() for name, corpus in self.corpora.items())

    def idle_options(self, command: str) -> dict[str, str]:
        """An option is idle if it is so for every corpus."""
        each = [corpus.idle_options(command) for corpus in self.corpora.values()] or [super().idle_options(command)]
        counts = Counter(name for idle in each for name in idle)
        return {name: reason for name, reason in each[0].items() if counts[name] == len(each)}

    def layout(self, processes: int) -> Config:
        return super().layout(processes) | ({"mixture": list(self.shares.values())} if self.corpora else {})

    def training_batches(self, rank: int, processes: int, seed: int) -> Batches:
        if not self.corpora:
            return super().training_batches(rank, processes, seed)
        if self.trainer:
            task = self.trainer.lightning_module
            require(
                task.automatic_optimization,
                f"{type(task).__name__} cannot weigh corpora. Fit a run on each, and mix those with Interpolation.",
            )
        split = self.split("train")
        groups = stream_groups(split, self.batch_size * processes)
        return MixedStreams(split, groups, self.segment, rank, processes, self.cut, seed, self.shift, self._supplies)

    @cached_property
    def _supplies(self) -> list[Supply]:
        total = len(self.split("train"))
        quotas = np.diff(np.rint(total * np.cumsum([0, *self.shares.values()])).astype(int)).tolist()
        supplies = []
        for name, split, start, quota in zip(self.corpora, *self._with_starts("train"), quotas, strict=True):
            require(quota, f"The share of {name} in --data.mixture is less than one token.")
            inform(
                f"{name} is {self.shares[name]:.1%} of the mixture: an epoch reads it {quota / len(split):.3g} times."
            )
            supplies.append(Supply(start, passage_borders(split), quota))
        return supplies

    def _with_starts(self, name: str) -> tuple[list[Split], list[int]]:
        splits = self.splits(name)
        return splits, np.cumsum([0, *map(len, splits[:-1])]).tolist()

    def evaluation_batches(self, name: str, rank: int = 0, processes: int = 1, fitting: bool = False) -> Batches:
        """Each corpus has streams of its own, so that its figures are those that it would get alone."""
        if not self.corpora:
            return super().evaluation_batches(name, rank, processes, fitting)
        groups = []
        for split, start in zip(*self._with_starts(name), strict=True):
            (own,) = stream_groups(split, self.fit_streams if fitting else self.streams)
            groups.append(Group(start + own.starts, own.lengths))
        return Batches(self.split(name), self._within_limit(groups), self.segment, rank, processes)

    def _within_limit(self, groups: list[Group]) -> list[Group]:
        """If the Trainer reads only the first batches, put a part of each corpus among those."""
        if not self.trainer:
            return groups
        option = "limit_test_batches" if self.trainer.state.fn == "test" else "limit_val_batches"
        limit = getattr(self.trainer, option)
        counts = [math.ceil(group.lengths.max() / self.segment) for group in groups]
        allowed = limit if isinstance(limit, int) else int(limit * sum(counts))
        if not 0 < allowed < sum(counts):
            return groups
        require(allowed >= len(groups), f"--trainer.{option} must allow a batch for each of the {len(groups)} corpora.")
        # Each gets one batch, and the others are shared by size.
        borders = np.cumsum([0, *(count - 1 for count in counts)])
        spare = np.diff(borders * (allowed - len(groups)) // borders[-1])
        read = []
        unread = []
        for (starts, lengths), batches in zip(groups, spare + 1, strict=True):
            kept = np.minimum(lengths, batches * self.segment)
            read.append(Group(starts, kept))
            unread.append(Group(starts + kept, lengths - kept))
        return read + unread

    def breakdown(self, name: str, lines: np.ndarray) -> Record:
        """Return each corpus's perplexity and, in training, how often it has been read."""
        if not self.corpora:
            return {}
        figures = {}
        _, starts = self._with_starts(name)
        owners = np.searchsorted(starts, passage_starts(self.split(name)), "right") - 1
        for number, (corpus, train) in enumerate(self.corpora.items()):
            loss, tokens = lines[:2, owners == number].sum(1)
            if tokens:
                figures[f"perplexity/{corpus}"] = float(np.exp(loss / tokens))
            if self.trainer and self.trainer.state.fn == "fit":
                trained = self.trainer.lightning_module.meter.tokens
                figures[f"epochs/{corpus}"] = trained * self.shares[corpus] / len(train.split("train"))
        return figures
