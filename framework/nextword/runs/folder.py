"""The run folder: its name, its lock and its config.yaml. A new fit never overwrites an old one."""

import os
import shlex
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from nextword.config import configs
from nextword.config.options import flattened
from nextword.errors import UserError, require
from nextword.files import replacing
from nextword.runs import checkpoint
from nextword.runs.upgrade import comparable, upgrade_config
from nextword.training import cluster
from nextword.types import Config

CONTENTS = ("config.yaml", "metrics.csv", "best.ckpt", "last.ckpt", "test.json", "wandb", "probes")
MILESTONES = ("tokens-*.ckpt", "words-*.ckpt")
LOCK = ".lock"
STARTING = ".starting"  # marks a new run until it ends
INCIDENTAL = ("wandb", "save_minutes", "trainer.enable_progress_bar")  # settings that no result depends on
BUSY = "Another run is writing to {}. Stop it first, or choose another --run_dir."


def new_name(label: str, run_id: str) -> Path:
    return Path("runs", f"{label}-{time.strftime('%Y%m%d-%H%M%S')}-{run_id[:4]}")


def holds(folder: Path, run_id: str = "") -> bool:
    """Return whether this run (by default, any run) made the folder, unlike one that a checkpoint was copied to."""
    config = folder / "config.yaml"
    return config.is_file() and config.read_bytes().startswith(f"# run {run_id}".encode())


def resumes_in_place(path: Path, run_id: str) -> bool:
    """Return whether a run can resume from this checkpoint in the same folder without overwriting anything."""
    others = [name for name in CONTENTS if name != "last.ckpt" and (path.parent / name).exists()]
    return path.name == "last.ckpt" and (holds(path.parent, run_id) or not others)


def require_unused(folder: Path, config: Config) -> None:
    """Refuse a folder that a new run cannot take: a file, a locked folder, or one that holds a run."""
    require(not folder.is_file(), f"{folder} is a file. Give a folder as --run_dir.")
    require_not_in_use(folder)
    require_free(folder, config)


def require_free(folder: Path, config: Config) -> None:
    """Refuse a folder that holds a run, except a false start that has no weights or has the same settings."""
    if is_false_start(folder) and not (_has_weights(folder) and changes(read_config(folder), config)):
        return
    last = folder / "last.ckpt"
    remedy = f"resume with --ckpt_path {shlex.quote(str(last))}" if last.exists() else "move those files away"
    taken = [path.name for pattern in (*CONTENTS, *MILESTONES) for path in folder.glob(pattern)]
    require(not taken, f"{folder} already holds a run's {', '.join(taken[:3])}. Choose another --run_dir, or {remedy}.")


def is_false_start(folder: Path) -> bool:
    """Return whether a run stopped in this folder before it had a checkpoint to resume from."""
    if not holds(folder) or (folder / "last.ckpt").exists():
        return False
    metrics = folder / "metrics.csv"
    validated = metrics.exists() and b"val/" in metrics.read_bytes()
    return (folder / STARTING).exists() or not (validated or _has_weights(folder))


def _has_weights(folder: Path) -> bool:
    return any(folder.glob("*.ckpt"))


def changes(old: Config, new: Config) -> list[str]:
    """Return the names of the settings that differ between two resolved configs and can affect a result."""
    old = flattened(comparable(old))
    new = flattened(comparable(new))
    return [name for name in old | new if old.get(name) != new.get(name) and name not in INCIDENTAL]


def require_not_in_use(folder: Path) -> None:
    require(not in_use(folder), BUSY.format(folder))


def of_this_job(config: Config) -> Path | None:
    """Return the folder that this SLURM job made for these settings before it was requeued without a --run_dir."""
    for path in sorted(Path("runs").glob("*/config.yaml"), reverse=True):
        header = path.read_bytes().partition(b"\n")[0]
        if header.endswith(f" in job {cluster.job()}".encode()) and not changes(read_config(path.parent), config):
            return path.parent
    return None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Lock the folder, so that one run writes to it at a time. The lock is released however the process ends."""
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
    """Return whether a run is training in this folder now."""
    if not (folder / LOCK).exists() or not os.access(folder, os.W_OK):
        return False
    try:
        with FileLock(folder / LOCK, timeout=0.1):
            return False
    except Timeout:
        return True


def takes_records(folder: Path, run_id: str) -> bool:
    """Return whether a test or a probe may add to this run's metrics and wandb log."""
    return holds(folder, run_id) and os.access(folder, os.W_OK) and not in_use(folder)


def write_config(folder: Path, run_id: str, config: Config) -> None:
    """Write config.yaml. Its first line is a comment that identifies the run and its SLURM job."""
    with replacing(folder / "config.yaml") as file:
        job = f" in job {cluster.job()}" if cluster.job() else ""
        file.write(f"# run {run_id}{job}\n{configs.dump(config)}".encode())


def read_config(folder: Path) -> Config:
    return upgrade_config(configs.read(str(folder / "config.yaml"))[-1])


def inherit_best(folder: Path, resumed: Path, saved: checkpoint.Checkpoint) -> None:
    """Copy best.ckpt to the new folder of a resumed run, unless it is another run's or is newer than `saved`."""
    path = resumed.with_name("best.ckpt")
    if not path.exists():
        return
    best = checkpoint.read(path)
    if best.run_id == saved.run_id and best.global_step <= saved.global_step:
        with replacing(folder / "best.ckpt") as copy, open(path, "rb") as file:
            shutil.copyfileobj(file, copy)


def clear(folder: Path) -> None:
    """Remove the files of a false start."""
    for pattern in "best.ckpt", *MILESTONES, "metrics.csv", "config.yaml", STARTING:
        for path in folder.glob(pattern):
            path.unlink(missing_ok=True)
    for name in "wandb", "probes":
        shutil.rmtree(folder / name, ignore_errors=True)


def discard(folder: Path) -> None:
    """Remove the empty folder of a run that failed before its first step. Call this after releasing the lock."""
    with suppress(OSError):
        (folder / LOCK).unlink(missing_ok=True)
        folder.rmdir()
