"""A run is a folder. A new fit never overwrites an old one."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from nextword.errors import UserError, require
from nextword.files import replacing
from nextword.runs import checkpoint

CONTENTS = ("config.yaml", "metrics.csv", "best.ckpt", "last.ckpt", "test.json", "wandb", "probes")
LOCK = ".lock"
_BUSY = "Another run is writing to {}. Stop it first, or choose another --run_dir."


def new_name(label: str, run_id: str) -> Path:
    return Path("runs", f"{label}-{time.strftime('%Y%m%d-%H%M%S')}-{run_id[:4]}")


def holds(folder: Path, run_id: str) -> bool:
    """Whether this is that run's own folder, and not one that a checkpoint was merely copied to."""
    config = folder / "config.yaml"
    return config.is_file() and config.read_bytes().startswith(f"# run {run_id}".encode())


def resumes_in_place(path: Path, run_id: str) -> bool:
    """Going on from any other checkpoint than a run's last, or among other files, could overwrite something."""
    others = [name for name in CONTENTS if name != "last.ckpt" and (path.parent / name).exists()]
    return path.name == "last.ckpt" and (holds(path.parent, run_id) or not others)


def require_unused(folder: Path) -> None:
    require(not folder.is_file(), f"{folder} is a file. Give a folder as --run_dir.")
    require(not in_use(folder), _BUSY.format(folder))
    require_empty(folder)


def require_empty(folder: Path) -> None:
    last = folder / "last.ckpt"
    remedy = f"resume with --ckpt_path {last}" if last.exists() else "delete it, since it has no last.ckpt to resume"
    require(
        not any((folder / name).exists() for name in CONTENTS),
        f"{folder} already holds a run. Choose another --run_dir, or {remedy}.",
    )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """One run writes a folder at a time. The system frees the lock however the process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(timeout=0.5)  # long enough for `in_use` to let go
    except Timeout:
        raise UserError(_BUSY.format(folder)) from None
    try:
        yield
    finally:
        lock.release()


def in_use(folder: Path) -> bool:
    """Whether a run is training in this folder now."""
    if not (folder / LOCK).exists() or not os.access(folder, os.W_OK):
        return False
    try:
        with FileLock(folder / LOCK, timeout=0.1):
            return False
    except Timeout:
        return True


def takes_records(folder: Path, run_id: str) -> bool:
    """Whether a test or a probe may add to this run's metrics and wandb log."""
    return holds(folder, run_id) and os.access(folder, os.W_OK) and not in_use(folder)


def write_config(folder: Path, run_id: str, config: dict[str, Any]) -> None:
    with replacing(folder / "config.yaml") as file:
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True, width=10_000)  # a path stays on one line
        file.write(f"# run {run_id}\n{text}".encode())


def inherit_best(folder: Path, resumed: Path, saved: checkpoint.Checkpoint) -> None:
    """A run that goes on in a new folder starts with the best weights that it had up to then."""
    best = resumed.with_name("best.ckpt")
    found = checkpoint.read(best) if best.exists() else None
    if found and found.run_id == saved.run_id and found.global_step <= saved.global_step:
        with replacing(folder / "best.ckpt") as copy, open(best, "rb") as file:
            shutil.copyfileobj(file, copy)


def discard(folder: Path) -> None:
    """Undo a new run that failed before its first step, so that the mended command can use the same folder."""
    for name in "config.yaml", "best.ckpt":
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(folder / "wandb", ignore_errors=True)
    with suppress(OSError):  # Windows cannot delete a lock that is held, and a folder with no more than that is free
        (folder / LOCK).unlink(missing_ok=True)
        folder.rmdir()
