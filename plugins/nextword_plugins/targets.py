"""Scores a target, such as a cloze answer, in a context that is read and not charged."""

import re
from collections.abc import Iterable, Iterator
from itertools import tee
from typing import NamedTuple, Self

import torch

from nextword.errors import require
from nextword.surprisal.measures import Figures, Surprisal

BLANK = re.compile(r"_{2,}|＿+|(?<!\S)_(?!\w)")
# The marks that show that a word is over. An apostrophe and a hyphen do not, since the word goes on after them.
ENDS_A_WORD = re.compile(r'[.,;:!?)\]}"”»…—。，、；：！？]|--')


class Target(NamedTuple):
    """A word or a longer text, and what stands around it."""

    before: str
    text: str
    after: str = ""

    @classmethod
    def within(cls, frame: str, text: str, where: str) -> Self:
        """Put a text into the blank of a frame, or without a blank at its end. `where` begins a message."""
        before, *after = BLANK.split(frame)
        require(len(after) < 2, f"{where}: the context has {len(after)} blanks, and a target can fill only one.")
        return cls(before, text, *after)


def score_targets(surprisal: Surprisal, targets: Iterable[Target]) -> Iterator[Figures]:
    """Yield each target's figures. Only a masked model reads what follows a target.

    For the others the text stops there, and may go on in any way. So punctuation ends the target, as a space does.
    """
    scorer = surprisal.scorer
    if scorer.boundaries is not None:
        tokenizer = scorer.tokenizer
        marks = [bool(ENDS_A_WORD.match(tokenizer.readable(token))) for token in tokenizer.tokens]
        scorer.endings = scorer.boundaries | torch.tensor(marks, device=scorer.boundaries.device)
    to_score, to_report = tee(targets)
    pieces = (target if surprisal.method else target[:2] for target in to_score)
    for (_, figures, *_), target in zip(surprisal.of_pieces(pieces), to_report, strict=True):
        yield figures if target.text.strip() else dict.fromkeys(figures)
