"""Word similarity as people rated it, as in WordSim-353 and SimLex-999, against the cosines of word vectors."""

import re
from collections.abc import Iterable, Sequence
from itertools import dropwhile
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from nextword.data.columns import Choice, Role, number
from nextword.data.records import Table, numbered_lines, suffix
from nextword.data.text import normalize
from nextword.errors import UserError, require
from nextword_plugins.comments import without_comments

WORDS = "word1, w1, word a, first word, first, term1", "word2, w2, word b, second word, second, term2"
SENTENCES = "sentence1, s1, sentence a, text1, text a, first", "sentence2, s2, sentence b, text2, text b, second"
SCORES = "score, similarity, sim, rating, relatedness, mean, average, human (mean), mean rating, mean score, SimLex999"
COMMENT = re.compile(r'\s*"?#(?!"?[,;\t])')  # a lone # heads row numbers
ADVICE = "Or name the columns with --probe.first_column, --probe.second_column and --probe.score_column."
YEARS = range(1900, 2100)


class Rating(NamedTuple):
    """How similar people found two words."""

    first: str
    second: str
    score: float


def read_ratings(
    path: Path | str,
    encoding: str | None = None,
    first: Choice = None,
    second: Choice = None,
    score: Choice = None,
    sheet: Choice = None,
    unit: Literal["word", "sentence"] = "word",
) -> list[Rating]:
    """Read two words or sentences and a score from each row. Without a header, they are its first three cells."""
    is_word = unit == "word"
    first_names, second_names = WORDS if is_word else SENTENCES
    kind: Literal["word", "text"] = "word" if is_word else "text"
    roles = [
        Role(f"first {unit}", "--probe.first_column", first, first_names, kind, spelt=True),
        Role(f"second {unit}", "--probe.second_column", second, second_names, kind, spelt=True),
        Role("score", "--probe.score_column", score, SCORES if is_word else f"{SCORES} | label, relatedness score"),
    ]
    lines = _without_preamble(path, encoding, roles) if is_word else None  # a sentence may begin with #
    names = [role.name for role in roles]
    table = Table(
        path, roles, encoding, lambda columns: names + [""] * (len(columns) - 3), lines, spaces=is_word, sheet=sheet
    )
    ratings = []
    for line, (one, other, cell) in table:
        value = number(cell)
        if value is None or not (one.strip() and other.strip()):
            raise UserError(f"{path}, line {line}: expected two {unit}s and a score, here {cell!r}. Mend it. {ADVICE}")
        ratings.append(Rating(normalize(one), normalize(other), value))
    require(ratings, f"{path} has no row with two {unit}s and a score.")
    years = [rating.score in YEARS for rating in ratings]
    if years[0] and sum(years) == 1 and not table.headed:
        raise UserError(
            f"{path}: the first row may be a header, since its score looks like a year. Delete it. {ADVICE}"
        )
    return ratings


def _without_preamble(path: Path | str, encoding: str | None, roles: list[Role]) -> Iterable[tuple[int, str]]:
    """Return a file's numbered lines without its comments and its title."""
    lines = without_comments(numbered_lines(path, encoding, "--probe.encoding"), COMMENT.match, roles)
    if suffix(path) != ".csv":
        return lines
    # A title has only one cell.
    return list(dropwhile(lambda line: not re.search(r"[,;\t]\s*[^,;\s]", line[1]), lines)) or lines


class Space:
    """Words with their vectors [V,D].

    `ranked` lists the ids whose frequency is known, commonest first. By default it has all.
    """

    def __init__(self, words: Sequence[str], vectors: Tensor, ranked: Tensor | None = None) -> None:
        self.ranked = torch.arange(len(words)) if ranked is None else ranked
        self.words = words
        self.vectors = vectors.detach().float().cpu()
        self.unit = F.normalize(self.vectors, dim=1)
        self.index = {word: number for number, word in reversed(list(enumerate(words)))}

    def find(self, word: str) -> int | None:
        """Return a word's id. A subword vocabulary puts ▁ before a word, and a lower-cased one has no capitals."""
        spellings = (f"▁{word}", word, f"▁{word.lower()}", word.lower())
        return next((self.index[spelling] for spelling in spellings if spelling in self.index), None)

    def neighbours(self, number: int, count: int = 6) -> list[str]:
        """Return the words whose vectors have the highest cosine with that of this id."""
        nearest = (self.unit @ self.unit[number]).topk(min(count + 1, len(self.words))).indices.tolist()
        return [self.words[other] for other in nearest if other != number][:count]

    def agreement(self, ratings: Sequence[Rating]) -> tuple[float | None, float]:
        """Return Spearman's correlation over the pairs whose words are both known, and the share of such pairs."""
        from scipy.stats import spearmanr

        cosines = []
        scores = []
        for rating in ratings:
            first = self.find(rating.first)
            second = self.find(rating.second)
            if first is not None and second is not None:
                cosines.append(float(self.unit[first] @ self.unit[second]))
                scores.append(rating.score)
        varied = len(scores) > 2 and len(set(cosines)) > 1 and len(set(scores)) > 1
        correlation = float(spearmanr(cosines, scores).statistic) if varied else None
        return correlation, len(scores) / len(ratings)
