"""Spells raw text as a word model's training text was, as far as its vocabulary shows how that was."""

import re
from functools import lru_cache

from nextword.data.tokenizers import UNK, Tokenizer

PLAIN = str.maketrans({"“": '"', "”": '"', "„": '"', "‘": "'", "’": "'"})
MARK = re.compile(r"--+|\.\.\.|.")
NUMBER = re.compile(r"\d+(?:[.,:/-]\d+)*")


class Respelling:
    """A known word stays. Of another, the marks are set apart or dropped, and the capitals and digits folded."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer, self.word = tokenizer, lru_cache(1 << 16)(self._word)
        self.penn = "N" in tokenizer.index and "1" not in tokenizer.index  # the Treebank has N for numbers and for %

    def __call__(self, text: str) -> str:
        return " ".join(form for word in text.split() for form in self.word(word))

    def _known(self, word: str) -> list[str]:
        """The first spelling that the vocabulary has, if any."""
        plain = word.translate(PLAIN)
        forms = map(self.tokenizer.fold, (word, plain, plain.lower()))
        return [form for form in forms if form in self.tokenizer.index][:1]

    def _word(self, word: str) -> list[str]:
        if known := self._known(word):
            return known
        if len(clauses := re.split(r"(--+|[—–…]|<unk>)", word)) > 1 and word not in clauses:
            return [form for clause in clauses for form in self.word(clause)]
        letters = [match.span() for match in re.finditer(r"[^\W_]+", word)] or [(0, 0)]
        start, end = letters[0][0], letters[-1][1]
        if word[end : end + 1] == "." and len(word) > end + 1 - start and self._known(word[start : end + 1]):
            end += 1  # as in "Mr.
        return [*self._marks(word[:start]), *self._stem(word[start:end]), *self._marks(word[end:])]

    def _marks(self, marks: str) -> list[str]:
        """One that the model never saw is dropped, as it was from the training text."""
        percent = ["N"] * self.penn
        return [form for mark in MARK.findall(marks) for form in self._known(mark) or percent * (mark == "%")]

    def _stem(self, stem: str) -> list[str]:
        if not stem or self._known(stem):
            return self._known(stem)
        if NUMBER.fullmatch(stem) and self.penn:
            return ["N"]
        if stem.lower() == "cannot":
            return self._stem(stem[:3]) + self._stem(stem[3:])
        for clitic in r"n['’]t", r"['’]\w{1,2}":  # do n't there, and don 't in WikiText
            if (found := re.fullmatch(f"([^'’]+)({clitic})", stem, re.IGNORECASE)) and self._known(found[2]):
                return self._stem(found[1]) + self._known(found[2])
        first, *rest = re.split(r"([-/,.:])", stem)
        joints = [self._known(f"@{mark}@") or self._known(mark) for mark in rest[::2]]  # WikiText has well @-@ known
        if rest and all(joints):
            later = (joint + self._stem(part) for joint, part in zip(joints, rest[1::2], strict=True))
            return self._stem(first) + [form for forms in later for form in forms]
        return [stem if self.tokenizer.split(stem) == [stem] else UNK]
