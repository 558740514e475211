"""Splits the lines of a delimited file into cells."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from nextword.errors import UserError, require

LOOK_AHEAD = 20  # lines in which a header is looked for, or the end of a quoted cell of a TSV
SPACES = " "  # as a delimiter: tabs, or any white space in a line that has no tab
WHOLE = "\x1f"  # as a delimiter: none, for a CSV of one column
QUOTED = '" "'  # as a delimiter: spaces outside quotation marks, as R's write.table puts them
QUOTED_CELL = re.compile(r'"(?:[^"]|(?<=\\)"|"")*"(?!\S)|\S+')
QUOTED_NAMES = re.compile(r'"[^"\t]*"([ \t,;]"[^"\t]*")*\s*')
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


def is_from_r(lines: Lines) -> bool:
    """Whether they begin as write.table does: quoted names, and below them a row name or a cell for each."""
    names, row, *_ = [*islice((line for _, line in lines if line.strip()), 2), "", ""]
    if not QUOTED_NAMES.fullmatch(names):
        return False
    width, cells = names.count('"') // 2, QUOTED_CELL.findall(row)
    row_name = re.match(r'"\d+"[ \t,;]|"[^"]*"[ \t]"', row)
    return bool(row_name) or (width > 1 and len(cells) - width in (0, 1))


def find_delimiter(
    lines: Sequence[tuple[int, str]], is_csv: bool, tab: str, header: Callable[[list[Row]], int | None]
) -> str:
    """The one that shows a header, or else splits most evenly. Commas outside a .csv file need a header."""
    if is_from_r(lines) and any(re.match(r'"[^"]*" +\S', line) for _, line in lines[:2]):
        return QUOTED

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
    if delimiter == QUOTED:
        return _quoted_rows(path, lines)
    rows = _tab_rows(iter(lines), width) if delimiter == "\t" else _csv_rows(path, iter(lines), delimiter)
    return ((number, [cell.strip() for cell in cells]) for number, cells in rows)


def _quoted_rows(path: Path | str, lines: Lines) -> Iterator[Row]:
    for number, line in lines:
        cells = QUOTED_CELL.findall(line)
        closed = all('"' not in cell or _unquote(cell, True) != cell for cell in cells)
        require(closed, f"{path}, line {number}: a quotation mark is left open. If a cell has several lines, use CSV.")
        yield number, [_unquote(cell, True).strip() for cell in cells]


def _csv_rows(path: Path | str, lines: Iterator[tuple[int, str]], delimiter: str) -> Iterator[Row]:
    for number, line in lines:
        rest = (later for _, later in lines)  # read only if a quoted cell runs on
        try:
            yield number, _parse(chain([line], rest), delimiter)
        except csv.Error as error:
            hint = ' CSV spells one as "", not as \\". In R, use write.csv.' * ('\\"' in line)
            raise UserError(f"{path}, line {number}: {error}. Is a quotation mark left open?{hint}") from None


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
    spaced = delimiter == SPACES and "\t" not in line
    cells = QUOTED_CELL.findall(line) if delimiter == QUOTED else line.split(None if spaced else "\t")
    return [_unquote(cell, quoted) for cell in cells] if '"' in line else cells


def _unquote(cell: str, always: bool) -> str:
    """Unless `always`, only what had to be quoted because it holds a quotation mark."""
    inner = cell[1:-1]
    if len(cell) > 1 and cell[0] == cell[-1] == '"' and (always or '"' in inner):
        for mark in '""', '\\"':  # as spreadsheets spell it, and as R does
            if '"' not in inner.replace(mark, ""):
                return inner.replace(mark, '"')
    return cell
