"""Tags that mark spans, in the BIO and BIOES schemes: which may follow which, and strict span F1."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

SPAN_TAG = re.compile(r"([BIESMLU])(?:-(.+))?")
SCHEMES = {"BI": "BIO", "BIES": "BIOES", "BMES": "BMES", "BILU": "BILOU"}  # each scheme's letters and its name
OUTSIDE = "O"
Span = tuple[str, int, int]  # its type, its first token, and the token after its last


@dataclass(frozen=True)
class Scheme:
    """A tagging scheme. Its `letters` mark a span's beginning, its inside and, if it has four, end and single token."""

    letters: str

    @classmethod
    def of(cls, tags: Iterable[str]) -> Self | None:
        """Return the scheme that these tags follow, or None for plain tags such as parts of speech."""
        matches = [SPAN_TAG.fullmatch(tag) for tag in set(tags) - {OUTSIDE}]
        used = {match[1] if match else "?" for match in matches}
        for letters in SCHEMES:
            if used and used <= set(letters):
                # Without types the letters may mean anything, unless they can both begin a span and end it.
                typed = any(match and match[2] for match in matches)
                return cls(letters) if typed or {"B", letters[:3][-1]} <= used else None
        return None

    @property
    def name(self) -> str:
        return SCHEMES[self.letters]

    def complete(self, tags: Iterable[str]) -> list[str]:
        """Return every tag of these tags' types, since training may never show a long span of some type."""
        return sorted({tag if tag == OUTSIDE else letter + tag[1:] for tag in tags for letter in self.letters})

    def may_follow(self, before: str | None, tag: str | None) -> bool:
        """Return whether `tag` may come after `before`. None stands for the sentence's edge."""
        before = before or OUTSIDE
        tag = tag or OUTSIDE
        still_open = before[0] in self.letters[:2]
        if tag[0] in self.letters[1:3]:
            return still_open and before[1:] == tag[1:]
        return self.letters == "BI" or not still_open

    def first_invalid(self, tags: Sequence[str]) -> int | None:
        """Return the index of the first token at which the tags are ill-formed, or None."""
        for index, (before, tag) in enumerate(pairwise([None, *tags, None])):
            if not self.may_follow(before, tag):
                return min(index, len(tags) - 1)
        return None

    def repair(self, tags: Sequence[str]) -> list[str]:
        """Convert gold tags from IOB1, where a span may begin with I, to BIO. Other schemes stay as they are."""
        if self.letters != "BI":
            return list(tags)
        return [tag if self.may_follow(before, tag) else "B" + tag[1:] for before, tag in pairwise([OUTSIDE, *tags])]

    def spans(self, tags: Sequence[str]) -> set[Span]:
        """Return the well-formed spans."""
        spans = set()
        for first, tag in enumerate(tags):
            letter = tag[0]
            kind = tag[1:]
            end = first + 1
            if letter == "B":
                while end < len(tags) and tags[end] == self.letters[1] + kind:
                    end += 1
                if self.letters == "BI":
                    spans.add((kind[1:], first, end))
                elif end < len(tags) and tags[end] == self.letters[2] + kind:
                    spans.add((kind[1:], first, end + 1))
            elif letter == self.letters[3:]:
                spans.add((kind[1:], first, end))
        return spans

    def counts(self, gold: Sequence[str], predicted: Sequence[str]) -> tuple[int, int]:
        """Return what one sentence adds to the numerator and the denominator of F1."""
        truth = self.spans(gold)
        guess = self.spans(predicted)
        return 2 * len(truth & guess), len(truth) + len(guess)

    def scores(
        self, gold: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]
    ) -> dict[str | None, dict[str, float]]:
        """Return F1, precision and recall in per cent, for each type and under None for all."""
        in_gold, in_predicted, in_both = (Counter[str | None]() for _ in range(3))
        for truth, guess in zip(map(self.spans, gold), map(self.spans, predicted), strict=True):
            for counts, spans in (in_gold, truth), (in_predicted, guess), (in_both, truth & guess):
                counts.update(kind for kind, _, _ in spans)
                counts[None] += len(spans)
        return {
            kind: {
                "f1": 200 * in_both[kind] / max(in_gold[kind] + in_predicted[kind], 1),
                "precision": 100 * in_both[kind] / max(in_predicted[kind], 1),
                "recall": 100 * in_both[kind] / max(in_gold[kind], 1),
                "spans": in_gold[kind],
            }
            for kind in [None, *sorted(kind for kind in in_gold | in_predicted if kind is not None)]
        }
