"""A table of sentences, words or regions, whose rows may be the pieces of longer texts."""

import marshal
import re
import sqlite3
import unicodedata
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from nextword.data.columns import Role, number
from nextword.data.records import Table
from nextword.data.text import squeeze
from nextword.errors import UserError, require

Columns = str | Sequence[str] | None  # names, or one string with commas between them


class Piece(NamedTuple):
    number: int  # among the rows, from 1
    line: int  # in the file
    text: str
    group: tuple[str, ...]
    order: tuple[float, ...]
    cells: list[str]


def listed(columns: Any) -> list[str]:
    names = columns if isinstance(columns, list | tuple) else [] if columns is None else str(columns).split(",")
    return [str(name).strip() for name in names]


def _as_text(value: object) -> str:
    """As a CSV file would give it."""
    return "" if value is None else re.sub(r"\r\n?", "\n", str(value)).strip()


def _meant(group: tuple[str, ...]) -> str:
    """The same for labels that were probably meant to be, such as Reduced and reduced, or 1 and 1.0."""
    return ascii([unicodedata.normalize("NFKC", label).casefold().removesuffix(".0").rstrip(".") for label in group])


class Stimuli:
    """Streams its rows once, or after `keep` gives them again and by text. They then wait on disk, not in memory."""

    def __init__(
        self,
        where: str,
        header: list[str],
        rows: Iterable[tuple[int, list[Any]]],
        places: dict[str, int],
        prefix: str,
        trim: bool = True,
    ) -> None:
        """`places` has the column of each of the `roles`, and `prefix` begins their options."""
        self.where, self.header, self.places, self.prefix = where, header, places, prefix
        self.group, self.order = ([at for role, at in places.items() if role.startswith(n)] for n in ("group", "order"))
        self.grouped = bool(self.group or self.order)
        self._store: sqlite3.Connection | None = None
        read = _as_text if trim else str
        self._pieces = (self._piece(n, line, [*map(read, cells)]) for n, (line, cells) in enumerate(rows, 1))

    @staticmethod
    def roles(column: str | None, group: Columns, order: Columns, prefix: str) -> list[Role]:
        roles = [Role("text", f"{prefix}column", column, "text, sentence" if column and not (group or order) else "")]
        for role, names in ("group", listed(group)), ("order", listed(order)):
            roles += [Role(f"{role} {n}" if names[1:] else role, prefix + role, x) for n, x in enumerate(names, 1)]
        return roles

    @classmethod
    def read(cls, path: Path | str, roles: Sequence[Role], prefix: str, **options: Any) -> Self:
        table = Table(path, roles, **options)
        require(table.header, f"{path} is empty.")
        return cls(f"{path}, line", table.header, (row for row in table.rows() if row[1]), table.places, prefix)

    def _piece(self, count: int, line: int, cells: list[str]) -> Piece:
        group, order = tuple(squeeze(cells[at]) for at in self.group), tuple(number(cells[at]) for at in self.order)
        if "" in group:
            name = self.header[self.group[group.index("")]]
            cure = f"Each row needs its {self.prefix}group filled in, and merged cells fill only their first."
            raise UserError(f"{self.where} {line}: {name} is empty. {cure}")
        if None in order:
            at = self.order[order.index(None)]
            raise UserError(
                f'{self.where} {line}: {self.header[at]} is "{cells[at][:40]}", and {self.prefix}order takes numbers.'
            )
        return Piece(count, line, cells[self.places["text"]], group, order, cells)  # type: ignore[arg-type]

    def keep(self) -> sqlite3.Connection:
        if self._store is None:
            self._store = store = sqlite3.connect("", check_same_thread=False)  # a temporary file
            weakref.finalize(self, store.close)
            store.execute("CREATE TABLE pieces (number INTEGER PRIMARY KEY, text, meant, piece)")
            store.execute("CREATE TABLE figures (number INTEGER PRIMARY KEY, found)")
            rows = ((p.number, ascii(p.group), _meant(p.group), marshal.dumps(tuple(p))) for p in self._pieces)
            store.executemany("INSERT INTO pieces VALUES (?, ?, ?, ?)", rows)
            store.execute("CREATE INDEX texts ON pieces (text, meant)")
        return self._store

    def __iter__(self) -> Iterator[Piece]:
        return self._select("ORDER BY number") if self._store else self._pieces

    def _select(self, condition: str, *values: str) -> Iterator[Piece]:
        rows = self.keep().execute(f"SELECT piece FROM pieces {condition}", values)
        return (Piece(*marshal.loads(piece)) for (piece,) in rows)

    def texts(self) -> Iterator[list[Piece]]:
        """Each group's rows in reading order."""
        for (text,) in self.keep().execute("SELECT text FROM pieces GROUP BY text ORDER BY min(number)"):
            yield sorted(self._select("WHERE text = ?", text), key=lambda piece: (piece.order, piece.number))

    def in_input_order(self, found: Iterable[tuple[Piece, dict[str, Any]]]) -> Iterator[tuple[Piece, dict[str, Any]]]:
        store = self.keep()
        store.executemany("REPLACE INTO figures VALUES (?, ?)", ((p.number, marshal.dumps(x)) for p, x in found))
        for piece, figures in store.execute(
            "SELECT piece, found FROM pieces JOIN figures USING (number) ORDER BY number"
        ):
            yield Piece(*marshal.loads(piece)), marshal.loads(figures)

    def name(self, piece: Piece) -> str:
        """Of a piece's text."""
        return ", ".join(f"{self.header[at]} {piece.cells[at]}" for at in self.group) or "the text"

    def twins(self) -> Iterator[list[Piece]]:
        """A row of each of two texts whose labels are nearly the same, if there are such."""
        labels = "SELECT text, meant FROM pieces GROUP BY text"
        twins = f"SELECT min(text), max(text) FROM ({labels}) GROUP BY meant HAVING count(*) > 1 LIMIT 1"
        for texts in self.keep().execute(twins).fetchall():
            yield sorted(next(self._select("WHERE text = ? ORDER BY number", text)) for text in texts)
