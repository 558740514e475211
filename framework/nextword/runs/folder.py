"""A run is a folder. A new fit never overwrites an old one."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from nextword.config import configs
from nextword.config.options import flattened
from nextword.errors import UserError, require
from nextword.files import replacing
from nextword.runs import checkpoint
from nextword.runs.upgrade import comparable
from nextword.training import cluster

CONTENTS = ("config.yaml", "metrics.csv", "best.ckpt", "last.ckpt", "test.json", "wandb", "probes")
LOCK, STARTING = ".lock", ".starting"  # the latter marks a run that has not come to its end
INCIDENTAL = ("wandb", "save_minutes", "trainer.enable_progress_bar")
BUSY = "Another run is writing to {}. Stop it first, or choose another --run_dir."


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


def require_unused(folder: Path, config: dict[str, Any]) -> None:
    require(not folder.is_file(), f"{folder} is a file. Give a folder as --run_dir.")
    require(not in_use(folder), BUSY.format(folder))
    require_free(folder, config)


def require_free(folder: Path, config: dict[str, Any]) -> None:
    """It is free if it holds no run, or only a false start that has no weights or is about to be made again."""
    if is_false_start(folder) and not (any(folder.glob("*.ckpt")) and changes(read_config(folder), config)):
        return
    last = folder / "last.ckpt"
    remedy = f"resume with --ckpt_path {last}" if last.exists() else "delete it, since it has no last.ckpt to resume"
    require(
        not any((folder / name).exists() for name in CONTENTS),
        f"{folder} already holds a run. Choose another --run_dir, or {remedy}.",
    )


def is_false_start(folder: Path) -> bool:
    """Whether a run stopped here before it had a point to resume from."""
    if not holds(folder, "") or (folder / "last.ckpt").exists():
        return False
    metrics = folder / "metrics.csv"
    bare = not any(folder.glob("*.ckpt")) and not (metrics.exists() and b"val/" in metrics.read_bytes())
    return (folder / STARTING).exists() or bare


def changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """The settings in which two resolved configs differ, of those that a result can depend on."""
    old, new = (flattened(comparable(config)) for config in (old, new))
    return [name for name in old | new if old.get(name) != new.get(name) and name not in INCIDENTAL]


def of_this_job(config: dict[str, Any]) -> Path | None:
    """The folder that a requeued SLURM job made for these settings before, where it named none."""
    for path in sorted(Path("runs").glob("*/config.yaml"), reverse=True):
        own = path.read_bytes().partition(b"\n")[0].endswith(f" in job {cluster.job()}".encode())
        if own and not changes(read_config(path.parent), config):
            return path.parent
    return None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """One run writes a folder at a time. The system frees the lock however the process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(timeout=0.5)  # long enough for `in_use` to let go
    except Timeout:
        raise UserError(BUSY.format(folder)) from None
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
        job = f" in job {cluster.job()}" if cluster.job() else ""
        file.write(f"# run {run_id}{job}\n{configs.dump(config)}".encode())


def read_config(folder: Path) -> dict[str, Any]:
    return configs.read(str(folder / "config.yaml"))[-1]


def inherit_best(folder: Path, resumed: Path, saved: checkpoint.Checkpoint) -> None:
    """A run that goes on in a new folder starts with the best weights that it had up to then."""
    best = resumed.with_name("best.ckpt")
    found = checkpoint.read(best) if best.exists() else None
    if found and found.run_id == saved.run_id and found.global_step <= saved.global_step:
        with replacing(folder / "best.ckpt") as copy, open(best, "rb") as file:
            shutil.copyfileobj(file, copy)


def clear(folder: Path) -> None:
    """Remove a false start."""
    for path in [
        folder / "best.ckpt",
        *folder.glob("tokens-*.ckpt"),
        folder / "metrics.csv",
        folder / "config.yaml",
        folder / STARTING,
    ]:
        path.unlink(missing_ok=True)
    for name in "wandb", "probes":
        shutil.rmtree(folder / name, ignore_errors=True)


def discard(folder: Path) -> None:
    """Undo a new run that failed before its first step, once its lock is free."""
    with suppress(OSError):
        (folder / LOCK).unlink(missing_ok=True)
        folder.rmdir()
