"""The one reader of users' tables: CSV, TSV, Excel, JSON Lines and Parquet."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any

from nextword.data import delimited, headers
from nextword.data.columns import Column, Guess, Role, assign
from nextword.data.delimited import LOOK_AHEAD, SPACES, WHOLE, Lines, Row, trimmed, usual_width
from nextword.data.text import read_lines
from nextword.data.workbook import WORKBOOKS, read_sheet
from nextword.errors import UserError, printable, require

log = logging.getLogger(__name__)

DELIMITED, JSON_LINES, PARQUET = {".csv", ".tsv"}, {".jsonl", ".ndjson", ".json"}, {".parquet"}
SAMPLE = 10 * LOOK_AHEAD  # rows that settle a table's layout


def suffix(path: Path | str) -> str:
    return Path(str(path).lower().removesuffix(".gz")).suffix


def is_table(path: Path | str) -> bool:
    return suffix(path) in DELIMITED | JSON_LINES | PARQUET


def is_workbook(path: Path | str) -> bool:
    """A `Table` reads one that is named, but in a folder it is more likely to be a copy or notes."""
    return suffix(path) in WORKBOOKS


def has_tabs(path: Path, encoding: str | None = None, option: str = "--data.encoding") -> bool:
    """Whether a file is a table in spite of its name."""
    lines = [line.strip() for line in islice(read_lines(path, encoding, option), LOOK_AHEAD) if line.strip()]
    return 2 * sum("\t" in line for line in lines) >= len(lines) > 0 or delimited.is_from_r(enumerate(lines))


class Table:
    """Finds the column of each role, or refuses. Iterating, once, gives each row's line and its cell for each role."""

    def __init__(
        self,
        path: Path | str,
        roles: Sequence[Role],
        encoding: str | None = None,
        guess: Guess | None = None,
        lines: Lines | None = None,
        spaces: bool = False,
        titled: bool = False,
        said: set[str] | None = None,
        sheet: str | None = None,
    ) -> None:
        """
        Args:
            guess: Settles roles that no name does. It is shown whole columns; without it the table streams.
            lines: The file's numbered lines, where the caller has read them, or left some out.
            spaces: The cells are words, and any white space may stand between them.
            titled: Short rows at the top are titles even where no header follows.
            said: The choices that are already in the log, where many files are read.
            sheet: Of a workbook.
        """
        self.path, self.roles, self.headed = path, roles, True
        self.header: list[str] = []  # numbers from 1, where the file has none
        self.places: dict[str, int] = {}  # of the roles that were found
        self._least, self._rows, self._where = 0, iter(list[Row]()), ""
        self._first: Row | None = None
        option = roles[0].option.rpartition(".")[0] + ".encoding" if "." in roles[0].option else "--encoding"
        if suffix(path) in WORKBOOKS:
            lines = read_sheet(path, sheet)
        elif lines is None:
            lines = enumerate(read_lines(path, encoding, option), 1)
        if suffix(path) in JSON_LINES | PARQUET:
            self._open_records(lines, guess)
        else:
            self._open_delimited(lines, guess, spaces, titled)
        if self.header:
            self._check()
            choice = ", ".join(f"{name} = {self._title(place)}" for name, place in self.places.items()) + self._where
            if said is None or choice not in said:
                log.info(printable(f"{path}: {choice}."))
            if said is not None:
                said.add(choice)

    def _open_records(self, lines: Lines, guess: Guess | None) -> None:
        parquet = suffix(self.path) in PARQUET
        records = _parquet(self.path, None) if parquet else _objects(self.path, lines)
        first = list(islice(records, LOOK_AHEAD))
        self._records: Iterator[tuple[int, dict[str, Any]]] = chain(first, records)
        self.header = list(dict.fromkeys(name for _, record in first for name in record))
        require(self.header or not first, f"{self.path}, line {first and first[0][0]}: the record is empty.")
        self._assign([[_text(record.get(name)) for name in self.header] for _, record in first], guess)

    def _open_delimited(self, lines: Lines, guess: Guess | None, spaces: bool, titled: bool) -> None:
        lines = dropwhile(lambda line: not line[1].strip(), lines)
        head, is_csv = list(islice(lines, SAMPLE)), suffix(self.path) == ".csv"
        tab, header = SPACES if spaces else "\t", partial(headers.find_header, roles=self.roles)
        delimiter = "," if suffix(self.path) in WORKBOOKS else delimited.find_delimiter(head, is_csv, tab, header)
        if not (rows := delimited.glance(head, delimiter)):
            return
        at = headers.find_header(rows, self.roles)
        top = headers.first_full(rows, self.roles) if at is None else at
        (start, first), below = rows[top], [cells for _, cells in rows[top + 1 :]]
        if delimiter == "\t":  # a quoted tab makes no further cell
            below = [row for n, row in delimited.split(self.path, head, "\t", len(first)) if n > start and any(row)]
        if (at is not None or below[1:]) and headers.lacks_row_name(
            first, below, [line for number, line in head if number >= start and line.strip()]
        ):
            at, first = top, ["", *first]
        elif at is not None and len(first) == 1 and is_csv:
            delimiter = WHOLE
        self.headed = at is not None
        width = len(first) if self.headed else usual_width([first, *below])[0]
        quoted = suffix(self.path) in DELIMITED or delimited.is_from_r(head) or all(line[:1] in '"' for _, line in head)
        rest = chain(((number, line) for number, line in head if number >= start + self.headed), lines)
        body = delimited.split(self.path, rest, delimiter, width, quoted)
        ahead = list(islice(body, None if guess else SAMPLE))
        sample = [cells for _, cells in ahead if "".join(cells).strip()]
        if not self.headed:
            self.header = [str(place + 1) for place in range(width)]
            self._assign(sample, guess)
            labels = [self.places.get(role.name, -1) for role in self.roles if role.kind == "label"]
            if len(trimmed(first)) <= width and headers.stands_out(first, sample[1:], labels):
                self.headed, ahead, sample = True, ahead[1:], sample[1:]
            elif headers.is_doubtful(first, sample[1:], self.roles):
                raise UserError(
                    f"{self.path}, line {start} may be a header or data: {_listed(first)}. If it is a header, give "
                    f"the columns' names to {_options(self.roles)}. If not, put a header above it."
                )
        if self.headed:
            self.header, self._where = trimmed(first), f"; the header is line {start}"
            self._assign(sample, guess)
        else:
            self._least = usual_width(map(trimmed, sample[:SAMPLE]))[0]
            shown = _listed(trimmed(ahead[0][1]), " | ")
            self._where = f"; no header, and the data begin in line {start}: {shown}".removesuffix(".")
            for line, cells in rows[:top]:
                if not titled or (len(cells) >= width and trimmed(cells)[1:]):
                    raise self._ragged(line, trimmed(cells))
        self._first, self._rows = (start, first), chain(ahead, body)

    def _assign(self, rows: Sequence[list[str]], guess: Guess | None) -> None:
        columns = [
            Column(place, name if self.headed else None, [row[place] if row[place:] else "" for row in rows])
            for place, name in enumerate(self.header)
        ]
        self.places = assign(self.roles, columns, guess)

    def _check(self) -> None:
        names = self.header if self.headed else []
        lost = [r for r in self.roles if r.name not in self.places and (not r.optional or r.chosen or r.named(names))]
        start, first = self._first or (0, self.header)
        row = f", line {start}" if start else ""
        like = "looks like a header, but " * bool(start and self.headed) + "does not say"
        for role in lost:
            wanted = ", ".join(role.name for role in lost)
            fault = f"has no column {role.chosen}" if role.chosen is not None else f"{like} where to find {wanted}"
            fault = f"has several columns that could be {role.name}" if len(role.named(names)) > 1 else fault
            raise UserError(
                f"{self.path}{row} {fault}. Choose columns, by name or by number from 1, with {_options(lost)}: "
                f"{_listed(first)}."
            )
        for role in self.roles:
            place = self.places.get(role.name)
            twins = [other for other in self.roles if place is not None and self.places.get(other.name) == place]
            require(len(twins) < 2, f"{self.path}: {_options(twins)} are the same column of: {_listed(first)}.")
            # A number that was stored for the training files must not overrule another file's header.
            named = role.named(names) if role.kind != "label" and self.roles[1:] else []
            require(
                role.chosen is None or not named or place in named,
                f"{self.path}: {role.option} is {role.chosen}, but the header has {role.name} in another column. "
                f"Choose it by name: {_listed(first)}.",
            )

    def _title(self, place: int) -> str:
        return f"column {place + 1}" + f" ({self.header[place]})" * self.headed

    def _ragged(self, line: int, cells: list[str]) -> UserError:
        hint = " Put quotes around a cell that contains the delimiter." * (len(cells) > len(self.header))
        return UserError(f"{self.path}, line {line}: {len(cells)} cells, where rows have {len(self.header)}.{hint}")

    def __iter__(self) -> Iterator[Row]:
        return ((line, cells) for line, cells in self.with_blanks() if cells)

    def with_blanks(self) -> Iterator[Row]:
        """A blank row has no cells. A role that the table lacks has empty ones."""
        places = [self.places.get(role.name) for role in self.roles]
        for line, cells in self.rows(whole=False):
            yield line, ["" if place is None else _text(cells[place]) for place in places] if cells else []

    def rows(self, whole: bool = True) -> Iterator[tuple[int, list[Any]]]:
        """Rows as long as the header, or empty. Unless `whole`, a Parquet file gives only the roles' columns."""
        if suffix(self.path) in JSON_LINES | PARQUET:
            yield from self._record_rows(whole)
        width = len(self.header)
        for line, cells in self._rows:
            if not "".join(cells).strip():
                yield line, []
            elif len(cells) < self._least or "".join(cells[width:]).strip():
                raise self._ragged(line, trimmed(cells))
            elif not (self.headed and width > 1 and cells[:width] == self.header):  # as where files were joined
                yield line, (cells + [""] * width)[:width]

    def _record_rows(self, whole: bool) -> Iterator[tuple[int, list[Any]]]:
        used = {self.header[self.places[role.name]]: role for role in self.roles if role.name in self.places}
        narrow = suffix(self.path) in PARQUET and not whole
        for line, record in _parquet(self.path, list(used)) if narrow else self._records:
            for name, role in used.items():
                if name not in record and not role.optional:
                    raise UserError(f"{self.path}, line {line}: no column {name}. There are: {_listed(record)}.")
                if isinstance(record.get(name), list | dict | bytes):
                    raise UserError(f"{self.path}, record {line}: {name} is not text. Choose another {role.option}.")
            yield line, [_mended(record.get(name)) for name in self.header]


def _options(roles: Sequence[Role]) -> str:
    needed = [role for role in roles if not role.optional] or roles
    return " and ".join(dict.fromkeys(role.option for role in needed))


def _listed(names: Iterable[str], between: str = ", ") -> str:
    return between.join(name[:40] for name in islice(names, 50))


def _text(value: Any) -> str:
    return "" if value is None else str(value)


def _mended(value: Any) -> Any:
    """JSON can spell half a surrogate pair, as when an emoji was cut in two."""
    return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace") if isinstance(value, str) else value


def _objects(path: Path | str, lines: Lines) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in lines:
        if line.strip():
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                record = None
            require(isinstance(record, dict), f"{path}, line {number}: expected one JSON object on each line.")
            yield number, record


def _parquet(path: Path | str, names: list[str] | None) -> Iterator[tuple[int, dict[str, Any]]]:
    from pyarrow import ArrowException, parquet

    try:
        with parquet.ParquetFile(path) as file:
            yield from enumerate((row for part in file.iter_batches(256, columns=names) for row in part.to_pylist()), 1)
    except (ArrowException, OSError) as error:
        raise UserError(f"{path} is not a readable Parquet file: {error}") from None


def read_objects(
    path: Path | str, encoding: str | None = None, option: str = "--data.encoding"
) -> Iterator[tuple[int, dict[str, Any]]]:
    """The records of a JSON Lines file, with their line numbers."""
    return _objects(path, enumerate(read_lines(path, encoding, option), 1))


def read_fields(path: Path | str, names: Sequence[str], encoding: str | None) -> Iterator[Row]:
    """The named columns of any table, with each record's line. A null is empty, and a number is its digits."""
    return iter(Table(path, [Role(name, "--data.column", name) for name in names], encoding))


def read_rows(path: Path | str, encoding: str | None = None) -> Iterator[Row]:
    """All the rows of a small delimited file that are not blank, a header too, with their line numbers."""
    lines = list(enumerate(read_lines(path, encoding), 1))
    delimiter = delimited.find_delimiter(lines[:SAMPLE], suffix(path) == ".csv", "\t", lambda rows: None)
    width = usual_width(cells for _, cells in delimited.glance(lines[:SAMPLE], delimiter))[0]
    return ((line, trimmed(cells)) for line, cells in delimited.split(path, lines, delimiter, width) if any(cells))
