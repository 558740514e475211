"""The cache on disk. A text is tokenized once, into memory-mapped files keyed by its content and the settings."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path
from tqdm import tqdm

from nextword.data import overlap
from nextword.data.source import Opening, Source
from nextword.data.tokenizers import Tokenizer, require_complete_settings
from nextword.errors import UserError, require
from nextword.files import sync
from nextword.registry import is_third_party, source_digest

VERSION = 3  # raise this when the same text and settings would give other files


def cache_root() -> Path:
    return Path(os.environ.get("NEXTWORD_CACHE") or user_cache_path("nextword"))


def cached(kind: str, key: object, fill: Callable[[Path], None]) -> Path:
    """Return the cache folder for `key`, calling `fill(folder)` first if it does not exist.

    Only one process fills it, and it appears complete or not at all. Only its owner can read it.
    """
    key_hash = hashlib.sha256(json.dumps([VERSION, key]).encode()).hexdigest()
    folder = cache_root() / kind / key_hash[:24]
    with suppress(OSError):  # a cache that is read-only, or another user's
        folder.parent.mkdir(parents=True, exist_ok=True)
        folder.parent.chmod(0o700)
    if os.access(folder, os.R_OK):
        return folder
    require(os.access(folder.parent, os.W_OK), f"Cannot write the cache in {cache_root()}. Set NEXTWORD_CACHE.")
    with FileLock(folder.with_suffix(".lock")):
        if folder.exists():  # another process filled it while this one waited
            return folder
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(0o700)
        try:
            fill(partial)
            for path in partial.iterdir():
                sync(path)
            partial.rename(folder)
        except OSError as error:
            raise UserError(
                f"Cannot write the cache in {cache_root()}: {error.strerror}. "
                "Make room, or set NEXTWORD_CACHE to another folder."
            ) from None
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return folder


@dataclass
class Split:
    """A tokenized text."""

    tokens: np.ndarray  # [N] int32
    eos: int
    bytes: int  # the size in UTF-8 of the text as it was read
    characters: int
    fingerprint: str  # a hash of that text, the same under every tokenizer
    sketch: np.ndarray = field(default_factory=lambda: overlap.EMPTY)  # see `overlap`
    bos: int | None = None  # by default `eos`
    documents: np.ndarray | None = None  # where each begins, if the text was read as documents

    def __post_init__(self) -> None:
        if self.bos is None:
            self.bos = self.eos

    def __len__(self) -> int:
        return len(self.tokens)

    def line_starts(self) -> np.ndarray:
        """Return the index of each line's first token."""
        return np.concatenate([[0], np.flatnonzero(self.tokens[:-1] == self.eos) + 1])


def learn_tokenizer(source: Source, kind: type[Tokenizer], **settings: Any) -> Tokenizer:
    """Learn a tokenizer from a text, or load the one that was learned from it before."""
    if kind.source:  # a ready-made vocabulary, which is not cached
        return kind.learn(source.blocks, **settings)

    def write_tokenizer(folder: Path) -> None:
        tokenizer = kind.learn(lambda: _checked_blocks(source, kind, "Counting"), **settings)
        require_complete_settings(tokenizer, settings.keys() - {"size", "min_count"})
        (folder / "tokenizer.json").write_text(json.dumps([tokenizer.tokens, tokenizer.settings()]))

    folder = cached("tokenizers", [source.key(), kind.kind, settings, *_code_key(kind)], write_tokenizer)
    tokens, stored = json.loads((folder / "tokenizer.json").read_text())
    stored.pop("kind", None)
    return kind(tokens, **stored)


def tokenize(source: Source, tokenizer: Tokenizer) -> Split:
    """Tokenize a text, or load its tokens from the cache."""
    key = [source.key(), tokenizer.key, *_code_key(type(tokenizer))]
    folder = cached("tokens", key, lambda folder: _write_tokens(source, tokenizer, folder))
    return Split(
        tokens=np.memmap(folder / "tokens.int32", np.int32, "r"),
        eos=tokenizer.eos,
        bos=tokenizer.bos,
        sketch=np.fromfile(folder / "sketch.int64", np.int64),
        documents=np.fromfile(folder / "documents.int64", np.int64) if source.documents else None,
        **json.loads((folder / "text.json").read_text()),
    )


def _write_tokens(source: Source, tokenizer: Tokenizer, folder: Path) -> None:
    text_hash = hashlib.sha256()
    token_count = byte_count = character_count = 0
    hashes = []  # of passages
    document_starts = set()
    with open(folder / "tokens.int32", "wb") as file:
        for block in _checked_blocks(source, type(tokenizer), "Tokenizing"):
            if isinstance(block, Opening):
                document_starts.add(token_count)
            begins_text = not token_count or isinstance(block, Opening)
            tokens = (tokenizer if begins_text else tokenizer.continuing()).encode(block)
            file.write(tokens.tobytes())
            hashes.append(overlap.of_tokens(tokens, len(block), tokenizer.eos, tokenizer.unk))
            if len(hashes) > overlap.SKETCH or len(hashes[-1]) > overlap.SKETCH:  # merging each record's would be slow
                hashes = [overlap.sketch(*hashes)]
            utf8 = block.encode(errors="surrogateescape")
            text_hash.update(utf8)
            token_count += len(tokens)
            byte_count += len(utf8)
            character_count += len(block)
    require(token_count, f"{source} holds no text.")
    if source.documents:
        document_starts.discard(token_count)  # a last document without tokens
        np.array(sorted(document_starts), np.int64).tofile(folder / "documents.int64")
    text_info = {"bytes": byte_count, "characters": character_count, "fingerprint": text_hash.hexdigest()[:16]}
    (folder / "text.json").write_text(json.dumps(text_info))
    (folder / "sketch.int64").write_bytes(overlap.sketch(*hashes).tobytes())


def _code_key(kind: type[Tokenizer]) -> list[str]:
    """Return a third-party tokenizer's source digest for the cache key, so that editing it invalidates the cache."""
    return [source_digest(kind)] if is_third_party(kind) else []


def _checked_blocks(source: Source, kind: type[Tokenizer], verb: str) -> Iterator[str]:
    """Yield a text's blocks, and raise `UserError` at one that the tokenizer objects to."""
    for index, block in enumerate(with_progress(source, verb)):
        objection = kind.objection(block, index == 0)
        if objection:
            raise UserError(f"{source}: {objection}")
        yield block


def with_progress(source: Source, verb: str) -> Iterator[str]:
    """Yield a text's blocks, with a progress bar if that takes more than two seconds."""
    with tqdm(desc=f"{verb} {source.paths[0].name}", unit=" characters", unit_scale=True, delay=2) as bar:
        for block in source.blocks():
            bar.update(len(block))
            yield block
