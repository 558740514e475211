"""The reports of SR Research's EyeLink Data Viewer."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from nextword.data.columns import Choice, Role, Row
from nextword.data.formats import TableFormat
from nextword.data.text import read_lines
from nextword_plugins.formats.first_lines import first_lines

VARIABLE = re.compile(r'(^|\t)"?(IA_LABEL|IA_ID|RECORDING_SESSION_LABEL)"?(\t|$)')
MISSING = {".", "UNDEFINED", "UNDEFINEDnull"}


class EyeLink(TableFormat):
    """Tab-separated text, even if its name ends in .xls. A full stop is a missing value, unless it is the word."""

    def reads(self, path: Path | str) -> bool:
        return any("\t" in line and VARIABLE.search(line) for line in first_lines(path)[:1])

    def table(
        self, path: Path, roles: Sequence[Role], encoding: str | None, option: str, sheet: Choice
    ) -> tuple[list[str], Iterable[Row]]:
        lines = ((number, line) for number, line in enumerate(read_lines(path, encoding, option), 1) if line.strip())
        header = [name.strip().strip('"') for name in next(lines)[1].split("\t")]
        words = {place for role in roles if role.spelt for place in (role.place(len(header)), *role.named(header))}

        def rows() -> Iterator[Row]:
            for number, line in lines:
                cells = [_unquoted(cell.strip()) for cell in line.split("\t")]
                yield number, ["" if cell in MISSING and at not in words else cell for at, cell in enumerate(cells)]

        return header, rows()


def _unquoted(cell: str) -> str:
    """Data Viewer may put quotes around text, and Excel does around text that has some."""
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"'
    return cell[1:-1].replace('""', '"').strip() if is_quoted else cell
