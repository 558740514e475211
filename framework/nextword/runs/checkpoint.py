"""The checkpoint format: a Lightning checkpoint that is enough by itself.

format_version   1
state_dict       the weights
config           the resolved config
vocabulary       the tokens, by id
tokenizer        its kind and settings
inventory        what else the task took from its training data, such as a tag set
plugins          the distribution of each plugin that the model and its data are made of
run_id           names the run in wandb

The other entries serve to resume.
"""

import warnings
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from nextword import registry
from nextword.data import tokenizers
from nextword.errors import UserError, require
from nextword.files import replacing
from nextword.task import Task

FORMAT_VERSION = 1
PARTS = {"state_dict": dict, "config": dict, "vocabulary": list, "tokenizer": dict, "run_id": str}


def locate(path: str | Path, default: str = "best.ckpt") -> Path:
    """The checkpoint itself, where `path` may also be its run folder."""
    path = Path(path).expanduser()
    path = path / default if path.is_dir() else path
    require(path.is_file(), f"There is no checkpoint at {path}.")
    return path


def read(path: Path) -> dict[str, Any]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about a foreign file's pickle protocol
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception as error:  # torch raises whatever its unpickler or zip reader met
        raise UserError(f"{path} is damaged, or is not a nextword checkpoint.") from error
    version = checkpoint.get("format_version") if isinstance(checkpoint, dict) else None
    require(
        isinstance(version, int),
        f"{path} was not written by `nextword fit`, so it does not say how to build its model.",
    )
    require(
        checkpoint["format_version"] <= FORMAT_VERSION,
        f"{path} has format {version}, from a newer nextword, so upgrade to open it.",
    )
    lacking = [name for name, kind in PARTS.items() if not isinstance(checkpoint.get(name), kind)]
    if lacking := lacking or [
        f"config for its {name}" for name in ("model", "data") if name not in checkpoint["config"]
    ]:
        raise UserError(f"{path} is not a whole nextword checkpoint: it has no {lacking[0]}.")
    for name, origin in checkpoint.get("plugins", {}).items():
        require(name in registry.installed(), f"{path} needs the plugin {name} from {origin}, which is not installed.")
    return checkpoint


def plugins_in(config: Any) -> dict[str, str]:
    """The distribution of each plugin that a config names."""
    if isinstance(config, list | dict):
        parts = config.values() if isinstance(config, dict) else config
        found = {name: origin for part in parts for name, origin in plugins_in(part).items()}
        name = config.get("class_path", "") if isinstance(config, dict) else ""
        return found | (
            {name: registry.distribution(registry.installed()[name][0])} if name in registry.installed() else {}
        )
    return {}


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
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch's zip writer hides a full disk behind an error of its own
                raise error.__context__ if isinstance(error.__context__, OSError) else error from None
