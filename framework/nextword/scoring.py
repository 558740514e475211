"""Surprisal for each word as the user typed it, whatever the model's tokens are.

A subword model cannot know that a word is over until it sees the space that begins the next one. So the
probability of "a boundary comes now" is moved from the next word to the one that it ends (Oh & Schuler,
2024; Pimentel & Meister, 2024). A line's rows still sum to its log-probability.
"""

import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from itertools import accumulate, chain
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from nextword import advice
from nextword.data.batches import Batch
from nextword.data.text import normalize
from nextword.data.tokenizers import UNSPACED, Tokenizer, lacks_spaces, lone_space
from nextword.data.unknown import Unknown
from nextword.decoding import Cursor
from nextword.errors import require
from nextword.language_model import LanguageModel
from nextword.machine import float32

log = logging.getLogger(__name__)

READ_AHEAD = 50_000  # tokens that are sorted by length at a time
BATCH = 2048  # tokens that are read at a time
LOGITS = 1 << 19  # log-probabilities that are held at a time; larger blocks leave holes in the heap, and it grows
MIN_ROWS = 64  # of those; with fewer, reading the weights costs more than the products
Item = TypeVar("Item")


class Row(NamedTuple):
    line: int  # from 1
    word: str
    start: int  # characters into the line, from 0
    end: int
    surprisal: float
    entropy: float  # of the first token of whatever word comes here
    unknown: bool


class Line:
    """One line of input. Its units are its words, each with the spaces before it, and then its end.

    With `characters`, text that is written without spaces is also cut wherever its tokens meet.
    """

    def __init__(self, number: int, text: str, tokenizer: Tokenizer, characters: bool = False) -> None:
        self.number, self.text = number, text
        self.spans = [match.span() for match in re.finditer(r"\S+", text)]
        if characters:
            self.spans = [piece for span in self.spans for piece in _pieces(text, *span, tokenizer)]
        self.words = [text[start:end] for start, end in self.spans]
        self.spans.append((len(text), len(text)))
        cuts = [0, *(end for _, end in self.spans)]
        spaced = (text[cut:end].replace("\n", " ") for cut, (_, end) in zip(cuts, self.spans, strict=False))
        self.units: list[list[int]] = [tokenizer.encode(normalize(unit)).tolist() for unit in spaced]
        self.units[-1].append(tokenizer.eos)
        self.tokens = list(chain.from_iterable(self.units))


def _pieces(text: str, start: int, end: int, tokenizer: Tokenizer) -> Iterator[tuple[int, int]]:
    def encode(first: int, last: int) -> list[int]:
        return tokenizer.encode(normalize(text[first:last])).tolist()

    for cut in range(start + 1, end):
        first, last = start - (text[start - 1 : start] == " "), min(end, cut + 64)  # no token is longer
        if UNSPACED.search(text, cut - 1, cut + 1) and encode(first, cut) + encode(cut, last) == encode(first, last):
            yield start, cut
            start = cut
    yield start, end


def by_length(items: Iterable[Item], length: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Groups of similar length, of about `BATCH` tokens each."""
    waiting, done = sorted(items, key=length, reverse=True), 0
    while done < len(waiting):
        group = waiting[done : done + max(1, BATCH // length(waiting[done]))]
        done += len(group)
        yield group


class Scorer:
    def __init__(
        self, task: LanguageModel, segment: int, carry: bool = False, base: float = 2, characters: bool = False
    ) -> None:
        require(base > 1, f"The base of the logarithm must be greater than 1, not {base}.")
        self.task, self.segment, self.carry, self.nats = task, segment, carry, math.log(base)
        self.ends_word = [task.tokenizer.ends_word(token) for token in task.tokenizer.tokens]
        self.boundaries = None if all(self.ends_word) else torch.tensor(self.ends_word, device=task.device)
        self.space = lone_space(task.tokenizer)
        self.characters, self.advises = characters, not characters
        self.running: Cursor | None = None

    def __call__(self, texts: Iterable[str], blank_lines: bool = False) -> Iterator[list[Row]]:
        """The rows of each line in turn. A blank line has none, unless `blank_lines` asks for its <eos>."""
        unknown, length = Unknown(self.task.tokenizer), 0
        for lines in self._read_ahead(texts):
            scored = [line for line in lines if blank_lines or len(line.units) > 1]
            if not self.characters:
                lengths = [length, *(len(line.tokens) for line in scored)]
                advice.warn_of_forgetting(self.task, self.segment, length := (sum if self.carry else max)(lengths))
                unknown.add([normalize("\n".join(line.text for line in scored))])
            figures = self._in_order(scored) if self.carry else self._independently(scored)
            for line in lines:
                yield self._rows(line, figures[line.number]) if line.number in figures else []
        advice.warn_of_tally(self.task, unknown, "the input")

    def _read_ahead(self, texts: Iterable[str]) -> Iterator[list[Line]]:
        lines, tokens = [], 0
        for number, text in enumerate(texts, 1):
            if self.advises and lacks_spaces(text):
                log.warning(f"Line {number} has no spaces between its words, so each clause gets one row.")
                self.advises = False
            lines.append(Line(number, text, self.task.tokenizer, self.characters))
            tokens += len(lines[-1].tokens)
            if tokens >= READ_AHEAD:
                yield lines
                lines, tokens = [], 0
        yield lines

    def _independently(self, lines: list[Line]) -> dict[int, Tensor]:
        figures: dict[int, Tensor] = {}
        tokenizer, extra = self.task.tokenizer, [] if self.space is None else [self.space]
        for group in by_length(lines, lambda line: len(line.tokens)):
            batch = Batch.of([line.tokens + extra for line in group], tokenizer.bos).to(self.task.device)
            if extra:  # a space is read in place of <eos>, for the entropy of a word that might have come
                batch.inputs[:, 1:].masked_fill_(batch.inputs[:, 1:] == tokenizer.eos, extra[0])
            rows = self._measure(batch, Cursor(self.task, self.segment, self.task.start(batch)))
            figures |= {line.number: row for line, row in zip(group, rows, strict=True)}
        return figures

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
        tokenizer = self.task.tokenizer
        batch = Batch.of([tokens], tokenizer.eos if self.running else tokenizer.bos).to(self.task.device)
        self.running = self.running or Cursor(self.task, self.segment, self.task.start(batch))
        return self._measure(batch, self.running)[0]

    @torch.inference_mode()
    @float32()
    def _measure(self, batch: Batch, cursor: Cursor) -> Tensor:
        """[B,T,4]: the `_figures` of each target."""
        parts, step = [], max(MIN_ROWS, LOGITS // len(self.ends_word))
        for inputs, targets in zip(batch.inputs.split(BATCH, 1), batch.targets.split(BATCH, 1), strict=True):
            hidden = cursor.read(inputs).flatten(0, 1)
            figures = list(map(self._figures, hidden.split(step), targets.flatten().split(step)))
            parts.append(torch.cat(figures).view(*targets.shape, 4))
        return torch.cat(parts, 1).cpu()

    def _figures(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """[n,4] in nats: the loss, the entropy, the cost of a word boundary, and the entropy if there is one."""
        log_probs = self.task.lexicon.log_probs(hidden)  # [n,V]
        nll, entropy = -log_probs.gather(1, targets[:, None])[:, 0], _entropy(log_probs)
        if self.boundaries is None:
            return torch.stack([nll, entropy, torch.zeros_like(nll), entropy], 1)
        ending = log_probs[:, self.boundaries]
        return torch.stack([nll, entropy, -ending.logsumexp(1), _entropy(ending.log_softmax(1))], 1)

    def _rows(self, line: Line, figures: Tensor) -> list[Row]:
        tokenizer = self.task.tokenizer
        nll, entropies, boundary, at_boundary = (figures.double() / self.nats).T.tolist()
        firsts = [0, *accumulate(map(len, line.units))]
        ended = [0 < i < len(line.tokens) and self.ends_word[line.tokens[i]] for i in firsts]
        moved = [boundary[i] if over else 0.0 for i, over in zip(firsts, ended, strict=True)]
        rows = []
        for index, (unit, (start, end)) in enumerate(zip(line.units, line.spans, strict=True)):
            first = firsts[index]
            surprisal = sum(nll[first : firsts[index + 1]]) - moved[index] + moved[index + 1]
            if self.space is not None and (ended[index] or unit[0] == self.space):
                entropy = entropies[first + 1]
            else:
                entropy = (at_boundary if ended[index] else entropies)[first]
            word = line.text[start:end] or "<eos>"
            rows.append(Row(line.number, word, start, end, surprisal, entropy, tokenizer.unk in unit))
        return rows


def _entropy(log_probs: Tensor) -> Tensor:
    return -log_probs.exp().mul_(log_probs).nansum(1)
