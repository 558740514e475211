"""Word similarity as people rated it, as in WordSim-353 and SimLex-999, against the cosines of word vectors."""

import math
import unicodedata
from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from torch import Tensor
from torch.nn import functional as F

from nextword.data.records import read_rows
from nextword.data.text import normalize
from nextword.errors import require


class Rating(NamedTuple):
    first: str
    second: str
    score: float


def read_ratings(path: Path | str, encoding: str | None = None) -> list[Rating]:
    """Two words in each row, whose score is the first number after them. Titles, a header and # lines are skipped."""
    rows = [(line, cells) for line, cells in read_rows(path, encoding) if not cells[0].startswith("#")]
    if all(len(cells) == 1 for _, cells in rows):
        rows = [(line, cells[0].split()) for line, cells in rows]
    ratings = []
    for index, (line, cells) in enumerate(dropwhile(lambda row: len(row[1]) < 3, rows)):
        scores = [score for score in map(_number, cells[2:]) if math.isfinite(score)]
        if scores or index:
            require(scores and cells[0] and cells[1], f"{path}, line {line}: expected two words and then a score.")
            ratings.append(Rating(normalize(cells[0]), normalize(cells[1]), scores[0]))
    require(ratings, f"{path} has no row with two words and a score.")
    return ratings


def _number(text: str) -> float:
    try:
        return float(unicodedata.normalize("NFKC", text).replace(",", "."))  # a score has no thousands
    except ValueError:
        return math.nan


class Space:
    """Words with their vectors [V,D], the most frequent first."""

    def __init__(self, words: Sequence[str], vectors: Tensor) -> None:
        self.words, self.vectors = words, vectors.detach().float().cpu()
        self.unit = F.normalize(self.vectors, dim=1)
        self.index = {word: number for number, word in reversed(list(enumerate(words)))}

    def find(self, word: str) -> int | None:
        """A subword vocabulary writes a whole word with ▁ before it. A lower-cased one lacks the capitals."""
        spellings = (f"▁{word}", word, f"▁{word.lower()}", word.lower())
        return next((self.index[spelling] for spelling in spellings if spelling in self.index), None)

    def neighbours(self, number: int, count: int = 6) -> list[str]:
        nearest = (self.unit @ self.unit[number]).topk(min(count + 1, len(self.words))).indices.tolist()
        return [self.words[other] for other in nearest if other != number][:count]

    def agreement(self, ratings: Sequence[Rating]) -> tuple[float | None, float]:
        """Spearman's correlation over the pairs whose words are both known, and the share of such pairs."""
        from scipy.stats import spearmanr

        pairs = [(self.find(first), self.find(second), score) for first, second, score in ratings]
        known = [
            (float(self.unit[a] @ self.unit[b]), score) for a, b, score in pairs if a is not None and b is not None
        ]
        cosines, scores = [cosine for cosine, _ in known], [score for _, score in known]
        varied = len(known) > 2 and len(set(cosines)) > 1 and len(set(scores)) > 1
        return float(spearmanr(cosines, scores).statistic) if varied else None, len(known) / len(ratings)
