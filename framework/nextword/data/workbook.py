"""A sheet of an Excel workbook as the lines of a CSV file, numbered as its rows are."""

import csv
import io
import warnings
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from nextword.diagnostics import warn
from nextword.errors import UserError, require

WORKBOOKS = {".xlsx", ".xlsm", ".xls", ".ods"}  # the last two are known only to be refused


def read_sheet(path: Path | str, name: str | None = None) -> Iterator[tuple[int, str]]:
    """By default the first sheet that is shown and holds something. A formula gives the value that was saved."""
    with closing(_open(path, True)) as values, closing(_open(path, False)) as formulas:
        titles = [sheet.title for sheet in values if name or (sheet.sheet_state == "visible" and _is_filled(sheet))]
        chosen = [title for title in titles if name is None or title.casefold() == name.casefold()]
        require(chosen or name is None, f"{path} has no sheet {name}, only {', '.join(titles)}.")
        if chosen[1:]:
            cure = "Where there is an option such as --sheet, it names another."
            warn(f"{path}: the sheet {chosen[0]} is read, and not {', '.join(chosen[1:])}. {cure}")
        for title in chosen[:1]:
            for number, (row, typed) in enumerate(zip(_rows(values[title]), _rows(formulas[title]), strict=True), 1):
                for cell, source in zip(row, typed, strict=True):
                    if (source.data_type, cell.data_type, cell.value) == ("f", "n", None):
                        raise UserError(f"{path}: the formula in {source.coordinate} has no value. Open and save it.")
                csv.writer(text := io.StringIO(), lineterminator="\n").writerow(_shown(cell.value) for cell in row)
                yield from ((number, line) for line in text.getvalue()[:-1].split("\n"))


def _open(path: Path | str, values: bool) -> Any:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles
            return openpyxl.load_workbook(path, read_only=True, data_only=values)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from None
    except Exception:  # whatever its zip or XML reader met
        raise UserError(f"{path} is damaged, locked or no .xlsx workbook. Save it as .xlsx or .csv.") from None


def _rows(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # some programs state too few rows
    return sheet.iter_rows()


def _is_filled(sheet: Any) -> bool:
    return any(cell.value is not None for row in _rows(sheet) for cell in row)


def _shown(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).upper() if isinstance(value, bool) else str(value).replace("_x000D_", "")
