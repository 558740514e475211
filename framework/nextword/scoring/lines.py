"""Cuts a line into the units that get one row each, such as words, and assigns the model's tokens to them."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, pairwise

from nextword.data.text import normalize
from nextword.data.tokenizers import UNSPACED, Tokenizer, is_unspaced, lacks_spaces

Span = tuple[int, int]  # the start and the end of some characters
READ_AS_SPACE = re.compile("[\n\u00a0\u2007\u202f]")  # a line feed, and the no-break spaces

# Punctuation and clitics that take no space before them, and punctuation that takes none after it.
CLOSING = re.compile(r"(?:[,.;:!?)\]}%”’»…]+|['’](?:s|re|ve|ll|d|m)|n['’]t)(?!\w)")
OPENING = tuple("([{“‘„")
# A hyphen that ends a piece breaks a word, unless it hangs before a conjunction, as in "pre- and post-war".
BROKEN_WORD = re.compile(r"\w[-‐‑]\Z")
CONJUNCTION = re.compile(r"(?:and|or|nor|to|but|und|oder|bis|bzw|sowie|en|of|och|og|eller|ja|tai|et|ou)(?![\w‐‑-])")

# The scripts that put no spaces between words, with their punctuation and their rarer characters.
_CJK_OR_THAI = UNSPACED.pattern[1:-1] + "\u3001-\u303f\uff01-\uff65\U00020000-\U0003ffff"
CJK_OR_THAI = re.compile(f"[{_CJK_OR_THAI}]")
SPACE_BETWEEN_CJK = re.compile(rf"(?<=[{_CJK_OR_THAI}])\s+(?=[{_CJK_OR_THAI}])")
SPACE_BESIDE_CJK = re.compile(rf"(?<=[{_CJK_OR_THAI}“”‘’…—·])\s++(?=\S)|(?<=\S)\s++(?=[{_CJK_OR_THAI}“”‘’…—·])")


class Line:
    """One line of input, cut into units. By default these are its words, and the last unit is always the line's end.

    The model reads each unit with the spaces before it. For "the owls" and a subword model:

        words       "the"    "owls"
        spans       (0, 3)   (4, 8)      (8, 8)
        unit_texts  "the"    " owls"     ""
        units       [the]    [▁owl, s]   [<eos>]

    Attributes:
        words: Each unit but the last, as it was typed.
        spans: Where each unit stands in `text`.
        unit_texts: Each unit as the model reads it.
        units: The ids of each unit's tokens. A token that covers several units belongs to the first of them.
        tokens: The ids of the whole line, with <eos>.
        context: The ids that the model reads before them, from <bos> on. They are not scored.
        spanning: Whether each unit shares a token with another.
        corrected: Whether the boundary correction applies at the start of each unit.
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
        verbatim: bool = False,
    ) -> None:
        """
        Args:
            characters: Also cut text that is written without spaces, wherever two of its tokens meet.
            spans: The units, if they are not the words.
            closed: Hide from the model the spaces between Chinese, Japanese or Thai words.
            respell: Turns a unit into the text that the model reads for it.
            verbatim: Let the model read line feeds and no-break spaces as they are, and not as spaces.
        """
        self.number = number
        self.text = text
        self.context = tokenizer.start_ids
        self.spans = [match.span() for match in re.finditer(r"\S+", text)] if spans is None else list(spans)
        model_text = text if verbatim else READ_AS_SPACE.sub(" ", text)
        if characters and UNSPACED.search(text):
            self.spans = spans = list(_cut_between_tokens(model_text, self.spans, tokenizer))
        self.words = [text[start:end] for start, end in self.spans]
        self.spans.append((len(text), len(text)))
        self.spanning = [False] * len(self.spans)
        self.corrected = [True] * len(self.spans)

        if closed:
            # Line feeds stand in for the hidden spaces until the text is cut, so that the spans still fit.
            hidden_space = SPACE_BESIDE_CJK if is_unspaced(text) else SPACE_BETWEEN_CJK
            model_text = hidden_space.sub(lambda space: "\n" * len(space[0]), model_text)
        cuts = pairwise([0, *(end for _, end in self.spans)])
        line_feed = "\n" if verbatim else ""
        self.unit_texts = [normalize(model_text[start:end].replace("\n", line_feed)) for start, end in cuts]
        if respell:
            self.unit_texts = [f" {respell(unit_text)}" for unit_text in self.unit_texts]

        if respell or (spans is None and not closed):  # no token can cover two such units
            self.units = tokenizer.encode_pieces(self.unit_texts)
        else:
            self.units = self._assign_tokens(tokenizer)
        self.units[-1].append(tokenizer.eos)
        self.tokens = list(chain(*self.units))

    def _assign_tokens(self, tokenizer: Tokenizer) -> list[list[int]]:
        """Encode the line as a whole, give each token to the unit in which it begins, and fill in `spanning`."""
        text = "".join(self.unit_texts)
        unit_ends = list(accumulate(map(len, self.unit_texts[:-1])))
        (tokens,) = tokenizer.encode_pieces([text])
        units: list[list[int]] = [[] for _ in self.unit_texts]
        for token, (start, end) in zip(tokens, tokenizer.offsets(text), strict=True):
            first_unit = bisect_right(unit_ends, start)
            last_unit = bisect_right(unit_ends, end - 1)
            units[first_unit].append(token)
            if last_unit > first_unit:
                for index in range(first_unit, last_unit + 1):
                    self.spanning[index] = True
        return units

    def cut_into_tokens(self, tokenizer: Tokenizer) -> None:
        """Make each token a unit. If the model reads a word in another spelling, its tokens each span all of it."""
        offsets = iter(tokenizer.offsets("".join(self.unit_texts)))
        self.units[-1].pop()  # <eos> has no characters
        spans = []
        model_end = 0  # of the unit, in the text that the model reads
        for unit_text, unit, (start, end) in zip(self.unit_texts, self.units, self.spans, strict=True):
            model_end += len(unit_text)
            shift = end - model_end
            as_typed = self.text.endswith(unit_text, 0, end)
            for _ in unit:
                token_start, token_end = next(offsets)
                spans.append((token_start + shift, token_end + shift) if as_typed else (start, end))
        self.words = [self.text[start:end] for start, end in spans]
        self.spans = [*spans, self.spans[-1]]
        self.units = [[token] for token in self.tokens]
        self.spanning = [False] * len(self.units)
        self.corrected = [False] * len(self.units)


def _cut_between_tokens(text: str, spans: list[Span], tokenizer: Tokenizer) -> Iterator[Span]:
    """Cut spans of Chinese, Japanese or Thai between any two characters that share no token."""
    within_token = {place for start, end in tokenizer.offsets(text) for place in range(start + 1, end)}
    cuts = {start for start, _ in character_spans(text)} - within_token
    for start, end in spans:
        inner = (cut for cut in range(start + 1, end) if cut in cuts and CJK_OR_THAI.search(text, cut - 1, cut + 1))
        yield from pairwise([start, *inner, end])


def is_unsegmented(text: str) -> bool:
    """Return whether a line is Chinese, Japanese or Thai whose words nobody has set apart."""
    return lacks_spaces(text) or (is_unspaced(text) and len(text.split()) == 1)


def character_spans(text: str) -> list[Span]:
    """Return a span for each character but the spaces. It includes the character's combining marks."""
    spans: list[Span] = []
    for index, character in enumerate(text):
        is_mark = unicodedata.category(character)[0] == "M"
        if is_mark and spans and spans[-1][1] == index:
            spans[-1] = spans[-1][0], index + 1
        elif not character.isspace():
            spans.append((index, index + 1))
    return spans


def joined(pieces: Sequence[str]) -> tuple[str, list[Span]]:
    """Join words or regions into one text, and return it with the span of each piece.

    A space goes between two pieces, except after opening punctuation and before closing punctuation or a clitic,
    and within a word that is broken at a hyphen.
    """
    text = ""
    spans = []
    in_quotes = False
    after_opening = True  # the first piece takes no space either
    for piece in pieces:
        closes = CLOSING.match(piece) or (in_quotes and re.match(r'"(?!\w)', piece))
        continues_word = BROKEN_WORD.search(text[-2:]) and piece[0].isalnum() and not CONJUNCTION.match(piece)
        if not (after_opening or closes or continues_word):
            text += " "
        start = len(text)
        text += piece
        spans.append((start, len(text)))
        if piece.count('"') % 2:
            in_quotes = not in_quotes
        after_opening = piece.endswith(OPENING) or (in_quotes and piece.split()[-1] == '"')
    return text, spans
