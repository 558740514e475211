"""The likeliest whole words at each place of a line, with the probabilities that `score` would give them."""

import math
from collections.abc import Iterator
from copy import copy

import torch
from torch import Tensor

from nextword.decoding import Cursor
from nextword.machine import float32
from nextword.scoring.lines import GLUED
from nextword.scoring.scorer import Scored, Scorer

LEAST = math.log(1e-7)  # a less likely word is not looked for
LONGEST = 40  # tokens
STEP = 8  # beginnings that are read at a time
Choices = list[tuple[float, str]]  # log-probability and word, the likeliest first


class Continuations:
    """A word is never likelier than its beginning, so a search that drops the unlikely beginnings misses none."""

    def __init__(self, scorer: Scorer, count: int) -> None:
        self.scorer, self.count, self.tokenizer = scorer, count, scorer.tokenizer
        self.labels, self.device = self.tokenizer.labels(), scorer.task.device
        self.running: Cursor | None = None

    @torch.inference_mode()
    @float32()
    def __call__(self, scored: Scored) -> list[Choices]:
        """For each unit. Where no word begins, or nothing shows where it ends, they are single tokens."""
        scorer, tokenizer, line, found = self.scorer, self.tokenizer, scored.line, []
        cursor = self.running or Cursor.at_start(scorer.task, scorer.segment, 1)
        unread = [tokenizer.eos if self.running else tokenizer.bos]
        for index, unit in enumerate(line.units):
            if unread:
                log_probs = cursor.next_log_probs(torch.tensor([unread], device=self.device))[0].double()
            opens = index == 0 and line.bounded[0] and not GLUED.search(line.text.lstrip()[:2])
            if scorer.boundaries is None or not (opens or scored.ended[index]):
                values, tokens = log_probs.topk(min(self.count, len(log_probs)))
                found.append([(x, self.labels[n]) for x, n in zip(values.tolist(), tokens.tolist(), strict=True)])
            else:
                found.append(self._words(cursor, log_probs, opens))
            unread = unit
        if scorer.carry:
            if unread[:-1]:
                cursor.read(torch.tensor([unread[:-1]], device=self.device))
            self.running = cursor
        return found

    def _words(self, cursor: Cursor, log_probs: Tensor, opens: bool) -> Choices:
        boundaries, eos = self.scorer.boundaries, self.tokenizer.eos
        assert boundaries is not None
        barred = boundaries.clone() if opens else ~boundaries  # [V]
        barred[eos] = False
        log_probs = log_probs.masked_fill(barred, -math.inf)
        if not opens or (self.tokenizer.conditions_first_word and not self.scorer.carry):
            log_probs = log_probs.log_softmax(0)
        best = [(log_probs[eos].item(), "<eos>")]
        log_probs[eos] = -math.inf

        def least() -> float:
            return best[-1][0] if len(best) == self.count else LEAST

        def extend(cursor: Cursor, totals: Tensor, paths: list[list[int]]) -> Iterator[tuple[float, list[int]]]:
            """`totals` [n,V] are those of each of the cursor's paths with one more token."""
            values, places = totals.flatten().topk(int((totals > least()).sum()))
            for first in range(0, len(values), STEP):
                if not (width := int((values[first : first + STEP] > least()).sum())):
                    break
                chosen = places[first : first + width]
                rows, tokens = chosen // len(boundaries), chosen % len(boundaries)
                (branch := copy(cursor)).select(rows)
                after = values[first : first + width, None] + branch.next_log_probs(tokens[:, None])  # [width,V]
                longer = [[*paths[row], token] for row, token in zip(rows.tolist(), tokens.tolist(), strict=True)]
                yield from zip(after.masked_fill(~boundaries, -math.inf).logsumexp(1).tolist(), longer, strict=True)
                if len(longer[0]) < LONGEST:
                    yield from extend(branch, after.masked_fill(boundaries, -math.inf), longer)

        for total, path in extend(cursor, log_probs[None], [[]]):
            if total > least() and (word := self._spelt(path, opens)):
                best[:] = sorted([*best, (total, word)], reverse=True)[: self.count]
        return best

    def _spelt(self, path: list[int], opens: bool) -> str | None:
        """The word that these tokens are, if that is how the tokenizer spells it."""
        word = self.tokenizer.decode(path).strip()
        whole = word.split() == [word] and self.tokenizer.encode_pieces([word] if opens else ["a", f" {word}"])[-1]
        return word if whole == path else None
