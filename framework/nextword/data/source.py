"""The text of one split: which files it is in, and how they are read."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nextword.data import gutenberg, records
from nextword.data.columns import Role
from nextword.data.formats import Format
from nextword.data.text import BLOCK, read_blocks, tidy
from nextword.data.threads import batched
from nextword.data.tokenizers import Tokenizer
from nextword.data.wrapping import Page
from nextword.errors import UserError, require
from nextword.files import digest

SAMPLE = 1 << 20  # characters from a text's start that settle how it is read
UNITS = {"line": re.compile(r"[^\n]*\n|[^\n]+"), "word": re.compile(r"\s*\S{1,100}(?:\s+\Z)?|\s+")}

Document = tuple[str, Iterator[str]]  # its first block, and the others
TokenizerLoader = Callable[[], Tokenizer | None]


class Part(NamedTuple):
    """The part of a text that one split gets."""

    unit: str  # "document", or one of UNITS
    owners: Path  # a file with a byte for each unit: the number of the split that has it
    number: int

    def chosen(self) -> np.ndarray:
        """Return whether each unit of the text belongs to this part."""
        return np.fromfile(self.owners, np.int8) == self.number


class Opening(str):
    """The first block of a document."""


@dataclass(frozen=True)
class Source:
    """The files of one split, with the settings that turn them into text."""

    paths: tuple[Path, ...]
    encoding: str | None = None
    verbatim: bool = False  # keep blank lines, line ends and accents as they are
    binary: bool = False  # also keep bytes that are not text
    column: str = "text"  # in a table
    documents: bool = False  # mark where each record or file begins
    keep_licence: bool = False  # and the header, of a Project Gutenberg book
    page: Page | None = None  # join the lines of each paragraph, which are wrapped to this page
    part: Part | None = None  # by default the whole text
    ends: bool = False  # end each document with the tokenizer's `eod`, if it has one

    has_ends = False  # whether `encode` gives that token itself

    def __str__(self) -> str:
        more = f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else ""
        return f"{self.paths[0]}{more}"

    def key(self) -> list[object]:
        """Return a cache key that is equal for equal text, wherever the files lie."""
        files = [[digest(path), records.is_table(path) and self.column] for path in self.paths]
        part = self.part and [self.part.owners.parent.name, self.part.number]
        rules = [self.encoding, self.verbatim, self.binary, self.documents, self.keep_licence, self.page, self.ends]
        return [files, rules, part]

    def blocks(self) -> Iterator[str]:
        """Yield the text in blocks. If it is read as documents, each begins with an `Opening`."""
        part = self.part
        documents = self.each_document()
        if part and part.unit == "document":
            documents = compress(documents, part.chosen())
        blocks = self._in_sequence(documents)
        if part and part.unit in UNITS:
            blocks = self._in_sequence(self._unless_empty(gathered(_select(blocks, part))))
        elif part and not self.documents:
            blocks = gathered(blocks)
        return blocks

    def encode(self, blocks: list[str], tokenizer: Tokenizer) -> list[np.ndarray]:
        """Return the ids of each block. An `Opening` begins a text, and the others continue one."""
        openings = iter(tokenizer.encode_many([block for block in blocks if isinstance(block, Opening)]))
        others = iter(tokenizer.continuing().encode_many([block for block in blocks if not isinstance(block, Opening)]))
        return [next(openings if isinstance(block, Opening) else others) for block in blocks]

    def each_document(self) -> Iterator[Document]:
        """Yield each file, or each record of a table, that is not empty."""
        for blocks in self._untidy_documents():
            yield from self._unless_empty(self.page.unwrap(blocks) if self.page else blocks)

    def sample(self) -> str:
        """Return the start of the text as it is typed, with a blank line between documents."""
        text = ""
        for blocks in self._untidy_documents():
            for block in blocks:
                text += block[:SAMPLE]
                if len(text) >= SAMPLE:
                    return text[:SAMPLE]
            text += "\n"
        return text

    def _untidy_documents(self) -> Iterator[Iterable[str]]:
        for path in self.paths:
            text = self._read(path)
            for blocks in ([record] for record in text) if records.is_table(path) else [text]:
                yield blocks if self.keep_licence else gutenberg.without_licence(blocks)

    def _unless_empty(self, blocks: Iterable[str]) -> Iterator[Document]:
        """Tidy a text, and yield it as one document if anything is left."""
        rest = filter(None, blocks) if self.verbatim else tidy(blocks)
        if first := next(rest, ""):
            yield first, rest

    def _in_sequence(self, documents: Iterable[Document]) -> Iterator[str]:
        for first, rest in documents:
            yield Opening(first) if self.documents and not isinstance(first, Opening) else first
            yield from rest

    def _read(self, path: Path) -> Iterator[str]:
        if records.is_table(path):
            blocks = self._column(path)
        else:
            errors = "surrogateescape" if self.binary else "strict"
            encoding = self.encoding or ("utf-8" if self.binary else None)  # any bytes may look like UTF-16
            blocks = read_blocks(path, encoding, newline="" if self.verbatim else None, errors=errors)
        for block in blocks:
            require(self.binary or "\0" not in block, f"{path} holds a NUL byte, so it is a binary file, not text.")
            yield block

    def _column(self, path: Path) -> Iterator[str]:
        """Yield each record's text, with plain line ends and one at its end."""
        role = Role("text", "--data.column", None if self.column == "text" else self.column, "text | sentence, content")
        table = records.Table(path, [role], self.encoding)
        for line, cells in table.rows(whole=False):
            value = cells[table.places["text"]] if cells else None
            if isinstance(value, str):
                if not self.binary:
                    value = value.replace("\0", "\ufffd")  # a broken character, like half a surrogate pair
                yield value.replace("\r\n", "\n").removesuffix("\n") + "\n"
            elif value is not None:
                raise UserError(f"{path}, record {line}: {value} is not text. Choose another --data.column.")


class SourceFormat(Format, ABC):
    """A corpus's files that are neither plain text nor tables. Each is one or more documents."""

    @abstractmethod
    def source(self, source: Source, load_tokenizer: TokenizerLoader) -> Source:
        """Return a subclass of `source` that reads its files. The tokenizer is None if it is still to be learned."""


def _select(blocks: Iterable[str], part: Part) -> Iterator[str]:
    """Yield the lines or words of each block that belong to a part."""
    chosen = part.chosen()
    done = 0
    for block in blocks:
        count = block.count("\n")
        wanted = chosen[done : done + count]
        if part.unit == "line" and block.endswith("\n") and wanted.all() == wanted.any():  # no need to cut it up
            yield block if wanted.any() else ""
        else:
            units = UNITS[part.unit].findall(block)
            count = len(units)
            yield "".join(compress(units, chosen[done : done + count].tolist()))
        done += count


def gathered(blocks: Iterable[str]) -> Iterator[str]:
    """Join small blocks, such as a table's records, into large ones."""
    return map("".join, batched(blocks, BLOCK // 2))
