"""Reads a sheet of an Excel workbook as the lines of a CSV file, numbered as its rows are."""

import csv
import io
import warnings
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from operator import is_not
from pathlib import Path
from typing import Any

from nextword.data.columns import Choice
from nextword.data.formats import SheetFormat
from nextword.data.text import open_text
from nextword.errors import UserError, require


class Excel(SheetFormat):
    """Excel workbooks. A formula gives its saved value."""

    suffixes = (".xlsx", ".xlsm", ".xls", ".ods")  # the last two are known only to be refused

    def lines(
        self, path: Path, sheet: Choice, option: str, converted: set[tuple[int, int]]
    ) -> Iterator[tuple[int, str]]:
        return _lines(path, sheet, option, converted)


def _lines(path: Path, sheet: Choice, option: str, converted: set[tuple[int, int]]) -> Iterator[tuple[int, str]]:
    """Read the chosen sheet, or the only one that shows anything.

    The cells that count as `converted` are truth values, dates and formatted numbers.
    """
    with closing(_open(path, values=True)) as values, closing(_open(path, values=False)) as formulas:
        titles = [each.title for each in values if each.sheet_state == "visible" and any(map(_filled, _rows(each)))]
        if sheet is not None:
            named = [title for title in values.sheetnames if title.casefold() == str(sheet).casefold()]
            titles = named or [title for number, title in enumerate(titles, 1) if str(number) == str(sheet)]
            require(titles, f"{path} has no sheet {sheet}, only {', '.join(values.sheetnames)}.")
        require(len(titles) < 2, f"{path} has the sheets {', '.join(titles)}. Choose one with {option}.")
        if not titles:
            return
        rows = zip(_rows(values[titles[0]]), _rows(formulas[titles[0]]), strict=True)
        last_filled = 0
        for number, (row, typed_row) in enumerate(rows, 1):
            texts = {}
            for typed in typed_row and _filled(typed_row):
                cell = row[typed.column - 1]
                if cell.value is None and cell.data_type == "n":
                    raise UserError(f"{path}: the formula in {typed.coordinate} has no value. Open and save it.")
                texts[typed.column] = _as_text(cell.value)
                if cell.data_type == "b" or (cell.data_type in "nd" and cell.number_format not in ("General", "@")):
                    converted.add((number, typed.column - 1))
            if texts:
                last_filled = number
                output = io.StringIO()
                csv.writer(output, lineterminator="\n").writerow(map(texts.get, range(1, max(texts) + 1)))
                for line in output.getvalue()[:-1].split("\n"):
                    yield number, line
            elif number == last_filled + 1:  # one blank line stands for any number of empty rows
                yield number, ""


def _open(path: Path | str, values: bool) -> Any:
    """Open a workbook whose cells hold either the formulas' saved values, or what was typed."""
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles
            return openpyxl.load_workbook(path, read_only=True, data_only=values)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from None
    except Exception:  # whatever its zip or XML reader met
        with open_text(path):  # which tells a Git LFS pointer
            raise UserError(f"{path} is damaged, locked or no .xlsx workbook. Save it as .xlsx or .csv.") from None


def _rows(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # some programs state too few rows
    return sheet.iter_rows()


def _filled(row: Any) -> list[Any]:
    """Return the cells that hold something. A formatted column pads each row with thousands, so skip those quickly."""
    from openpyxl.cell.read_only import EMPTY_CELL

    return [cell for cell in filter(partial(is_not, EMPTY_CELL), row) if cell.value is not None]


def _as_text(value: object) -> str:
    """Spell a value as Excel shows it."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).replace("_x000D_", "")
