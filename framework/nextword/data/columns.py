"""Which column of a table plays which role."""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from nextword.data.text import squeeze

INDEX_NAMES = {"", "unnamed0", "indexlevel0", "index", "id"}


def key(name: str) -> str:
    """Word 1, word_1 and WORD1 are one name."""
    return re.sub(r"[\W_]+", "", squeeze(name).casefold())


def number(cell: str) -> float | None:
    """A cell's value, with a decimal point or a decimal comma."""
    try:
        value = float(unicodedata.normalize("NFKC", cell).replace(",", ".").replace("−", "-"))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


class Role(NamedTuple):
    """A column that a caller needs."""

    name: str
    option: str  # for messages, such as --data.tag_column
    chosen: int | str | None = None  # that option's value: a name, or a number from 1
    synonyms: str = ""  # as in "word, token | text", where a name after a bar counts only if none before it is there
    kind: Literal["text", "word", "label"] = "text"  # a word may read like a header; a label has few values
    optional: bool = False

    def place(self, width: int) -> int | None:
        """The column that was chosen by its number. -1 is the last."""
        given = int(str(self.chosen)) if re.fullmatch(r"-?\d{1,9}", str(self.chosen)) else 0
        return range(width)[given - (given > 0)] if 0 < abs(given) <= width else None

    def named(self, names: Sequence[str]) -> list[int]:
        """The columns that have the chosen name, or else the best of the synonyms."""
        if self.chosen is not None and self.place(len(names)) is None:
            wanted = squeeze(str(self.chosen))
            found = [[i for i, name in enumerate(names) if fold(squeeze(name)) == fold(wanted)] for fold in FOLDS]
        else:
            tiers = [set(map(key, tier.split(","))) - {""} for tier in self.synonyms.split("|")]
            found = [[i for i, name in enumerate(names) if key(name) in tier] for tier in tiers]
        return next(filter(None, found), [])


FOLDS: list[Callable[[str], str]] = [str, str.casefold]  # a chosen name is sought exactly, then in any case


class Column(NamedTuple):
    place: int
    name: str | None  # None in a table without a header
    cells: Sequence[str]


# Given the columns that are left and the roles that no name or option has settled, it settles those that it can.
Guess = Callable[[list[Column], list[str]], Mapping[str, Column]]


def assign(roles: Sequence[Role], columns: list[Column], guess: Guess | None = None) -> dict[str, int]:
    """The place of each role that an option, a name or the caller's guess settles, in this order."""
    names, places = [column.name or "" for column in columns], dict[str, int]()
    for role in sorted(roles, key=lambda role: role.chosen is None):
        found = [i for i in role.named(names) if role.chosen is not None or i not in places.values()]
        if (place := role.place(len(names))) is not None:
            found = [names.index(role.chosen) if isinstance(role.chosen, str) and role.chosen in names else place]
        if len(found) == 1:
            places[role.name] = found[0]
    missing = [role.name for role in roles if role.name not in places and role.chosen is None]
    spare = len(columns) > sum(not role.optional for role in roles)
    left = [c for c in columns if c.place not in places.values() and any(c.cells) and not _is_index(c, spare)]
    if guess and missing and left:
        places |= {name: column.place for name, column in guess(left, missing).items() if name in missing}
    return places


def are_row_numbers(cells: Sequence[str]) -> bool:
    return all(cell.removesuffix(".").isdecimal() for cell in cells) and len(set(cells)) == len(cells)


def _is_index(column: Column, spare: bool) -> bool:
    """Without a column to spare, a few different numbers may be labels or words."""
    counted = column.place == 0 and are_row_numbers(column.cells) and (spare or len(column.cells) > 5)
    return counted or (column.name is not None and key(column.name) in INDEX_NAMES and spare)
