"""A ready-made vocabulary of the `tokenizers` library, such as a pretrained model's. Its ids are kept."""

import hashlib
import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate, chain, groupby
from pathlib import Path
from typing import Any, Self

import numpy as np

from nextword import Tokenizer, UserError
from nextword.data.tokenizers import EOS
from nextword.diagnostics import warn
from nextword.errors import require

CHUNK = re.compile(r"(?s).{1,50000}(?:\Z|(?<=\S\n)(?=\S))|.{1,50000}(?<=\S)(?= \S)|.{1,50000}")  # encoded at a time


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
        """`definition` is the text of a tokenizer.json. `tokens` may go on past its own."""
        self.definition, self.eos_token, self.bos_token = definition, eos_token, bos_token
        super().__init__(tokens, lowercase)
        model = json.loads(definition)["model"]
        self.unk = model["unk_id"] if "unk_id" in model else self.index.get(model.get("unk_token"))
        self.raw = False  # whether line ends are left to the original, and not each made into `eos`
        self.met: set[str] = set()  # characters

    @classmethod
    def of(cls, library: Any, size: int = 0, lowercase: bool = False, **markers: Any) -> Self:
        """From a `tokenizers.Tokenizer`, with at least `size` ids. By default its own line feed ends a line."""
        library.no_truncation()
        library.no_padding()
        own = max(library.get_vocab().values()) + 1
        tokens = [library.id_to_token(n) or f"<unused {n}>" for n in range(max(size, own))]
        if not markers.get("eos_token"):
            feed = _line_feed(library)
            tokens += [EOS] * (feed is None)
            markers["eos_token"] = tokens[-1 if feed is None else feed]
        return cls(tokens, lowercase, library.to_str(), **markers)

    @classmethod
    def learn(
        cls, blocks: Callable[[], Iterable[str]], size: int | None, min_count: int | None, **settings: Any
    ) -> Self:
        return HFTokenizer.of(_library(cls.source) if cls.source else _tiny(blocks()), **settings)  # type: ignore[return-value]

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            type(self),
            (self.tokens, self.lowercase, self.definition, self.eos_token, self.bos_token),
            {"raw": self.raw},
        )

    def settings(self) -> dict[str, Any]:
        return super().settings() | {
            "definition": self.definition,
            "eos_token": self.eos_token,
            "bos_token": self.bos_token,
        }

    @cached_property
    def fingerprint(self) -> str:
        """A model that was trained here on a pretrained model's vocabulary has the same."""
        return hashlib.sha256(f"{len(self)} {self.lowercase} {self.definition}".encode()).hexdigest()[:16]

    @cached_property
    def key(self) -> str:
        return f"{self.fingerprint} {self.eos} {self.bos} {self.raw}"

    @cached_property
    def library(self) -> Any:
        import tokenizers

        library = tokenizers.Tokenizer.from_str(self.definition)
        library.encode_special_tokens = True  # <|endoftext|> in a user's text is text
        return library

    def in_stream(self) -> Self:
        return self if self.raw else self._streaming

    @cached_property
    def _streaming(self) -> Self:
        if (feed := _line_feed(self.library)) is None:
            return self
        bos = self.bos_token or self.eos_token
        streaming = type(self)(self.tokens, self.lowercase, self.definition, self.tokens[feed], bos)
        streaming.raw, streaming.met, streaming.library = True, self.met, self.library
        return streaming

    # From text to ids

    def _encodings(self, texts: Sequence[str]) -> list[Any]:
        for character in set().union(*texts) - self.met:
            self.met.add(character)
            if not character.isspace() and not self.library.encode(character, add_special_tokens=False).ids:
                warn(f"The tokenizer drops the character {character!r}, so it costs nothing.")
        return self.library.encode_batch(list(texts), add_special_tokens=False)

    def _ids(self, text: str) -> list[int]:
        chunks = CHUNK.findall(text)
        parts = (self._encodings(chunks[first : first + 8]) for first in range(0, len(chunks), 8))
        return [number for part in parts for each in part for number in each.ids]

    def encode(self, text: str) -> np.ndarray:
        text = self.fold(text)
        lines = [self._ids(text)] if self.raw else map(self._ids, text.split("\n"))
        return np.fromiter(chain.from_iterable([*line, self.eos] for line in lines), np.int32)[:-1]

    def split(self, text: str) -> Sequence[str]:
        return [self.tokens[number] for number in self.encode(text)]

    def encode_pieces(self, pieces: Sequence[str]) -> list[list[int]]:
        """A word's tokens can depend on its neighbours. Each goes to the piece in which it ends."""
        folded = list(map(self.fold, pieces))
        (whole,), ends = self._encodings(["".join(folded)]), list(accumulate(map(len, folded)))
        shared: list[list[int]] = [[] for _ in pieces]
        for number, (_, end) in zip(whole.ids, whole.offsets, strict=True):
            shared[min(bisect_left(ends, end), len(ends) - 1)].append(number)
        return shared

    def offsets(self, text: str) -> list[tuple[int, int]]:
        owners = [index for index, character in enumerate(text) for _ in self.fold(character)] + [len(text)]
        spans, first = [], 0
        for line in [self.fold(text)] if self.raw else self.fold(text).split("\n"):
            spans += [(first + start, first + end) for start, end in self._encodings([line])[0].offsets]
            spans.append((first + len(line), first := first + len(line) + 1))
        return [(owners[start], owners[end - 1] + 1 if end > start else owners[start]) for start, end in spans[:-1]]

    # From ids to text

    @cached_property
    def _texts(self) -> dict[str, str]:
        """What each token adds after a word: a decoder drops the space before a text's first."""
        anchor = self.library.encode("a", add_special_tokens=False).ids
        texts = self.library.decode_batch([[*anchor, number] for number in range(len(self))], skip_special_tokens=False)
        return {token: text[len(self.library.decode(anchor)) :] for token, text in zip(self.tokens, texts, strict=True)}

    def decode(self, ids: Iterable[int]) -> str:
        runs = ((ends, [*run]) for ends, run in groupby(ids, {self.eos, self.bos}.__contains__))
        text = "".join("\n" * len(run) if ends else self.library.decode(run) for ends, run in runs)
        return text.replace("\ufffd", "")  # for bytes that make no character

    def readable(self, token: str) -> str:
        text = self._texts[token]
        return token if not text or "\ufffd" in text else text

    def ends_word(self, token: str) -> bool:
        """As in Pimentel & Meister (2024), a space or the end of the text. In a stream, also a line feed."""
        return token == self.eos_token or self._texts[token].startswith((" ", "\n") if self.raw else " ")


def _line_feed(library: Any) -> int | None:
    ids = library.encode("a\n", add_special_tokens=False).ids
    return ids[-1] if ids and library.decode(ids[-1:]) == "\n" else None


def _library(source: str) -> Any:
    import tokenizers

    if source.lower().startswith("hf:") or Path(source).expanduser().is_dir():
        from nextword_plugins import hub

        return hub.Source(re.sub("(?i)^hf:", "", source)).tokenizer().backend_tokenizer
    require(Path(source).expanduser().is_file(), f"{source} does not exist. A tokenizer from the hub is named hf:NAME.")
    try:
        return tokenizers.Tokenizer.from_str(json.dumps(json.loads(Path(source).expanduser().read_bytes())))
    except Exception as error:  # the library raises nothing more specific
        raise UserError(f"{source} is no tokenizer.json: {str(error)[:200]}") from None


def _tiny(texts: Iterable[str]) -> Any:
    """Without a source, byte-level BPE is learned from the text, as the contract's checks need."""
    import tokenizers

    library = tokenizers.ByteLevelBPETokenizer()
    library.train_from_iterator(texts, vocab_size=300, show_progress=False)
    return tokenizers.Tokenizer.from_str(library.to_str())
