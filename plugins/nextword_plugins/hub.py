"""A model's files on the Hugging Face hub or in a folder, opened by `transformers`, with errors of one sentence."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from nextword import UserError
from nextword.config.trust import is_trusted
from nextword.errors import require, require_package


class Source:
    """A folder, or NAME or NAME@REVISION on the hub. Downloads go into the hub's own cache."""

    def __init__(self, given: str) -> None:
        require_package("transformers", "huggingface")
        folder = Path(given).expanduser()
        self.folder = folder.absolute() if folder.is_dir() else None
        self.name, _, self.branch = (str(self.folder), "", "") if self.folder else given.partition("@")
        require(self.folder or not (given.startswith((".", "/", "~")) or folder.exists()), f"{given} is no folder.")

    def file(self, name: str) -> Path:
        from huggingface_hub import hf_hub_download

        with self.explained():
            path = (
                self.folder / name
                if self.folder
                else Path(hf_hub_download(self.name, name, revision=self.branch or None))
            )
        require(path.is_file(), f"{self.name} has no {name}, so it is no model of the transformers library.")
        return path

    @cached_property
    def revision(self) -> str:
        """The hub's commit, or a hash of the sizes and times of a folder's files."""
        home = self.file("config.json").parent
        if not self.folder:
            return home.name
        files = sorted(
            (path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in home.iterdir() if path.is_file()
        )
        return hashlib.sha256(json.dumps(files).encode()).hexdigest()[:16]

    def load(self, loader: Any, **options: Any) -> Any:
        """`loader.from_pretrained`, which runs the model's own code only if the user has asked for that."""
        revision = {} if self.folder else {"revision": self.revision}
        with self.explained():
            return loader.from_pretrained(self.name, trust_remote_code=is_trusted(), **revision, **options)

    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        tokenizer = self.load(AutoTokenizer)
        usable = hasattr(tokenizer, "backend_tokenizer") and len(tokenizer) > len(tokenizer.all_special_ids)
        require(usable, f"{self.name} has no tokenizer that the tokenizers library can run.")
        return tokenizer

    @contextmanager
    def explained(self) -> Iterator[None]:
        from huggingface_hub import errors

        try:
            yield
        except UserError:
            raise
        except Exception as error:
            causes: list[BaseException] = [error]
            while cause := causes[-1].__cause__:
                causes.append(cause)
            said = " ".join(str(error).split())
            reasons = {
                errors.GatedRepoError: "is gated: accept its terms on huggingface.co, and run `hf auth login`",
                errors.RevisionNotFoundError: f"has no revision {self.branch}",
                (
                    errors.RepositoryNotFoundError,
                    errors.HFValidationError,
                ): "is neither a folder nor a model on the hub",
                errors.RemoteEntryNotFoundError: "lacks a model's files on the hub",
                errors.HfHubHTTPError: "was refused by the hub: check its name",
                (errors.LocalEntryNotFoundError, ConnectionError): "is not in the cache, and the hub cannot be reached",
            }
            reason = next((text for kind, text in reasons.items() if any(isinstance(c, kind) for c in causes)), None)
            if "trust_remote_code" in said:
                reason = "would run code of its own. If you trust it, pass --trust_remote_code, or trust=True in Python"
            raise UserError(f"{self.name} {reason or 'cannot be loaded: ' + said.partition('. ')[0][:300]}.") from error
