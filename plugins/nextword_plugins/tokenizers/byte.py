"""Bytes as tokens, as enwik8 is measured. A token is held as the Latin-1 reading of its bytes."""

import string
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from nextword import Tokenizer
from nextword.data.tokenizers import EOS, by_frequency


class Byte(Tokenizer):
    """One token for each of the 256 bytes of UTF-8."""

    reads_bytes = fixed_vocabulary = True

    def __init__(self, tokens: Sequence[str], lowercase: bool = False) -> None:
        super().__init__(tokens, lowercase)
        self.unk = None  # bytes can spell anything

    @staticmethod
    def spell(text: str) -> str:
        return text.encode(errors="surrogateescape").decode("latin-1")

    def split(self, text: str) -> Sequence[str]:
        return self.spell(text)

    def unknown_pieces(self, text: str) -> list[str]:
        return []

    def decode(self, ids: Iterable[int]) -> str:
        """Leave out bytes that form no character: a model may draw any, and a sample may stop within one."""
        return super().decode(ids).encode("latin-1").decode(errors="ignore")

    def ends_word(self, token: str) -> bool:
        return token[0] in string.whitespace

    def readable(self, token: str) -> str:
        return token.encode("latin-1").decode(errors="backslashreplace")

    @classmethod
    def learn(
        cls, blocks: Callable[[], Iterable[str]], size: int | None, min_count: int | None, **settings: Any
    ) -> Self:
        counts = cls([EOS], **settings).count(blocks)
        return cls(by_frequency(map(chr, range(256)), counts), **settings)
