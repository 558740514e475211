"""Tells a table's header from its titles and its data."""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile, zip_longest
from statistics import median_low

from nextword.data.columns import INDEX_NAMES, Role, are_row_numbers, key, number
from nextword.data.delimited import LOOK_AHEAD, QUOTED_NAMES, Lines, Row, trimmed, usual_width

# A name has a letter, and is no missing value, spreadsheet error or measurement.
NAME = re.compile(r"(?!(n/?a|nan|null|none|-?inf(inity)?|#.*[!?a])$|.*\d[.,]\d).*[^\W\d]", re.IGNORECASE)
WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\s\u3040-\u9fff]+")  # a Chinese word has about two characters
STOP = re.compile(r"[.!?。！？]\W*$")
Cells = Sequence[list[str]]


def first_full(rows: Sequence[Row], roles: Sequence[Role]) -> int:
    """The first row that is too wide to be a title."""
    least = min(usual_width(trimmed(cells) for _, cells in rows)[0], max(2, sum(not role.optional for role in roles)))
    return next((index for index, (_, cells) in enumerate(rows) if len(trimmed(cells)) >= least), 0)


def find_header(rows: Sequence[Row], roles: Sequence[Role]) -> int | None:
    """The row that names all the roles that are needed, or the first full one if it names some."""
    table, needed = [trimmed(cells) for _, cells in rows], [role for role in roles if not role.optional]
    for index, cells in enumerate(table[:LOOK_AHEAD]):
        below = table[index + 1 :]
        if all(role.named(cells) for role in needed):
            # One name alone may also be a title, or a cell amid the data.
            title = len(cells) == 1 and below and len(below[0]) > 1 and needed[0].named(below[0])
            amid = index and len(table[index - 1]) >= len(cells) and rows[index - 1][0] + 1 == rows[index][0]
            if len(needed) > 1 or not (title or (amid and not stands_out(cells, below))):
                return index
    top = first_full(rows, roles)
    named = [(role, place) for role in roles for place in role.named(table[top])] if rows else []
    for role, place in named:
        recurs = any(row[place : place + 1] == [table[top][place]] for row in table if row != table[top])
        if len(named) > 1 or (role.kind != "word" and not recurs):  # POS is a tag too, and "form" a word
            return top
    return None


def stands_out(first: list[str], below: Cells, labels: Sequence[int] = ()) -> bool:
    """Whether a row with no known name is a header all the same. `labels` are the columns of few values."""
    columns = [[row[i] for row in below if len(row) > i and row[i]] for i in range(len(first))]
    for place, (cell, cells) in enumerate(zip(first, columns, strict=True)):
        numbers = len(cells) > (0 if place else 1) and all(number(other) is not None for other in cells)
        few = len(cells) >= 5 * len(set(cells)) > 0
        tags = len(cells) > 2 and all(map(_is_tag, set(cells))) and any(map(str.isupper, cells))
        lone = place in labels and len(cell) > 1 and cell not in cells and (not _is_tag(cell) if tags else few)
        if NAME.match(cell) and number(cell) is None and (numbers or lone):
            return True
    indexed = first and key(first[0]) in INDEX_NAMES and len(columns[0]) == len(below) > 0
    counted = [*map(str, range(len(first)))]  # pandas' names for columns that have none
    return bool(indexed and are_row_numbers(columns[0])) or first == counted != ["0"] or _is_terse(first, below, 1, 3)


def _is_tag(cell: str) -> bool:
    """NN, B-person and the full stop are, and Tag and 词性 are not."""
    return bool(re.match(r"[A-Z]-", cell)) or not any(letter.isalpha() and not letter.isupper() for letter in cell)


def is_doubtful(first: list[str], below: Cells, roles: Sequence[Role]) -> bool:
    """Whether it could as well be a header as data: phrases above sentences, the roles' names, or a year."""
    words = [WORD.findall(cell) for cell in first]
    hinted = {tuple(i for i, cell in enumerate(words) if role._replace(chosen=None).named(cell)) for role in roles}
    for place, cell in enumerate(first[1:], 1):
        values = [number(row[place]) for row in below if row[place:]] if re.fullmatch(r"\d{4}", cell) else []
        if values and all(v is not None and abs(v) <= 100 for v in values):
            return True
    fresh = all(NAME.match(cell) and not any(cell in row for row in below) for cell in first[1:])
    if fresh and any(role.named(first) for role in roles):
        return True
    columns = zip_longest(*below[:100], fillvalue="")
    stopped = sum(sum(bool(STOP.search(cell)) for cell in cells) >= max(0.9 * len(cells), 2) for cells in columns)
    if not any(map(STOP.search, first)) and max(stopped, sum("sentence" in cell.lower() for cell in first)) > 1:
        return True
    terse = _is_terse(first, below, 2, 3) or (max(map(len, words)) == 1 and _is_terse(first, below, 1, 2))
    return terse or (len(hinted - {()}) > 1 and max(map(len, words)) < 5)


def _is_terse(first: list[str], below: Cells, most: int, usual: int) -> bool:
    """At `most` so many words above each column that has the `usual` number, with no full stop, and mostly new."""
    words = [[WORD.findall(cell.casefold()) for cell in row] for row in [first, *below[:100]]]
    places = [i for i in range(len(first)) if median_low([len(row[i]) for row in words[1:] if row[i:]] or [0]) >= usual]
    own = {word for i in places for word in words[0][i]}
    met = own & {word for row in words[1:] for cell in row for word in cell}
    short = all(0 < len(words[0][i]) <= most and first[i][-1] not in ".!?。！？" for i in places)
    return short and len(own) >= max(2 * len(met), 1) and bool(not first[0] or NAME.match(first[0]))


def lacks_row_name(names: list[str], below: Cells, lines: Sequence[str]) -> bool:
    """R writes no name above its row names. Prose with a bare comma has a cell too many as well."""
    if not (all(len(row) == len(names) + 1 for row in below) and any(row[-1] for row in below)):
        return False
    if QUOTED_NAMES.fullmatch(lines[0]) and all(line.startswith('"') for line in lines):
        return True
    bare = [re.sub(r'"[^"]*"', "", line) for line in lines[1:] if "\t" not in line]
    prose = any(re.search(r"[,;] ", line) or (len(names) == 1 and line[:1].isdigit()) for line in bare)
    own = key(names[0]) in {*INDEX_NAMES, "item"} and (bare or not all(row[1].isdecimal() for row in below))
    return not prose and not own and are_row_numbers([row[0] for row in below])


def uncommented(lines: Lines, is_comment: Callable[[str], object], roles: Sequence[Role]) -> list[tuple[int, str]]:
    """Without the comments, except one above the data that names their columns."""

    def parts(line: str) -> tuple[str, list[str]]:
        delimiter = next((mark for mark in "\t;," if mark in line), " ")
        return delimiter, trimmed(line.split(delimiter.strip(" ") or None))

    def is_named(cells: list[str]) -> bool:
        return sum(bool(role.named(cells)) for role in roles) > 1

    lines = list(lines)
    kept = [line for line in lines if not is_comment(line[1])]
    rows = [(at, *parts(line)) for at, line in kept[:LOOK_AHEAD]]
    width = usual_width(cells for _, _, cells in rows)[0]
    start, delimiter, data = next((row for row in rows if len(row[2]) == width), (0, "", []))  # below any titles
    for at, line in reversed(list(takewhile(lambda line: line[0] < start, lines))):
        own, names = parts(re.sub(r"#+\s*", "", line, count=1))
        alike = own == delimiter != " " and len(names) > 2 and all(map(NAME.match, names))
        if is_comment(line) and len(names) == width and not is_named(data) and (alike or is_named(names)):
            return [(at, delimiter.join(names)), *(line for line in kept if line[0] > at)]
    return kept
