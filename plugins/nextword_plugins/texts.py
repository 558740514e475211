"""What `score` and the reading probes share about tables whose rows are the pieces of texts."""

from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

from nextword.data.columns import Role
from nextword.data.stimuli import Piece
from nextword.errors import require


def by_position(text: Sequence[Piece]) -> list[list[Piece]]:
    """Return the rows of each word or region of a text. There are several where each reader has a row."""
    return [list(rows) for _, rows in groupby(text, lambda piece: piece.order or piece.number)]


def column_index(header: Sequence[str], name: str, option: str) -> int:
    """Return the index of the column that an option names, or numbers from 1."""
    require(any(header), f"{option}: there is no column {name}, since the table is empty.")
    role = Role(name, option, name)
    columns = [header.index(name)] if name in header else [role.place(len(header)), *role.named(header)]
    found = [column for column in columns if column is not None]
    require(found, f"{option}: there is no column {name}, only {', '.join(header[:50])}.")
    return found[0]


def unique_names(header: Iterable[str], ours: Collection[str]) -> list[str]:
    """Return the names of an input's columns, with `input_` before those that the output uses too."""
    names = list(header)
    for index, name in enumerate(names):
        if name in ours or name in names[:index]:
            while name in ours or name in names:
                name = f"input_{name}"
            names[index] = name
    return names
