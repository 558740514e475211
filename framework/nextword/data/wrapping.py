"""Hard-wrapped prose: how it is told from other text, and how its paragraphs are put on one line each."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from statistics import mode
from typing import NamedTuple

from nextword.data.tokenizers import UNSPACED, is_unspaced

WIDTHS = range(50, 131)  # of a page of prose, in columns
INNER_SENTENCE_END = re.compile(r"[.!?]\W* \w|[。．！？]\W*\w")


class Page(NamedTuple):
    """The shape of a text's lines."""

    margin: int  # the commonest indentation
    width: int  # in columns; nine lines in ten fit

    @classmethod
    def of(cls, lines: list[str]) -> "Page":
        filled = list(filter(str.strip, lines)) or [""]
        widths = sorted(map(_columns, filled))
        return cls(mode(map(_indentation, filled)), widths[len(widths) * 9 // 10])

    def continues(self, line: str, following: str) -> bool:
        """Return whether a line's paragraph goes on. A short line ends it, and so does a blank or indented one."""
        return bool(following.strip()) and _indentation(following) <= self.margin and _columns(line) > self.width / 2

    def is_wrapped(self, lines: list[str]) -> bool:
        """Return whether these lines are hard-wrapped prose.

        A third of them must be nearly full, and break off in mid-sentence before a small letter, which verse and code
        seldom do. And sentences must end within lines, which they do not where each has a line of its own.
        """
        filled = list(filter(str.strip, lines))
        broken = sum(
            _columns(line) > 0.8 * self.width and _runs_on(line, following) for line, following in pairwise(lines)
        )
        inner_ends = len(list(filter(INNER_SENTENCE_END.search, filled)))
        return self.width in WIDTHS and broken > len(filled) / 3 and inner_ends > len(filled) / 10

    def unwrap(self, blocks: Iterable[str]) -> Iterator[str]:
        """Yield the text with each paragraph on one line."""
        paragraph: list[str] = []
        previous = ""
        for block in blocks:
            finished = []
            for line in re.findall(r"[^\n]*\n|[^\n]+", block):
                if previous.endswith("\n") and self.continues(previous, line):
                    unspaced = is_unspaced(previous + line) or re.search(r"\S-\s*$", previous[-4:])
                    paragraph[-1] = paragraph[-1].rstrip()
                    paragraph.append(("" if unspaced else " ") + line.lstrip())
                else:
                    finished += paragraph
                    paragraph = [line]
                previous = line
            yield "".join(finished)
        yield "".join(paragraph)


def _columns(line: str) -> int:
    """Return a line's width. A character of an unspaced script counts twice, as Chinese does on a screen."""
    return len(line.rstrip()) + len(UNSPACED.findall(line))


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip())


def _runs_on(line: str, following: str) -> bool:
    """Return whether a line ends in a word or a comma, and the next begins with a letter that is no capital."""
    first = following.lstrip()[:1]
    return first.isalpha() and not first.isupper() and bool(re.search(r"[\w,，]\s*$", line))
