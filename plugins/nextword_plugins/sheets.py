"""The check of a `sheet` option, for the readers that take an Excel workbook."""

from collections.abc import Iterable
from pathlib import Path

from nextword.data.base import Data
from nextword.data.columns import Choice
from nextword.data.records import is_workbook
from nextword.errors import require


def require_workbook(sheet: Choice, option: str, paths: Iterable[Path | str]) -> None:
    """Refuse a sheet that is chosen where none of the files is a workbook."""
    require(sheet is None or any(map(is_workbook, paths)), f"Leave out {option}: no Excel workbook is read.")


def idle_sheet(data: Data, command: str) -> dict[str, str]:
    """Return the part of a task's `idle_options` that is about --data.sheet."""
    path = Path(data.path or "").expanduser()
    files = path.iterdir() if data.path and path.is_dir() else [path]
    if command == "predict" or any(map(is_workbook, files)):
        return {}
    return {"sheet": "no Excel workbook is read"}
