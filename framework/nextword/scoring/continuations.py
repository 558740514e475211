"""Finds the likeliest whole words at each position of a line, with the probabilities that `score` would give them."""

import math
from collections.abc import Iterator
from copy import copy

import torch
from torch import Tensor

from nextword.decoding import Cursor
from nextword.machine import float32
from nextword.scoring.lines import CJK_OR_THAI
from nextword.scoring.scorer import ScoredLine, Scorer

MIN_LOG_PROB = math.log(1e-7)  # a less likely word is not searched for
MAX_WORD_TOKENS = 40
PREFIXES_PER_STEP = 8  # that the model reads side by side
Choices = list[tuple[float, str]]  # log-probability and word, the likeliest first


class Continuations:
    """Searches for the `count` likeliest words, one token at a time.

    A word is never likelier than its prefix, so the search can drop the unlikely prefixes and still miss no word.
    """

    def __init__(self, scorer: Scorer, count: int) -> None:
        self.scorer = scorer
        self.count = count
        self.tokenizer = scorer.tokenizer
        self.labels = self.tokenizer.labels()
        self.device = scorer.task.device
        self.stream: Cursor | None = None  # with `carry`, the model before the previous line's <eos>

    @torch.inference_mode()
    @float32()
    def __call__(self, scored: ScoredLine, only: int | None = None) -> list[Choices]:
        """Return the choices at each unit of a line, or at `only` the one of this index.

        They are single tokens for a word model, within a word, and where no space would show that a word is over.
        """
        line = scored.line
        cursor = self.stream or self.scorer.start()
        unread = [self.tokenizer.eos] if self.stream else line.context
        self.lead = " " if line.text.startswith(" ") else ""  # what the first word follows
        starts_with_word = line.corrected[0] and not CJK_OR_THAI.search(line.text.lstrip()[:2])
        choices = []
        for index, unit in enumerate(line.units):
            if unread:  # after a unit without tokens, the distribution is the same
                log_probs = cursor.next_log_probs(torch.tensor([unread], device=self.device))[0].cpu().double()
            first_word = index == 0 and starts_with_word
            if only not in (None, index):
                pass
            elif self.scorer.boundaries is not None and (first_word or scored.at_boundary[index]):
                choices.append(self._top_words(cursor, log_probs, self.scorer.boundaries.cpu(), first_word))
            else:
                values, tokens = log_probs.topk(min(self.count, len(log_probs)))
                labels = [self.labels[token] for token in tokens.tolist()]
                choices.append(list(zip(values.tolist(), labels, strict=True)))
            unread = unit
        if self.scorer.carry:
            if len(unread) > 1:  # spaces before <eos>
                cursor.read(torch.tensor([unread[:-1]], device=self.device))
            self.stream = cursor
            self.tokenizer = self.tokenizer.continuing()
        return choices

    def _top_words(self, cursor: Cursor, log_probs: Tensor, boundaries: Tensor, first_word: bool) -> Choices:
        """Return the likeliest words after `cursor`, where the next token has the distribution `log_probs` [V]."""
        # A word begins with a space, but a line's first does so only under SentencePiece. <eos> may come anywhere.
        eos = self.tokenizer.eos
        endings = self.scorer.endings.cpu()  # type: ignore[union-attr]
        spaced = not first_word or boundaries[self.tokenizer.encode(f"{self.lead}a")].any()
        excluded = boundaries != spaced  # [V]
        excluded[eos] = False
        log_probs = log_probs.masked_fill(excluded, -math.inf)
        if not first_word or (self.tokenizer.conditions_first_word and not self.scorer.carry):
            log_probs = log_probs.log_softmax(0)  # the boundary correction: it is given that a word begins here
        best = [(log_probs[eos].item(), "<eos>")]
        log_probs[eos] = -math.inf

        def threshold() -> float:
            """Return the log-probability that a word must beat. It rises as `best` fills up."""
            return best[-1][0] if len(best) == self.count else MIN_LOG_PROB

        def search(cursor: Cursor, totals: Tensor, prefixes: list[list[int]]) -> Iterator[tuple[float, list[int]]]:
            """Yield the log-probability and the tokens of each promising word that extends one of the prefixes.

            The cursor has a row for each prefix, and `totals` [n,V] scores each prefix with one more token.
            """
            values, indices = totals.flatten().topk(int((totals > threshold()).sum()))
            for start in range(0, len(values), PREFIXES_PER_STEP):
                promising = int((values[start : start + PREFIXES_PER_STEP] > threshold()).sum())
                if not promising:
                    break
                step = slice(start, start + promising)
                rows = indices[step] // len(boundaries)
                tokens = indices[step] % len(boundaries)
                longer = [[*prefixes[row], token] for row, token in zip(rows.tolist(), tokens.tolist(), strict=True)]
                branch = copy(cursor)
                branch.select(rows.to(self.device))
                following = branch.next_log_probs(tokens[:, None].to(self.device)).cpu()
                next_totals = values[step, None] + following  # [promising,V]
                # A prefix is a whole word if a boundary token follows. After any other token, the word goes on.
                as_words = next_totals.masked_fill(~endings, -math.inf).logsumexp(1)
                yield from zip(as_words.tolist(), longer, strict=True)
                if len(longer[0]) < MAX_WORD_TOKENS:
                    yield from search(branch, next_totals.masked_fill(endings, -math.inf), longer)

        for total, tokens in search(cursor, log_probs[None], [[]]):
            if total > threshold() and (word := self._as_word(tokens, first_word)):
                best = sorted([*best, (total, word)], reverse=True)[: self.count]
        return best

    def _as_word(self, tokens: list[int], first_word: bool) -> str | None:
        """Return the word that these tokens spell. Return None if it is no word, or would be tokenized differently."""
        word = self.tokenizer.decode(tokens).strip()
        if word.split() != [word]:
            return None
        pieces = [self.lead + word] if first_word else ["a", f" {word}"]
        return word if self.tokenizer.encode_pieces(pieces)[-1] == tokens else None
