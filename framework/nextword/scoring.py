"""Surprisal for each word as the user typed it, whatever the model's tokens are.

A subword model cannot know that a word is over until it sees the space that begins the next one. So the
probability of "a boundary comes now" is moved from the next word to the one that it ends (Oh & Schuler,
2024; Pimentel & Meister, 2024). A line's rows still sum to its log-probability.
"""

import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, chain
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from nextword.data.batches import Batch
from nextword.data.text import normalize
from nextword.data.tokenizers import UNSPACED, Tokenizer, lacks_spaces
from nextword.decoding import Cursor
from nextword.errors import require
from nextword.language_model import LanguageModel
from nextword.machine import float32

log = logging.getLogger(__name__)

READ_AHEAD = 50_000  # tokens that are sorted by length at a time
BATCH = 2048  # tokens that are read at a time
LOGITS = 1 << 22  # log-probabilities that are held at a time
Item = TypeVar("Item")


class Row(NamedTuple):
    line: int  # from 1
    word: str
    start: int  # characters into the line, from 0
    end: int
    surprisal: float
    entropy: float  # of the distribution that the word's first token came from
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
        self.characters, self.advises = characters, not characters
        self.running: Cursor | None = None

    def __call__(self, texts: Iterable[str], blank_lines: bool = False) -> Iterator[list[Row]]:
        """The rows of each line in turn. A blank line has none, unless `blank_lines` asks for its <eos>."""
        for lines in self._read_ahead(texts):
            scored = [line for line in lines if blank_lines or len(line.units) > 1]
            figures = self._in_order(scored) if self.carry else self._independently(scored)
            for line in lines:
                yield self._rows(line, figures[line.number]) if line.number in figures else []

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
        for group in by_length(lines, lambda line: len(line.tokens)):
            batch = Batch.of([line.tokens for line in group], self.task.tokenizer.bos).to(self.task.device)
            rows = self._measure(batch, Cursor(self.task, self.segment, self.task.start(batch)))
            figures |= {line.number: row for line, row in zip(group, rows, strict=True)}
        return figures

    def _in_order(self, lines: list[Line]) -> dict[int, Tensor]:
        if not lines:
            return {}
        tokens = [token for line in lines for token in line.tokens]
        batch = Batch.of([tokens], self.task.tokenizer.bos).to(self.task.device)
        if self.running:
            batch.inputs[0, 0] = self.task.tokenizer.eos
        self.running = self.running or Cursor(self.task, self.segment, self.task.start(batch))
        rows = self._measure(batch, self.running)[0].split([len(line.tokens) for line in lines])
        return {line.number: row for line, row in zip(lines, rows, strict=True)}

    @torch.inference_mode()
    @float32()
    def _measure(self, batch: Batch, cursor: Cursor) -> Tensor:
        """[B,T,3] in nats: each target's loss, the entropy before it, and the cost of a word boundary there."""
        parts, step = [], max(1, LOGITS // len(self.ends_word))
        for inputs, targets in zip(batch.inputs.split(BATCH, 1), batch.targets.split(BATCH, 1), strict=True):
            hidden, figures = cursor.read(inputs).flatten(0, 1), []
            for some, words in zip(hidden.split(step), targets.flatten().split(step), strict=True):
                log_probs = self.task.lexicon.log_probs(some)  # [n,V]
                nll = -log_probs.gather(1, words[:, None])[:, 0]
                entropy = -(log_probs.exp() * log_probs).nansum(1)
                boundary = (
                    torch.zeros_like(nll) if self.boundaries is None else -log_probs[:, self.boundaries].logsumexp(1)
                )
                figures.append(torch.stack([nll, entropy, boundary], 1))
            parts.append(torch.cat(figures).view(*targets.shape, 3))
        return torch.cat(parts, 1).cpu()

    def _rows(self, line: Line, figures: Tensor) -> list[Row]:
        tokenizer = self.task.tokenizer
        nll, entropy, boundary = (figures.double() / self.nats).T.tolist()
        firsts = [0, *accumulate(map(len, line.units))]
        moved = [boundary[i] if 0 < i < len(line.tokens) and self.ends_word[line.tokens[i]] else 0.0 for i in firsts]
        rows = []
        for index, (unit, (start, end)) in enumerate(zip(line.units, line.spans, strict=True)):
            first = firsts[index]
            surprisal = sum(nll[first : firsts[index + 1]]) - moved[index] + moved[index + 1]
            spaces = next((i for i, t in enumerate(unit) if not tokenizer.tokens[t].isspace()), len(unit) - 1)
            word = line.text[start:end] or "<eos>"
            rows.append(Row(line.number, word, start, end, surprisal, entropy[first + spaces], tokenizer.unk in unit))
        return rows
