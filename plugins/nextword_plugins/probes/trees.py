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
MAX_WORDS = 1000  # in a sentence
MAX_DEPTH = 1000  # of open brackets
EPSILON = 1e-8  # as in the authors' code


@dataclass
class Tree:
    """A gold tree: its words, and the labelled spans of its constituents."""

    words: list[str] = field(default_factory=list)
    constituents: set[tuple[str, int, int]] = field(default_factory=set)  # label, start, end

    @property
    def spans(self) -> set[Span]:
        return {(start, end) for _, start, end in self.constituents}


Parses = Sequence[tuple[set[Span], Tree]]  # each sentence's predicted spans and its gold tree


def parse_trees(lines: Iterable[str], path: Path | str) -> Iterator[Tree]:
    """Yield the trees of Penn brackets, over any number of lines, without punctuation, traces and function tags."""
    tree = Tree()
    first_line = 0
    opened: list[tuple[int, list[str]]] = []  # each open bracket's first word, and its label and text
    for number, line in enumerate(lines, 1):
        for token in re.findall(r"[()]|[^\s()]+", normalize(line)):
            if token == "(":
                if not opened:
                    first_line = number
                opened.append((len(tree.words), []))
            elif not opened or (token != ")" and len(opened[-1][1]) == 2):
                raise UserError(f"{path}, line {number}: {token[:40]} is out of place. A leaf is (TAG word).")
            elif token != ")":
                opened[-1][1].append(token)
            else:
                start, content = opened.pop()
                label, *word = content or [""]
                if word and label not in NOT_WORDS:
                    tree.words += word
                elif len(tree.words) - start > 1:
                    tree.constituents.add((re.split("[-=|]", label)[0], start, len(tree.words)))
                if not opened:
                    inner = {(name, i, j) for name, i, j in tree.constituents if j - i < len(tree.words)}
                    if tree.words:
                        yield Tree(tree.words, inner)
                    tree = Tree()
            if len(opened) > MAX_DEPTH or len(tree.words) > MAX_WORDS:
                limits = f"{MAX_WORDS:,} words or {MAX_DEPTH:,} levels"
                raise UserError(f"{path}, line {first_line}: this tree has over {limits}. Is a bracket left open?")
    require(not opened, f"{path}, line {first_line}: this tree's brackets are never closed.")


def penn_spelling(word: str) -> str:
    """Spell a word as Mikolov's Penn Treebank text does: in lower case, with N for digits."""
    return re.sub(r"\d+", "N", word.lower())


def _split_recursively(length: int, children: Callable[[int, int], list[Span]]) -> set[Span]:
    """Return the spans that arise from splitting the sentence into its `children`, and those into theirs."""
    spans = set()
    waiting = [(0, length)]
    while waiting:
        start, end = waiting.pop()
        if end - start > 1:
            spans.add((start, end))
            waiting += children(start, end)
    return spans - {(0, length)}


def induce(distances: Sequence[float]) -> set[Span]:
    """Split before the word with the greatest distance, the leftmost of equals: (before, (word, after))."""

    def children(start: int, end: int) -> list[Span]:
        top = max(range(start, end), key=distances.__getitem__)
        # The word then begins its span and is its leftmost maximum, so the next cut comes right after it.
        return [(start + 1, end)] if top == start else [(start, top), (top, end)]

    return _split_recursively(len(distances), children)


def _baseline(split_point: Callable[[int, int], int]) -> Callable[[int], set[Span]]:
    """Return a function from a sentence's length to a tree whose every span is split at `split_point`."""

    def children(start: int, end: int) -> list[Span]:
        cut = split_point(start, end)
        return [(start, cut), (cut, end)]

    return lambda length: _split_recursively(length, children)


BASELINES = {
    "right-branching": _baseline(lambda start, end: start + 1),
    "left-branching": _baseline(lambda start, end: end - 1),
    "balanced": _baseline(lambda start, end: (start + end) // 2),
    "random": _baseline(lambda start, end: random.randrange(start + 1, end)),
}


def scores(predicted: set[Span], gold: set[Span]) -> tuple[float, float, float]:
    """Return one sentence's precision, recall and F1."""
    shared = len(predicted & gold)
    recall = shared / (len(gold) + EPSILON) if gold else 1.0
    precision = shared / (len(predicted) + EPSILON) if gold or predicted else 1.0
    return precision, recall, 2 * precision * recall / (precision + recall + EPSILON)


def sentence_f1(pairs: Parses) -> float | None:
    """Return the mean F1 over sentences, in percent."""
    if not pairs:
        return None
    return 100 * sum(scores(spans, tree.spans)[2] for spans, tree in pairs) / len(pairs)


def corpus_f1(pairs: Parses) -> float | None:
    """Return the F1 of the pooled counts, in percent. As in EVALB, the whole sentence counts as a span."""
    wholes = sum(len(tree.words) > 1 for _, tree in pairs)
    shared = wholes + sum(len(spans & tree.spans) for spans, tree in pairs)
    total = 2 * wholes + sum(len(spans) + len(tree.spans) for spans, tree in pairs)
    return 200 * shared / total if total else None


def brackets(words: Sequence[str], spans: set[Span]) -> str:
    """Return a tree as text, with unlabelled brackets."""
    all_spans = [*spans, (0, len(words))]
    opens = Counter(start for start, _ in all_spans)
    closes = Counter(end - 1 for _, end in all_spans)
    safe = (word.replace("(", "-LRB-").replace(")", "-RRB-") for word in words)
    return " ".join("(" * opens[index] + word + ")" * closes[index] for index, word in enumerate(safe))
