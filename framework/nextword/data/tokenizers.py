"""The contract of a tokenizer, and the one that the tasks build on: words.

Ids are sorted by falling frequency in the training text, as the adaptive softmax needs.
"""

import hashlib
import json
import re
import string
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any, ClassVar, Self

import numpy as np

from nextword import registry
from nextword.errors import UserError

EOS, UNK = "\n", "<unk>"
UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")  # Thai, kana, Chinese
LONGEST_WORD = 10_000  # characters
Blocks = Callable[[], Iterable[str]]  # reads the training text afresh


class Tokenizer:
    """A vocabulary, and a way to cut text into it. Make one as `Word.learn(lambda: lines, None, None)`."""

    kind: ClassVar[str]
    """What `--data.tokenizer` and checkpoints call it: a plugin's name in lower case."""

    eos_token: str = EOS
    """What `split` gives for a line's end. No word that a user types can be taken for the default."""

    bos_token: str | None = None
    """What a text is read from. It is never a target. By default `eos_token`."""

    reads_bytes: ClassVar[bool] = False
    """Whether it also takes bytes that are not text."""

    fixed_vocabulary: ClassVar[bool] = False
    """Whether `learn` has no use for a size and a least count."""

    sorted_by_frequency: ClassVar[bool] = True
    """Whether its ids are, in the training text."""

    conditions_first_word: ClassVar[bool] = False
    """Whether `score` takes it as given that a line begins with a word, as it does for each later word."""

    source: ClassVar[str | None] = None
    """Where `learn` finds a vocabulary that is ready-made. `tokenizer_class` sets it."""

    def __init_subclass__(cls) -> None:
        if cls.__name__ in registry.installed() or not hasattr(cls, "kind"):
            cls.kind = cls.__name__.lower()

    def __init__(self, tokens: Sequence[str], lowercase: bool = False) -> None:
        self.tokens, self.lowercase = list(tokens), lowercase
        self.index = {token: number for number, token in enumerate(self.tokens)}
        self.eos, self.unk = self.index[self.eos_token], self.index.get(UNK)
        self.bos = self.index[self.bos_token or self.eos_token]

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

    def encode_raw(self, text: str) -> np.ndarray:
        """The ids of running text, where a pretrained model keeps its line ends as it knows them."""
        return self.in_stream().encode(text)

    def in_stream(self) -> Self:
        """The tokenizer for text whose context runs on across lines, with the same ids."""
        return self

    def encode_pieces(self, pieces: Sequence[str]) -> list[list[int]]:
        """The ids of one line, shared out among its pieces, such as its words with the spaces before them."""
        return [self.encode(piece).tolist() for piece in pieces]

    def distinct(self, text: str) -> tuple[Sequence[str], np.ndarray | None]:
        """A fast path's form of `split`: the different tokens, and which stands at each place. Or `split` and None."""
        return self.split(text), None

    def decode(self, ids: Iterable[int]) -> str:
        return "".join(self._surface(self.tokens[number]) for number in ids)

    def offsets(self, text: str) -> list[tuple[int, int]]:
        """For each id of `encode(text)`, the start and end of its characters. Tokens may share a character."""
        spelt = self.spell(self.fold(text))
        owners = [index for index, character in enumerate(text) for _ in self.spell(self.fold(character))]
        spans, end = [], 0
        for piece in map(self._surface, self.split(self.fold(text))):
            start = spelt.index(piece, end)
            end = start + len(piece)
            spans.append((owners[start], owners[end - 1] + 1))
        return spans

    @staticmethod
    def spell(text: str) -> str:
        """The text in the alphabet that the tokens are written in."""
        return text

    def _surface(self, token: str) -> str:
        return "\n" if token == self.eos_token else "" if token == self.bos_token else token

    def labels(self) -> list[str]:
        """Each token as one printable word, with ▁ for a space."""

        def label(token: str) -> str:
            text = self.readable(token).replace(" ", "▁")
            return (
                "<eos>" if token == self.eos_token else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
            )

        return list(map(label, self.tokens))

    def readable(self, token: str) -> str:
        """The text that one token stands for."""
        return token

    def fold(self, text: str) -> str:
        return text.lower() if self.lowercase else text

    def ends_word(self, token: str) -> bool:
        """Whether this token shows that the word before it is over."""
        return self._surface(token)[:1].isspace()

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
        return cls.keeping(cls(cls.markers(), **settings).count(blocks), size, min_count, **settings)

    @classmethod
    def keeping(cls, counts: Counter[str], size: int | None, min_count: int | None, **settings: Any) -> Self:
        min_count = min_count or (1 if UNK in counts else 2)  # the model can learn <unk> only by seeing it
        special = [*cls.markers(), UNK]
        frequent = [t for t in by_frequency(counts, counts) if counts[t] >= min_count and t not in special]
        kept = frequent[: size - len(special) if size else None]
        counts[UNK] = counts.total() - counts[cls.eos_token] - sum(counts[token] for token in kept)
        return cls(by_frequency([*special, *kept], counts), **settings)

    @classmethod
    def markers(cls) -> list[str]:
        """The tokens that every vocabulary of this kind has."""
        return list(dict.fromkeys([cls.eos_token, cls.bos_token or cls.eos_token]))

    @staticmethod
    def objection(text: str, first: bool = True) -> str | None:
        """Why this tokenizer does not suit a block of text, which may be its `first`."""
        return None


class Word(Tokenizer):
    """Words are what white space separates."""

    long_text = 100_000  # characters
    _marks = re.escape(string.punctuation + "“”‘’„«»—–…¿¡")
    _word_or_mark = re.compile(rf"<unk>|\n|[^\s{_marks}]+(?:['’.-][^\s{_marks}]+)*|\S")

    def __init__(self, tokens: Sequence[str], lowercase: bool = False, split_punctuation: bool = False) -> None:
        super().__init__(tokens, lowercase)
        self.split_punctuation = split_punctuation

    def split(self, text: str) -> Sequence[str]:
        if self.split_punctuation:
            return [self.eos_token if word == "\n" else word for word in self._word_or_mark.findall(text)]
        words: list[str] = []
        for line in text.split("\n"):
            words += line.split()
            words.append(self.eos_token)
        return words[:-1]

    def distinct(self, text: str) -> tuple[Sequence[str], np.ndarray | None]:
        """In a long text, Arrow finds the different words, so that Python looks each up only once."""
        if len(text) < self.long_text or self.split_punctuation or "\0" in text or type(self).split is not Word.split:
            return super().distinct(text)
        import pyarrow
        from pyarrow import compute

        marked = pyarrow.array([text.replace("\n", " \0 ").strip()], pyarrow.large_string())
        found = compute.utf8_split_whitespace(marked).flatten().dictionary_encode()
        words = [self.eos_token if word == "\0" else word for word in found.dictionary.to_numpy(zero_copy_only=False)]
        return (words, found.indices.to_numpy()) if words != [""] else super().distinct("")

    def decode(self, ids: Iterable[int]) -> str:
        return re.sub(" ?\n ?", "\n", " ".join(filter(None, (self._surface(self.tokens[n]) for n in ids))))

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


def tokenizer_class(kind: str) -> type[Tokenizer]:
    """Return the tokenizer that `--data.tokenizer` names: a plugin, hf:NAME or a tokenizer.json."""
    name = registry.spelling(kind)
    if name in registry.installed() and issubclass(plugin := registry.load(name), Tokenizer):
        return plugin
    if re.search(r"[:/\\.]", kind):  # the place of a ready-made vocabulary
        plugin = registry.default("ready_made_tokenizer")
        return type(plugin.__name__, (plugin,), {"source": kind, "__module__": plugin.__module__})
    known = ", ".join(plugin.kind for plugin in registry.subclasses(Tokenizer))
    raise UserError(f"No tokenizer named {kind} is installed. There are {known}; or give hf:NAME or a tokenizer.json.")


def restore(vocabulary: Sequence[str], settings: dict[str, Any]) -> Tokenizer:
    options = dict(settings)
    return tokenizer_class(options.pop("kind"))(vocabulary, **options)


def lone_space(tokenizer: Tokenizer) -> int | None:
    """The id of the space where it is always a token of its own, as among characters. Among words or subwords, None."""
    ids = tokenizer.encode(" ").tolist()
    joined = (tokenizer.ends_word(token) and tokenizer.decode([n]).strip() for n, token in enumerate(tokenizer.tokens))
    return ids[0] if len(ids) == 1 and ids[0] != tokenizer.unk and not any(joined) else None


def is_unspaced(text: str) -> bool:
    """Whether much of a text is in a script that puts no spaces between its words."""
    return len(UNSPACED.findall(text)) > len(text) / 4


def lacks_spaces(text: str) -> bool:
    """Whether the start of a text is mostly clauses in such a script, and not words that someone has set apart."""
    words = text[:100_000].split()
    return sum(len(word) for word in words if len(word) > 7 and UNSPACED.search(word)) > sum(map(len, words)) / 2


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def by_frequency(tokens: Iterable[str], counts: Counter[str]) -> list[str]:
    """The order of a vocabulary's ids."""
    return sorted(tokens, key=lambda token: (-counts[token], token))
