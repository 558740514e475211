"""Sennrich et al. (2016), "Neural Machine Translation of Rare Words with Subword Units", over bytes."""

import json
import re
import unicodedata
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from itertools import chain
from typing import Any, Self

import numpy as np

from nextword.data.tokenizers import EOS, by_frequency
from nextword.errors import require
from nextword.types import Config
from nextword_plugins.tokenizers.byte import Byte

LETTER = r"[^\W\d_]"
LONG_TEXT = 100_000  # characters; `encode_many` takes its fast path from this length on
MOST_TO_LEARN_FROM = 50_000_000  # characters
PASSAGE = re.compile(r"(?s).{1,50000}(?:\Z|\n)|.{1,50000}")
JOINERS = "\u200c\u200d\u2060"


@cache
def _mark_pattern() -> str:
    """Return a pattern for a combining mark or a joiner, which `re` does not count as part of a word."""
    planes = map(chr, chain(range(0x20000), range(0xE0000, 0xE1000)))  # the others have no marks
    marks = "".join(character for character in planes if unicodedata.category(character)[0] == "M")
    return rf"(?:(?=[^\0-\u02ff])[{marks}{JOINERS}])"  # looking ahead spares Latin text the long list


def _has_marks(text: str) -> bool:
    """Return whether any letter in the text is followed by a combining mark or a joiner."""
    return not text.isascii() and bool(re.search(f"{_mark_pattern()}(?<={LETTER}.)", text))


def _sampled(blocks: Iterable[str], share: float) -> Iterator[str]:
    """Yield passages from all over a text, which make up this share of it."""
    owed = 0.0
    for passage in chain.from_iterable(map(PASSAGE.findall, blocks)):
        owed += share * len(passage)
        if owed > 0:
            owed -= len(passage)
            yield passage


class BPE(Byte):
    """Byte-pair encoding over bytes. A space belongs to the word that follows it (Sennrich et al., 2016)."""

    reads_bytes = fixed_vocabulary = False

    def __init__(
        self, tokens: Sequence[str], lowercase: bool = False, merges: Sequence[Sequence[str]] = (), marks: bool = False
    ) -> None:
        """With `marks`, combining marks and joiners belong to their letter. `learn` sets it for a text that has any."""
        super().__init__(tokens, lowercase)
        self.merges = [list(pair) for pair in merges]
        self.marks = marks
        letter = f"(?:{LETTER}{_mark_pattern()}{{0,8}})" if marks else LETTER
        # No merge crosses the border between two chunks.
        self._chunks = re.compile(rf" ?{letter}{{1,32}}| ?\d{{1,32}}| ?(?:[^\w\s]|_){{1,32}}|\s")

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.tokens, self.lowercase, self.merges, self.marks)

    @cached_property
    def _pieces(self) -> Callable[[str], list[str]]:
        """A function from a chunk to its tokens, which remembers recent chunks."""
        from tokenizers import models

        model = models.BPE(self.index, [(left, right) for left, right in self.merges])
        return lru_cache(1 << 18)(lambda chunk: [piece.value for piece in model.tokenize(self.spell(chunk))])

    def split(self, text: str) -> Sequence[str]:
        return list(chain.from_iterable(map(self._pieces, self._chunks.findall(text))))

    def encode_many(self, texts: list[str]) -> list[np.ndarray]:
        """No chunk has a space within it. So Arrow cuts the texts before each space, and each piece is encoded once."""
        if type(self).split is not BPE.split or sum(map(len, texts)) < LONG_TEXT or any("\0" in text for text in texts):
            return super().encode_many(texts)
        import pyarrow
        from pyarrow import compute

        marked = pyarrow.array([self.fold(text).replace(" ", "\0 ") for text in texts], pyarrow.large_string())
        pieces = compute.split_pattern(marked, "\0")
        encoded = pieces.flatten().dictionary_encode()
        distinct = pyarrow.array(map(self._piece_ids, encoded.dictionary.to_pylist()), pyarrow.large_binary())
        piece_ids = distinct.take(encoded.indices)
        by_text = pyarrow.ListArray.from_arrays(pieces.offsets, piece_ids)
        joined = compute.binary_join(by_text, pyarrow.scalar(b"", pyarrow.large_binary()))
        return [np.frombuffer(ids, np.int32) for ids in joined.to_pylist()]

    @cached_property
    def _piece_ids(self) -> Callable[[str], bytes]:
        """A function from a piece of text to its ids as int32, which remembers recent pieces."""
        return lru_cache(1 << 18)(lambda piece: array("i", map(self.index.__getitem__, self.split(piece))).tobytes())

    def settings(self) -> Config:
        settings = super().settings() | {"merges": self.merges}
        if self.marks:  # otherwise the key is absent, so that the fingerprint equals that of a stored run without it
            settings["marks"] = True
        return settings

    @classmethod
    def learn(
        cls, blocks: Callable[[], Iterable[str]], size: int | None, min_count: int | None, **settings: Any
    ) -> Self:
        import tokenizers

        require(size is None or size >= 256, f"BPE starts from 256 bytes, so vocabulary_size {size} is too small.")
        trainer = tokenizers.trainers.BpeTrainer(
            vocab_size=size or 4000,
            min_frequency=min_count or 2,
            initial_alphabet=list(map(chr, range(256))),
            show_progress=False,
        )
        fold = cls([EOS], **settings).fold
        share = MOST_TO_LEARN_FROM / max(sum(map(len, blocks())), 1)
        sample = list(_sampled(blocks(), share) if share < 1 else blocks())
        if "marks" not in settings and any(_has_marks(fold(block)) for block in sample):
            settings["marks"] = True
        chunks = cls([EOS], **settings)._chunks
        learner = tokenizers.Tokenizer(tokenizers.models.BPE())
        spelled = (list(map(cls.spell, chunks.findall(fold(block)))) for block in sample)
        learner.train_from_iterator(spelled, trainer)
        model = json.loads(learner.to_str())["model"]
        unsorted = cls(list(model["vocab"]), merges=model["merges"], **settings)
        return cls(by_frequency(unsorted.tokens, unsorted.count(lambda: sample)), merges=model["merges"], **settings)
