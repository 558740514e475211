"""`Tokenizer`, the base class of tokenizer plugins, and `Word`, the default tokenizer.

Ids are sorted by falling frequency in the training text, as the adaptive softmax needs.
"""

import hashlib
import json
import re
import string
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain, repeat
from typing import Any, ClassVar, Self

import numpy as np

from nextword import registry
from nextword.data.text import BLOCK
from nextword.data.threads import batched, in_parallel
from nextword.errors import UserError, require
from nextword.types import Config

EOS = "\n"
EOD = "\n<eod>"  # ends a document. Only `EOS` stands for a line feed, so no text can spell this.
UNK = "<unk>"
UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")  # Thai, kana, Chinese
LONGEST_WORD = 10_000  # characters
Blocks = Callable[[], Iterable[str]]  # each call reads the training text from its start


class Tokenizer:
    """A vocabulary, and a way to cut text into its tokens.

    A subclass needs only `split`. Create a tokenizer with `learn`, as in `Word.learn(lambda: lines, None, None)`.
    """

    kind: ClassVar[str]
    """The tokenizer's name in `--data.tokenizer` and in checkpoints: the plugin's name in lower case."""

    eos_token: str = EOS
    """The token that `split` gives for a line's end. The default cannot be confused with any word in a text."""

    bos_token: str | None = None
    """The first input of every text. It is never a target. By default `eos_token`."""

    end_ids: Sequence[int] = ()
    """The ids that end a whole text, and not only a line. Generation stops at them."""

    reads_bytes: ClassVar[bool] = False
    """Whether it also accepts bytes that are not valid text."""

    fixed_vocabulary: ClassVar[bool] = False
    """Whether `learn` ignores `size` and `min_count`."""

    sorted_by_frequency: ClassVar[bool] = True
    """Whether its ids are sorted by falling frequency in the training text."""

    conditions_first_word: bool = False
    """Whether `score` conditions a line's first word on a word beginning there, as it does for each later word."""

    source: ClassVar[str | None] = None
    """Where `learn` finds a ready-made vocabulary. `tokenizer_class` sets it."""

    def __init_subclass__(cls) -> None:
        if cls.__name__ in registry.installed() or not hasattr(cls, "kind"):
            cls.kind = cls.__name__.lower()

    def __init__(self, tokens: Sequence[str], lowercase: bool = False) -> None:
        self.tokens = list(tokens)
        self.lowercase = lowercase
        self.index = {token: number for number, token in enumerate(self.tokens)}
        self.eos = self.index[self.eos_token]
        self.unk = self.index.get(UNK)
        self.bos = self.index[self.bos_token or self.eos_token]
        self.start_ids = [self.bos]  # the ids that are read before a text, and are not scored
        if EOD in self.index:
            self.end_ids = [self.index[EOD]]

    @property
    def eod(self) -> int | None:
        """The id that follows each document of a corpus, if the vocabulary has one."""
        return self.index.get(EOD)

    def __len__(self) -> int:
        return len(self.tokens)

    def split(self, text: str) -> Sequence[str]:
        """Cut text into tokens, whether or not they are in the vocabulary."""
        raise NotImplementedError

    def encode(self, text: str) -> np.ndarray:
        """Return the text's ids. Only a line end gives <eos>."""
        pieces, order = self.distinct(self.fold(text))
        ids = np.fromiter(map(self.index.get, pieces, repeat(self.unk)), np.int32, len(pieces))
        return ids if order is None else ids[order]

    def encode_many(self, texts: list[str]) -> list[np.ndarray]:
        """Return the ids of each block or document of a corpus. Override this as a fast path."""
        return list(map(self.encode, texts))

    def with_end_of_document(self) -> "Tokenizer":
        """Return a tokenizer with the same ids, that also has an `eod`."""
        return restore([*self.tokens, EOD], self.settings())

    def encode_raw(self, text: str) -> np.ndarray:
        """Return the ids of running text. A pretrained tokenizer keeps line ends as it was trained on them."""
        return self.in_stream().encode(text)

    def in_stream(self) -> Self:
        """Return the variant, with the same ids, for text whose context continues across lines."""
        return self

    def continuing(self, line: str = "") -> Self:
        """Return the variant for a stream's later lines, which differs if a text's first word gets a mark.

        Refuse a `line` that has been encoded by itself, and would have other tokens within the stream.
        """
        return self

    def replying_to(self, prompt: str) -> Self:
        """Return the variant for a chat model's reply: its `start_ids` hold the prompt, and its `eos` ends the turn."""
        raise UserError("This model has no chat template, so leave out --chat.")

    def encode_pieces(self, pieces: Sequence[str]) -> list[list[int]]:
        """Encode one line that is given in pieces, such as words with their leading spaces. Return each piece's ids."""
        return [self.encode(piece).tolist() for piece in pieces]

    def unknown_pieces(self, text: str) -> list[str]:
        """Return the text of each <unk> in `encode(text)`."""
        return [piece for piece in self.split(self.fold(text)) if self.index.get(piece, self.unk) == self.unk]

    def distinct(self, text: str) -> tuple[Sequence[str], np.ndarray | None]:
        """Return the distinct tokens, and for each position the index of its token. Override this as a fast path.

        The default returns all the tokens of `split`, and None for the indices.
        """
        return self.split(text), None

    def decode(self, ids: Iterable[int]) -> str:
        return "".join(self._surface(self.tokens[number]) for number in ids)

    def offsets(self, text: str) -> list[tuple[int, int]]:
        """Return the start and end in `text` of each token of `encode(text)`. Tokens may share a character."""
        spelled = self.spell(self.fold(text))
        # For each character of `spelled`, the index of the character of `text` that it came from.
        origins = [index for index, character in enumerate(text) for _ in self.spell(self.fold(character))]
        spans = []
        end = 0
        for piece in map(self._surface, self.split(self.fold(text))):
            start = spelled.index(piece, end)
            end = start + len(piece)
            spans.append((origins[start], origins[end - 1] + 1))
        return spans

    @staticmethod
    def spell(text: str) -> str:
        """Convert text to the alphabet that the tokens are written in."""
        return text

    def _surface(self, token: str) -> str:
        """Return a token as it appears in spelled text."""
        if token in (self.eos_token, EOD):
            return "\n"
        return "" if token == self.bos_token else token

    def labels(self) -> list[str]:
        """Return each token as one printable word, with ▁ for a space."""
        labels = []
        for token in self.tokens:
            text = {self.eos_token: "<eos>", EOD: "<eod>"}.get(token) or self.readable(token).replace(" ", "▁")
            labels.append("".join(char if char.isprintable() else ascii(char)[1:-1] for char in text))
        return labels

    def readable(self, token: str) -> str:
        """Return the text that one token stands for."""
        return token

    def fold(self, text: str) -> str:
        """Lower-case the text, if this tokenizer does."""
        return text.lower() if self.lowercase else text

    def ends_word(self, token: str) -> bool:
        """Return whether this token shows that the word before it is over."""
        return self._surface(token)[:1].isspace()

    def settings(self) -> Config:
        """Return what `restore` needs besides the vocabulary. A subclass adds its own arguments to this."""
        return {"kind": self.kind, "lowercase": self.lowercase}

    @cached_property
    def fingerprint(self) -> str:
        """A hash that is equal for tokenizers that give the same tokens, even under other ids."""
        return short_hash([sorted(self.tokens), self.settings()])

    @cached_property
    def key(self) -> str:
        """A hash that is equal for tokenizers that give the same ids."""
        return short_hash([self.tokens, self.settings()])

    def count(self, blocks: Blocks) -> Counter[str]:
        """Count the tokens of a text, whether or not they are in the vocabulary."""

        def cut(batch: list[str]) -> list[tuple[Sequence[str], np.ndarray | None]]:
            return [self.distinct(self.fold(block)) for block in batch]

        counts: Counter[str] = Counter()
        for pieces, order in chain.from_iterable(in_parallel(cut, batched(blocks(), BLOCK // 2), self.is_thread_safe)):
            if order is None:
                counts.update(pieces)
            else:
                counts.update(dict(zip(pieces, np.bincount(order).tolist(), strict=True)))
        return counts

    @property
    def is_thread_safe(self) -> bool:
        """Whether several threads may cut a corpus at once. A third party's tokenizer must say so itself."""
        return not registry.is_third_party(type(self))

    @classmethod
    def learn(cls, blocks: Blocks, size: int | None, min_count: int | None, **settings: Any) -> Self:
        """Keep the `size` most frequent tokens among those seen `min_count` times.

        `blocks()` gives the text, and `settings` go to the constructor. Without a `size` there is no limit. Without a
        `min_count` it is 2, or 1 for a text that already contains <unk>.
        """
        counts = cls(cls.markers(), **settings).count(blocks)
        return cls.keeping(counts, size, min_count, **settings)

    @classmethod
    def keeping(cls, counts: Counter[str], size: int | None, min_count: int | None, **settings: Any) -> Self:
        """Build the vocabulary from token counts, as `learn` describes."""
        min_count = min_count or (1 if UNK in counts else 2)  # the model can learn <unk> only by seeing it
        special = [*cls.markers(), UNK]
        frequent = [token for token in counts if counts[token] >= min_count and token not in special]
        kept = by_frequency(frequent, counts)
        if size:
            kept = kept[: size - len(special)]
        counts[UNK] = counts.total() - counts[cls.eos_token] - sum(counts[token] for token in kept)
        return cls(by_frequency([*special, *kept], counts), **settings)

    @classmethod
    def markers(cls) -> list[str]:
        """Return the tokens that every vocabulary of this kind has."""
        return list(dict.fromkeys([cls.eos_token, cls.bos_token or cls.eos_token]))

    @staticmethod
    def objection(text: str, first: bool = True) -> str | None:
        """Return why this tokenizer does not suit a block of text, or None. `first` is true for the first block."""
        return None


class Word(Tokenizer):
    """Words are what white space separates."""

    long_text = 100_000  # characters; Arrow cuts a text from this length on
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
        """Have Arrow find the distinct words of a long text, so that Python counts each one only once."""
        words = self._split_by_arrow(text)
        if words is None:
            return super().distinct(text)
        encoded = words.dictionary_encode()
        distinct = [
            self.eos_token if word == "\0" else word for word in encoded.dictionary.to_numpy(zero_copy_only=False)
        ]
        return distinct, encoded.indices.to_numpy()

    def encode(self, text: str) -> np.ndarray:
        words = self._split_by_arrow(self.fold(text))
        if words is None:
            return super().encode(text)
        from pyarrow import compute

        return compute.index_in(words, self._arrow_tokens).fill_null(self.unk).to_numpy(False, writable=True)

    def _split_by_arrow(self, text: str) -> Any:
        """Return the words of a long text as an Arrow array, or None if `split` must cut it."""
        is_plain = not self.split_punctuation and type(self).split is Word.split
        if len(text) < self.long_text or not is_plain or "\0" in text or not text.strip():
            return None
        import pyarrow
        from pyarrow import compute

        # NUL stands in for a line end, which Arrow would drop as white space.
        marked = pyarrow.array([text.replace("\n", " \0 ").strip()], pyarrow.large_string())
        return compute.utf8_split_whitespace(marked).flatten()

    @cached_property
    def _arrow_tokens(self) -> Any:
        import pyarrow

        return pyarrow.array(
            ["\0" if token == self.eos_token else token for token in self.tokens], pyarrow.large_string()
        )

    def decode(self, ids: Iterable[int]) -> str:
        words = (self._surface(self.tokens[number]) for number in ids)
        return re.sub(" ?\n ?", "\n", " ".join(filter(None, words)))

    def ends_word(self, token: str) -> bool:
        return True

    def settings(self) -> Config:
        return super().settings() | {"split_punctuation": self.split_punctuation}

    @staticmethod
    def objection(text: str, first: bool = True) -> str | None:
        if first and lacks_spaces(text):
            return (
                "this text has no spaces between its words, so each clause would become one word. "
                "Train with --data.tokenizer char or --data.tokenizer bpe."
            )
        # A word over the limit fills one of these windows. Checking them first is faster than measuring every word.
        width = LONGEST_WORD // 2
        windows = (text[start : start + width] for start in range(0, len(text), width))
        if any(window.split(None, 1) == [window] for window in windows) and max(map(len, text.split())) > LONGEST_WORD:
            return f"a word has over {LONGEST_WORD:,} characters. Remove it, or use --data.tokenizer char or bpe."
        return None


def require_complete_settings(tokenizer: Tokenizer, names: Iterable[str]) -> None:
    """Refuse a tokenizer that would come back from the cache or a checkpoint without these settings."""
    missing = {"kind", "lowercase", *names} - tokenizer.settings().keys()
    require(
        not missing,
        f"{type(tokenizer).__name__}.settings() leaves out {', '.join(sorted(missing))}, which would be lost. "
        "Return super().settings() together with the constructor's own arguments.",
    )


def tokenizer_class(kind: str) -> type[Tokenizer]:
    """Return the tokenizer that `--data.tokenizer` names: a plugin, hf:NAME or a tokenizer.json."""
    name = registry.spelling(kind)
    if name in registry.installed():
        plugin = registry.load(name)
        if issubclass(plugin, Tokenizer):
            return plugin
    if re.search(r"[:/\\.]", kind):  # a path or hf:NAME, where a ready-made vocabulary is
        plugin = registry.default("ready_made_tokenizer")
        return type(plugin.__name__, (plugin,), {"source": kind, "__module__": plugin.__module__})
    known = ", ".join(plugin.kind for plugin in registry.subclasses(Tokenizer))
    raise UserError(f"No tokenizer named {kind} is installed. There are {known}; or give hf:NAME or a tokenizer.json.")


def restore(vocabulary: Sequence[str], settings: Config) -> Tokenizer:
    """Rebuild a tokenizer from its `tokens` and `settings()`, as a checkpoint stores them."""
    options = dict(settings)
    return tokenizer_class(options.pop("kind"))(vocabulary, **options)


def lone_space(tokenizer: Tokenizer) -> int | None:
    """Return the space's id if it is always a token of its own, as among characters. For words or subwords, None."""
    ids = tokenizer.encode(" ").tolist()
    if len(ids) != 1 or ids[0] == tokenizer.unk:
        return None
    for number, token in enumerate(tokenizer.tokens):
        if tokenizer.ends_word(token) and tokenizer.decode([number]).strip():  # a space joined to other characters
            return None
    return ids[0]


def is_unspaced(text: str) -> bool:
    """Return whether much of a text is in a script that puts no spaces between its words."""
    return len(UNSPACED.findall(text)) > len(text) / 4


def lacks_spaces(text: str) -> bool:
    """Return whether a text starts mostly with long runs in an unspaced script, which nobody has cut into words."""
    words = text[:100_000].split()
    clauses = [word for word in words if len(word) > 7 and UNSPACED.search(word)]
    return sum(map(len, clauses)) > sum(map(len, words)) / 2


def short_hash(value: object) -> str:
    """Return 16 hexadecimal digits that identify a value which JSON can hold."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def by_frequency(tokens: Iterable[str], counts: Counter[str]) -> list[str]:
    """Sort tokens as a vocabulary's ids are: by falling count, then alphabetically."""
    return sorted(tokens, key=lambda token: (-counts[token], token))
