"""The checkpoint format: a Lightning checkpoint that is enough by itself.

format_version   1
state_dict       the weights
config           the resolved config
vocabulary       the tokens, by id
tokenizer        its kind and settings
inventory        what else the task took from its training data, such as a tag set
run_id           names the run in wandb
"""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from nextword.data import tokenizers
from nextword.errors import UserError, require
from nextword.files import replacing
from nextword.task import Task

FORMAT_VERSION = 1


def locate(path: str | Path, default: str = "best.ckpt") -> Path:
    """The checkpoint itself, where `path` may also be its run folder."""
    path = Path(path).expanduser()
    path = path / default if path.is_dir() else path
    require(path.is_file(), f"There is no checkpoint at {path}.")
    return path


def read(path: Path) -> dict[str, Any]:
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises whatever its unpickler or zip reader met
        raise UserError(f"{path} is damaged, or is not a nextword checkpoint.") from error
    require(
        isinstance(checkpoint, dict) and "format_version" in checkpoint,
        f"{path} was not written by `nextword fit`, so it does not say how to build its model.",
    )
    require(
        checkpoint["format_version"] <= FORMAT_VERSION,
        f"{path} has format {checkpoint['format_version']}, from a newer nextword. Upgrade to open it.",
    )
    return checkpoint


def restore(task: Task, checkpoint: dict[str, Any]) -> None:
    """Build `task` for the checkpoint's vocabulary, and give it the checkpoint's weights."""
    task.build(tokenizers.restore(checkpoint["vocabulary"], checkpoint["tokenizer"]), checkpoint.get("inventory"))
    try:
        task.load_state_dict(checkpoint["state_dict"])
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()[:200]
        raise UserError(f"These model settings do not fit the checkpoint's weights: {detail}") from None


def for_other_text(config: dict[str, Any]) -> dict[str, Any]:
    """A stored config without the settings that describe its own files."""
    own = ("encoding", "column", "format")
    kept = {name: value for name, value in config["data"]["init_args"].items() if name not in own}
    return config | {"data": config["data"] | {"init_args": kept}}


class SafeCheckpointIO(TorchCheckpointIO):
    """Lightning writes through the temp folder, which can destroy the old file if that is another disk."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as file:
            torch.save(checkpoint, file)
