"""Tags that mark spans, in the BIO and BIOES schemes: which may follow which, and strict span F1."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

SPAN_TAG = re.compile(r"([BIESMLU])(?:-(.+))?")
OUTSIDE = "O"
Span = tuple[str, int, int]  # its type, its first token, and the token after its last


@dataclass(frozen=True)
class Scheme:
    """The letters for a span's beginning and inside, and where there are such, for its end and a span of one."""

    letters: str

    @classmethod
    def of(cls, tags: Iterable[str]) -> Self | None:
        """The scheme that these tags follow, or None for plain tags such as parts of speech."""
        matches = [SPAN_TAG.fullmatch(tag) for tag in set(tags) - {OUTSIDE}]
        used = {match[1] if match else "?" for match in matches}
        letters = next((each for each in ("BI", "BIES", "BMES", "BILU") if used and used <= set(each)), None)
        if not letters:
            return None
        # Without types the letters may mean anything, unless they can both begin a span and end it.
        typed = any(match and match[2] for match in matches)
        return cls(letters) if typed or {"B", letters[:3][-1]} <= used else None

    @property
    def name(self) -> str:
        return {"BI": "BIO", "BIES": "BIOES", "BILU": "BILOU"}.get(self.letters, self.letters)

    def complete(self, tags: Iterable[str]) -> list[str]:
        """Every tag of these tags' types, since training may never show a span of some type go on."""
        return sorted({tag if tag == OUTSIDE else letter + tag[1:] for tag in tags for letter in self.letters})

    def may_follow(self, before: str | None, tag: str | None) -> bool:
        """None is the sentence's edge."""
        before, tag = before or OUTSIDE, tag or OUTSIDE
        still_open = before[0] in self.letters[:2]
        if tag[0] in self.letters[1:3]:
            return still_open and before[1:] == tag[1:]
        return self.letters == "BI" or not still_open

    def first_fault(self, tags: Sequence[str]) -> int | None:
        """The first token at which the tags are ill-formed."""
        faults = (i for i, pair in enumerate(pairwise([None, *tags, None])) if not self.may_follow(*pair))
        return next((min(index, len(tags) - 1) for index in faults), None)

    def mend(self, tags: Sequence[str]) -> list[str]:
        """Right answers in IOB1, where a span may begin with I, as BIO."""
        pairs = pairwise([OUTSIDE, *tags])
        return [
            "B" + tag[1:] if self.letters == "BI" and not self.may_follow(before, tag) else tag for before, tag in pairs
        ]

    def spans(self, tags: Sequence[str]) -> set[Span]:
        """The well-formed spans alone."""
        found = set()
        for first, tag in enumerate(tags):
            letter, kind, end = tag[0], tag[1:], first + 1
            if letter == "B":
                while end < len(tags) and tags[end] == self.letters[1] + kind:
                    end += 1
                if self.letters == "BI":
                    found.add((kind[1:], first, end))
                elif end < len(tags) and tags[end] == self.letters[2] + kind:
                    found.add((kind[1:], first, end + 1))
            elif letter == self.letters[3:]:
                found.add((kind[1:], first, end))
        return found

    def counts(self, gold: Sequence[str], predicted: Sequence[str]) -> tuple[int, int]:
        """One sentence's part in the numerator and the denominator of F1."""
        truth, guess = self.spans(gold), self.spans(predicted)
        return 2 * len(truth & guess), len(truth) + len(guess)

    def scores(self, gold: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]) -> dict[str | None, Any]:
        """F1, precision and recall in per cent, for each type and under None for all."""
        wanted, given, right = (Counter[str | None]() for _ in range(3))
        for truth, guess in zip(map(self.spans, gold), map(self.spans, predicted), strict=True):
            for counts, spans in (wanted, truth), (given, guess), (right, truth & guess):
                counts.update(key for kind, _, _ in spans for key in (kind, None))
        return {
            kind: {
                "f1": 200 * right[kind] / max(wanted[kind] + given[kind], 1),
                "precision": 100 * right[kind] / max(given[kind], 1),
                "recall": 100 * right[kind] / max(wanted[kind], 1),
                "spans": wanted[kind],
            }
            for kind in [None, *sorted(kind for kind in wanted | given if kind is not None)]
        }
