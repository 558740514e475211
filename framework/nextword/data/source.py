"""The text of one split: which files it is in, and how they are read."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from nextword.data import records
from nextword.data.columns import Role
from nextword.data.text import read_blocks, tidy
from nextword.errors import UserError, require
from nextword.files import digest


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
    origin: str | None = None  # for messages, where the paths are a part that was cut from another text
    documents: range | None = None  # take each record or file as a document, and read those of these numbers

    def __str__(self) -> str:
        more = f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else ""
        return self.origin or f"{self.paths[0]}{more}"

    def key(self) -> list[object]:
        """Return a cache key that is equal for equal text, wherever the files lie."""
        files = [[digest(path), records.is_table(path) and self.column] for path in self.paths]
        document_range = [] if self.documents is None else [self.documents.start, self.documents.stop]
        return [files, self.encoding, self.verbatim, self.binary, *document_range]

    def blocks(self) -> Iterator[str]:
        """Yield the text in blocks. If it is read as documents, each begins with an `Opening`."""
        if self.documents is None:
            for path in self.paths:
                yield from self._tidied(self._read(path))
        else:
            for first, rest in islice(self.each_document(), self.documents.start, self.documents.stop):
                yield Opening(first)
                yield from rest

    def each_document(self) -> Iterator[tuple[str, Iterator[str]]]:
        """Yield each document's first block and its other blocks. An empty record or file is no document."""
        for path in self.paths:
            text = self._read(path)
            documents = ([record] for record in text) if records.is_table(path) else [text]
            for blocks in map(self._tidied, documents):
                if first := next(blocks, ""):
                    yield first, blocks

    def _tidied(self, blocks: Iterable[str]) -> Iterator[str]:
        return iter(blocks) if self.verbatim else tidy(blocks)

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
                yield value.replace("\r\n", "\n").removesuffix("\n") + "\n"
            elif value is not None:
                raise UserError(f"{path}, record {line}: {value} is not text. Choose another --data.column.")
