"""The contracts of file formats. A format subclasses one of these, in the entry-point group `nextword.formats`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import TypeVar

from nextword import registry
from nextword.data.columns import Choice, Role, Row
from nextword.data.text import uncompressed_name
from nextword.types import Record

Numbered = tuple[int, Record]  # a record with its line or its number, from 1
SplitFiles = dict[str, tuple[Path, ...]]  # the files of "train", "valid" and "test"


def suffix(path: Path | str) -> str:
    """Return the suffix that tells a file's format, in lower case: .csv for a.CSV.gz."""
    return Path(uncompressed_name(path).lower()).suffix


class Format:
    """A way in which files are stored. A subclass imports its libraries only when it reads."""

    suffixes: tuple[str, ...] = ()

    def reads(self, path: Path | str) -> bool:
        """Return whether a file or a folder is in this format. By default its suffix tells."""
        return suffix(path) in self.suffixes


class RecordFormat(Format, ABC):
    """Records with named fields. Such a file is a table in every command, and in a corpus each is a document."""

    @abstractmethod
    def records(self, path: Path, encoding: str | None, option: str, fields: list[str] | None) -> Iterator[Numbered]:
        """Yield the records as a stream. Only the `fields` are needed, if given. `option` names the `encoding`."""


class SheetFormat(Format, ABC):
    """A workbook, of which one sheet is a table."""

    @abstractmethod
    def lines(
        self, path: Path, sheet: Choice, option: str, converted: set[tuple[int, int]]
    ) -> Iterator[tuple[int, str]]:
        """Yield the sheet that `option` chose as numbered lines of CSV.

        `converted` receives the row's number and the column's index of each cell whose spelling is lost.
        """


class TableFormat(Format, ABC):
    """A table that a program saves in a way of its own, as a file or a folder. It is never a corpus."""

    @abstractmethod
    def table(
        self, path: Path, roles: Sequence[Role], encoding: str | None, option: str, sheet: Choice
    ) -> tuple[list[str], Iterable[Row]]:
        """Return the header and the numbered rows. `roles` are the columns that are asked for."""


class FolderFormat(Format, ABC):
    """A folder that says in a way of its own which files make which split."""

    @abstractmethod
    def splits(self, folder: Path) -> SplitFiles: ...


Kind = TypeVar("Kind", bound=Format)


@cache
def installed() -> list[Format]:
    return [registry.load_entry(entry)() for entry in entry_points(group=registry.FORMATS)]


def find(kind: type[Kind], path: Path | str) -> Kind | None:
    """Return the format of this kind that reads a file or a folder, if there is one."""
    return next((each for each in installed() if isinstance(each, kind) and each.reads(path)), None)
