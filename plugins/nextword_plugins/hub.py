"""Opens a model on the Hugging Face hub or in a folder, and turns the library's errors into one sentence each."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from nextword import UserError
from nextword.config.trust import is_trusted
from nextword.errors import require, require_package

ADAPTER_CONFIG = "adapter_config.json"


def _switch_off_telemetry() -> None:
    """Unless the user has chosen otherwise. The library may have read the variable already, when it was imported."""
    from huggingface_hub import constants

    if os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1") == "1":
        constants.HF_HUB_DISABLE_TELEMETRY = True


class Source:
    """A folder, or NAME or NAME@REVISION on the hub. Downloads go into the hub's own cache."""

    def __init__(self, source: str) -> None:
        require_package("transformers", "huggingface")
        _switch_off_telemetry()
        folder = Path(source).expanduser()
        self.folder = None
        self.name, _, self.branch = source.partition("@")
        if folder.is_dir():
            self.folder = folder.absolute()
            self.name = str(self.folder)
            self.branch = ""
        else:
            require(not (source.startswith((".", "/", "~")) or folder.exists()), f"{source} is not a folder.")

    def file(self, name: str) -> Path:
        """Return the path of one of the model's files, which is downloaded if need be."""
        from huggingface_hub import hf_hub_download

        if self.folder:
            path = self.folder / name
        else:
            with self.explained():
                path = Path(hf_hub_download(self.name, name, revision=self.branch or None))
        require(path.is_file(), f"{self.name} has no {name}, so it is not a transformers model.")
        return path

    def has(self, name: str) -> bool:
        """Return whether the model has this file, which is then downloaded."""
        try:
            self.file(name)
        except UserError:
            return False
        return True

    @cached_property
    def is_adapter(self) -> bool:
        """Whether it holds a peft adapter, which changes another model. A hub's whole model is taken as it is."""
        if self.folder:
            return self.has(ADAPTER_CONFIG)
        try:
            self.file("config.json")
        except UserError as error:
            from huggingface_hub.errors import EntryNotFoundError

            if isinstance(error.__cause__, EntryNotFoundError) and self.has(ADAPTER_CONFIG):
                return True
            raise
        return False

    @cached_property
    def revision(self) -> str:
        """The hub's commit, or a hash of the sizes and times of a folder's files."""
        folder = self.file(ADAPTER_CONFIG if self.is_adapter else "config.json").parent
        if not self.folder:
            return folder.name
        stats = {path.name: path.stat() for path in folder.iterdir() if path.is_file()}
        files = sorted((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items())
        return hashlib.sha256(json.dumps(files).encode()).hexdigest()[:16]

    def load(self, loader: Any, **options: Any) -> Any:
        """Call `loader.from_pretrained`. The model's own code runs only if the user has asked for that."""
        revision = {} if self.folder else {"revision": self.revision}
        with self.explained():
            return loader.from_pretrained(self.name, trust_remote_code=is_trusted(), **revision, **options)

    def load_with_report(self, loader: Any, **options: Any) -> tuple[Any, set[str]]:
        """Return a model, and the names of the weights that its files lack. The library prints no report of its own."""
        from transformers import logging

        verbosity = logging.get_verbosity()
        logging.set_verbosity_error()
        try:
            model, loading_info = self.load(loader, output_loading_info=True, **options)
        finally:
            logging.set_verbosity(verbosity)
        return model, set(loading_info["missing_keys"])

    def tokenizer(self) -> Any:
        """Return the model's `transformers` tokenizer, which has a `backend_tokenizer` of the `tokenizers` library."""
        from transformers import AutoTokenizer

        tokenizer = self.load(AutoTokenizer)
        usable = hasattr(tokenizer, "backend_tokenizer") and len(tokenizer) > len(tokenizer.all_special_ids)
        require(usable, f"{self.name} has no tokenizer that the tokenizers library can run.")
        return tokenizer

    @contextmanager
    def explained(self, failure: str = "cannot be loaded") -> Iterator[None]:
        """Turn any error in the block into a UserError that names the model and the cause."""
        try:
            yield
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"{self.name} {self._reason(error, failure)}.") from error

    def _reason(self, error: BaseException, failure: str) -> str:
        from huggingface_hub import errors

        message = " ".join(str(error).split())
        if "trust_remote_code" in message:
            return "would run code of its own. If you trust it, pass --trust_remote_code, or trust=True in Python"
        causes = [error]
        while cause := causes[-1].__cause__:
            causes.append(cause)
        reasons = {  # the most specific first
            errors.GatedRepoError: "is gated: accept its terms on huggingface.co, and run `hf auth login`",
            errors.RevisionNotFoundError: f"has no revision {self.branch}",
            errors.RepositoryNotFoundError | errors.HFValidationError: "is neither a folder nor a model on the hub",
            errors.RemoteEntryNotFoundError: "lacks a model's files on the hub",
            errors.HfHubHTTPError: "was refused by the hub: check its name",
            errors.LocalEntryNotFoundError | ConnectionError: "is not in the cache, and the hub cannot be reached",
        }
        for error_type, reason in reasons.items():
            if any(isinstance(cause, error_type) for cause in causes):
                return reason
        return f"{failure}: " + message.partition(". ")[0][:300].rstrip(".")
