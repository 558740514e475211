"""For the readers of tables: a data frame in place of a file, and the check of a workbook's `sheet` option."""

import json
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from nextword.data.base import Data
from nextword.data.columns import Choice
from nextword.data.records import is_workbook
from nextword.errors import require

if TYPE_CHECKING:
    from pandas import DataFrame

    TableSource: TypeAlias = str | Path | DataFrame
else:
    TableSource = str  # all that a command line can give


def is_frame(value: object) -> bool:
    """Return whether `value` is a data frame, without importing pandas."""
    return hasattr(value, "columns") and hasattr(value, "iloc")


def table_path(source: TableSource, owner: object, name: str = "data frame") -> Path:
    """Return a table's file. A data frame is written to a private one, which is removed when `owner` is."""
    if isinstance(source, str | Path):
        return Path(source).expanduser()
    require(is_frame(source), f"Expected a file's name or a pandas DataFrame, not {type(source).__name__}.")
    frame = source.reset_index() if any(source.index.names) else source  # a named index holds data
    names = [*map(str, frame.columns)]
    require(len(set(names)) == len(names), "Give each column of the data frame a name of its own.")
    folder = tempfile.mkdtemp()
    weakref.finalize(owner, shutil.rmtree, folder, ignore_errors=True)
    path = Path(folder, f"{name}.jsonl")
    with open(path, "w", encoding="utf-8") as file:
        for cells in frame.astype(object).where(frame.notna(), None).itertuples(index=False):
            print(json.dumps(dict(zip(names, cells, strict=True)), default=str), file=file)
    return path


def require_workbook(sheet: Choice, option: str, paths: Iterable[Path | str]) -> None:
    """Refuse a sheet that is chosen where none of the files is a workbook."""
    files = (file for path in map(Path, paths) for file in (path.iterdir() if path.is_dir() else [path]))
    require(sheet is None or any(map(is_workbook, files)), f"Leave out {option}: no Excel workbook is read.")


def idle_sheet(data: Data, command: str) -> dict[str, str]:
    """Return the part of a task's `idle_options` that is about --data.sheet."""
    path = Path(data.path or "").expanduser()
    files = path.iterdir() if data.path and path.is_dir() else [path]
    if command == "predict" or any(map(is_workbook, files)):
        return {}
    return {"sheet": "no Excel workbook is read"}
