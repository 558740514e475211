"""Spells raw text like a word model's training text, as far as the vocabulary shows how that was preprocessed."""

import re
import unicodedata
from functools import lru_cache

from nextword.data.tokenizers import UNK, Tokenizer, Word

STRAIGHT_QUOTES = str.maketrans("“”„‘’", '"""\'\'')
PUNCTUATION_MARK = re.compile(r"--+|\.\.\.|.")
NUMBER = re.compile(r"\d+(?:[.,:/-]\d+)*")
CLITICS = (r"n['’]t", r"['’]\w{1,2}")  # the Penn Treebank has "do n't", and WikiText has "don 't"


def is_preprocessed(tokenizer: Word) -> bool:
    """Return whether a vocabulary shows that its text had been lower-cased, or its punctuation set apart or removed."""
    has_capitals = tokenizer.lowercase or any(token.istitle() for token in tokenizer.tokens)
    with_comma = sum(token.endswith(",") for token in tokenizer.tokens if token != ",")
    return not (has_capitals and (tokenizer.split_punctuation or with_comma > len(tokenizer) / 100))


class Respelling:
    """Turns a text into tokens of the vocabulary, with spaces between them.

    A known word stays as it is. In an unknown word, punctuation is split off or dropped, and capitals and numbers are
    spelt as the vocabulary has them.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.respell_word = lru_cache(1 << 16)(self._respell_word)
        # The Penn Treebank has N for numbers and for %.
        self.is_treebank = "N" in tokenizer.index and "1" not in tokenizer.index

    def __call__(self, text: str) -> str:
        return " ".join(token for word in text.split() for token in self.respell_word(word))

    def _lookup(self, word: str) -> list[str]:
        """Return a list with the first spelling of `word` that the vocabulary has, or an empty list."""
        straight = word.translate(STRAIGHT_QUOTES)
        for spelling in map(self.tokenizer.fold, (word, straight, straight.lower())):
            if spelling in self.tokenizer.index:
                return [spelling]
        return []

    def _respell_word(self, word: str) -> list[str]:
        if known := self._lookup(word):
            return known
        pieces = re.split(r"(--+|[—–…]|<unk>)", word)  # these stand between words without any space
        if word not in pieces:
            return [token for piece in pieces for token in self.respell_word(piece)]

        # The stem runs from the first character that is no punctuation mark or symbol to the last.
        letters = [index for index, character in enumerate(word) if unicodedata.category(character)[0] not in "PS"]
        start, end = (letters[0], letters[-1] + 1) if letters else (0, 0)
        if word.startswith(".", end) and len(word) > end + 1 - start and self._lookup(word[start : end + 1]):
            end += 1  # the full stop belongs to an abbreviation, as in "(Mr."
        return self._punctuation(word[:start]) + self._stem(word[start:end]) + self._punctuation(word[end:])

    def _punctuation(self, marks: str) -> list[str]:
        """Respell punctuation. A mark that the vocabulary lacks is dropped, as it was from the training text."""
        tokens = []
        for mark in PUNCTUATION_MARK.findall(marks):
            if known := self._lookup(mark):
                tokens += known
            elif mark == "%" and self.is_treebank:
                tokens.append("N")
            elif unicodedata.category(mark[0]) in ("Sc", "Sm", "So"):  # a symbol such as € is a word
                tokens.append(UNK)
        return tokens

    def _stem(self, stem: str) -> list[str]:
        """Respell a word without the punctuation around it."""
        if not stem or self._lookup(stem):
            return self._lookup(stem)
        if NUMBER.fullmatch(stem) and self.is_treebank:
            return ["N"]
        if stem.lower() == "cannot":
            return self._stem(stem[:3]) + self._stem(stem[3:])
        for clitic in CLITICS:
            match = re.fullmatch(f"([^'’]+)({clitic})", stem, re.IGNORECASE)
            if match and self._lookup(match[2]):
                return self._stem(match[1]) + self._lookup(match[2])

        # Split a compound if all its separators are known. WikiText spells "well-known" as "well @-@ known".
        first, *rest = re.split(r"([-/,.:])", stem)
        separators = [self._lookup(f"@{mark}@") or self._lookup(mark) for mark in rest[::2]]
        if separators and all(separators):
            tokens = self._stem(first)
            for separator, part in zip(separators, rest[1::2], strict=True):
                tokens += separator + self._stem(part)
            return tokens
        return [stem if self.tokenizer.split(stem) == [stem] else UNK]
