"""Text that is one column of a table: CSV, TSV, JSON Lines or Parquet."""

import csv
import json
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, product
from pathlib import Path
from typing import Any

from nextword.data.text import normalize, read_lines
from nextword.errors import UserError, require

DELIMITED, JSON_LINES, PARQUET = {".csv", ".tsv"}, {".jsonl", ".ndjson", ".json"}, {".parquet"}
LOOK_AHEAD = 20  # lines in which a header is looked for, or the end of a quoted cell of a TSV
FOLDS: list[Callable[[str], str]] = [str.strip, str.casefold]  # a column's name is sought exactly, then in any case


def suffix(path: Path | str) -> str:
    return Path(str(path).lower().removesuffix(".gz")).suffix


def is_table(path: Path | str) -> bool:
    return suffix(path) in DELIMITED | JSON_LINES | PARQUET


class Delimited:
    """Splits numbered lines into cells. Rows are expected to have `width` of them."""

    def __init__(
        self, path: Path | str, lines: Iterator[tuple[int, str]], delimiter: str = "\t", width: int = 0
    ) -> None:
        self.path, self._lines, self._delimiter, self._width = path, lines, delimiter, width
        csv.field_size_limit(1 << 30)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not blank, with its line, and without spaces around the cells or empty cells at its end."""
        for line, row in self._tab_rows() if self._delimiter == "\t" else self._csv_rows():
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells

    def _csv_rows(self) -> Iterator[tuple[int, list[str]]]:
        for number, line in self._lines:
            rest = (later for _, later in self._lines)  # read only if a quoted cell runs on
            try:
                yield number, self._parse(chain([line], rest))
            except csv.Error as error:
                raise UserError(f"{self.path}, line {number}: {error}. Is a quotation mark left open?") from None

    def _tab_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Tab-separated text is seldom quoted, and may begin with a quotation mark of its own.

        So quotes count only where they wrap a whole cell, or where they mend rows of the wrong width.
        """
        ahead = deque(islice(self._lines, LOOK_AHEAD))
        while ahead:
            number, line = ahead[0]
            cells, used = [_unquote(cell) for cell in line.split("\t")], 1
            with suppress(csv.Error):
                quoted = self._parse(later for _, later in ahead) if '"' in line else []
                spanned = [later for _, later in islice(ahead, "".join(quoted).count("\n") + 1)]
                if 0 < len(quoted) == self._width and any(part.count("\t") + 1 != self._width for part in spanned):
                    cells, used = quoted, len(spanned)
            yield number, cells
            for _ in range(used):
                ahead.popleft()
            ahead.extend(islice(self._lines, used))

    def _parse(self, lines: Iterable[str]) -> list[str]:
        """The first row of these lines."""
        ended = (line + "\n" for line in lines)
        return next(csv.reader(ended, delimiter=self._delimiter, strict=True, skipinitialspace=True))


class Table(Delimited):
    """A delimited file. Its header is the first row that names the wanted column, and settles the delimiter."""

    def __init__(self, path: Path | str, column: str, encoding: str | None = None) -> None:
        super().__init__(path, enumerate(read_lines(path, encoding), 1))
        first = ""
        for _, line in islice(self._lines, LOOK_AHEAD):
            first = first or line
            for delimiter, fold in product(",;\t" if suffix(path) == ".csv" else "\t,;", FOLDS):
                cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))]
                names, wanted = [fold(normalize(cell)) for cell in cells], fold(normalize(column))
                if wanted in names:
                    self._delimiter, self._width, self.column = delimiter, len(cells), names.index(wanted)
                    self.header = cells[: max(index for index, cell in enumerate(cells) if cell) + 1]
                    return
        raise UserError(f"{path} has no column named {column}. Its first row is: {first[:200]}")

    def __iter__(self) -> Iterator[list[str]]:
        """The rows that are not blank, each as long as the header, without spaces around the cells."""
        return (cells for _, cells in self.numbered())

    def numbered(self) -> Iterator[tuple[int, list[str]]]:
        width = len(self.header)
        for line, cells in self.rows():
            require(
                len(cells) <= width,
                f"{self.path}, line {line}: {len(cells)} cells under a header of {width}. "
                "Put quotes around a cell that contains the delimiter.",
            )
            yield line, (cells + [""] * width)[:width]


def read_rows(path: Path | str, encoding: str | None = None) -> Iterator[tuple[int, list[str]]]:
    """The rows of a small table that may have no header, with their line numbers.

    Only a .csv file may use commas or semicolons. Its delimiter is the one that splits its first rows most evenly.
    """
    lines = list(enumerate(read_lines(path, encoding), 1))
    first = [line for _, line in lines if line.strip()][: 5 * LOOK_AHEAD]

    def fit(delimiter: str) -> tuple[int, int]:
        widths = Counter(len(row) for row in csv.reader(first, delimiter=delimiter) if len(row) > 1)
        return (widths.most_common(1) or [(0, 0)])[0]  # the commonest width, and how many rows have it

    csv.field_size_limit(1 << 30)
    delimiter = max("\t;,", key=lambda d: fit(d)[1]) if suffix(path) == ".csv" else "\t"
    return Delimited(path, iter(lines), delimiter, fit(delimiter)[0]).rows()


def _unquote(cell: str) -> str:
    wrapped = len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', "")
    return cell[1:-1].replace('""', '"') if wrapped else cell


def read_fields(path: Path | str, names: Sequence[str], encoding: str | None) -> Iterator[tuple[int, list[str]]]:
    """The named columns of any table, with each record's line. A null is empty, and a whole number is its digits."""
    for line, values in _records(path, names, encoding):
        for name, value in zip(names, values, strict=True):
            require(isinstance(value, str | int | None), f"{path}, record {line}: {name} is not text.")
        yield line, ["" if value is None else str(value) for value in values]


def read_column(path: Path, column: str, encoding: str | None) -> Iterator[str]:
    """Each record's text, with plain line ends and one at its end."""
    for number, (_, (value,)) in enumerate(_records(path, [column], encoding), 1):
        require(
            isinstance(value, str | None),
            f"{path}, record {number}: {column} is not text. Choose another --data.column.",
        )
        if value is not None:
            yield value.replace("\r\n", "\n").removesuffix("\n") + "\n"


def _records(path: Path | str, names: Sequence[str], encoding: str | None) -> Iterator[tuple[int, Sequence[Any]]]:
    if suffix(path) not in DELIMITED:
        return enumerate(_parquet(path, names), 1) if suffix(path) in PARQUET else _json_lines(path, names, encoding)
    table = Table(path, names[0], encoding)
    columns = [table.column, *(Table(path, name, encoding).column for name in names[1:])]
    return ((line, [cells[column] for column in columns]) for line, cells in table.numbered())


def read_objects(path: Path | str, encoding: str | None = None) -> Iterator[tuple[int, dict[str, Any]]]:
    """The records of a JSON Lines file, with their line numbers."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            try:
                record = json.loads(line)
            except (json.JSONDecodeError, RecursionError):
                record = None
            require(isinstance(record, dict), f"{path}, line {number}: expected one JSON object on each line.")
            yield number, record


def _json_lines(path: Path | str, names: Sequence[str], encoding: str | None) -> Iterator[tuple[int, list[Any]]]:
    def whole(value: Any) -> Any:  # JSON can spell half a surrogate pair, as when an emoji was cut in two
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace") if isinstance(value, str) else value

    for number, record in read_objects(path, encoding):
        _require_columns(f"{path}, line {number}", names, list(record))
        yield number, [whole(record[name]) for name in names]


def _parquet(path: Path | str, names: Sequence[str]) -> Iterator[Sequence[Any]]:
    from pyarrow import ArrowException, parquet

    try:
        with parquet.ParquetFile(path) as file:
            _require_columns(str(path), names, file.schema_arrow.names)
            for batch in file.iter_batches(1024, columns=list(names)):
                yield from zip(*(batch.column(name).to_pylist() for name in names), strict=True)
    except ArrowException as error:
        raise UserError(f"{path} is not a readable Parquet file: {error}") from None


def _require_columns(place: str, names: Sequence[str], present: Sequence[str]) -> None:
    for name in names:
        if name not in present:
            hint = "Name one with --data.column" if len(names) == 1 else "There are"
            raise UserError(f"{place}: no column {name}. {hint}: {', '.join(present)}.")
