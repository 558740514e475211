"""A ready-made vocabulary of the `tokenizers` library, such as a pretrained model's. Its ids are kept."""

import hashlib
import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate, chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nextword import Tokenizer, UserError
from nextword.data.tokenizers import EOS
from nextword.diagnostics import warn
from nextword.errors import require
from nextword.types import Config

if TYPE_CHECKING:
    import tokenizers

# A long text is encoded in chunks, which end after a line or else before a word, if they can.
CHUNK = re.compile(r"(?s).{1,50000}(?:\Z|(?<=\S\n)(?=\S))|.{1,50000}(?<=\S)(?= \S)|.{1,50000}")
CHUNKS_AT_ONCE = 8


class HFTokenizer(Tokenizer):
    """A vocabulary in Hugging Face's format, as --data.tokenizer hf:NAME or a tokenizer.json."""

    fixed_vocabulary = conditions_first_word = True
    sorted_by_frequency = False

    def __init__(
        self,
        tokens: Sequence[str],
        lowercase: bool = False,
        definition: str = "",
        eos_token: str = EOS,
        bos_token: str | None = None,
    ) -> None:
        """`definition` is the text of a tokenizer.json. `tokens` may have more entries than its vocabulary."""
        self.definition = definition
        self.eos_token = eos_token
        self.bos_token = bos_token
        super().__init__(tokens, lowercase)
        model = json.loads(definition)["model"]
        self.unk = model["unk_id"] if "unk_id" in model else self.index.get(model.get("unk_token"))
        if self.unk in (self.eos, self.bos):  # as in some byte-level vocabularies, which never need it
            self.unk = None
        self.raw = False  # whether the library encodes line feeds. Otherwise each becomes `eos`.
        self.seen_characters: set[str] = set()  # those that have been checked for being dropped

    @classmethod
    def of(cls, library: "tokenizers.Tokenizer", size: int = 0, lowercase: bool = False, **markers: Any) -> Self:
        """Wrap a tokenizer of the library, padded to at least `size` ids. By default its line feed ends a line."""
        library.no_truncation()
        library.no_padding()
        vocabulary_size = max(library.get_vocab().values()) + 1
        tokens = [library.id_to_token(n) or f"<unused {n}>" for n in range(max(size, vocabulary_size))]
        if not markers.get("eos_token"):
            line_feed = _line_feed_id(library)
            if line_feed is None:
                line_feed = len(tokens)
                tokens.append(EOS)
            markers["eos_token"] = tokens[line_feed]
        return cls(tokens, lowercase, library.to_str(), **markers)

    @classmethod
    def learn(
        cls, blocks: Callable[[], Iterable[str]], size: int | None, min_count: int | None, **settings: Any
    ) -> Self:
        library = _load_library(cls.source) if cls.source else _learn_tiny(blocks())
        return HFTokenizer.of(library, **settings)  # type: ignore[return-value]

    def __reduce__(self) -> tuple[object, ...]:
        arguments = self.tokens, self.lowercase, self.definition, self.eos_token, self.bos_token
        return type(self), arguments, {"raw": self.raw}

    def settings(self) -> Config:
        return super().settings() | {
            "definition": self.definition,
            "eos_token": self.eos_token,
            "bos_token": self.bos_token,
        }

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the vocabulary, which a pretrained model shares with any that was trained here on its tokens."""
        return hashlib.sha256(f"{len(self)} {self.lowercase} {self.definition}".encode()).hexdigest()[:16]

    @cached_property
    def key(self) -> str:
        return f"{self.fingerprint} {self.eos} {self.bos} {self.raw}"

    @cached_property
    def library(self) -> "tokenizers.Tokenizer":
        import tokenizers

        library = tokenizers.Tokenizer.from_str(self.definition)
        library.encode_special_tokens = True  # <|endoftext|> in a user's text is text
        return library

    def in_stream(self) -> Self:
        return self if self.raw else self._streaming

    @cached_property
    def _streaming(self) -> Self:
        """A copy for running text, whose `eos` is the vocabulary's line feed, if it has one."""
        line_feed = _line_feed_id(self.library)
        if line_feed is None:
            return self
        bos = self.bos_token or self.eos_token
        streaming = type(self)(self.tokens, self.lowercase, self.definition, self.tokens[line_feed], bos)
        streaming.raw = True
        streaming.seen_characters = self.seen_characters
        streaming.library = self.library
        return streaming

    # From text to ids

    def _encodings(self, texts: Sequence[str]) -> list["tokenizers.Encoding"]:
        """Encode texts with the library, and warn of each character that it drops."""
        for character in set().union(*texts) - self.seen_characters:
            self.seen_characters.add(character)
            if not character.isspace() and not self.library.encode(character, add_special_tokens=False).ids:
                warn(f"The tokenizer drops the character {character!r}, so it costs nothing.")
        return self.library.encode_batch(list(texts), add_special_tokens=False)

    def _ids(self, text: str) -> list[int]:
        chunks = CHUNK.findall(text)
        ids = []
        for start in range(0, len(chunks), CHUNKS_AT_ONCE):
            for encoding in self._encodings(chunks[start : start + CHUNKS_AT_ONCE]):
                ids += encoding.ids
        return ids

    def _lines(self, text: str) -> list[str]:
        """Fold a text and split it where `eos` belongs."""
        text = self.fold(text)
        return [text] if self.raw else text.split("\n")

    def encode(self, text: str) -> np.ndarray:
        lines = ([*self._ids(line), self.eos] for line in self._lines(text))
        return np.fromiter(chain.from_iterable(lines), np.int32)[:-1]

    def split(self, text: str) -> Sequence[str]:
        return [self.tokens[number] for number in self.encode(text)]

    def unknown_pieces(self, text: str) -> list[str]:
        pieces: list[str] = []
        if self.unk is None:
            return pieces
        for line in self._lines(text):
            for chunk in CHUNK.findall(line):
                (encoding,) = self._encodings([chunk])
                tokens = zip(encoding.ids, encoding.offsets, strict=True)
                pieces += [chunk[start:end] for number, (start, end) in tokens if number == self.unk]
        return pieces

    def encode_pieces(self, pieces: Sequence[str]) -> list[list[int]]:
        """Encode the pieces as one text, since tokens depend on their neighbours. Each goes to the piece it ends in."""
        folded = list(map(self.fold, pieces))
        (whole,) = self._encodings(["".join(folded)])
        ends = list(accumulate(map(len, folded)))
        ids_by_piece: list[list[int]] = [[] for _ in pieces]
        for number, (_, end) in zip(whole.ids, whole.offsets, strict=True):
            ids_by_piece[min(bisect_left(ends, end), len(ends) - 1)].append(number)
        return ids_by_piece

    def offsets(self, text: str) -> list[tuple[int, int]]:
        # Folding can make several characters of one. This maps the folded text's positions back to the original's.
        origins = [index for index, character in enumerate(text) for _ in self.fold(character)] + [len(text)]
        spans = []
        position = 0
        for line in self._lines(text):
            spans += [(position + start, position + end) for start, end in self._encodings([line])[0].offsets]
            position += len(line) + 1
            spans.append((position - 1, position))  # the line feed
        return [(origins[start], origins[end - 1] + 1 if end > start else origins[start]) for start, end in spans[:-1]]

    # From ids to text

    @cached_property
    def _texts(self) -> dict[str, str]:
        """The text that each token adds after a word. Decoded alone, it would lose its leading space."""
        anchor = self.library.encode("a", add_special_tokens=False).ids
        texts = self.library.decode_batch([[*anchor, number] for number in range(len(self))], skip_special_tokens=False)
        return {token: text[len(self.library.decode(anchor)) :] for token, text in zip(self.tokens, texts, strict=True)}

    def decode(self, ids: Iterable[int]) -> str:
        text = ""
        for is_marker, run in groupby(ids, lambda number: number in (self.eos, self.bos)):
            numbers = list(run)
            text += "\n" * len(numbers) if is_marker else self.library.decode(numbers)
        return text.replace("\ufffd", "")  # which stands for bytes that make no character

    def readable(self, token: str) -> str:
        text = self._texts[token]
        return token if not text or "\ufffd" in text else text

    def ends_word(self, token: str) -> bool:
        """As in Pimentel & Meister (2024), a space or the text's end ends a word. In a stream, so does a line feed."""
        return token == self.eos_token or self._texts[token].startswith((" ", "\n") if self.raw else " ")


def _line_feed_id(library: "tokenizers.Tokenizer") -> int | None:
    """Return the id of the token that is a line feed alone, if there is one."""
    ids = library.encode("a\n", add_special_tokens=False).ids
    return ids[-1] if ids and library.decode(ids[-1:]) == "\n" else None


def _load_library(source: str) -> "tokenizers.Tokenizer":
    """Load the tokenizer of hf:NAME, of a model's folder or of a tokenizer.json."""
    import tokenizers

    path = Path(source).expanduser()
    if source.lower().startswith("hf:") or path.is_dir():
        from nextword_plugins import hub

        return hub.Source(re.sub("(?i)^hf:", "", source)).tokenizer().backend_tokenizer
    require(path.is_file(), f"{source} does not exist. A tokenizer from the hub is named hf:NAME.")
    try:
        return tokenizers.Tokenizer.from_str(json.dumps(json.loads(path.read_bytes())))
    except Exception as error:  # the library raises nothing more specific
        raise UserError(f"{source} is not a valid tokenizer.json: {str(error)[:200]}") from None


def _learn_tiny(texts: Iterable[str]) -> "tokenizers.Tokenizer":
    """Learn a small byte-level BPE from the text. The contract's checks need this, since they name no source."""
    import tokenizers

    library = tokenizers.ByteLevelBPETokenizer()
    library.train_from_iterator(texts, vocab_size=300, show_progress=False)
    return tokenizers.Tokenizer.from_str(library.to_str())
