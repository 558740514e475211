"""The checkpoint: one record, one reader and one writer. On disk it is a Lightning checkpoint.

Checkpoints get shared, so `write` keeps only the name of each absolute path. `read` takes the folders from the
config.yaml beside the file.
"""

import hashlib
import math
import os
import warnings
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import IO, Any, Self, cast, get_origin

import torch
import yaml
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch import Tensor
from torch.utils import serialization

from nextword import registry
from nextword.config.options import without
from nextword.data import tokenizers
from nextword.data.base import Data
from nextword.data.cache import cached
from nextword.diagnostics import warn
from nextword.errors import UserError, is_out_of_memory, require
from nextword.files import replacing
from nextword.privacy import in_folder, names_only, with_folders
from nextword.runs.upgrade import upgrade_checkpoint
from nextword.task import Task
from nextword.types import Config, StateDict

FORMAT_VERSION = 1
REQUIRED = ("state_dict", "config", "vocabulary", "tokenizer")
LARGE = 1 << 27  # bytes, above which a file is mapped into memory, so that its weights can change type one by one
FOR_TRAINING = ("optimizer", "schedule")  # the settings of a model that only training needs


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint's contents. Each field but the last two is a key of the file. The first four are required."""

    state_dict: dict[str, Tensor]
    config: Config  # resolved
    vocabulary: list[str]  # the tokens, by id
    tokenizer: Config  # its kind and settings
    inventory: StateDict = field(default_factory=dict)  # what else the task took from its data, such as tags
    plugins: dict[str, str] = field(default_factory=dict)  # the distribution of each plugin that opening it needs
    sources: dict[str, str] = field(default_factory=dict)  # the version and code of each third-party class
    run_id: str = ""  # names the run in wandb
    global_step: int = 0
    epoch: int = 0
    training_seconds: float = 0.0
    best_cost: float = math.inf  # the lowest validation cost so far
    finished: bool = False  # whether the run has nothing left to do under `config`
    progress: StateDict = field(default_factory=dict)  # the file's other keys: Lightning's, for a resume
    sha256: str = ""  # of the file that it was read from

    @classmethod
    def of(cls, task: Task, config: Config, **facts: Any) -> Self:
        """Make the checkpoint of a built task, trained or not. Facts that are not fields go into `progress`."""
        model = config["model"] | {"init_args": without(config["model"].get("init_args", {}), FOR_TRAINING)}
        installed = registry.installed()
        names = _needed_classes(task, model, config["data"])
        facts |= {
            "config": config,
            "vocabulary": task.tokenizer.tokens,
            "tokenizer": task.tokenizer.settings(),
            "inventory": task.inventory,
            "plugins": {name: registry.distribution(installed[name][0]) for name in names if name in installed},
        }
        if "state_dict" not in facts:
            facts["state_dict"] = task.state_dict()
        return cls._from_keys(facts)

    @classmethod
    def _from_keys(cls, keys: StateDict) -> Self:
        values = {key.name: keys[key.name] for key in FILE_FIELDS if keys.get(key.name) is not None}
        return cls(**values, progress=without(keys, values))

    def as_keys(self) -> StateDict:
        """Return the dictionary that the file holds."""
        values = {key.name: getattr(self, key.name) for key in FILE_FIELDS}
        return self.progress | values | {"format_version": FORMAT_VERSION}

    @property
    def data_settings(self) -> Config:
        return self.config["data"]["init_args"]

    @property
    def _meter(self) -> StateDict:
        return self.progress.get("callbacks", {}).get("Meter", {})

    @property
    def training_tokens(self) -> int | None:
        return self._meter.get("tokens")

    @property
    def training_flops(self) -> float | None:
        per_token = self._meter.get("flops_per_token")
        return self._meter["tokens"] * per_token if per_token else None

    @property
    def layout(self) -> StateDict:
        """The layout of the training data, from `Data.layout`."""
        return self.progress["loops"]["fit_loop"]["state_dict"]["combined_loader"][0]["layout"]

    def restore(self, task: Task) -> None:
        """Build `task` for this vocabulary and load these weights, whose memory it then shares."""
        task.build(tokenizers.restore(self.vocabulary, self.tokenizer), self.inventory)
        load_weights(task, self.state_dict)

    def restore_data_state(self, data: Data) -> None:
        """Tell `data` what these weights were trained on. If that was not recorded, assume the config's path."""
        path = self.data_settings.get("path")
        fallback = {"path": path and str(Path(path).expanduser().absolute()), "digest": ""}
        data_class = str(self.config["data"].get("class_path", "TextData")).rpartition(".")[2]
        data.load_state_dict(with_folders(self.progress.get(data_class) or fallback, fallback))

    def warn_of_changed_plugins(self) -> None:
        for change in registry.changes(self.sources):
            warn(f"{change}.")


FILE_FIELDS = fields(Checkpoint)[:-2]


def load_weights(task: Task, weights: dict[str, Tensor]) -> None:
    """Load weights without a second copy, which a large model has no room for."""
    taken: set[int] = set()  # separate parameters must not end up sharing memory
    for name, parameter in task.named_parameters():
        weight = weights.get(name, parameter)
        alike = (weight.shape, weight.dtype, weight.stride()) == (parameter.shape, parameter.dtype, parameter.stride())
        fills_storage = weight.nbytes == weight.untyped_storage().nbytes()
        if alike and fills_storage and weight.data_ptr() not in taken:
            parameter.data = weight
            taken.add(weight.data_ptr())
    try:
        task.load_state_dict(weights)
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()[:200]
        raise UserError(f"These model settings do not fit the checkpoint's weights: {detail}") from None


def read(path: Path) -> Checkpoint:
    """Read a checkpoint without running any code from it, and check that it is intact and usable here."""
    with open(path, "rb") as file:  # only once, since a run may replace it meanwhile
        try:
            keys, sha256 = _load_verified(file)
        except Exception as error:  # the unpickler and the zip readers can raise anything
            if is_out_of_memory(error):
                raise UserError(f"{path} does not fit in memory.") from error
            raise UserError(f"{path} is damaged, or is not a nextword checkpoint.") from error
    _check_keys(path, keys)
    with suppress(OSError, ValueError, yaml.YAMLError):  # a checkpoint that was copied away alone keeps the names
        keys["config"] = with_folders(keys["config"], yaml.safe_load(path.with_name("config.yaml").read_bytes()))
    upgrade_checkpoint(keys)
    keys["run_id"] = keys.get("run_id") or sha256[:12]
    return replace(Checkpoint._from_keys(keys), sha256=sha256)


def _load_verified(file: IO[bytes]) -> tuple[StateDict, str]:
    """Return a file's contents and its SHA-256. A large file is verified once, and again only when it has changed."""
    status = os.fstat(file.fileno())
    is_large = status.st_size > LARGE
    sha256 = ""
    if is_large:
        identity = [status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        with suppress(UserError):  # the cache may be read-only
            (record,) = cached("verified", identity, lambda folder: (folder / _verified(file)).touch()).iterdir()
            sha256 = record.name
    sha256 = sha256 or _verified(file)
    link = Path(f"/proc/self/fd/{file.fileno()}")  # Linux's name for the open file: torch maps only by name
    with zipfile.ZipFile(file) as archive:
        mapped = is_large and link.exists() and not any(entry.compress_type for entry in archive.infolist())
    file.seek(0)
    with warnings.catch_warnings(action="ignore"):  # about a foreign file's pickle protocol
        return torch.load(link if mapped else file, map_location="cpu", weights_only=True, mmap=mapped), sha256


def _verified(file: IO[bytes]) -> str:
    # torch verifies no checksums, and skips any entry whose attributes mark it as a folder.
    with zipfile.ZipFile(file) as archive:
        if archive.testzip() or any(entry.external_attr for entry in archive.infolist()):
            raise zipfile.BadZipFile("a checksum is wrong")
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def _check_keys(path: Path, keys: StateDict) -> None:
    """Refuse a file that lacks something, or needs a newer nextword or a missing plugin. Add empty `init_args`."""
    version = keys.get("format_version") if isinstance(keys, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} was not written by `nextword fit`, so it does not say how to build its model.")
    require(version <= FORMAT_VERSION, f"{path} has format {version}, from a newer nextword, so upgrade to open it.")

    lacks = f"{path} is not a whole nextword checkpoint: it has no"
    for key in FILE_FIELDS:
        value = keys.get(key.name)
        if value is not None or key.name in REQUIRED:
            expected: Any = int | float if key.type is float else get_origin(key.type) or key.type
            require(isinstance(value, expected), f"{lacks} {key.name}.")
    for name in "model", "data":
        require(isinstance(keys["config"].get(name), dict), f"{lacks} config for its {name}.")
        keys["config"][name].setdefault("init_args", {})
    for name, origin in (keys.get("plugins") or {}).items():
        require_plugin(path, name, origin)


def require_plugin(path: Path | None, name: str, origin: str) -> None:
    require(name in registry.installed(), f"{path} needs the plugin {name} from {origin}, which is not installed.")


def write(path: Path, saved: Checkpoint) -> None:
    """Write a checkpoint atomically, with the checksums that `read` verifies."""
    inventory = dict(saved.inventory)  # its words may look like paths, so only the config of a model within is cut
    for name, part in inventory.items():
        if isinstance(part, dict) and "config" in part:
            inventory[name] = part | {"config": names_only(part["config"])}
    saved = replace(saved, config=names_only(saved.config), progress=names_only(saved.progress), inventory=inventory)
    with replacing(path) as file, cast(Any, serialization.config).patch("save.compute_crc32", True):
        try:
            torch.save(saved.as_keys(), file)
        except RuntimeError as error:  # torch's zip writer hides a full disk behind an error of its own
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def class_names(config: object) -> list[str]:
    """Return the names of all the classes in a config, at any depth."""
    if isinstance(config, list):
        return [name for item in config for name in class_names(item)]
    if not isinstance(config, dict):
        return []
    names = [str(config["class_path"])] if "class_path" in config else []
    return names + class_names(list(config.values()))


def sources_of(task: Task, config: Config) -> dict[str, str]:
    """Describe the current source of each third-party class. Call it before training, as files may change later."""
    sources = {name: registry.source(name) for name in _needed_classes(task, config["model"], config["data"])}
    return {name: source for name, source in sources.items() if source}


def _needed_classes(task: Task, *configs: Config) -> list[str]:
    """Return the classes that these configs name, and the task's tokenizer if it is a third party's."""
    names = class_names(list(configs))
    if registry.is_third_party(type(task.tokenizer)):
        names.append(type(task.tokenizer).__name__)
    return names


class TrainerIO(TorchCheckpointIO):
    """Makes a Trainer save with `write`, and resume from a checkpoint that has already been read.

    Lightning's default, which writes through the temp folder, can destroy the old file.
    """

    def __init__(
        self, make_checkpoint: Callable[..., Checkpoint], resumed: Checkpoint | None, trainer: Trainer
    ) -> None:
        super().__init__()
        self.trainer = trainer
        self.make_checkpoint = make_checkpoint
        self.resumed = resumed

    def save_checkpoint(self, checkpoint: StateDict, path: str | Path, storage_options: object = None) -> None:
        write(Path(path), self.make_checkpoint(**checkpoint))

    def load_checkpoint(self, path: str | Path, *_: object, **__: object) -> StateDict:
        assert self.resumed, f"Lightning asks for {path}, which nobody has named."
        keys = self.resumed.as_keys()
        for callback in self.trainer.checkpoint_callbacks:  # a ModelCheckpoint must find its earlier files again
            if isinstance(callback, ModelCheckpoint) and (state := keys["callbacks"].get(callback.state_key)):
                keys["callbacks"][callback.state_key] = in_folder(state, callback.dirpath) | {
                    "dirpath": callback.dirpath
                }
        return keys
