"""The backbone and the lexicon of an ensemble. Its members' vectors travel side by side in one tensor."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nextword import Backbone, LanguageModel, Lexicon, Output, State
from nextword.decoding import Cursor
from nextword.types import Record
from nextword_plugins.mixing import mixed_log_probs
from nextword_plugins.models.ngrams import NgramLexicon


class Member(NamedTuple):
    """A model of an ensemble, and the segment that it was trained with."""

    task: LanguageModel
    segment: int

    @property
    def hidden_width(self) -> int:
        return self.task.backbone.output_width or self.task.width

    @property
    def has_ids(self) -> bool:
        """Whether its vectors are ids, as an n-gram model's are."""
        return isinstance(self.task.lexicon, NgramLexicon)


class SideBySide(Backbone):
    """Runs each member on the ids in the last column of its input, and joins their outputs.

    Each member forgets at the end of its own segments, as it does alone, so the ensemble's segment changes no figure.
    The state is the number of tokens read [B], and the members' states.
    """

    def __init__(self, members: Sequence[Member]) -> None:
        super().__init__()
        self.members = members  # the task holds their modules
        self.output_width = sum(member.hidden_width for member in members)

    def forward(self, x: Tensor, state: Any = None) -> Output:
        tokens = x[..., -1].long()  # [B,T]
        counts, states = state or (torch.zeros_like(tokens[:, 0]), [None] * len(self.members))
        count = int(counts[0])
        hidden = []
        next_states = []
        for member, member_state in zip(self.members, states, strict=True):
            cursor = Cursor(member.task, member.segment, member_state)
            cursor.position = count % member.segment
            hidden.append(cursor.read(tokens).to(x.dtype))
            next_states.append(cursor.state)
        return Output(torch.cat(hidden, 2), (counts + tokens.size(1), tuple(next_states)))

    def refresh(self, state: Any) -> State:
        counts, states = state
        pairs = zip(self.members, states, strict=True)
        return counts, tuple(own if own is None else member.task.backbone.refresh(own) for member, own in pairs)

    def protocol(self) -> Record:
        return {"members": [member.task.backbone.protocol() | {"segment": member.segment} for member in self.members]}


class Mixture(Lexicon):
    """The weighted mean of the members' probabilities. An embedding is theirs, followed by the token's id."""

    weights: Tensor

    def __init__(self, members: Sequence[Member], size: int) -> None:
        super().__init__()
        self.members = members
        self.size = size
        self.hidden_width = sum(member.hidden_width for member in members)
        self.embedding_width = sum(member.task.width for member in members if not member.has_ids)
        self.register_buffer("weights", torch.ones(len(members)) / len(members))

    def embed(self, tokens: Tensor) -> Tensor:
        lexicons = [member.task.lexicon for member in self.members if not member.has_ids]
        columns = [lexicon.representation(lexicon.embed(tokens)) for lexicon in lexicons]
        # `representation` tells an embedding from a hidden state by its width, so the two must differ.
        columns += [tokens[..., None]] * (2 if self.embedding_width + 1 == self.hidden_width else 1)
        return torch.cat([each.to(self.weights.dtype) for each in columns], -1)

    def log_probs(self, hidden: Tensor) -> Tensor:
        total = None  # summed as they come, so that only two distributions are held at a time
        for (lexicon, own), weight in zip(self._by_member(hidden), self.weights, strict=True):
            weighted = lexicon.log_probs(own) + weight.log()
            total = weighted if total is None else torch.logaddexp(total, weighted)
        assert total is not None
        return total

    def nll(self, hidden: Tensor, targets: Tensor) -> Tensor:
        losses = [lexicon.nll(own, targets).to(self.weights.dtype) for lexicon, own in self._by_member(hidden)]
        return -mixed_log_probs(-torch.stack(losses), self.weights)

    def word_vectors(self) -> Tensor | None:
        tables = [member.task.lexicon.word_vectors() for member in self.members]
        present = [table for table in tables if table is not None]
        return torch.cat(present, 1) if present else None

    def representation(self, vectors: Tensor) -> Tensor:
        if vectors.size(-1) != self.hidden_width:
            return vectors[..., : self.embedding_width]
        parts = self._by_member(vectors)
        return torch.cat([lexicon.representation(own) for lexicon, own in parts if own.is_floating_point()], -1)

    def _by_member(self, hidden: Tensor) -> list[tuple[Lexicon, Tensor]]:
        """Return each member's lexicon, with its own columns of `hidden`."""
        parts = zip(self.members, hidden.split([member.hidden_width for member in self.members], -1), strict=True)
        return [(member.task.lexicon, own.long() if member.has_ids else own) for member, own in parts]
