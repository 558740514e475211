"""Surprisal for each word as the user typed it, whatever the model's tokens are.

A subword model cannot know that a word is over until it sees the space that begins the next one. So the
probability of "a boundary comes now" is moved from the next word to the one that it ends (Oh & Schuler,
2024; Pimentel & Meister, 2024). A line's rows still sum to its log-probability.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, chain, pairwise, starmap
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from nextword import advice
from nextword.data.batches import Batch
from nextword.data.tokenizers import lone_space
from nextword.data.unknown import OOVCounter
from nextword.decoding import Cursor, common_prefix, read_shared
from nextword.errors import require
from nextword.language_model import LanguageModel
from nextword.machine import float32
from nextword.scoring.lines import Line

READ_AHEAD = 50_000  # tokens that are sorted by length at a time
BATCH = 2048  # tokens that are read at a time
SHARED = 4096  # tokens of lines with common prefixes that are read at a time
LOGITS = 1 << 19  # log-probabilities that are held at a time; larger blocks leave holes in the heap, and it grows
MIN_ROWS = 64  # of those; with fewer, reading the weights costs more than the products
FIGURES = 6  # of each token
Item = TypeVar("Item")


class Row(NamedTuple):
    line: int  # from 1
    word: str
    start: int  # characters into the line, from 0
    end: int
    surprisal: float
    entropy: float  # of the first token of whatever word comes here
    unknown: bool


class Scored(NamedTuple):
    line: Line
    rows: list[Row]  # one for each unit, or none for a blank line
    ranks: list[int]  # of each unit's first token, among those that its entropy is of
    ended: list[bool]  # whether a word is known to be over before each unit


def by_length(items: Iterable[Item], length: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Groups of similar length, of about `BATCH` tokens each."""
    waiting, done = sorted(items, key=length, reverse=True), 0
    while done < len(waiting):
        group = waiting[done : done + max(1, BATCH // length(waiting[done]))]
        done += len(group)
        yield group


def by_prefix(items: Iterable[Item], tokens: Callable[[Item], Sequence[int]]) -> Iterator[tuple[list[Item], bool]]:
    """Sorted groups for `read_shared`, marked true, where that spares a fifth of the work. The others `by_length`."""
    groups: list[list[Item]] = [[]]
    size, others = 0, []
    for item in sorted(items, key=lambda item: tuple(tokens(item))):
        if (size := size + len(tokens(item))) > SHARED:
            groups.append([])
            size = len(tokens(item))
        groups[-1].append(item)
    for group in groups:
        rows = list(map(tokens, group))
        if 5 * sum(starmap(common_prefix, pairwise(rows))) > sum(map(len, rows)):
            yield group, True
        else:
            others += group
    yield from ((group, False) for group in by_length(others, lambda item: len(tokens(item))))


def _read_ahead(lines: Iterable[Line]) -> Iterator[list[Line]]:
    ahead, tokens = [], 0
    for line in lines:
        ahead.append(line)
        if (tokens := tokens + len(line.tokens)) >= READ_AHEAD:
            yield ahead
            ahead, tokens = [], 0
    yield ahead


class Scorer:
    def __init__(
        self,
        task: LanguageModel,
        segment: int,
        carry: bool = False,
        base: float = 2,
        characters: bool = False,
        ranks: bool = False,
    ) -> None:
        require(base > 1, f"The base of the logarithm must be greater than 1, not {base}.")
        self.task, self.segment, self.carry, self.nats = task, segment, carry, math.log(base)
        self.tokenizer = tokenizer = task.tokenizer.in_stream() if carry else task.tokenizer
        self.ends_word = list(map(tokenizer.ends_word, tokenizer.tokens))
        # A wide model's output table is read once for each block, whose logits may be a third of its size.
        self.block = max(MIN_ROWS, LOGITS // len(tokenizer), task.width // 3)
        self.boundaries = None if all(self.ends_word) else torch.tensor(self.ends_word, device=task.device)
        self.space = lone_space(tokenizer)
        self.characters, self.ranks = characters, ranks
        self.running: Cursor | None = None

    def __call__(self, texts: Iterable[str], blank_lines: bool = False) -> Iterator[list[Row]]:
        """The rows of each line in turn. A blank line has none, unless `blank_lines` asks for its <eos>."""
        lines = (Line(number, text, self.tokenizer, self.characters) for number, text in enumerate(texts, 1))
        return (each.rows for each in self.read(lines, blank_lines))

    def read(self, lines: Iterable[Line], blank_lines: bool = False) -> Iterator[Scored]:
        unknown, length = OOVCounter(self.tokenizer), 0
        for ahead in _read_ahead(lines):
            scored = [line for line in ahead if blank_lines or line.text.strip()]
            if not self.characters:
                lengths = [length, *(len(line.tokens) for line in scored)]
                advice.warn_of_forgetting(self.task, self.segment, length := (sum if self.carry else max)(lengths))
                unknown.add(["\n".join("".join(line.parts) for line in scored)])
            figures = self._in_order(scored) if self.carry else self._independently(scored)
            for line in ahead:
                yield self._rows(line, figures[line.number]) if line.number in figures else Scored(line, [], [], [])
        advice.warn_of_tally(self.task, unknown, "the input")

    def _independently(self, lines: list[Line]) -> dict[int, Tensor]:
        """A space is read in place of <eos> where it is a token, for the entropy of a word that might have come."""
        extra, figures = [] if self.space is None else [self.space], dict[int, Tensor]()
        inputs = {line.number: [self.tokenizer.bos, *line.tokens[:-1], *extra] for line in lines}
        targets = {line.number: line.tokens + extra for line in lines}
        for group, shared in by_prefix(inputs, inputs.__getitem__):
            rows, wanted = [inputs[number] for number in group], [targets[number] for number in group]
            figures |= zip(group, (self._sharing if shared else self._side_by_side)(rows, wanted), strict=True)
        return figures

    def _side_by_side(self, inputs: list[list[int]], targets: list[list[int]]) -> Iterable[Tensor]:
        batch = Batch.of(targets, self.tokenizer.eos)
        batch = replace(batch, inputs=Batch.of(inputs, self.tokenizer.eos).targets).to(self.task.device)
        return self._measure(batch, Cursor(self.task, self.segment, self.task.start(batch)))

    @torch.inference_mode()
    @float32()
    def _sharing(self, inputs: list[list[int]], targets: list[list[int]]) -> Iterable[Tensor]:
        """The same figures, with the work on each common prefix done once."""
        hidden, places = read_shared(Cursor.at_start(self.task, self.segment, 1), inputs)
        rows, words = (torch.tensor([*chain(*each)], device=hidden.device) for each in (places, targets))
        figures = torch.zeros(len(rows), FIGURES, dtype=torch.float64)
        for first in range(0, len(hidden), self.block):
            (own,) = ((rows >= first) & (rows < first + self.block)).nonzero(as_tuple=True)
            found = self._figures(hidden[first : first + self.block], words[own], rows[own] - first)
            figures[own.cpu()] = found.cpu().double()
        return figures.split(list(map(len, targets)))

    def _in_order(self, lines: list[Line]) -> dict[int, Tensor]:
        if not lines:
            return {}
        if self.space is None:
            rows = self._read_on([token for line in lines for token in line.tokens])
            parts = rows.split([len(line.tokens) for line in lines])
            return {line.number: part for line, part in zip(lines, parts, strict=True)}
        figures, space = {}, Batch.of([[self.space]], self.space).to(self.task.device)
        for line in lines:
            rows = self._read_on(line.tokens)
            assert self.running
            figures[line.number] = torch.cat([rows, self._measure(space, copy(self.running))[0]])  # likewise
        return figures

    def _read_on(self, tokens: list[int]) -> Tensor:
        tokenizer = self.tokenizer
        batch = Batch.of([tokens], tokenizer.eos if self.running else tokenizer.bos).to(self.task.device)
        self.running = self.running or Cursor(self.task, self.segment, self.task.start(batch))
        return self._measure(batch, self.running)[0]

    @torch.inference_mode()
    @float32()
    def _measure(self, batch: Batch, cursor: Cursor) -> Tensor:
        """[B,T,FIGURES]: the `_figures` of each target."""
        parts, step = [], self.block
        for inputs, targets in zip(batch.inputs.split(BATCH, 1), batch.targets.split(BATCH, 1), strict=True):
            hidden = cursor.read(inputs).flatten(0, 1)
            figures = list(map(self._figures, hidden.split(step), targets.flatten().split(step)))
            parts.append(torch.cat(figures).view(*targets.shape, FIGURES))
        return torch.cat(parts, 1).cpu()

    def _figures(self, hidden: Tensor, targets: Tensor, rows: Tensor | None = None) -> Tensor:
        """[n,FIGURES] in nats: the loss, the entropy, the cost of a word boundary, and the entropy if there is one.
        Then, if they are wanted, the rank among all tokens and among those that mark a boundary.

        `rows` [n] says which of `hidden` each target follows. By default that is its own.
        """
        rows = torch.arange(len(hidden), device=hidden.device) if rows is None else rows
        log_probs = self.task.lexicon.log_probs(hidden)  # [N,V]
        probs = log_probs.exp()
        terms = (probs * log_probs).nan_to_num_(0)
        entropy = -terms.sum(1)
        if self.boundaries is None:
            by_row = [entropy, torch.zeros_like(entropy), entropy]
        else:
            mass = (probs @ self.boundaries.to(probs)).double().clamp(min=1e-45)
            by_row = [entropy, -mass.log(), mass.log() - (terms @ self.boundaries.to(probs)) / mass]
        own = log_probs[rows, targets]
        ranks = torch.ones(2, len(own), dtype=own.dtype, device=own.device)
        for first in range(0, len(own) * self.ranks, self.block):
            part = slice(first, first + self.block)
            likelier = log_probs[rows[part]] > own[part, None]  # [n,V]
            ranks[0, part] += likelier.sum(1)
            ranks[1, part] += (likelier if self.boundaries is None else likelier & self.boundaries).sum(1)
        return torch.stack([-own, *(each[rows].to(log_probs) for each in by_row), *ranks], 1)

    @cached_property
    @torch.inference_mode()
    @float32()
    def _opening(self) -> float:
        """The cost in nats of what a line's first word takes as given: that no space comes before it."""
        tokenizer, cursor = self.tokenizer, Cursor.at_start(self.task, self.segment, 1)
        (log_probs,) = cursor.next_log_probs(torch.tensor([[tokenizer.bos]], device=self.task.device)).cpu()
        allowed = [not ends or number == tokenizer.eos for number, ends in enumerate(self.ends_word)]
        return -log_probs[allowed].logsumexp(0).item()

    def _rows(self, line: Line, figures: Tensor) -> Scored:
        tokenizer = self.tokenizer
        nll, entropies, boundary, at_boundary = (figures[:, :4].double() / self.nats).T.tolist()
        among_all, among_boundaries = figures[:, 4:].long().T.tolist()
        firsts = [0, *accumulate(map(len, line.units))]
        places = zip(firsts, [*line.bounded, False], strict=True)
        ended = [bounded and i > 0 and self.ends_word[line.tokens[i]] for i, bounded in places]
        moved = [boundary[i] if over else 0.0 for i, over in zip(firsts, ended, strict=True)]
        if tokenizer.conditions_first_word and not self.carry and line.words and line.bounded[0]:
            moved[0] = moved[-1] = boundary[0] if self.ends_word[line.tokens[0]] else self._opening / self.nats
        rows, ranks = [], []
        for index, (unit, (start, end)) in enumerate(zip(line.units, line.spans, strict=True)):
            first = firsts[index]
            surprisal = sum(nll[first : firsts[index + 1]]) - moved[index] + moved[index + 1]
            spaced = line.bounded[index] and unit[:1] == [self.space]
            if spaced or (ended[index] and self.space is not None):
                entropy = entropies[first + 1]
            else:
                entropy = (at_boundary if ended[index] else entropies)[first]
            word = "<eos>" if index == len(line.words) else line.words[index]
            rows.append(Row(line.number, word, start, end, surprisal, entropy, tokenizer.unk in unit))
            ranks.append(among_all[first + 1] if spaced else (among_boundaries if ended[index] else among_all)[first])
        return Scored(line, rows, ranks, ended[:-1])
