"""Sennrich et al. (2016), "Neural Machine Translation of Rare Words with Subword Units", over bytes."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, Self

from nextword.data.tokenizers import EOS, by_frequency
from nextword.errors import require
from nextword_plugins.tokenizers.byte import Byte


class BPE(Byte):
    """Byte-pair encoding over bytes. A space belongs to the word that follows it (Sennrich et al., 2016)."""

    reads_bytes = fixed_vocabulary = False
    _chunks = re.compile(r" ?[^\W\d_]{1,32}| ?\d{1,32}| ?(?:[^\w\s]|_){1,32}|\s")  # no merge crosses these

    def __init__(self, tokens: Sequence[str], lowercase: bool = False, merges: Sequence[Any] = ()) -> None:
        super().__init__(tokens, lowercase)
        self.merges = [list(pair) for pair in merges]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.tokens, self.lowercase, self.merges)

    @cached_property
    def _pieces(self) -> Callable[[str], list[str]]:
        from tokenizers import models

        model = models.BPE(self.index, [(left, right) for left, right in self.merges])
        return lru_cache(1 << 18)(lambda chunk: [piece.value for piece in model.tokenize(self.spell(chunk))])

    def split(self, text: str) -> Sequence[str]:
        return list(chain.from_iterable(map(self._pieces, self._chunks.findall(text))))

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"merges": self.merges}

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
        learner = tokenizers.Tokenizer(tokenizers.models.BPE())
        learner.train_from_iterator(
            (list(map(cls.spell, cls._chunks.findall(fold(block)))) for block in blocks()), trainer
        )
        model = json.loads(learner.to_str())["model"]
        unsorted = cls(list(model["vocab"]), merges=model["merges"], **settings)
        return cls(by_frequency(unsorted.tokens, unsorted.count(blocks)), merges=model["merges"], **settings)
