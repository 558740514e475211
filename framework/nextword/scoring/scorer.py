"""Computes the surprisal of each word as the user typed it, whatever the model's tokens are.

There are three steps:

1. `Line` cuts the text into units, usually words, and assigns the tokens to them.
2. The model reads the tokens, and `Scorer._token_figures` computes the `TokenFigures` of each.
3. `Scorer._score_units` sums the tokens of each unit and applies the boundary correction.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property
from itertools import accumulate, chain, pairwise, starmap
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

from nextword.advice import warn_of_forgetting, warn_of_unknown_counts
from nextword.data.batches import Batch
from nextword.data.tokenizers import lone_space
from nextword.data.unknown import OOVCounter
from nextword.decoding import Cursor, common_prefix, read_shared
from nextword.errors import require
from nextword.language_model import LanguageModel, MaskedModel, is_masked
from nextword.machine import float32, in_float64
from nextword.scoring.lines import Line

READ_AHEAD = 50_000  # tokens that are sorted by length at a time
BATCH = 2048  # tokens that the model reads at a time
SMALL_BATCH = 512  # from here on, padding costs more than another batch does
SIMILAR = 0.97  # the least length in such a batch, as a share of the greatest
SHARED_BATCH = 4096  # tokens at a time, for lines whose common prefixes are read once
MAX_LOGITS = 1 << 19  # log-probabilities that are held at a time; larger blocks fragment the heap, and it grows
MIN_BLOCK = 64  # positions in such a block; with fewer, reading the weights costs more than multiplying by them
Item = TypeVar("Item")


class Row(NamedTuple):
    """The figures of one word, or of the end of a line."""

    line: int  # from 1
    word: str
    start: int  # characters into the line, from 0
    end: int
    surprisal: float  # in bits, unless another `base` is asked for
    entropy: float  # of the first token of whatever word comes here
    unknown: bool


class TokenFigures(NamedTuple):
    """What the model predicted at each token of a line, before it read that token.

    A boundary token is one that shows that the word before it is over: <eos>, or a token that begins with a space.
    Until a line has been read to its end, the figures are the columns of a tensor [T,FIGURES], in this order.
    """

    nll: list[float]  # -log p(this token)
    entropy: list[float]
    boundary_nll: list[float]  # -log p(any boundary token)
    boundary_entropy: list[float]  # the entropy, given that a boundary token comes
    rank: list[int]  # of this token, from 1
    boundary_rank: list[int]  # its rank among the boundary tokens


FIGURES = len(TokenFigures._fields)


class ScoredLine(NamedTuple):
    """A line with one entry for each of its units. The lists are empty for a blank line that is skipped."""

    line: Line
    rows: list[Row]
    ranks: list[int]  # of the unit's first token, in the distribution that the row's entropy describes
    at_boundary: list[bool]  # whether the unit begins with a boundary token that ends the word before it


def by_length(items: Iterable[Item], length: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Yield groups of items of similar length, with about `BATCH` tokens in each."""
    group: list[Item] = []
    for item in sorted(items, key=length, reverse=True):
        longest = length(group[0]) if group else 0
        size = (len(group) + 1) * longest
        if size > BATCH or (size > SMALL_BATCH and length(item) < SIMILAR * longest):
            yield group
            group = []
        group.append(item)
    if group:
        yield group


def by_prefix(items: Iterable[Item], tokens: Callable[[Item], Sequence[int]]) -> Iterator[tuple[list[Item], bool]]:
    """Yield groups of items, each with a flag that says whether to read it with `read_shared`.

    The flag is true where common prefixes make up over a fifth of a group's tokens, and such a group is sorted.
    The remaining items are grouped `by_length`.
    """
    groups: list[list[Item]] = [[]]
    size = 0
    for item in sorted(items, key=lambda item: tuple(tokens(item))):
        length = len(tokens(item))
        size += length
        if size > SHARED_BATCH:
            groups.append([])
            size = length
        groups[-1].append(item)

    remaining = []
    for group in groups:
        rows = list(map(tokens, group))
        shared_tokens = sum(starmap(common_prefix, pairwise(rows)))
        if 5 * shared_tokens > sum(map(len, rows)):
            yield group, True
        else:
            remaining += group
    for group in by_length(remaining, lambda item: len(tokens(item))):
        yield group, False


def read_ahead(lines: Iterable[Line], size: int) -> Iterator[list[Line]]:
    """Yield the lines in chunks of about `size` tokens, so that an input of any length needs little memory."""
    chunk = []
    tokens = 0
    for line in lines:
        chunk.append(line)
        tokens += len(line.tokens)
        if tokens >= size:
            yield chunk
            chunk = []
            tokens = 0
    yield chunk


class Scorer:
    """Gives each unit of a line its surprisal and entropy under a language model."""

    def __init__(
        self,
        task: LanguageModel,
        segment: int,
        carry: bool = False,
        base: float = 2,
        characters: bool = False,
        ranks: bool = False,
        prompt: str | None = None,
    ) -> None:
        """
        Args:
            segment: How many tokens the model reads at a time, as in `test`.
            carry: Let the context run on from line to line.
            base: The base of the logarithm.
            characters: Also cut text that is written without spaces, as `Line` does with this argument.
            ranks: Compute the tokens' ranks, which takes longer. Otherwise they are all 1.
            prompt: Each line is a chat model's reply to this.
        """
        require(base > 1, f"The base of the logarithm must be greater than 1, not {base}.")
        masked = is_masked(task)
        require(not (carry and masked), "A masked model reads each line by itself, so leave out carry.")
        self.task = task
        self.segment = segment
        self.carry = carry
        self.log_base = math.log(base)  # nats are divided by this
        self.characters = characters
        self.compute_ranks = ranks
        tokenizer = task.tokenizer.in_stream() if carry else task.tokenizer
        self.tokenizer = tokenizer = tokenizer if prompt is None else tokenizer.replying_to(prompt)
        # Which ids are boundary tokens. The same as a mask [V], which is None for a word model: there, all ids are.
        # A masked model sees where each word ends, so it is treated as a word model, and needs no correction.
        self.ends_word = [masked or tokenizer.ends_word(token) for token in tokenizer.tokens]
        self.boundaries = None if all(self.ends_word) else torch.tensor(self.ends_word, device=task.device)
        self.endings = self.boundaries  # the tokens that may end a line's last word, to which a caller may add
        # The id of the space, if it is always a token by itself, as in a character model. Such a model also predicts
        # what follows a space in place of each line's <eos>: that gives the entropy of a word that might have come.
        self.space = None if masked else lone_space(tokenizer)
        # Positions whose distributions are computed at a time. The output layer's weights are read once for each
        # block, so a wide model's block may grow to a third of their size.
        self.block = max(MIN_BLOCK, MAX_LOGITS // len(tokenizer), task.width // 3)
        self.stream: Cursor | None = None  # with `carry`, the model after the lines so far

    def __call__(self, texts: Iterable[str], blank_lines: bool = False) -> Iterator[list[Row]]:
        """Yield the rows of each line in turn. A blank line has none, unless `blank_lines` asks for its <eos>."""
        lines = (Line(number, text, self.tokenizer, self.characters) for number, text in enumerate(texts, 1))
        return (scored.rows for scored in self.read(lines, blank_lines))

    def read(self, lines: Iterable[Line], blank_lines: bool = False) -> Iterator[ScoredLine]:
        """Score lines that are already cut into units, and yield them in the same order."""
        unknown = OOVCounter(self.tokenizer)
        context_length = 0  # of the longest text that the model has had to read in one go
        for chunk in read_ahead(lines, READ_AHEAD):
            to_score = [line for line in chunk if blank_lines or line.text.strip()]
            if not self.characters:
                lengths = [context_length, *(len(line.context[1:] + line.tokens) for line in to_score)]
                context_length = sum(lengths) if self.carry else max(lengths)
                warn_of_forgetting(self.task, self.segment, context_length)
                unknown.add(["\n".join("".join(line.unit_texts) for line in to_score)])
            figures = self._read_as_stream(to_score) if self.carry else self._read_separately(to_score)
            for line in chunk:
                if line in figures:
                    yield self._score_units(line, figures[line])
                else:
                    yield ScoredLine(line, [], [], [])
        warn_of_unknown_counts(self.task, unknown, "the input")

    def start(self) -> Cursor:
        """Return the model at the start of one row."""
        return Cursor.at_start(self.task, self.segment, 1)

    @torch.inference_mode()
    @float32()
    def log_probs_after(self, tokens: list[int]) -> Tensor:
        """Return the distribution [V] of the next token in a line that begins with these."""
        inputs = torch.tensor([[self.tokenizer.bos, *tokens]], device=self.task.device)
        return self.start().next_log_probs(inputs)[0].cpu()

    # From tokens to units

    def _score_units(self, line: Line, table: Tensor) -> ScoredLine:
        """Turn the figures of a line's tokens, `table` [T,FIGURES] in nats, into a row for each unit."""
        in_base = table[:, :4].double() / self.log_base  # all but the two ranks
        figures = TokenFigures(*in_base.T.tolist(), *table[:, 4:].long().T.tolist())
        token_spans = list(pairwise(accumulate(map(len, line.units), initial=0)))  # where each unit's tokens are

        # The boundary correction (Oh & Schuler, 2024; Pimentel & Meister, 2024). A subword model shows that a word is
        # over only with the space that begins the next one, so that cost is moved to the word that it ends:
        #
        #     surprisal(word) = nll(its tokens) - nll(a boundary before it) + nll(a boundary after it)
        #
        # What one unit gains the next one loses, so a line's rows still sum to its surprisal. For a word model, a
        # boundary is certain and costs nothing.
        at_boundary = []
        boundary_costs = []  # before each unit, and then after the last
        for (first, _), corrected in zip(token_spans, line.corrected, strict=True):
            ends_word = corrected and first > 0 and self.ends_word[line.tokens[first]]
            at_boundary.append(ends_word)
            boundary_costs.append(figures.boundary_nll[first] if ends_word else 0.0)
        boundary_costs.append(0.0)

        if self.tokenizer.conditions_first_word and not self.carry and line.words and line.corrected[0]:
            # The first word, too, is not charged for whether a space precedes it. <eos> bears that cost.
            if self.ends_word[line.tokens[0]]:
                boundary_costs[0] = figures.boundary_nll[0]
            else:
                boundary_costs[0] = self._unspaced_start_nll / self.log_base
            boundary_costs[-1] = boundary_costs[0]

        rows = []
        ranks = []
        for index, word in enumerate([*line.words, "<eos>"]):
            unit = line.units[index]
            first, last = token_spans[index]
            surprisal = sum(figures.nll[first:last]) - boundary_costs[index] + boundary_costs[index + 1]

            # Entropy and rank describe the choice of the word's first token, given that the word before is over.
            if line.corrected[index] and unit[:1] == [self.space]:  # that token comes after the space
                entropy = figures.entropy[first + 1]
                rank = figures.rank[first + 1]
            elif at_boundary[index]:
                entropy = figures.boundary_entropy[first] if self.space is None else figures.entropy[first + 1]
                rank = figures.boundary_rank[first]
            else:
                entropy = figures.entropy[first]
                rank = figures.rank[first]
            rows.append(Row(line.number, word, *line.spans[index], surprisal, entropy, self.tokenizer.unk in unit))
            ranks.append(rank)
        return ScoredLine(line, rows, ranks, at_boundary)

    @cached_property
    def _unspaced_start_nll(self) -> float:
        """-log p(a line does not begin with a space), in nats."""
        unspaced = [not ends_word or token == self.tokenizer.eos for token, ends_word in enumerate(self.ends_word)]
        return -self.log_probs_after([])[unspaced].logsumexp(0).item()

    # Ways to read lines. They all give a tensor [T,FIGURES] for each line.

    def _read_separately(self, lines: list[Line]) -> dict[Line, Tensor]:
        """Read each line from a fresh state, in batches."""
        if is_masked(self.task):
            return self._read_masked(self.task, lines)
        space = [] if self.space is None else [self.space]  # see `__init__`
        line_inputs = {line: line.context + line.tokens[:-1] + space for line in lines}
        figures: dict[Line, Tensor] = {}
        for group, shared in by_prefix(lines, lambda line: line_inputs[line]):
            inputs = [line_inputs[line] for line in group]
            targets = [line.context[1:] + line.tokens + space for line in group]
            read = self._read_with_shared_prefixes if shared else self._read_padded
            for line, table in zip(group, read(inputs, targets), strict=True):
                figures[line] = table[len(line.context) - 1 :]
        return figures

    @torch.inference_mode()
    @float32()
    def _read_masked(self, task: MaskedModel, lines: list[Line]) -> dict[Line, Tensor]:
        """Predict each token from the rest of its line. The line's end is not predicted, and its figures are 0."""
        if not lines:
            return {}
        hidden = torch.cat(task.masked_states(["".join(line.unit_texts) for line in lines]))
        tokens = [token for line in lines for token in line.tokens[:-1]]
        figures = self._figures_in_blocks(hidden, torch.tensor(tokens, dtype=torch.long, device=task.device)).cpu()
        tables = figures.split([len(line.tokens) - 1 for line in lines])
        return {line: F.pad(table, (0, 0, 0, 1)) for line, table in zip(lines, tables, strict=True)}

    @torch.inference_mode()
    @float32()
    def _read_padded(self, inputs: list[list[int]], targets: list[list[int]]) -> Iterable[Tensor]:
        """Read the rows side by side, and their common first input once. Their figures go on into the padding."""
        batch = Batch.of(targets, self.tokenizer.eos)
        batch.inputs = Batch.of(inputs, self.tokenizer.eos).targets
        batch = batch.to(self.task.device)
        starts, rows = batch.inputs[:, 0].unique(return_inverse=True)
        cursor = Cursor.at_start(self.task, self.segment, len(starts))
        first = self._token_figures(cursor.read(starts[:, None])[:, 0], batch.targets[:, 0], rows)
        cursor.select(rows)
        later = self._read_rows(batch.inputs[:, 1:], batch.targets[:, 1:], cursor)
        return torch.cat([first[:, None], *later], 1).cpu()

    @torch.inference_mode()
    @float32()
    def _read_with_shared_prefixes(self, inputs: list[list[int]], targets: list[list[int]]) -> Iterable[Tensor]:
        """Read sorted rows, and do the work for each common prefix once."""
        hidden, row_positions = read_shared(self.start(), inputs)
        positions = torch.tensor([*chain(*row_positions)], device=hidden.device)  # in `hidden`, for each target
        tokens = torch.tensor([*chain(*targets)], device=hidden.device)
        figures = torch.zeros(len(tokens), FIGURES, dtype=torch.float64)
        for start in range(0, len(hidden), self.block):
            end = start + self.block
            (in_block,) = torch.where((positions >= start) & (positions < end))
            block_figures = self._token_figures(hidden[start:end], tokens[in_block], positions[in_block] - start)
            figures[in_block.cpu()] = block_figures.cpu().double()
        return figures.split(list(map(len, targets)))

    def _read_as_stream(self, lines: list[Line]) -> dict[Line, Tensor]:
        """Read the lines as one text, which continues the lines of earlier calls."""
        if not lines:
            return {}
        if self.space is None:
            table = self._continue_stream([token for line in lines for token in line.tokens])
            tables = table.split([len(line.tokens) for line in lines])
            return dict(zip(lines, tables, strict=True))

        space = Batch.of([[self.space]], self.space).to(self.task.device)  # see `__init__`
        figures = {}
        for line in lines:
            table = self._continue_stream(line.tokens)
            assert self.stream
            after_space = self._read_batch(space, copy(self.stream))[0]  # the stream itself goes on with <eos>
            figures[line] = torch.cat([table, after_space])
        return figures

    def _continue_stream(self, tokens: list[int]) -> Tensor:
        previous = self.tokenizer.eos if self.stream else self.tokenizer.bos
        batch = Batch.of([tokens], previous).to(self.task.device)
        self.stream = self.stream or Cursor(self.task, self.segment, self.task.start(batch))
        return self._read_batch(batch, self.stream)[0]

    @torch.inference_mode()
    @float32()
    def _read_batch(self, batch: Batch, cursor: Cursor) -> Tensor:
        """Have `cursor` read the batch, and return the figures [B,T,FIGURES] of its targets."""
        return torch.cat(list(self._read_rows(batch.inputs, batch.targets, cursor)), 1).cpu()

    def _read_rows(self, inputs: Tensor, targets: Tensor, cursor: Cursor) -> Iterator[Tensor]:
        for start in range(0, inputs.size(1), BATCH):
            hidden = cursor.read(inputs[:, start : start + BATCH])
            figures = self._figures_in_blocks(hidden.flatten(0, 1), targets[:, start : start + BATCH].flatten())
            yield figures.view(*hidden.shape[:2], FIGURES)

    def _figures_in_blocks(self, hidden: Tensor, targets: Tensor) -> Tensor:
        return torch.cat(list(map(self._token_figures, hidden.split(self.block), targets.split(self.block))))

    def _token_figures(self, hidden: Tensor, targets: Tensor, positions: Tensor | None = None) -> Tensor:
        """Return the `TokenFigures` of `targets` [n] as a tensor [n,FIGURES], in nats.

        `positions` [n] says which row of `hidden` [N,H] predicts each target. By default, row i predicts target i.
        """
        if positions is None:
            positions = torch.arange(len(hidden), device=hidden.device)
        log_probs = self.task.lexicon.log_probs(hidden)  # [N,V]
        probs = log_probs.exp()
        p_log_p = (probs * log_probs).nan_to_num_(0)
        entropy = -p_log_p.sum(1)  # [N]
        if self.boundaries is None:
            boundary_nll = torch.zeros_like(entropy)
            boundary_entropy = entropy
        else:
            is_boundary = self.boundaries.to(probs)
            boundary_prob = in_float64(probs @ is_boundary).clamp(min=1e-45)
            boundary_nll = -boundary_prob.log().to(probs.dtype).to(probs.device)
            # The entropy of p / boundary_prob over the boundary tokens.
            boundary_entropy = boundary_prob.log() - in_float64(p_log_p @ is_boundary) / boundary_prob
            boundary_entropy = boundary_entropy.to(probs.dtype).to(probs.device)
        by_position = torch.stack([entropy, boundary_nll, boundary_entropy]).to(log_probs)  # [3,N]

        target_log_probs = log_probs[positions, targets]  # [n]
        rank = torch.ones_like(target_log_probs)
        boundary_rank = torch.ones_like(target_log_probs)
        if self.compute_ranks:
            for start in range(0, len(targets), self.block):
                block = slice(start, start + self.block)
                likelier = log_probs[positions[block]] > target_log_probs[block, None]  # [block,V]
                rank[block] += likelier.sum(1)
                if self.boundaries is not None:
                    likelier &= self.boundaries
                boundary_rank[block] += likelier.sum(1)
        by_target = by_position[:, positions]
        if self.endings is not self.boundaries:
            ending_nll = -(probs @ self.endings.to(probs)).clamp(min=1e-45).log()  # type: ignore[union-attr]
            by_target[1] = ending_nll[positions].where(targets == self.tokenizer.eos, by_target[1])
        return torch.stack([-target_log_probs, *by_target, rank, boundary_rank], 1)
