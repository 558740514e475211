"""The tokenizer of a pretrained masked model, such as BERT's WordPiece."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

from nextword_plugins.tokenizers.pretrained import HFTokenizer


class MaskedTokenizer(HFTokenizer):
    """The vocabulary that comes with an imported masked model. Its `eos` is the marker that closes a text."""

    conditions_first_word = False

    def in_stream(self) -> Self:
        return self

    def ends_word(self, token: str) -> bool:
        """A masked model sees where each word ends, so it needs no boundary correction."""
        return True

    def continuations(self, texts: Sequence[str]) -> list[list[bool]]:
        """Return for each token of each line whether it continues a word. Punctuation is a word of its own."""
        encodings = self.library.encode_batch(list(map(self.fold, texts)), add_special_tokens=False)
        return [[word == before for before, word in pairwise([-1, *each.word_ids])] for each in encodings]
