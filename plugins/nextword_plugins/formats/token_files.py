"""The .bin files of nanoGPT and llm.c, which hold a text that is already tokenized.

nanoGPT's are bare uint16. llm.c's begin with 256 int32, of which the first three are a magic number, a version and the
number of tokens. Neither names its tokenizer, except that nanoGPT keeps a vocabulary of characters in meta.pkl.
"""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from nextword import Tokenizer, UserError
from nextword.data.source import SAMPLE, Document, Opening, Source, SourceFormat, TokenizerLoader
from nextword.data.text import LFS_POINTER
from nextword.errors import require
from nextword.files import digest
from nextword.types import Config

if TYPE_CHECKING:
    import tokenizers

HEADER = 1024  # bytes
LLM_C = {20240520: "<u2", 20240801: "<u4"}  # the type of the ids, by magic number
CHUNK = 1 << 19  # tokens
CHECKED = 20_000  # tokens of each split
LEAST_AGREEMENT = 0.98  # of their pairs, between the file and the tokenizer. A similar tokenizer gets over 0.9.


class TokenFiles(SourceFormat):
    """The .bin token files of nanoGPT and llm.c. --data.tokenizer must name the tokenizer that made them."""

    suffixes = (".bin",)

    def reads(self, path: Path | str) -> bool:
        """Ids below 256 give such a file NUL bytes, which a text that happens to be named .bin never has."""
        if not super().reads(path):
            return False
        with open(path, "rb") as file:
            return b"\0" in file.read(1 << 16)

    def source(self, source: Source, load_tokenizer: TokenizerLoader) -> Source:
        settings: Config = {field.name: getattr(source, field.name) for field in fields(source)}
        settings |= {"verbatim": True, "keep_licence": True}
        if source.paths[0].with_name("meta.pkl").is_file():
            settings["ends"] = False
            return CharacterSource(**settings)
        return TokenSource(**settings, load_tokenizer=load_tokenizer)


def read_ids(path: Path) -> Iterator[np.ndarray]:
    """Yield a file's ids in chunks."""
    with open(path, "rb") as file:
        start = file.read(HEADER)
        require(not start.startswith(LFS_POINTER), f"{path} is only a Git LFS pointer. Fetch it with `git lfs pull`.")
        magic, _, count = np.frombuffer(start[:12].ljust(12, b"\0"), "<i4").tolist()
        dtype = np.dtype(LLM_C.get(magic, "<u2"))
        size = path.stat().st_size
        if magic in LLM_C:
            require(
                size == HEADER + count * dtype.itemsize, f"{path} does not hold the {count:,} tokens of its header."
            )
        else:
            require(size % 2 == 0, f"{path} is no file of 16-bit tokens, or it is cut short.")
            file.seek(0)
        while data := file.read(CHUNK * dtype.itemsize):
            yield np.frombuffer(data, dtype).astype(np.int64)


class Piece(str):
    """Text, with the ids that it was decoded from."""

    ids: np.ndarray


class OpeningPiece(Piece, Opening):
    """The first piece of a document."""


@dataclass(frozen=True)
class TokenSource(Source):
    """Gives the model the ids as they are stored. Their text is decoded, for the figures per byte.

    A document ends with any of the tokenizer's special tokens. If the data options ask for no such ends, the text is
    tokenized anew, like any other.
    """

    load_tokenizer: TokenizerLoader = lambda: None

    has_ends = True

    def key(self) -> list[object]:
        return [*super().key(), self._tokenizer.fingerprint]

    def sample(self) -> str:
        return "\n".join(self._pieces(next(self._chunks(), np.zeros(0, np.int64)), True))[:SAMPLE]

    def each_document(self) -> Iterator[Document]:
        pieces: list[str] = []
        at_start = True
        for chunk in self._chunks():
            for piece in self._pieces(chunk, at_start):
                if isinstance(piece, Opening) and pieces:
                    yield pieces[0], iter(pieces[1:])
                    pieces = []
                needs_line_end = not self.ends and self._is_end[piece.ids[-1]]
                pieces.append(piece.removesuffix("\n") + "\n" if needs_line_end else piece)
            at_start = self._is_end[chunk[-1]]
        if pieces:
            yield pieces[0], iter(pieces[1:])

    def encode(self, blocks: list[str], tokenizer: Tokenizer) -> list[np.ndarray]:
        if self.ends and all(isinstance(block, Piece) for block in blocks):
            return [block.ids for block in blocks]  # type: ignore[attr-defined]
        return super().encode(blocks, tokenizer)

    def _chunks(self) -> Iterator[np.ndarray]:
        checked = False
        for path in self.paths:
            for chunk in read_ids(path):
                require(
                    chunk.max() < len(self._is_end),
                    f"{path} has the id {chunk.max():,}, and the tokenizer only {len(self._is_end):,} tokens. "
                    "Give --data.tokenizer the one that made the file.",
                )
                if not checked:
                    self._require_own_tokens(path, chunk[:CHECKED])
                    checked = True
                yield chunk

    def _pieces(self, chunk: np.ndarray, at_start: bool) -> list[Piece]:
        """Cut a chunk after each document's end. `at_start` says whether it begins a document."""
        parts = np.split(chunk.astype(np.int32), np.flatnonzero(self._is_end[chunk[:-1]]) + 1)
        texts = self._library.decode_batch([part.tolist() for part in parts], skip_special_tokens=True)
        pieces = []
        for index, (text, part) in enumerate(zip(texts, parts, strict=True)):
            piece = OpeningPiece(text) if index or at_start else Piece(text)
            piece.ids = part
            pieces.append(piece)
        return pieces

    def _require_own_tokens(self, path: Path, ids: np.ndarray) -> None:
        """Under another tokenizer the ids spell nonsense, which that tokenizer would cut differently."""
        agreeing = total = 0
        for piece in self._pieces(ids, True):
            stored = list(pairwise(piece.ids[~self._is_end[piece.ids]].tolist()))
            again = set(pairwise(self._library.encode(piece, add_special_tokens=False).ids))
            agreeing += sum(pair in again for pair in stored)
            total += len(stored)
        require(
            agreeing >= LEAST_AGREEMENT * total,
            f"{path} was not made by this tokenizer, or does not hold 16-bit tokens. "
            "Give --data.tokenizer the one that made it.",
        )

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        tokenizer = self.load_tokenizer()
        if tokenizer is None or not hasattr(tokenizer, "library") or tokenizer.lowercase:
            raise UserError(
                f"{self} holds tokens, so the model needs the tokenizer that made them, unchanged. "
                "For nanoGPT and llm.c that is usually --data.tokenizer hf:openai-community/gpt2."
            )
        return tokenizer

    @property
    def _library(self) -> "tokenizers.Tokenizer":
        return self._tokenizer.library  # type: ignore[attr-defined]

    @cached_property
    def _is_end(self) -> np.ndarray:
        """[V]: whether each id ends a document."""
        added = self._library.get_added_tokens_decoder()
        special = [number for number, token in added.items() if token.special and number != self._tokenizer.unk]
        return np.isin(np.arange(self._library.get_vocab_size()), special)


class CharacterSource(Source):
    """nanoGPT's files of characters. They are read as the text that they spell."""

    def key(self) -> list[object]:
        return [*super().key(), digest(self.paths[0].with_name("meta.pkl"))]

    def _read(self, path: Path) -> Iterator[str]:
        characters = _characters(path.with_name("meta.pkl"))
        unfinished = ""
        for chunk in read_ids(path):
            require(chunk.max() < len(characters), f"{path} has the id {chunk.max():,}, which meta.pkl lacks.")
            text = unfinished + "".join(characters[chunk])
            cut = text.rfind("\n") + 1 or len(text)
            yield text[:cut]
            unfinished = text[cut:]
        yield unfinished


class _PlainUnpickler(pickle.Unpickler):
    """Reads dictionaries, numbers and strings. It imports nothing, and so runs no code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(name)


def _characters(path: Path) -> np.ndarray:
    try:
        with open(path, "rb") as file:
            by_id = _PlainUnpickler(file).load()["itos"]
        return np.array(["" + by_id[number] for number in range(len(by_id))], object)
    except Exception:  # the unpickler can raise anything
        raise UserError(f"{path} is not nanoGPT's plain table of characters, with its itos.") from None
