"""The rule for tables: which row is the header, and which column plays which role.

The header is the first row that names the needed columns. Without one, the column numbers given or the format's
positions apply. Then a name above a column of numbers marks the header, and any other first row that does not fit
the rows below gets the file refused.
"""

import math
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from statistics import median_low
from typing import Literal, NamedTuple

from nextword.data.text import squeeze

LOOK_AHEAD = 20  # rows in which the header is looked for
WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\s\u3040-\u9fff]+")  # a Chinese word has about two characters
FULL_STOP = re.compile(r"[.!?。！？]\W*$")
NAME = re.compile(r"(?!(n/?a|nan|null|none|-?inf(inity)?)$)[^\W\d]", re.IGNORECASE)  # and not a missing number
PLAIN_WORD = re.compile(r"[^\W\d][^\W\dA-Z]")  # Tag and 词性 begin so, but not NN, B-person or 1
THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # 1,204 and 1.204 may also be whole numbers

Choice = int | str | None  # the value of a column's option: a name, or a number from 1
Row = tuple[int, list[str]]  # the line number and the cells


@lru_cache(1 << 16)
def key(name: str) -> str:
    """Return a column's name without case, spaces and punctuation, so that Word 1, word_1 and WORD1 are equal."""
    return re.sub(r"[\W_]+", "", squeeze(name).casefold())


def number(cell: str) -> float | None:
    """Return a cell's finite value, or None. It may have a decimal point or a decimal comma."""
    try:
        value = float(unicodedata.normalize("NFKC", cell).replace(",", ".").replace("−", "-"))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


class Role(NamedTuple):
    """A column that a caller needs from a table."""

    name: str
    option: str  # for messages, such as --data.tag_column
    chosen: Choice = None  # that option's value
    synonyms: str = ""  # as in "word, token | text", where a name after a bar counts only if none before it is there
    kind: Literal["text", "word", "label"] = "text"  # a word may equal a column's name; a label has few values
    optional: bool = False
    spelt: bool = False  # a model reads its cells, so one that Excel has converted is refused

    def place(self, width: int) -> int | None:
        """Return the index of the column that was chosen by its number, if there is one. -1 is the last."""
        chosen = str(self.chosen)
        position = int(chosen) if re.fullmatch(r"-?\d{1,9}", chosen) else 0
        if 0 < position <= width:
            return position - 1
        return width + position if -width <= position < 0 else None

    def named(self, names: Sequence[str]) -> list[int]:
        """Return the indices of the columns that have the chosen name, or else the best of the synonyms."""
        if self.chosen is not None and self.place(len(names)) is None:
            wanted = squeeze(str(self.chosen))
            matches = [index for index, name in enumerate(names) if squeeze(name).casefold() == wanted.casefold()]
            return [index for index in matches if squeeze(names[index]) == wanted] or matches
        for tier in self.synonyms.split("|"):
            keys = set(map(key, tier.split(","))) - {""}
            if matches := [index for index, name in enumerate(names) if key(name) in keys]:
                return matches
        return []


def trimmed(cells: list[str]) -> list[str]:
    """Return a row without the empty cells at its end."""
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def find_header(rows: Sequence[list[str]], roles: Sequence[Role]) -> int | None:
    """Return the index of the first row that names the needed columns, or None. The rows are trimmed and not blank."""
    for index, cells in enumerate(rows[:LOOK_AHEAD]):
        named = [role for role in roles if role.named(cells)]
        if not named or not all(role in named or role.optional or role.place(len(cells)) is not None for role in roles):
            continue
        if len(named) > 1 or _stands_as_header(cells, rows[:index], rows[index + 1 :], named[0]):
            return index
    return _header_of_numbered_columns(rows, roles)


def _header_of_numbered_columns(rows: Sequence[list[str]], roles: Sequence[Role]) -> int | None:
    """Where numbers choose all needed columns, the first full row is the header if it names a column of numbers."""
    width = max(map(len, rows), default=0)
    if not rows or any(role.place(width) is None for role in roles if not role.optional):
        return None
    index = next((index for index, cells in enumerate(rows) if len(cells) > 1), 0)
    word_places = [role.place(width) for role in roles if role.kind == "word"]  # a word may be a number
    for place, cell in enumerate(rows[index]):
        column = [row[place] for row in rows[index + 1 :] if place < len(row) and row[place]]
        is_name = number(cell) is None and NAME.match(cell) and place not in word_places
        if is_name and len(column) > 1 and None not in map(number, column):
            return index
    return None


def _stands_as_header(cells: list[str], above: Sequence[list[str]], below: Sequence[list[str]], role: Role) -> bool:
    """Tell whether a row with only one known name is a header. That name may also be a title, or data."""
    if len(cells) == 1:
        if below and len(below[0]) > 1 and role.named(below[0]):  # a title, above the real header
            return False
    elif role.kind != "text" and any(row[-1] == cells[-1] and row != cells for row in below):  # as in "form NN"
        return False
    only_titles_above = all(len(row) < len(cells) for row in above)
    return only_titles_above or may_be_names(cells, below, {role.named(cells)[0]: role})


def may_be_names(first: list[str], below: Sequence[list[str]], roles: dict[int, Role]) -> bool:
    """Tell whether a row fits its columns so badly that it may hold their names. `roles` are by column index.

    That is so if it has a word above numbers, a word as its label that never recurs, or only texts that are terser than
    those below. A row with a cell that recurs in its column may have terse texts.
    """
    if len(first) > 1 and first == list(map(str, range(len(first)))):  # pandas' names for columns that have none
        return True
    terse = []
    for place, cell in enumerate(first):
        column = [row[place] for row in below if place < len(row) <= len(first) and row[place] and row != first]
        if not (cell and column):
            continue
        kind = roles[place].kind if place in roles else None
        if kind != "word" and number(cell) is None and None not in map(number, column):
            return True
        if cell in column:
            terse.append(False)
        elif kind == "label":
            others_recur = len(set(column)) < len(column)
            if (PLAIN_WORD.match(cell) and others_recur) or _names_a_role(first, roles):
                return True
        elif kind == "text":
            terse.append(_fullness(cell, roles) < median_low(_fullness(text, roles) for text in column[:LOOK_AHEAD]))
    return bool(terse) and all(terse)


def _names_a_role(names: list[str], roles: dict[int, Role]) -> bool:
    return any(role.named(names) for role in roles.values())


def _fullness(text: str, roles: dict[int, Role]) -> int:
    """Rank a text from a name to a sentence: one word, two, three or more, and at last one with a full stop."""
    if FULL_STOP.search(text):
        return 4
    words = WORD.findall(text)
    if "sentence" in text.lower() or _names_a_role(words, roles):  # as in "the good one"
        return 1
    return min(len(words), 3)
