"""The checkpoint: one record, one reader and one writer. On disk it is a Lightning checkpoint."""

import hashlib
import math
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self, cast, get_origin

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch import Tensor
from torch.utils import serialization

from nextword import registry
from nextword.data import tokenizers
from nextword.data.base import Data
from nextword.errors import UserError, is_out_of_memory, require
from nextword.files import replacing
from nextword.runs.upgrade import upgrade_checkpoint
from nextword.task import Task

FORMAT_VERSION = 1
REQUIRED = ("state_dict", "config", "vocabulary", "tokenizer")
FOR_TRAINING = ("optimizer", "schedule")  # the parts of a model's config that using it does not need


@dataclass(frozen=True)
class Checkpoint:
    """Each field but the last two is a key of the file, beside `format_version`. The first four are enough."""

    state_dict: dict[str, Tensor]
    config: dict[str, Any]  # resolved
    vocabulary: list[str]  # the tokens, by id
    tokenizer: dict[str, Any]  # its kind and settings
    inventory: dict[str, Any] = field(default_factory=dict)  # what else the task took from its data, such as tags
    plugins: dict[str, str] = field(default_factory=dict)  # the distribution of each plugin that opening it needs
    sources: dict[str, str] = field(default_factory=dict)  # the version and code of each class from outside
    run_id: str = ""  # names the run in wandb
    global_step: int = 0
    epoch: int = 0
    training_seconds: float = 0.0
    best_cost: float = math.inf  # of the run's validations so far
    finished: bool = False  # whether the run has nothing left to do under `config`
    progress: dict[str, Any] = field(default_factory=dict)  # the file's other keys: Lightning's, for a resume
    sha256: str = ""  # of the file that it was read from

    @classmethod
    def of(cls, task: Task, config: dict[str, Any], **facts: Any) -> Self:
        """The record of a built task, trained or not. Any fact that is no field goes into `progress`."""
        parts = {k: v for k, v in config["model"].get("init_args", {}).items() if k not in FOR_TRAINING}
        names = class_names([config["model"] | {"init_args": parts}, config["data"]]) + _own_tokenizer(task)
        own = {
            "config": config,
            "vocabulary": task.tokenizer.tokens,
            "tokenizer": task.tokenizer.settings(),
            "inventory": task.inventory,
            "plugins": {
                name: registry.distribution(registry.installed()[name][0])
                for name in names
                if name in registry.installed()
            },
        }
        return cls._from_keys(facts | own | ({} if "state_dict" in facts else {"state_dict": task.state_dict()}))

    @classmethod
    def _from_keys(cls, keys: dict[str, Any]) -> Self:
        own = {each.name: keys[each.name] for each in fields(cls)[:-2] if keys.get(each.name) is not None}
        return cls(**own, progress={name: value for name, value in keys.items() if name not in own})

    def as_keys(self) -> dict[str, Any]:
        own = {each.name: getattr(self, each.name) for each in fields(self)[:-2]}
        return self.progress | own | {"format_version": FORMAT_VERSION}

    @property
    def data_settings(self) -> dict[str, Any]:
        return self.config["data"]["init_args"]

    @property
    def training_tokens(self) -> int | None:
        return self.progress.get("callbacks", {}).get("Meter", {}).get("tokens")

    @property
    def training_flops(self) -> float | None:
        meter = self.progress.get("callbacks", {}).get("Meter", {})
        return meter["tokens"] * meter["flops_per_token"] if meter.get("flops_per_token") else None

    @property
    def layout(self) -> dict[str, Any]:
        """Of the training data, as `Data.layout` gave it."""
        return self.progress["loops"]["fit_loop"]["state_dict"]["combined_loader"][0]["layout"]

    def restore(self, task: Task) -> None:
        """Build `task` for this vocabulary, and hand it these weights: the two then share their memory."""
        task.build(tokenizers.restore(self.vocabulary, self.tokenizer), self.inventory)
        load_weights(task, self.state_dict)

    def restore_data_state(self, data: Data) -> None:
        """Tell `data` what these weights were trained on. Without a record of that, it is what the config names."""
        path = self.data_settings.get("path")
        named = {"path": path and str(Path(path).expanduser().absolute()), "digest": ""}
        data.load_state_dict(self.progress.get(type(data).__qualname__) or named)


def load_weights(task: Task, weights: dict[str, Tensor]) -> None:
    """Load weights without a second copy, which a large model has no room for."""
    taken: set[int] = set()  # parameters that are apart must stay so
    for name, parameter in task.named_parameters():
        given = weights.get(name, parameter)
        alike = (given.shape, given.dtype, given.stride()) == (parameter.shape, parameter.dtype, parameter.stride())
        if alike and given.nbytes == given.untyped_storage().nbytes() and given.data_ptr() not in taken:
            parameter.data = given
            taken.add(given.data_ptr())
    try:
        task.load_state_dict(weights)
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()[:200]
        raise UserError(f"These model settings do not fit the checkpoint's weights: {detail}") from None


def read(path: Path) -> Checkpoint:
    with open(path, "rb") as file:  # once, since a run may replace it meanwhile
        try:
            with zipfile.ZipFile(file) as archive:  # torch itself reads no checksum, and skips what passes for a folder
                whole = archive.testzip() is None and not any(entry.external_attr for entry in archive.infolist())
            require(whole, "a checksum is wrong")
            file.seek(0)
            with warnings.catch_warnings(action="ignore"):  # about a foreign file's pickle protocol
                keys = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # whatever the unpickler or a zip reader met
            cause = (
                "does not fit in memory" if is_out_of_memory(error) else "is damaged, or is not a nextword checkpoint"
            )
            raise UserError(f"{path} {cause}.") from error
        file.seek(0)
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    version = keys.get("format_version") if isinstance(keys, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} was not written by `nextword fit`, so it does not say how to build its model.")
    require(version <= FORMAT_VERSION, f"{path} has format {version}, from a newer nextword, so upgrade to open it.")

    lacks = f"{path} is not a whole nextword checkpoint: it has no"
    for each in fields(Checkpoint)[:-2]:
        kind: Any = int | float if each.type is float else get_origin(each.type) or each.type
        value = keys.get(each.name)
        require(isinstance(value, kind) or (value is None and each.name not in REQUIRED), f"{lacks} {each.name}.")
    for name in "model", "data":
        require(isinstance(keys["config"].get(name), dict), f"{lacks} config for its {name}.")
        keys["config"][name].setdefault("init_args", {})
    for name, origin in (keys.get("plugins") or {}).items():
        require(name in registry.installed(), f"{path} needs the plugin {name} from {origin}, which is not installed.")
    upgrade_checkpoint(keys)
    return replace(Checkpoint._from_keys(keys | {"run_id": keys.get("run_id") or sha256[:12]}), sha256=sha256)


def write(path: Path, saved: Checkpoint) -> None:
    with replacing(path) as file, cast(Any, serialization.config).patch("save.compute_crc32", True):
        try:
            torch.save(saved.as_keys(), file)
        except RuntimeError as error:  # torch's zip writer hides a full disk behind an error of its own
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def class_names(config: Any) -> list[str]:
    """Of all the classes that a config names."""
    if isinstance(config, dict):
        own = [str(config["class_path"])] if "class_path" in config else []
        return own + class_names([*config.values()])
    return [name for part in config for name in class_names(part)] if isinstance(config, list) else []


def sources_of(task: Task, config: dict[str, Any]) -> dict[str, str]:
    """As they are now. Ask before training, which does not see a file change."""
    names = class_names([config["model"], config["data"]]) + _own_tokenizer(task)
    return {name: source for name in names if (source := registry.source(name))}


def _own_tokenizer(task: Task) -> list[str]:
    return [type(task.tokenizer).__name__] if registry.is_third_party(type(task.tokenizer)) else []


class TrainerIO(TorchCheckpointIO):
    """Has a Trainer use `write`, and resume from the record that `read` gave.

    Its own way of writing, through the temp folder, can destroy the old file.
    """

    def __init__(self, record: Callable[..., Checkpoint], resumed: Checkpoint | None) -> None:
        super().__init__()
        self.record, self.resumed = record, resumed

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write(Path(path), self.record(**checkpoint))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        assert self.resumed, f"Lightning asks for {path}, which nobody has named."
        return self.resumed.as_keys()
