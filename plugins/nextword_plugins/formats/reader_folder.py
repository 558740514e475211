"""A folder with a table for each reader."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import cast

from nextword.data.columns import Choice, Role, Row, key
from nextword.data.corpus import list_files
from nextword.data.formats import TableFormat, find
from nextword.data.records import Table, has_tabs, is_table, is_workbook
from nextword.data.text import uncompressed_name
from nextword.errors import require

READER = "reader"


class ReaderFolder(TableFormat):
    """The rows of all its tables, whose columns are matched by name. A column `reader` has each file's name."""

    def reads(self, path: Path | str) -> bool:
        return os.path.isdir(path)

    def table(
        self, path: Path, roles: Sequence[Role], encoding: str | None, option: str, sheet: Choice
    ) -> tuple[list[str], Iterable[Row]]:
        def holds_table(file: Path) -> bool:
            known = is_table(file) or is_workbook(file) or find(TableFormat, file)
            return bool(known) or (file.suffix.lower() == ".txt" and has_tabs(file, encoding, option))

        files = list_files(path, holds_table)
        require(files, f"{path} is a folder without any table.")
        readers = [Path(uncompressed_name(file)).stem for file in files]
        for index, reader in enumerate(readers):
            require(reader not in readers[:index], f"{path} has two files of the reader {reader}. Keep one.")
        within_file = [role._replace(optional=True, chosen=None) if role.named([READER]) else role for role in roles]

        def opened(file: Path) -> Table:
            table = Table(file, within_file, encoding, sheet=sheet)
            require(table.header, f"{file} is empty. Move it out of the folder.")
            return table

        header = list(dict.fromkeys(name for file in files for name in opened(file).header))
        # The readers within a file, such as those that Ibex's reader numbers, are not those of the folder.
        shown = [f"input_{name}" if key(name) == READER else name for name in header]

        def rows() -> Iterator[Row]:
            for file, reader in zip(files, readers, strict=True):
                table = opened(file)
                for line, cells in table.rows():
                    values = dict(zip(table.header, cells, strict=False))
                    if values:
                        place = cast(int, f"{line} of {file.name}")  # it only ever follows "line" in a message
                        row = ["" if values.get(name) is None else str(values[name]) for name in header]
                        yield place, [*row, reader]

        return [*shown, READER], rows()
