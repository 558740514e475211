"""Writing files so that nothing is lost, and telling whether one has changed."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

from filelock import FileLock

from nextword.errors import UserError, require
from nextword.types import Record


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file so that a crash leaves either the old one or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with open(partial, "wb") as file:
            yield file
        sync(partial)
        os.replace(partial, path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}. What was there before is kept.") from None
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a temporary folder to fill, and rename it to `path` when it is complete."""
    require(not path.exists(), f"{path} exists already.")
    holder = path.with_name(f".{path.name}.partial")
    partial = holder / "folder"
    try:
        with FileLock(holder / "lock", timeout=0):
            try:
                shutil.rmtree(partial, ignore_errors=True)  # what a killed command has left
                partial.mkdir()
                yield partial
                for file in filter(Path.is_file, partial.rglob("*")):
                    sync(file)
                partial.rename(path)
            finally:
                shutil.rmtree(holder, ignore_errors=True)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from None


def sync(path: Path) -> None:
    """Wait until a file is on the disk, so that a power cut cannot leave its name without its contents."""
    with open(path, "rb+") as file:
        os.fsync(file.fileno())


def file_named(name: str, option: str) -> Path:
    """Return the output file that an option names. Refuse the name of a folder."""
    path = Path(name).expanduser()
    if name.endswith(("/", os.sep)) or path.is_dir():
        raise UserError(f"{option} takes a file's name, and {name} is a folder's.")
    return path


def require_no_input(output: Path, option: str, inputs: Iterable[str | Path | None]) -> None:
    """Refuse an output that is one of the command's inputs, under whatever name or link."""
    for name in filter(None, inputs):
        path = Path(name).expanduser()
        if output.exists() and path.exists() and output.samefile(path):
            raise UserError(f"{option} {output} would overwrite the input {name}. Choose another name.")


def earlier_record(path: Path, key: str) -> Record:
    """Return the JSON record that is about to be replaced, if any. Refuse a file without the `key` of its kind."""
    if not path.exists():
        return {}
    with suppress(ValueError):
        record = path.is_file() and json.loads(path.read_bytes())
        if isinstance(record, dict) and key in record:
            return record
    raise UserError(f"{path} is no earlier result, so it is not replaced. Move it, or choose another --output.")


def name_for(checkpoint: Path, name: str) -> str:
    """Return what a checkpoint's result is called: "test" for best.ckpt, and "test-last" for last.ckpt."""
    return name if checkpoint.stem == "best" else f"{name}-{checkpoint.stem}"


def losses_path(result: Path) -> Path:
    """Return the file beside a `test.json` that holds each line's loss, for paired comparisons."""
    return result.with_name(result.name.removesuffix(".json") + ".losses.npy")


def digest(path: Path) -> str:
    """Return the file's SHA-256. It is computed again only if the size or modification time has changed."""
    try:
        status = path.stat()
        return _digest(path.resolve(), status.st_size, status.st_mtime_ns)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


@cache
def _digest(path: Path, size: int, modified: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
