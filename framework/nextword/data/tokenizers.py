"""Word, character, byte and BPE tokenizers, each with its vocabulary.

In all of them the line end is the `<eos>` token, so no word that a user types can be taken for it.
Ids are sorted by falling frequency in the training text, as the adaptive softmax needs.
"""

import hashlib
import json
import re
import string
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import chain, repeat
from typing import Any, ClassVar, Self

import numpy as np

from nextword.errors import require

EOS, UNK = "\n", "<unk>"
UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")  # Thai, kana, Chinese
LONGEST_WORD = 10_000  # characters
Blocks = Callable[[], Iterable[str]]  # reads the training text afresh


class Tokenizer:
    """A vocabulary, and a way to cut text into it. Make one as `Word.learn(lambda: lines, None, None)`."""

    kind: ClassVar[str]

    def __init__(self, tokens: Sequence[str], lowercase: bool = False) -> None:
        self.tokens, self.lowercase = list(tokens), lowercase
        self.index = {token: number for number, token in enumerate(self.tokens)}
        self.eos, self.unk = self.index[EOS], self.index.get(UNK)

    def __len__(self) -> int:
        return len(self.tokens)

    def split(self, text: str) -> Sequence[str]:
        """Cut text into tokens, known or not."""
        raise NotImplementedError

    def encode(self, text: str) -> np.ndarray:
        """The text's ids. Only a line end gives <eos>."""
        pieces, order = self.distinct(self.fold(text))
        ids = np.fromiter(map(self.index.get, pieces, repeat(self.unk)), np.int32, len(pieces))
        return ids if order is None else ids[order]

    def distinct(self, text: str) -> tuple[Sequence[str], np.ndarray | None]:
        """A fast path's form of `split`: the different tokens, and which stands at each place. Or `split` and None."""
        return self.split(text), None

    def decode(self, ids: Iterable[int]) -> str:
        return "".join(self.tokens[number] for number in ids)

    def labels(self) -> list[str]:
        """Each token as one printable word, with ▁ for a space."""

        def label(token: str) -> str:
            text = self._readable(token).replace(" ", "▁")
            return "<eos>" if token == EOS else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)

        return list(map(label, self.tokens))

    def _readable(self, token: str) -> str:
        return token

    def fold(self, text: str) -> str:
        return text.lower() if self.lowercase else text

    def ends_word(self, token: str) -> bool:
        """Whether this token shows that the word before it is over."""
        return token[0].isspace()

    def settings(self) -> dict[str, Any]:
        """With the vocabulary, all that `restore` needs."""
        return {"kind": self.kind, "lowercase": self.lowercase}

    @cached_property
    def fingerprint(self) -> str:
        """Equal for tokenizers that give the same tokens, even under other ids."""
        return _hash([sorted(self.tokens), self.settings()])

    @cached_property
    def key(self) -> str:
        """Equal for tokenizers that give the same ids."""
        return _hash([self.tokens, self.settings()])

    def count(self, blocks: Blocks) -> Counter[str]:
        counts: Counter[str] = Counter()
        for block in blocks():
            pieces, order = self.distinct(self.fold(block))
            counts.update(pieces if order is None else dict(zip(pieces, np.bincount(order).tolist(), strict=True)))
        return counts

    @classmethod
    def learn(cls, blocks: Blocks, size: int | None, min_count: int | None, **settings: Any) -> Self:
        """Keep the `size` most frequent tokens among those seen `min_count` times. `blocks()` gives the text."""
        return cls.keeping(cls([EOS], **settings).count(blocks), size, min_count, **settings)

    @classmethod
    def keeping(cls, counts: Counter[str], size: int | None, min_count: int | None, **settings: Any) -> Self:
        min_count = min_count or (1 if UNK in counts else 2)  # the model can learn <unk> only by seeing it
        frequent = [t for t in _by_frequency(counts, counts) if counts[t] >= min_count and t not in (EOS, UNK)]
        kept = frequent[: size - 2 if size else None]
        counts[UNK] = counts.total() - counts[EOS] - sum(counts[token] for token in kept)
        return cls(_by_frequency([EOS, UNK, *kept], counts), **settings)

    @staticmethod
    def objection(text: str, first: bool = True) -> str | None:
        """Why this tokenizer does not suit a block of text, which may be its `first`."""
        return None


class Word(Tokenizer):
    """Words are what white space separates."""

    kind = "word"
    long_text = 100_000  # characters
    _marks = re.escape(string.punctuation + "“”‘’„«»—–…¿¡")
    _word_or_mark = re.compile(rf"<unk>|\n|[^\s{_marks}]+(?:['’.-][^\s{_marks}]+)*|\S")

    def __init__(self, tokens: Sequence[str], lowercase: bool = False, split_punctuation: bool = False) -> None:
        super().__init__(tokens, lowercase)
        self.split_punctuation = split_punctuation

    def split(self, text: str) -> Sequence[str]:
        if self.split_punctuation:
            return self._word_or_mark.findall(text)
        words: list[str] = []
        for line in text.split("\n"):
            words += line.split()
            words.append(EOS)
        return words[:-1]

    def distinct(self, text: str) -> tuple[Sequence[str], np.ndarray | None]:
        """In a long text, Arrow finds the different words, so that Python looks each up only once."""
        if len(text) < self.long_text or self.split_punctuation or "\0" in text:
            return super().distinct(text)
        import pyarrow
        from pyarrow import compute

        marked = pyarrow.array([text.replace("\n", " \0 ").strip()], pyarrow.large_string())
        found = compute.utf8_split_whitespace(marked).flatten().dictionary_encode()
        words = [EOS if word == "\0" else word for word in found.dictionary.to_numpy(zero_copy_only=False)]
        return (words, found.indices.to_numpy()) if words != [""] else super().distinct("")

    def decode(self, ids: Iterable[int]) -> str:
        return re.sub(" ?\n ?", "\n", " ".join(self.tokens[number] for number in ids))

    def ends_word(self, token: str) -> bool:
        return True

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"split_punctuation": self.split_punctuation}

    @staticmethod
    def objection(text: str, first: bool = True) -> str | None:
        if first and lacks_spaces(text):
            return (
                "this text has no spaces between its words, so each clause would become one word. "
                "Train with --data.tokenizer char or --data.tokenizer bpe."
            )
        # A word over the limit fills one of these windows, and to look at them is faster than to measure every word.
        windows = (text[start : start + LONGEST_WORD // 2] for start in range(0, len(text), LONGEST_WORD // 2))
        if any(window.split(None, 1) == [window] for window in windows) and max(map(len, text.split())) > LONGEST_WORD:
            return f"a word has over {LONGEST_WORD:,} characters. Remove it, or use --data.tokenizer char or bpe."
        return None


class Char(Tokenizer):
    """One token for each Unicode character."""

    kind = "char"

    def split(self, text: str) -> Sequence[str]:
        return text


class Byte(Tokenizer):
    """One token for each of the 256 bytes of UTF-8. A token is held as the Latin-1 reading of its bytes."""

    kind = "byte"

    def __init__(self, tokens: Sequence[str], lowercase: bool = False) -> None:
        super().__init__(tokens, lowercase)
        self.unk = None  # bytes can spell anything

    def split(self, text: str) -> Sequence[str]:
        return _spell(text)

    def decode(self, ids: Iterable[int]) -> str:
        return super().decode(ids).encode("latin-1").decode(errors="replace")

    def ends_word(self, token: str) -> bool:
        return token[0] in string.whitespace

    def _readable(self, token: str) -> str:
        return token.encode("latin-1").decode(errors="backslashreplace")

    @classmethod
    def learn(cls, blocks: Blocks, size: int | None, min_count: int | None, **settings: Any) -> Self:
        return cls(_by_frequency(map(chr, range(256)), cls([EOS], **settings).count(blocks)), **settings)


class BPE(Byte):
    """Byte-pair encoding (Sennrich et al., 2016) over bytes. A space belongs to the word that follows it."""

    kind = "bpe"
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
        return lru_cache(1 << 18)(lambda chunk: [piece.value for piece in model.tokenize(_spell(chunk))])

    def split(self, text: str) -> Sequence[str]:
        return list(chain.from_iterable(map(self._pieces, self._chunks.findall(text))))

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"merges": self.merges}

    @classmethod
    def learn(cls, blocks: Blocks, size: int | None, min_count: int | None, **settings: Any) -> Self:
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
            (list(map(_spell, cls._chunks.findall(fold(block)))) for block in blocks()), trainer
        )
        model = json.loads(learner.to_str())["model"]
        unsorted = cls(list(model["vocab"]), merges=model["merges"], **settings)
        return cls(_by_frequency(unsorted.tokens, unsorted.count(blocks)), merges=model["merges"], **settings)


TOKENIZERS: dict[str, type[Tokenizer]] = {cls.kind: cls for cls in (Word, Char, Byte, BPE)}


def restore(vocabulary: Sequence[str], settings: dict[str, Any]) -> Tokenizer:
    options = dict(settings)
    return TOKENIZERS[options.pop("kind")](vocabulary, **options)


def is_unspaced(text: str) -> bool:
    """Whether much of a text is in a script that puts no spaces between its words."""
    return len(UNSPACED.findall(text)) > len(text) / 4


def lacks_spaces(text: str) -> bool:
    """Whether the start of a text is mostly clauses in such a script, and not words that someone has set apart."""
    words = text[:100_000].split()
    return sum(len(word) for word in words if len(word) > 7 and UNSPACED.search(word)) > sum(map(len, words)) / 2


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _spell(text: str) -> str:
    return text.encode(errors="surrogateescape").decode("latin-1")


def _by_frequency(tokens: Iterable[str], counts: Counter[str]) -> list[str]:
    return sorted(tokens, key=lambda token: (-counts[token], token))
