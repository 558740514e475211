"""Sampling and beam search: one implementation for every model."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import NamedTuple, Self

import torch
from torch import Tensor

from nextword.contracts import State, map_state
from nextword.data.batches import Batch
from nextword.data.text import normalize
from nextword.data.tokenizers import UNSPACED, Tokenizer, lone_space
from nextword.errors import require, require_positive
from nextword.language_model import LanguageModel


class Cursor:
    """A model part-way through some rows of text. It forgets at the segment borders that `test` uses."""

    def __init__(self, task: LanguageModel, segment: int, state: State = None) -> None:
        self.task, self.segment, self.state = task, segment, state
        self.position = 0  # within the segment

    @classmethod
    def at_start(cls, task: LanguageModel, segment: int, rows: int) -> Self:
        batch = Batch.of([[task.tokenizer.eos]] * rows, task.tokenizer.bos)
        return cls(task, segment, task.start(batch.to(task.device)))

    def read(self, tokens: Tensor) -> Tensor:
        """[B,T] -> hidden [B,T,H]"""
        hidden = []
        while tokens.size(1):
            room = self.segment - self.position
            output = self.task.step(tokens[:, :room], self.state)
            hidden.append(output.hidden)
            self.position = (self.position + output.hidden.size(1)) % self.segment
            self.state = output.state if self.position else self.task.carry(output.state)
            tokens = tokens[:, room:]
        return torch.cat(hidden, 1)

    def next_log_probs(self, tokens: Tensor) -> Tensor:
        """[B,T] -> [B,V]: the distribution of the token after these."""
        return self.task.lexicon.log_probs(self.read(tokens)[:, -1])

    def select(self, rows: Tensor) -> None:
        """Keep, repeat or reorder rows."""
        self.state = map_state(lambda tensor: tensor[rows], self.state)


def read_shared(cursor: Cursor, rows: Sequence[Sequence[int]]) -> tuple[Tensor, list[list[int]]]:
    """Read sorted rows, and each prefix that they share only once. `cursor` is at the start of one row.

    Returns the output [N,H] after each different prefix, and for each row's positions which of those it is.
    """
    common = [0, *starmap(common_prefix, pairwise(rows))]  # with the row before
    places: list[list[int]] = [[] for _ in rows]
    hidden, count, held = [], 0, [0] * len(rows)  # `held`: which of the cursor's rows has each row's state
    for start, end in pairwise(sorted({*common, *map(len, rows)})):  # in between, no row ends or branches off
        leaders = [index for index, row in enumerate(rows) if common[index] <= start < len(row)]
        cursor.select(torch.tensor([held[index] for index in leaders], device=cursor.task.device))
        tokens = torch.tensor([rows[index][start:end] for index in leaders], device=cursor.task.device)
        hidden.append(cursor.read(tokens).flatten(0, 1))
        for index, row in enumerate(rows):
            if len(row) > start:
                held[index] = bisect_right(leaders, index) - 1
                first = count + held[index] * (end - start)
                places[index] += range(first, first + end - start)
        count += len(hidden[-1])
    return torch.cat(hidden), places


def common_prefix(one: Sequence[int], other: Sequence[int]) -> int:
    return next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


class Prompt:
    """A typed prompt as a model reads it. White space at its end says that a word is over, and no more.

    A subword model expects the space as a part of the next word, and has hardly ever seen one on its own. So it
    reads up to the space, and must go on with a token that begins a word.
    """

    def __init__(self, text: str, tokenizer: Tokenizer) -> None:
        self.text, self.tokenizer = text, tokenizer
        stem = text[: max(len(text.rstrip()), text.rfind("\n") + 1)]
        self.gap = text[len(stem) :]
        self.tokens: list[int] = tokenizer.encode(normalize(stem)).tolist()
        self.opening: Tensor | None = None  # [V]: the tokens that may come first
        if self.gap and stem[-1:].strip() and not UNSPACED.match(stem[-1]):
            if self.gap[0] == " " and (space := lone_space(tokenizer)) is not None:
                self.tokens.append(space)
            else:
                self.opening = torch.tensor(list(map(tokenizer.ends_word, tokenizer.tokens)))

    def continued(self, tokens: list[int]) -> str:
        """The prompt stays as it was typed, even where the model knows its words only as <unk>."""
        new = self.tokenizer.decode(self.tokens + tokens)[len(self.tokenizer.decode(self.tokens)) :]
        return self.text + (new.lstrip(" \t") if self.gap else new).removesuffix("\n")


@dataclass(frozen=True)
class Sampler:
    """Draws a token from each row of log-probabilities. Temperature 0 takes the likeliest."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None  # nucleus sampling (Holtzman et al., 2020)

    def __post_init__(self) -> None:
        require(self.temperature >= 0, f"temperature must not be negative, and is {self.temperature}.")
        require(self.top_p is None or 0 < self.top_p <= 1, f"top_p must be in (0, 1], not {self.top_p}.")
        require_positive(top_k=self.top_k)

    def __call__(self, log_probs: Tensor, generator: torch.Generator | None = None) -> Tensor:
        if self.temperature == 0:
            return log_probs.argmax(-1)
        probs = ((log_probs - log_probs.amax(-1, keepdim=True)).double() / self.temperature).softmax(-1)
        order = None
        if self.top_k or self.top_p:
            probs, order = probs.topk(min(self.top_k or probs.size(-1), probs.size(-1)))
        if self.top_p:
            before = (probs.cumsum(-1) - probs) / probs.sum(-1, keepdim=True)
            probs = probs.masked_fill(before >= self.top_p, 0)
        # One uniform draw per row: torch.multinomial takes one per word.
        total = probs.cumsum(-1)
        draw = torch.rand(len(total), 1, generator=generator, dtype=total.dtype, device=total.device)
        choice = torch.searchsorted(total, draw * total[:, -1:], right=True)
        return (choice if order is None else order.gather(-1, choice))[:, 0]


@torch.inference_mode()
def sample(
    cursor: Cursor,
    prompt: Tensor,
    max_tokens: int,
    sampler: Sampler,
    *,
    stop: int | None = None,
    banned: int | None = None,
    generator: torch.Generator | None = None,
    opening: Tensor | None = None,
) -> list[list[int]]:
    """Continue each row of `prompt` [B,T], up to and including the token `stop`. `opening` [V] marks what may begin."""
    tokens = prompt
    drawn: list[Tensor] = []
    finished = torch.zeros(len(prompt), dtype=torch.bool, device=prompt.device)
    for _ in range(max_tokens):
        log_probs = _allowed(cursor.next_log_probs(tokens), banned, None if drawn else opening)
        tokens = sampler(log_probs, generator)[:, None]
        drawn.append(tokens)
        if stop is not None and (finished := finished | (tokens[:, 0] == stop)).all():
            break
    rows = torch.cat(drawn, 1).tolist()
    return [row[: row.index(stop) + 1] if stop in row else row for row in rows]


class Hypothesis(NamedTuple):
    score: float  # log-probability / length ** length_penalty
    tokens: list[int]


@torch.inference_mode()
def beam_search(
    cursor: Cursor,
    prompt: Tensor,
    max_tokens: int,
    beams: int,
    *,
    length_penalty: float = 0.0,
    stop: int | None = None,
    banned: int | None = None,
    opening: Tensor | None = None,
) -> list[Hypothesis]:
    """The best continuations of `prompt` [T], best first. It stops only when no open one can still win."""
    require(length_penalty >= 0, f"length_penalty must not be negative, and is {length_penalty}.")
    finished: list[Hypothesis] = []
    tokens, paths = prompt[None], prompt.new_zeros(1, 0)  # [open,T], [open,length]
    totals = torch.zeros(1, dtype=torch.float64, device=prompt.device)  # [open]
    for length in range(1, max_tokens + 1):
        log_probs = _allowed(cursor.next_log_probs(tokens), banned, opening if length == 1 else None)
        candidates = totals[:, None] + log_probs  # [open,V]
        totals, best = candidates.flatten().topk(min(beams, int((candidates > -math.inf).sum())))
        rows, words = best // candidates.size(1), best % candidates.size(1)
        paths = torch.cat([paths[rows], words[:, None]], 1)

        ended = (words == (-1 if stop is None else stop)) | (length == max_tokens)
        scores = totals[ended] / length**length_penalty
        finished += map(Hypothesis, scores.tolist(), paths[ended].tolist())
        finished = sorted(finished, key=lambda hypothesis: -hypothesis.score)[:beams]

        totals, paths, tokens = totals[~ended], paths[~ended], words[~ended, None]
        if not len(totals) or (len(finished) == beams and totals[0] / max_tokens**length_penalty < finished[-1].score):
            break
        cursor.select(rows[~ended])
    return finished


@torch.no_grad()
def roll_in(task: LanguageModel, batch: Batch, own: Tensor, sampler: Sampler, two_pass: bool = False) -> Tensor:
    """The batch's inputs [B,T], with the model's own prediction wherever `own` [B,T] is true.

    A row's first input is always gold. Predictions are made without dropout, from `task.carried`, and
    each sees the replacements before it, unless `two_pass` makes them all at once from the gold text.
    """
    inputs, state = batch.inputs.clone(), task.carried
    own = own & batch.mask
    own[:, 0] = False
    training = task.training
    task.eval()
    # With its cache, autocast would hand the weights that it casts here, without gradients, to the real pass.
    cache_was_on = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        if two_pass:
            hidden = task.step(inputs, state).hidden
            inputs[own] = sampler(task.lexicon.log_probs(hidden[:, :-1][own[:, 1:]]))
            return inputs
        done = 0
        for time in own.any(0).nonzero()[:, 0].tolist():
            output = task.step(inputs[:, done:time], state)
            inputs[own[:, time], time] = sampler(task.lexicon.log_probs(output.hidden[own[:, time], -1]))
            done, state = time, output.state
        return inputs
    finally:
        torch.set_autocast_cache_enabled(cache_was_on)
        task.train(training)


def _allowed(log_probs: Tensor, banned: int | None, only: Tensor | None) -> Tensor:
    if only is not None:
        log_probs = log_probs.masked_fill(~only.to(log_probs.device), -math.inf)
    return log_probs if banned is None else log_probs.index_fill(-1, log_probs.new_tensor(banned).long(), -math.inf)
