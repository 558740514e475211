"""Word similarity as people rated it, as in WordSim-353 and SimLex-999, against the cosines of word vectors."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from nextword.data.columns import Column, Role, number
from nextword.data.headers import uncommented
from nextword.data.records import PARQUET, Table, suffix
from nextword.data.text import normalize, read_lines
from nextword.errors import UserError, require

SCORES = "score, similarity, sim, rating, relatedness, mean, average, human (mean), mean rating, mean score, SimLex999"
Choice = int | str | None


class Rating(NamedTuple):
    first: str
    second: str
    score: float


def read_ratings(
    path: Path | str, encoding: str | None = None, first: Choice = None, second: Choice = None, score: Choice = None
) -> list[Rating]:
    """Two words and a score from each row. Titles and # lines are skipped, unless one is the header."""
    roles = [
        Role("first word", "--probe.first_column", first, "word1, w1, word a, first word, term1", "word"),
        Role("second word", "--probe.second_column", second, "word2, w2, word b, second word, term2", "word"),
        Role("score", "--probe.score_column", score, SCORES),
    ]
    numbered = [] if suffix(path) in PARQUET else enumerate(read_lines(path, encoding, "--probe.encoding"), 1)
    lines = uncommented(numbered, re.compile(r'\s*"?#(?!"?[,;\t])').match, roles)  # a lone # heads row numbers
    ratings = []
    for line, (one, other, cell) in Table(path, roles, encoding, _by_content, lines, spaces=True, titled=True):
        if (value := number(cell)) is None or not (one.strip() and other.strip()):
            raise UserError(f"{path}, line {line}: expected two words and then a score.")
        ratings.append(Rating(normalize(one), normalize(other), value))
    require(ratings, f"{path} has no row with two words and a score.")
    return ratings


def _by_content(columns: list[Column], missing: list[str]) -> dict[str, Column]:
    """The words are interchangeable, so any two will do. Without a header the score is the first number after them."""
    numbers = [c for c in columns if 2 * sum(number(cell) is not None for cell in c.cells) >= len(c.cells)]
    words, sides = [c for c in columns if c not in numbers], [name for name in missing if name != "score"]
    words[2:] = [c for c in words[2:] if not all(len(cell) < 2 or cell.isupper() for cell in c.cells)]  # N, V, ADJ
    if columns[0].name is None and words[1:]:
        words = [c for c in words if not numbers or c.place < numbers[-1].place or c in words[:2]]  # no notes
        numbers = [c for c in numbers if c.place > words[1].place][:1]
    found = dict(zip(sides, words, strict=True)) if len(words) == len(sides) else {}
    return found | ({"score": numbers[0]} if len(numbers) == 1 else {})


class Space:
    """Words with their vectors [V,D]. `ranked` has the ids whose frequency is known, by default all, in its order."""

    def __init__(self, words: Sequence[str], vectors: Tensor, ranked: Tensor | None = None) -> None:
        self.ranked = torch.arange(len(words)) if ranked is None else ranked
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
