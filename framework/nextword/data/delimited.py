"""Splits the lines of a delimited file into cells."""

import csv
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from nextword.errors import UserError

LOOK_AHEAD = 20  # lines in which a header is looked for, or the end of a quoted cell of a TSV
SPACES = " "  # as a delimiter: tabs, or any white space in a line that has no tab
WHOLE = "\x1f"  # as a delimiter: none, for a CSV of one column
Lines = Iterable[tuple[int, str]]
Row = tuple[int, list[str]]  # with its line


def trimmed(cells: list[str]) -> list[str]:
    """Without the empty cells at its end."""
    return cells[: max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)]


def usual_width(rows: Iterable[Sequence[str]]) -> tuple[int, int]:
    """The commonest width above 1, and how many rows have it."""
    return (Counter(len(row) for row in rows if len(row) > 1).most_common(1) or [(1, 0)])[0]


def glance(lines: Lines, delimiter: str) -> list[Row]:
    """The rows that are not blank, read line by line and forgivingly, since a title may hold anything."""
    csv.field_size_limit(1 << 30)
    rows = [
        (number, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
        if delimiter in ",;"
        else (number, _cells(line, delimiter))
        for number, line in lines
    ]
    return [(number, [cell.strip() for cell in cells]) for number, cells in rows if trimmed(cells)]


def find_delimiter(lines: Lines, is_csv: bool, tab: str, header: Callable[[list[Row]], int | None]) -> str:
    """The one that shows a header, or else splits most evenly. Commas outside a .csv file need a header."""

    def merit(delimiter: str) -> tuple[float, int]:
        rows = glance(lines, delimiter)
        at = header(rows)
        place = -rows[at][0] if at is not None and len(rows[at][1]) > 1 else float("-inf")
        even = usual_width(cells for _, cells in glance(lines, delimiter.replace(SPACES, "\t")))[1]
        return place, even if is_csv or delimiter == tab else -1

    return max([tab, ";", ","], key=merit)


def split(path: Path | str, lines: Lines, delimiter: str, width: int, quoted: bool = True) -> Iterator[Row]:
    """Every row, blank ones too. They are expected to have `width` cells."""
    if delimiter == SPACES:  # a cell may be a space or a quotation mark, since either can be a token
        return ((n, [cell.strip() or cell for cell in _cells(line, SPACES, quoted)]) for n, line in lines)
    rows = _tab_rows(iter(lines), width) if delimiter == "\t" else _csv_rows(path, iter(lines), delimiter)
    return ((number, [cell.strip() for cell in cells]) for number, cells in rows)


def _csv_rows(path: Path | str, lines: Iterator[tuple[int, str]], delimiter: str) -> Iterator[Row]:
    for number, line in lines:
        rest = (later for _, later in lines)  # read only if a quoted cell runs on
        try:
            yield number, _parse(chain([line], rest), delimiter)
        except csv.Error as error:
            raise UserError(f"{path}, line {number}: {error}. Is a quotation mark left open?") from None


def _tab_rows(lines: Iterator[tuple[int, str]], width: int) -> Iterator[Row]:
    """Tab-separated text is seldom quoted, and may begin with a quotation mark of its own.

    So quotes count only where they wrap a whole cell, or where they mend rows of the wrong width.
    """
    ahead = deque(islice(lines, LOOK_AHEAD))
    while ahead:
        number, line = ahead[0]
        cells, used = _cells(line, "\t"), 1
        with suppress(csv.Error):
            quoted = _parse((later for _, later in ahead), "\t") if '"' in line else []
            spanned = [later for _, later in islice(ahead, "".join(quoted).count("\n") + 1)]
            if len(quoted) == width and any(part and part.count("\t") + 1 != width for part in spanned):
                cells, used = quoted, len(spanned)
        yield number, cells
        for _ in range(used):
            ahead.popleft()
        ahead.extend(islice(lines, used))


def _parse(lines: Iterable[str], delimiter: str) -> list[str]:
    """The first row of these lines."""
    return next(csv.reader((line + "\n" for line in lines), delimiter=delimiter, strict=True, skipinitialspace=True))


def _cells(line: str, delimiter: str, quoted: bool = True) -> list[str]:
    cells = line.split(None if delimiter == SPACES and "\t" not in line else "\t")
    return [_unquote(cell, quoted) for cell in cells] if '"' in line else cells


def _unquote(cell: str, always: bool) -> str:
    """Unless `always`, only what had to be quoted because it holds a quotation mark."""
    inner = cell[1:-1]
    wrapped = len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in inner.replace('""', "")
    return inner.replace('""', '"') if wrapped and (always or '"' in inner) else cell
