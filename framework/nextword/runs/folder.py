"""A run is a folder. A new fit never overwrites an old one."""

import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from nextword.errors import require
from nextword.files import replacing
from nextword.runs import checkpoint

CONTENTS = ("config.yaml", "metrics.csv", "best.ckpt", "last.ckpt", "test.json", "wandb", "probes")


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
    require(
        not any((folder / name).exists() for name in CONTENTS),
        f"{folder} already holds a run. Choose another --run_dir, or resume with --ckpt_path {folder / 'last.ckpt'}.",
    )


def write_config(folder: Path, run_id: str, config: dict[str, Any]) -> None:
    with replacing(folder / "config.yaml") as file:
        file.write(f"# run {run_id}\n{yaml.safe_dump(config, sort_keys=False, allow_unicode=True)}".encode())


def inherit_best(folder: Path, resumed: Path, saved: dict[str, Any]) -> None:
    """A run that goes on in a new folder starts with the best weights that it had up to then."""
    best = resumed.with_name("best.ckpt")
    found = checkpoint.read(best) if best.exists() else None
    if found and found["run_id"] == saved["run_id"] and found["global_step"] <= saved["global_step"]:
        shutil.copyfile(best, folder / "best.ckpt")


def discard(folder: Path) -> None:
    """Undo a new run that failed before its first step, so that the mended command can use the same folder."""
    for name in "config.yaml", "best.ckpt":
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(folder / "wandb", ignore_errors=True)
    with suppress(OSError):
        folder.rmdir()
