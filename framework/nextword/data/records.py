"""Text that is one column of a table: CSV, TSV, JSON Lines or Parquet."""

import csv
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from nextword.data.text import normalize, read_lines
from nextword.errors import UserError, require

DELIMITED, JSON_LINES, PARQUET = {".csv", ".tsv"}, {".jsonl", ".ndjson", ".json"}, {".parquet"}
TITLE_ROWS = 20  # how far down a header is looked for


def suffix(path: Path | str) -> str:
    return Path(str(path).lower().removesuffix(".gz")).suffix


def is_table(path: Path) -> bool:
    return suffix(path) in DELIMITED | JSON_LINES | PARQUET


class Table:
    """A delimited file. Its header is the first row that names the wanted column, which also settles the delimiter."""

    def __init__(self, path: Path | str, column: str, encoding: str | None = None) -> None:
        self.path, self._lines = path, read_lines(path, encoding)
        csv.field_size_limit(1 << 30)
        first = ""
        for self._skipped, line in enumerate(islice(self._lines, TITLE_ROWS), 1):  # noqa: B020
            first = first or line
            for self._delimiter in ",;\t" if suffix(path) == ".csv" else "\t,;":
                cells = [cell.strip() for cell in next(csv.reader([line], delimiter=self._delimiter))]
                for fold in normalize, lambda name: normalize(name).casefold():
                    if fold(column) in map(fold, cells):
                        while not cells[-1]:
                            cells.pop()
                        self.header, self.column = cells, [*map(fold, cells)].index(fold(column))
                        return
        raise UserError(f"{path} has no column named {column}. Its first row is: {first[:200]}")

    def __iter__(self) -> Iterator[list[str]]:
        """The rows that are not blank, each as long as the header."""
        width = len(self.header)
        try:
            for line, cells in self._rows():
                require(
                    not any(cell.strip() for cell in cells[width:]),
                    f"{self.path}, line {line}: {len(cells)} cells under a header of {width}. "
                    "Put quotes around a cell that contains the delimiter.",
                )
                if any(cell.strip() for cell in cells):
                    yield (cells + [""] * width)[:width]
        except csv.Error as error:
            raise UserError(
                f"{self.path}, line {self._line}: {error}. Is a quotation mark left open?"
            ) from None

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        if self._delimiter == "\t":
            # Tab-separated text is seldom quoted, so a quotation mark counts only if it wraps a whole cell.
            for self._line, line in enumerate(self._lines, self._skipped + 1):  # noqa: B020
                yield self._line, [_unquote(cell) for cell in line.split("\t")]
            return
        reader = csv.reader(
            (line + "\n" for line in self._lines),
            delimiter=self._delimiter,
            strict=True,
            skipinitialspace=True,
        )
        self._line = self._skipped + 1
        for cells in reader:
            yield self._line, cells
            self._line = self._skipped + reader.line_num + 1


def _unquote(cell: str) -> str:
    wrapped = len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', "")
    return cell[1:-1].replace('""', '"') if wrapped else cell


def read_column(path: Path, column: str, encoding: str | None) -> Iterator[str]:
    """Each record's text, with plain line ends and one at its end."""
    if suffix(path) in DELIMITED:
        table = Table(path, column, encoding)
        values: Iterator[Any] = (row[table.column] for row in table)
    else:
        values = _parquet(path, column) if suffix(path) in PARQUET else _json_lines(path, column, encoding)
    for number, value in enumerate(values, 1):
        require(
            isinstance(value, str | None),
            f"{path}, record {number}: {column} is not text. Choose another --data.column.",
        )
        if value is not None:
            yield value.replace("\r\n", "\n").removesuffix("\n") + "\n"


def _json_lines(path: Path, column: str, encoding: str | None) -> Iterator[Any]:
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            try:
                record = json.loads(line)
            except (json.JSONDecodeError, RecursionError):
                record = None
            require(
                isinstance(record, dict), f"{path}, line {number}: expected one JSON object on each line."
            )
            if column not in record:
                raise UserError(
                    f"{path}, line {number}: no field {column}. Name one with --data.column: {', '.join(record)}."
                )
            value = record[column]
            # JSON can spell half a surrogate pair, as when an emoji was cut in two. That is not a character.
            yield (
                value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
                if isinstance(value, str)
                else value
            )


def _parquet(path: Path, column: str) -> Iterator[Any]:
    from pyarrow import ArrowException, parquet

    try:
        with parquet.ParquetFile(path) as file:
            names = file.schema_arrow.names
            require(
                column in names,
                f"{path} has no column {column}. Name one with --data.column: {', '.join(names)}.",
            )
            for batch in file.iter_batches(1024, columns=[column]):
                yield from batch.column(0).to_pylist()
    except ArrowException as error:
        raise UserError(f"{path} is not a readable Parquet file: {error}") from None
