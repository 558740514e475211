"""Sennrich et al. (2016), "Neural Machine Translation of Rare Words with Subword Units", over bytes."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, lru_cache
from itertools import chain
from typing import Any, Self

from nextword.data.tokenizers import EOS, by_frequency
from nextword.errors import require
from nextword.types import Config
from nextword_plugins.tokenizers.byte import Byte

LETTER = r"[^\W\d_]"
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
        if "marks" not in settings and any(_has_marks(fold(block)) for block in blocks()):
            settings["marks"] = True
        chunks = cls([EOS], **settings)._chunks
        learner = tokenizers.Tokenizer(tokenizers.models.BPE())
        spelled = (list(map(cls.spell, chunks.findall(fold(block)))) for block in blocks())
        learner.train_from_iterator(spelled, trainer)
        model = json.loads(learner.to_str())["model"]
        unsorted = cls(list(model["vocab"]), merges=model["merges"], **settings)
        return cls(by_frequency(unsorted.tokens, unsorted.count(blocks)), merges=model["merges"], **settings)
