"""How a typed line is cut into the units that get a figure each, and which tokens belong to which."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, pairwise

from nextword.data.text import normalize
from nextword.data.tokenizers import UNSPACED, Tokenizer, is_unspaced

Span = tuple[int, int]
CLOSING = re.compile(r"(?:[,.;:!?)\]}%”’»…]+|['’](?:s|re|ve|ll|d|m)|n['’]t)(?!\w)")
OPENING = tuple("([{“‘„")
_GLUED = UNSPACED.pattern[1:-1] + "\u3001-\u303f\uff01-\uff65\U00020000-\U0003ffff"  # with their punctuation
GLUED = re.compile(f"[{_GLUED}]")
BETWEEN_GLUED = re.compile(rf"(?<=[{_GLUED}])\s+(?=[{_GLUED}])")
BESIDE_GLUED = re.compile(rf"(?<=[{_GLUED}“”‘’…—·])\s++(?=\S)|(?<=\S)\s++(?=[{_GLUED}“”‘’…—·])")


class Line:
    """One line of input. Its units are its words, each with the spaces before it, and then its end.

    A token that spans several units belongs to the one in which it begins, and they are all `spanning`.
    """

    def __init__(
        self,
        number: int,
        text: str,
        tokenizer: Tokenizer,
        characters: bool = False,
        spans: Sequence[Span] | None = None,
        closed: bool = False,
        respell: Callable[[str], str] | None = None,
    ) -> None:
        """
        Args:
            characters: Text that is written without spaces is also cut wherever its tokens meet.
            spans: Other units than words.
            closed: The model does not read the spaces between words of a script that has none.
            respell: What the model reads for a unit.
        """
        self.number, self.text = number, text
        self.spans = [match.span() for match in re.finditer(r"\S+", text)] if spans is None else [*spans]
        if characters:
            self.spans = [piece for span in self.spans for piece in _pieces(text, *span, tokenizer)]
        self.words = [text[start:end] for start, end in self.spans]
        self.spans.append((len(text), len(text)))
        read = text.replace("\n", " ")
        if closed:  # marked first and removed below, so that the spans still fit
            read = (BESIDE_GLUED if is_unspaced(text) else BETWEEN_GLUED).sub(lambda gap: "\n" * len(gap[0]), read)
        cuts = pairwise([0, *(end for _, end in self.spans)])
        self.parts = [normalize(read[start:end].replace("\n", "")) for start, end in cuts]  # as the model reads them
        self.spanning = [False] * len(self.parts)
        self.bounded = [True] * len(self.parts)  # whether a space or <eos> at a unit's start ends a word
        if respell:
            self.parts = [f" {respell(part)}" for part in self.parts]
        if respell or (spans is None and not closed):
            self.units = tokenizer.encode_pieces(self.parts)
        else:
            self.units = self._shared_out(tokenizer)
        self.units[-1].append(tokenizer.eos)
        self.tokens = list(chain.from_iterable(self.units))

    def _shared_out(self, tokenizer: Tokenizer) -> list[list[int]]:
        whole, ends = "".join(self.parts), [*accumulate(map(len, self.parts[:-1]))]
        units: list[list[int]] = [[] for _ in self.parts]
        for token, (start, end) in zip(*tokenizer.encode_pieces([whole]), tokenizer.offsets(whole), strict=True):
            first, last = bisect_right(ends, start), bisect_right(ends, end - 1)
            units[first].append(token)
            if last > first:
                self.spanning[first : last + 1] = [True] * (last + 1 - first)
        return units

    def cut_into_tokens(self, tokenizer: Tokenizer) -> None:
        """Make each token a unit. Where the model reads another spelling than was typed, it spans its whole word."""
        offsets, spans, read = iter(tokenizer.offsets("".join(self.parts))), list[Span](), 0
        for part, unit, (start, end) in zip(
            self.parts, [*self.units[:-1], self.units[-1][:-1]], self.spans, strict=True
        ):
            shift, typed = end - (read := read + len(part)), self.text.endswith(part, 0, end)
            for _, (first, last) in zip(unit, offsets, strict=False):
                spans.append((first + shift, last + shift) if typed else (start, end))
        self.words, self.spans = [self.text[start:end] for start, end in spans], [*spans, self.spans[-1]]
        self.units = [[token] for token in self.tokens]
        self.spanning, self.bounded = [False] * len(self.units), [False] * len(self.units)


def _pieces(text: str, start: int, end: int, tokenizer: Tokenizer) -> Iterator[Span]:
    def encode(first: int, last: int) -> list[int]:
        return tokenizer.encode(normalize(text[first:last])).tolist()

    for cut in range(start + 1, end):
        first, last = start - (text[start - 1 : start] == " "), min(end, cut + 64)  # no token is longer
        if UNSPACED.search(text, cut - 1, cut + 1) and encode(first, cut) + encode(cut, last) == encode(first, last):
            yield start, cut
            start = cut
    yield start, end


def characters_of(text: str) -> list[Span]:
    """All but the spaces, each with the marks that combine with it."""
    spans: list[Span] = []
    for place, character in enumerate(text):
        if spans and spans[-1][1] == place and unicodedata.category(character)[0] == "M":
            spans[-1] = spans[-1][0], place + 1
        elif not character.isspace():
            spans.append((place, place + 1))
    return spans


def joined(pieces: Sequence[str]) -> tuple[str, list[Span]]:
    """One text, with spaces between the pieces except inside marks and before clitics, and the pieces' spans."""
    parts, quoted, opens = list[str](), False, True
    for piece in pieces:
        closes = CLOSING.match(piece) or (quoted and re.match(r'"(?!\w)', piece))
        parts.append(piece if opens or closes else f" {piece}")
        quoted ^= piece.count('"') % 2 == 1
        opens = piece.endswith(OPENING) or (quoted and piece.split()[-1] == '"')
    ends = accumulate(map(len, parts))
    return "".join(parts), [(end - len(piece), end) for piece, end in zip(pieces, ends, strict=True)]
