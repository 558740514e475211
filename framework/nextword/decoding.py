"""Sampling and beam search: one implementation for every model."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap, takewhile
from operator import eq
from typing import NamedTuple, Self

import torch
from torch import Tensor

from nextword.contracts import State, map_state
from nextword.data.batches import Batch
from nextword.data.text import normalize
from nextword.data.tokenizers import UNSPACED, Tokenizer, lone_space
from nextword.errors import require, require_not_negative, require_positive
from nextword.language_model import LanguageModel
from nextword.machine import in_float64


class Cursor:
    """A model and its state, part-way through some rows of text.

    After every `segment` tokens the state goes through `task.carry`, so the model forgets where it would in `test`.
    """

    def __init__(self, task: LanguageModel, segment: int, state: State = None) -> None:
        self.task = task
        self.segment = segment
        self.state = state
        self.position = 0  # within the segment

    @classmethod
    def at_start(cls, task: LanguageModel, segment: int, rows: int) -> Self:
        """Return a cursor with `rows` rows that have read nothing yet, not even <bos>."""
        batch = Batch.of([[task.tokenizer.eos]] * rows, task.tokenizer.bos)
        return cls(task, segment, task.start(batch.to(task.device)))

    def read(self, tokens: Tensor) -> Tensor:
        """Read `tokens` [B,T], and return the backbone's output [B,T,H]."""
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
        """Read `tokens` [B,T], and return the distribution [B,V] of the token after them."""
        return self.task.lexicon.log_probs(self.read(tokens)[:, -1])

    def select(self, rows: Tensor) -> None:
        """Keep, repeat or reorder rows."""
        self.state = map_state(lambda tensor: tensor[rows], self.state)


def read_shared(cursor: Cursor, rows: Sequence[Sequence[int]]) -> tuple[Tensor, list[list[int]]]:
    """Read sorted rows of tokens, and each prefix that they share only once. `cursor` is at the start of one row.

    Returns the output [N,H] after each distinct prefix, and for each row the index into it of each of its positions.
    """
    device = cursor.task.device
    shared = [0, *starmap(common_prefix, pairwise(rows))]  # the tokens that each row shares with the one before
    cursor_rows = [0] * len(rows)  # which of the cursor's rows has each row's state
    positions: list[list[int]] = [[] for _ in rows]
    hidden = []
    outputs_so_far = 0
    # Go in steps within which no row ends or branches off.
    for start, end in pairwise(sorted({*shared, *map(len, rows)})):
        # Of the rows that agree up to `end`, only the first is read.
        distinct = [index for index, row in enumerate(rows) if shared[index] <= start < len(row)]
        cursor.select(torch.tensor([cursor_rows[index] for index in distinct], device=device))
        tokens = torch.tensor([rows[index][start:end] for index in distinct], device=device)
        hidden.append(cursor.read(tokens).flatten(0, 1))
        length = end - start
        for index, row in enumerate(rows):
            if len(row) > start:
                cursor_rows[index] = bisect_right(distinct, index) - 1
                first = outputs_so_far + cursor_rows[index] * length
                positions[index] += range(first, first + length)
        outputs_so_far += len(hidden[-1])
    return torch.cat(hidden), positions


def common_prefix(one: Sequence[int], other: Sequence[int]) -> int:
    """Return the length of the prefix that two sequences share."""
    return sum(takewhile(bool, map(eq, one, other)))


class Prompt:
    """A typed prompt as a model reads it. White space at its end only means that the last word is complete.

    A subword model expects a space as a part of the next word, and has hardly ever seen one by itself. So it
    reads up to the space, and must go on with a token that begins a word.
    """

    def __init__(self, text: str, tokenizer: Tokenizer) -> None:
        self.text = text
        self.tokenizer = tokenizer
        end = max(len(text.rstrip()), text.rfind("\n") + 1)  # line ends are read, and only the spaces after them not
        trimmed = text[:end]
        self.trailing_space = text[end:]
        self.tokens: list[int] = tokenizer.encode(normalize(trimmed)).tolist()
        self.opening: Tensor | None = None  # [V]: the tokens that may come first, if not all
        last_character = trimmed[-1:].strip()
        if self.trailing_space and last_character and not UNSPACED.match(last_character):
            space = lone_space(tokenizer)
            if self.trailing_space[0] == " " and space is not None:
                self.tokens.append(space)
            else:
                self.opening = torch.tensor(list(map(tokenizer.ends_word, tokenizer.tokens)))

    def continued(self, tokens: list[int]) -> str:
        """Return the prompt as it was typed, even where the model reads <unk>, followed by the text of `tokens`."""
        prompt_length = len(self.tokenizer.decode(self.tokens))
        continuation = self.tokenizer.decode(self.tokens + tokens)[prompt_length:]
        if self.trailing_space:
            continuation = continuation.lstrip(" \t")
        return self.text + continuation.removesuffix("\n")


@dataclass(frozen=True)
class Sampler:
    """Draws a token from each row of log-probabilities. Temperature 0 takes the likeliest."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None  # nucleus sampling (Holtzman et al., 2020)

    def __post_init__(self) -> None:
        require_not_negative(temperature=self.temperature)
        require(self.top_p is None or 0 < self.top_p <= 1, f"top_p must be in (0, 1], not {self.top_p}.")
        require_positive(top_k=self.top_k)

    def __call__(self, log_probs: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Return one token [B] for each row of `log_probs` [B,V]."""
        if self.temperature == 0:
            return log_probs.argmax(-1)
        logits = in_float64(log_probs - log_probs.amax(-1, keepdim=True))
        probs = (logits / min(self.temperature, 1e300)).softmax(-1)  # at infinity, what is ruled out would be NaN
        order = None
        if self.top_k or self.top_p:
            size = probs.size(-1)
            probs, order = probs.topk(min(self.top_k or size, size))
        if self.top_p:
            likelier_mass = (probs.cumsum(-1) - probs) / probs.sum(-1, keepdim=True)
            probs = probs.masked_fill(likelier_mass >= self.top_p, 0)
        # This takes one random number for each row, where torch.multinomial would take one for each token.
        cumulative = probs.cumsum(-1)
        draw = torch.rand(len(probs), 1, generator=generator, dtype=probs.dtype, device=probs.device)
        choice = torch.searchsorted(cumulative, draw * cumulative[:, -1:], right=True)
        if order is not None:
            choice = order.gather(-1, choice)
        return choice[:, 0].to(log_probs.device)


@torch.inference_mode()
def sample(
    cursor: Cursor,
    prompt: Tensor,
    max_tokens: int,
    sampler: Sampler,
    *,
    stop: int | Sequence[int] = (),
    banned: int | None = None,
    generator: torch.Generator | None = None,
    opening: Tensor | None = None,
) -> list[list[int]]:
    """Return a sampled continuation of each row of `prompt` [B,T].

    Args:
        stop: The token, or the tokens, that end a row. It is included in the result.
        banned: A token that is never chosen.
        opening: A mask [V] of the tokens that may come first.
    """
    tokens = prompt
    drawn: list[Tensor] = []
    lengths = prompt.new_zeros(len(prompt))
    finished = lengths.bool()
    for _ in range(max_tokens):
        log_probs = _restrict(cursor.next_log_probs(tokens), banned, None if drawn else opening)
        tokens = sampler(log_probs, generator)[:, None]
        drawn.append(tokens)
        lengths += ~finished
        finished |= torch.isin(tokens[:, 0], prompt.new_tensor(stop))
        if finished.all():
            break
    return [row[:length] for row, length in zip(torch.cat(drawn, 1).tolist(), lengths.tolist(), strict=True)]


class Hypothesis(NamedTuple):
    """One result of a beam search."""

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
    stop: int | Sequence[int] = (),
    banned: int | None = None,
    opening: Tensor | None = None,
) -> list[Hypothesis]:
    """Return the best continuations of `prompt` [T], best first. `stop`, `banned` and `opening` are as in `sample`.

    The search ends only when no open beam can still beat one of the finished ones.
    """
    require(0 <= length_penalty <= 10, f"length_penalty must be from 0 to 10, not {length_penalty}.")
    finished: list[Hypothesis] = []
    tokens = prompt[None]  # [open,T]: what the open beams read next
    paths = prompt.new_zeros(1, 0)  # [open,length]: their tokens so far
    totals = in_float64(prompt.new_zeros(1))  # [open]: their log-probabilities
    for length in range(1, max_tokens + 1):
        log_probs = _restrict(cursor.next_log_probs(tokens), banned, opening if length == 1 else None)
        candidates = totals[:, None] + in_float64(log_probs)  # [open,V]
        possible = int(candidates.isfinite().sum())
        totals, best = candidates.flatten().topk(min(beams, possible))
        best = best.to(prompt.device)
        rows = best // candidates.size(1)
        next_tokens = best % candidates.size(1)
        paths = torch.cat([paths[rows], next_tokens[:, None]], 1)

        ended = torch.isin(next_tokens, prompt.new_tensor(stop)) | (length == max_tokens)
        scores = totals[ended.to(totals.device)] / length**length_penalty
        finished += map(Hypothesis, scores.tolist(), paths[ended].tolist())
        finished = sorted(finished, key=lambda hypothesis: -hypothesis.score)[:beams]

        if ended.all():
            break
        totals = totals[~ended.to(totals.device)]
        paths = paths[~ended]
        tokens = next_tokens[~ended, None]
        best_possible_score = totals[0] / max_tokens**length_penalty
        if len(finished) == beams and best_possible_score < finished[-1].score:
            break
        cursor.select(rows[~ended])
    return finished


@torch.no_grad()
def roll_in(task: LanguageModel, batch: Batch, own: Tensor, sampler: Sampler, two_pass: bool = False) -> Tensor:
    """Return the batch's inputs [B,T], with the model's own prediction wherever `own` [B,T] is true.

    A row's first input is always gold. Predictions are made without dropout, from `task.carried`, and
    each sees the replacements before it, unless `two_pass` makes them all at once from the gold text.
    """
    inputs = batch.inputs.clone()
    state = task.carried
    replaced = own & batch.mask
    replaced[:, 0] = False
    was_training = task.training
    task.eval()
    # Autocast would cache the weights that it casts here, without gradients, and use them in the training pass too.
    cache_was_on = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        if two_pass:
            hidden = task.step(inputs, state).hidden
            inputs[replaced] = sampler(task.lexicon.log_probs(hidden[:, :-1][replaced[:, 1:]]))
            return inputs
        start = 0
        for time in replaced.any(0).nonzero()[:, 0].tolist():
            output = task.step(inputs[:, start:time], state)
            rows = replaced[:, time]
            inputs[rows, time] = sampler(task.lexicon.log_probs(output.hidden[rows, -1]))
            start = time
            state = output.state
        return inputs
    finally:
        torch.set_autocast_cache_enabled(cache_was_on)
        task.train(was_training)


def _restrict(log_probs: Tensor, banned: int | None, allowed: Tensor | None) -> Tensor:
    """Rule out the token `banned`, and every token outside the mask `allowed` [V]."""
    if allowed is not None:
        log_probs = log_probs.where(allowed.to(log_probs.device), -math.inf)
    if banned is not None:
        log_probs = log_probs.index_fill(-1, log_probs.new_tensor(banned).long(), -math.inf)
    return log_probs
