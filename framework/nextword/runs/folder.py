"""A run is a folder. A new fit never overwrites an old one."""

import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from nextword.errors import require
from nextword.files import replacing

CONTENTS = ("config.yaml", "metrics.csv", "best.ckpt", "last.ckpt", "test.json", "wandb")


def new_name(label: str, run_id: str) -> Path:
    return Path("runs", f"{label}-{time.strftime('%Y%m%d-%H%M%S')}-{run_id[:4]}")


def require_unused(folder: Path) -> None:
    require(not folder.is_file(), f"{folder} is a file. Give a folder as --run_dir.")
    require(
        not any((folder / name).exists() for name in CONTENTS),
        f"{folder} already holds a run. Choose another --run_dir, or resume with --ckpt_path {folder / 'last.ckpt'}.",
    )


def write_config(folder: Path, config: dict[str, Any]) -> None:
    with replacing(folder / "config.yaml") as file:
        file.write(yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode())


def discard(folder: Path) -> None:
    """Undo a new run that failed before its first step, so that the mended command can use the same folder."""
    (folder / "config.yaml").unlink(missing_ok=True)
    shutil.rmtree(folder / "wandb", ignore_errors=True)
    with suppress(OSError):
        folder.rmdir()
