"""What both estimators are given, and the discounts that both use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nextword.diagnostics import warn
from nextword_plugins import resident

MANY_COUNTS = 10_000
FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)


@dataclass
class Problem:
    """A text to count.

    Its ids are the model's, and then <s>, which it never holds. Ids above those are words that have been pruned from
    the vocabulary: they count for the discounts and the denominators, and all their n-grams are dropped.
    """

    tokens: np.ndarray  # [N]
    size: int  # V, the model's vocabulary, and so the id of <s>
    line_ends: Sequence[int]  # the ids that <s> follows; the first is <eos>
    thresholds: Sequence[int]  # for each order, the greatest count of an n-gram that is dropped
    renumbering: np.ndarray | None = None  # the id of each value in `tokens`, where the two differ

    @property
    def order(self) -> int:
        return len(self.thresholds)

    @property
    def id_count(self) -> int:
        return (self.size if self.renumbering is None else len(self.renumbering)) + 1

    def chunks(self, size: int) -> Iterator[np.ndarray]:
        """Yield the text's ids. As in KenLM, the last line is ended if it is not."""
        for stored in resident.chunks(self.tokens, size):
            chunk = np.array(stored, np.int32)
            if self.renumbering is not None:
                chunk = self.renumbering[chunk]
            yield chunk
        if chunk[-1] not in self.line_ends:
            yield np.array(self.line_ends[:1], np.int32)


def discounts(t: Sequence[int], order: int, tokens: int) -> list[float]:
    """Return the discounts D(0) to D(3), estimated from t[k]: how many n-grams have the adjusted count k."""
    estimates = []
    if all(t[1:4]):
        estimates = [k - (k + 1) * t[1] / (t[1] + 2 * t[2]) * t[k + 1] / t[k] for k in (1, 2, 3)]
    if not estimates or min(estimates) <= 0:
        # In a long text no subword is rare. Then there is nothing to estimate, and the discounts hardly matter.
        if order > 1 or tokens < MANY_COUNTS:
            warn(f"Too little text to estimate the discounts of order {order}; using {FALLBACK_DISCOUNTS}.")
        estimates = list(FALLBACK_DISCOUNTS)
    return [0.0, *estimates]
