"""Constituency trees as sets of spans: reading gold ones, inducing them from distances, and F1 (Shen et al., 2019).

A span (i, j) covers the words i to j − 1. Single words and the whole sentence are left out, as every tree has them.
"""

import random
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nextword.data.text import normalize
from nextword.errors import UserError, require

Span = tuple[int, int]
NOT_WORDS = {
    *("-NONE-", ".", ",", ":", "-LRB-", "-RRB-", "#", "$", "``", "''"),  # the Penn Treebank's
    *("HYPH", "NFP", "-LSB-", "-RSB-", "-LCB-", "-RCB-", '"'),  # OntoNotes, the English Web Treebank and GUM add these
    *("PU", "PUNC", "PUNCT", "PONCT", "$,", "$.", "$[", "$LRB", "$-LRB-", "$*LRB*"),  # other languages'
}
OPENING = re.compile(r"\s*\(\s*[^\s()]*\s*\(")
LONGEST, DEEPEST = 1000, 1000  # words in a sentence; open brackets
EPSILON = 1e-8  # the authors'


@dataclass
class Tree:
    words: list[str] = field(default_factory=list)
    constituents: set[tuple[str, int, int]] = field(default_factory=set)  # label, start, end

    @property
    def spans(self) -> set[Span]:
        return {(start, end) for _, start, end in self.constituents}


def parse_trees(lines: Iterable[str], path: Path | str) -> Iterator[Tree]:
    """Penn brackets, over any number of lines, without punctuation, traces and function tags."""
    tree, began = Tree(), 0
    opened: list[tuple[int, list[str]]] = []  # each open bracket's first word, and its label and text
    for number, line in enumerate(lines, 1):
        for token in re.findall(r"[()]|[^\s()]+", normalize(line)):
            if token == "(":
                began = began if opened else number
                opened.append((len(tree.words), []))
            elif not opened or (token != ")" and len(opened[-1][1]) == 2):
                raise UserError(f"{path}, line {number}: {token[:40]} is out of place. A leaf is (TAG word).")
            elif token != ")":
                opened[-1][1].append(token)
            else:
                start, (label, *word) = opened[-1][0], opened.pop()[1] or [""]
                if word and label not in NOT_WORDS:
                    tree.words += word
                elif len(tree.words) - start > 1:
                    tree.constituents.add((re.split("[-=|]", label)[0], start, len(tree.words)))
                if not opened:
                    inner = {(name, i, j) for name, i, j in tree.constituents if j - i < len(tree.words)}
                    if tree.words:
                        yield Tree(tree.words, inner)
                    tree = Tree()
            if len(opened) > DEEPEST or len(tree.words) > LONGEST:
                limits = f"{LONGEST:,} words or {DEEPEST:,} levels"
                raise UserError(f"{path}, line {began}: this tree has over {limits}. Is a bracket left open?")
    require(not opened, f"{path}, line {began}: this tree's brackets are never closed.")


def penn_spelling(word: str) -> str:
    """As in Mikolov's Penn Treebank text."""
    return re.sub(r"\d+", "N", word.lower())


def _grow(length: int, parts: Callable[[int, int], list[Span]]) -> set[Span]:
    """All the spans that arise from cutting the sentence into `parts`, again and again."""
    spans, waiting = set(), [(0, length)]
    while waiting:
        start, end = waiting.pop()
        if end - start > 1:
            spans.add((start, end))
            waiting += parts(start, end)
    return spans - {(0, length)}


def induce(distances: Sequence[float]) -> set[Span]:
    """Split before the word with the greatest distance, the leftmost of equals: (before, (word, after))."""

    def parts(start: int, end: int) -> list[Span]:
        top = max(range(start, end), key=distances.__getitem__)
        # The word then begins its span and is its leftmost maximum, so the next cut comes right after it.
        return [(start + 1, end)] if top == start else [(start, top), (top, end)]

    return _grow(len(distances), parts)


def _cutting(where: Callable[[int, int], int]) -> Callable[[int], set[Span]]:
    def parts(start: int, end: int) -> list[Span]:
        cut = where(start, end)
        return [(start, cut), (cut, end)]

    return lambda length: _grow(length, parts)


BASELINES = {
    "right-branching": _cutting(lambda start, end: start + 1),
    "left-branching": _cutting(lambda start, end: end - 1),
    "balanced": _cutting(lambda start, end: (start + end) // 2),
    "random": _cutting(lambda start, end: random.randrange(start + 1, end)),
}


def scores(predicted: set[Span], gold: set[Span]) -> tuple[float, float, float]:
    """One sentence's precision, recall and F1."""
    shared = len(predicted & gold)
    recall = shared / (len(gold) + EPSILON) if gold else 1.0
    precision = shared / (len(predicted) + EPSILON) if gold or predicted else 1.0
    return precision, recall, 2 * precision * recall / (precision + recall + EPSILON)


def sentence_f1(pairs: Sequence[tuple[set[Span], Tree]]) -> float | None:
    """The mean over sentences, in percent."""
    return 100 * sum(scores(spans, tree.spans)[2] for spans, tree in pairs) / len(pairs) if pairs else None


def corpus_f1(pairs: Sequence[tuple[set[Span], Tree]]) -> float | None:
    """From the pooled counts, in percent. As in EVALB, the whole sentence counts as a span."""
    wholes = sum(len(tree.words) > 1 for _, tree in pairs)
    shared = wholes + sum(len(spans & tree.spans) for spans, tree in pairs)
    both = 2 * wholes + sum(len(spans) + len(tree.spans) for spans, tree in pairs)
    return 200 * shared / both if both else None


def brackets(words: Sequence[str], spans: set[Span]) -> str:
    every = [*spans, (0, len(words))]
    opens, closes = Counter(start for start, _ in every), Counter(end - 1 for _, end in every)
    safe = (word.replace("(", "-LRB-").replace(")", "-RRB-") for word in words)
    return " ".join("(" * opens[index] + word + ")" * closes[index] for index, word in enumerate(safe))
