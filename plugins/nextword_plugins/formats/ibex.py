"""The results files of Ibex and PCIbex.

Comments number and name the columns of the rows below them, and each kind of row has other columns:

    # 9. Word.              the columns from the ninth on are named anew
    # Line 2:               or the rows take turns, and each of their forms is described
    # Col. 9: Answer
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from nextword.data.columns import Choice, Role, Row, key
from nextword.data.formats import TableFormat
from nextword.data.text import read_lines
from nextword.diagnostics import inform
from nextword.errors import require
from nextword_plugins.formats.first_lines import first_lines

OPENING = re.compile(r'"?# (Columns below this comment|The lines below this comment)')
COLUMN = re.compile(r"#\s*(?:(\d+)\. (.*?)\.?|Col\. (\d+): (.*?))\s*$")
FORM = re.compile(r"#\s*Line \d+:")
Names = tuple[str, ...]


class Ibex(TableFormat):
    """The rows that have a reading time, if there are any, and every column that is asked for.

    A column `reader` numbers the submissions, since all readers in one lab share the hash of their address.
    """

    def reads(self, path: Path | str) -> bool:
        return any(map(OPENING.match, first_lines(path)))

    def table(
        self, path: Path, roles: Sequence[Role], encoding: str | None, option: str, sheet: Choice
    ) -> tuple[list[str], Iterable[Row]]:
        kinds = list(dict.fromkeys(names for _, names, _ in _rows(path, encoding, option)))
        require(kinds, f"{path} is an Ibex results file without any results.")
        kinds = [names for names in kinds if any(key(name).startswith("readingtime") for name in names)] or kinds
        columns = [name for names in kinds for name in names]
        asked_for = [role for role in roles if role.named(columns)]
        kinds = [names for names in kinds if all(role.named(names) for role in asked_for)] or kinds
        header = list(dict.fromkeys(name for names in kinds for name in names))
        numbers_readers = "reader" not in map(key, header)
        words = {header[place] for role in roles if role.spelt for place in role.named(header)}

        def rows() -> Iterator[Row]:
            readers: dict[Names, int] = {}  # by the time of submission and the hash
            others = 0
            for number, names, cells in _rows(path, encoding, option):
                if names not in kinds:
                    others += 1
                    continue
                require(
                    len(cells) <= len(names),
                    f"{path}, line {number}: {len(cells)} cells, where Ibex's comments name {len(names)}. "
                    "A logged value may hold a comma: write it as %2C.",
                )
                values = {n: cell for n, cell in zip(names, cells, strict=False) if cell != "NULL" or n in words}
                reader = readers.setdefault(tuple(cells[:2]), len(readers) + 1)
                row = [unquote(values.get(name, "")).strip() for name in header]
                yield number, [*row, str(reader)] if numbers_readers else row
            if others:
                inform(f"{path}: {others:,} rows of other kinds, such as answers to questions, are not read.")

        return [*header, "reader"] if numbers_readers else header, rows()


def _rows(path: Path, encoding: str | None, option: str) -> Iterator[tuple[int, Names, list[str]]]:
    """Yield each row's line, the names of its columns, and its cells."""
    forms: list[list[str]] = [[]]  # several, if the rows take turns
    turn = 0
    for number, line in enumerate(read_lines(path, encoding, option), 1):
        if OPENING.match(line):
            forms = [[]]
            turn = 0
        elif FORM.match(line) and forms[-1]:
            forms.append([])
        elif column := COLUMN.match(line):
            earlier = forms[-1][: int(column[1] or column[3]) - 1]
            name = column[2] or column[4]
            forms[-1] = [*earlier, f"{name} 2" if name in earlier else name]
        elif line.strip() and not line.startswith("#"):
            require(forms[-1], f"{path}, line {number}: no comment of Ibex above it names the columns.")
            yield number, tuple(forms[turn % len(forms)]), line.split(",")
            turn += 1
