"""A table of sentences, words or regions, whose rows may be the pieces of longer texts."""

import marshal
import re
import sqlite3
import unicodedata
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from nextword.data.columns import THOUSANDS, Role, number
from nextword.data.records import Table
from nextword.data.text import squeeze
from nextword.errors import UserError, require
from nextword.types import Record

Columns = str | Sequence[str] | None  # names, or one string with commas between them
NO_VALUE = re.compile(r"NA|NaN|<NA>|#N/A|#(NAME\?|VALUE!|REF!)")  # as R, pandas and Excel write it


class Piece(NamedTuple):
    """One row of stimuli: a word, a region or a whole sentence."""

    number: int  # among the rows, from 1
    line: int  # in the file
    text: str
    group: tuple[str, ...]  # the labels that say which text it is part of
    order: tuple[float, ...]  # its position in that text
    cells: list[str]


def listed(columns: object) -> list[str]:
    """Return the names in a list, or in one string with commas between them."""
    if columns is None:
        return []
    names = columns if isinstance(columns, list | tuple) else str(columns).split(",")
    return [str(name).strip() for name in names]


def _as_text(value: object) -> str:
    """Return a cell's value as a CSV file would give it."""
    return "" if value is None else re.sub(r"\r\n?", "\n", str(value)).strip()


def _folded(group: tuple[str, ...]) -> str:
    """Return a key that is equal for labels that differ only by a slip, such as Reduced and reduced, or 1 and 1.0."""
    return ascii([unicodedata.normalize("NFKC", label).casefold().removesuffix(".0").rstrip(".") for label in group])


class Stimuli:
    """The rows of a table of stimuli, as pieces.

    They are streamed, and can be read once. After `keep` they are stored on disk, and can be read again or by text.
    """

    def __init__(
        self,
        where: str,
        header: list[str],
        rows: Iterable[tuple[int, Sequence[object]]],
        places: dict[str, int],
        prefix: str,
        trim: bool = True,
        accept: Columns = None,
    ) -> None:
        """
        Args:
            where: Stands before a row's number in messages, as in "items.csv, line".
            places: The index of the column of each of the `roles`.
            prefix: Begins the roles' options, as "--probe." does.
            trim: The rows are a table's: strip the cells, unify their line ends, and refuse a text that is NA.
            accept: The kinds of `doubt` that the user has settled.
        """
        self.where = where
        self.header = header
        self.places = places
        self.prefix = prefix
        self.accepted = listed(accept)
        self.group = [place for role, place in places.items() if role.startswith("group")]
        self.order = [place for role, place in places.items() if role.startswith("order")]
        self.grouped = bool(self.group or self.order)
        self._store: sqlite3.Connection | None = None
        self._pieces = self._read_pieces(rows, trim)

    @staticmethod
    def roles(column: str | None, group: Columns, order: Columns, prefix: str) -> list[Role]:
        """Return the role of the text, and one for each column of the group and of the order."""
        synonyms = "text, sentence" if column and not (group or order) else ""
        roles = [Role("text", f"{prefix}column", column, synonyms, spelt=True)]
        for kind, names in ("group", listed(group)), ("order", listed(order)):
            for count, name in enumerate(names, 1):
                roles.append(Role(f"{kind} {count}" if len(names) > 1 else kind, prefix + kind, name))
        return roles

    @classmethod
    def read(cls, path: Path | str, roles: Sequence[Role], prefix: str, accept: Columns = None, **options: Any) -> Self:
        """Open a file of stimuli. The `options` go to `Table`."""
        table = Table(path, roles, **options)
        require(table.header, f"{path} is empty.")
        rows = (row for row in table.rows() if row[1])
        return cls(f"{path}, line", table.header, rows, table.places, prefix, accept=accept)

    def doubt(self, kind: str, line: int, message: str) -> None:
        """Refuse what is probably a slip, unless the user has accepted its kind."""
        if kind not in self.accepted:
            raise UserError(f"{self.where} {line}: {message} If it is meant so, pass {self.prefix}accept {kind}.")

    def _read_pieces(self, rows: Iterable[tuple[int, Sequence[object]]], trim: bool) -> Iterator[Piece]:
        for count, (line, values) in enumerate(rows, 1):
            cells = list(map(_as_text if trim else str, values))
            text = cells[self.places["text"]]
            if values[self.places["text"]] is None:
                message = "the text is missing, and would count as empty. In pandas, read with keep_default_na=False."
                self.doubt("missing", line, message)
            if trim and NO_VALUE.fullmatch(text):
                self.doubt("NA", line, f"{text} would be read as a word. Where there is none, leave the cell empty.")
            for place in self.group:
                if NO_VALUE.fullmatch(cells[place]):
                    self.doubt("NA", line, f"{self.header[place]} is {cells[place]}, which would count as a group.")
                if not squeeze(cells[place]):
                    raise UserError(
                        f"{self.where} {line}: {self.header[place]} is empty. Each row needs its {self.prefix}group "
                        "filled in. Merged cells fill only their first row."
                    )
            group = tuple(squeeze(cells[place]) for place in self.group)
            order = tuple(self._position(line, cells, place) for place in self.order)
            yield Piece(count, line, text, group, order, cells)

    def _position(self, line: int, cells: list[str], place: int) -> float:
        position = number(cells[place])
        if position is None:
            raise UserError(
                f'{self.where} {line}: {self.header[place]} is "{cells[place][:40]}", '
                f"and {self.prefix}order takes numbers."
            )
        if THOUSANDS.fullmatch(cells[place]):
            self.doubt("decimals", line, f"{cells[place]} would be a fraction. Write thousands without a mark.")
        return position

    def keep(self) -> sqlite3.Connection:
        """Store the rows in a temporary database, unless that is done, and return it."""
        if self._store is None:
            self._store = store = sqlite3.connect("", check_same_thread=False)
            weakref.finalize(self, store.close)
            store.executescript("""
                CREATE TABLE pieces (number INTEGER PRIMARY KEY, text, folded, piece);
                CREATE TABLE figures (number INTEGER PRIMARY KEY, record);
            """)
            rows = (
                (piece.number, ascii(piece.group), _folded(piece.group), marshal.dumps(tuple(piece)))
                for piece in self._pieces
            )
            store.executemany("INSERT INTO pieces VALUES (?, ?, ?, ?)", rows)
            store.execute("CREATE INDEX texts ON pieces (text, folded)")
        return self._store

    def __iter__(self) -> Iterator[Piece]:
        return self._select("ORDER BY number") if self._store else self._pieces

    def _select(self, condition: str, *values: str) -> Iterator[Piece]:
        rows = self.keep().execute(f"SELECT piece FROM pieces {condition}", values)
        return (Piece(*marshal.loads(piece)) for (piece,) in rows)

    def texts(self) -> Iterator[list[Piece]]:
        """Yield each text's pieces in reading order."""
        for (text,) in self.keep().execute("SELECT text FROM pieces GROUP BY text ORDER BY min(number)"):
            yield sorted(self._select("WHERE text = ?", text), key=lambda piece: (piece.order, piece.number))

    def in_input_order(self, found: Iterable[tuple[Piece, Record]]) -> Iterator[tuple[Piece, Record]]:
        """Take pieces with their figures in any order, and yield them in the table's order."""
        store = self.keep()
        rows = ((piece.number, marshal.dumps(figures)) for piece, figures in found)
        store.executemany("REPLACE INTO figures VALUES (?, ?)", rows)
        query = "SELECT piece, record FROM pieces JOIN figures USING (number) ORDER BY number"
        for piece, figures in store.execute(query):
            yield Piece(*marshal.loads(piece)), marshal.loads(figures)

    def name(self, piece: Piece) -> str:
        """Return how messages name the text that a piece is part of, as in "item 3, condition a"."""
        return ", ".join(f"{self.header[place]} {piece.cells[place]}" for place in self.group) or "the text"

    def twins(self) -> Iterator[list[Piece]]:
        """Yield the first rows of two texts whose labels are nearly the same, if there are such texts."""
        query = """
            SELECT min(text), max(text) FROM (SELECT text, folded FROM pieces GROUP BY text)
            GROUP BY folded HAVING count(*) > 1 LIMIT 1
        """
        for texts in self.keep().execute(query).fetchall():
            yield sorted(next(self._select("WHERE text = ? ORDER BY number", text)) for text in texts)
