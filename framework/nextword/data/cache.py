"""Text is tokenized once, into memory-mapped files keyed by content and settings."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path
from tqdm import tqdm

from nextword.data import overlap
from nextword.data.source import Opening, Source
from nextword.data.tokenizers import Tokenizer
from nextword.errors import UserError, require
from nextword.files import sync
from nextword.registry import is_third_party, source_digest

VERSION = 3  # raise this when the same text and settings would give other files


def cache_root() -> Path:
    return Path(os.environ.get("NEXTWORD_CACHE") or user_cache_path("nextword"))


def cached(kind: str, key: Any, fill: Callable[[Path], None]) -> Path:
    """The folder for `key`. It is filled by one process, and appears whole or not at all."""
    folder = cache_root() / kind / hashlib.sha256(json.dumps([VERSION, key]).encode()).hexdigest()[:24]
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                partial = folder.with_suffix(".partial")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                try:
                    fill(partial)
                    for path in partial.iterdir():
                        sync(path)
                    partial.rename(folder)
                except OSError as error:
                    hint = "Make room, or set NEXTWORD_CACHE to another folder."
                    raise UserError(f"Cannot write the cache in {cache_root()}: {error.strerror}. {hint}") from None
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
    return folder


@dataclass
class Split:
    """A tokenized text."""

    tokens: np.ndarray  # [N] int32
    eos: int
    bytes: int  # of the text as it was read, in UTF-8
    characters: int
    fingerprint: str  # of that text, whatever the tokenizer
    sketch: np.ndarray = field(default_factory=lambda: overlap.EMPTY)  # of its passages
    bos: int | None = None  # by default `eos`
    documents: np.ndarray | None = None  # where each begins, if the text was read as documents

    def __post_init__(self) -> None:
        self.bos = self.eos if self.bos is None else self.bos

    def __len__(self) -> int:
        return len(self.tokens)

    def line_starts(self) -> np.ndarray:
        return np.concatenate([[0], np.flatnonzero(self.tokens[:-1] == self.eos) + 1])


def learn_tokenizer(source: Source, kind: type[Tokenizer], **settings: Any) -> Tokenizer:
    if kind.source:
        return kind.learn(source.blocks, **settings)

    def fill(folder: Path) -> None:
        tokenizer = kind.learn(lambda: _suited(source, kind, "Counting"), **settings)
        (folder / "tokenizer.json").write_text(json.dumps([tokenizer.tokens, tokenizer.settings()]))

    folder = cached("tokenizers", [source.key(), kind.kind, settings, *_code(kind)], fill)
    tokens, stored = json.loads((folder / "tokenizer.json").read_text())
    return kind(tokens, **{name: value for name, value in stored.items() if name != "kind"})


def tokenize(source: Source, tokenizer: Tokenizer) -> Split:
    def fill(folder: Path) -> None:
        text_hash, size, characters, sketch = hashlib.sha256(), 0, 0, overlap.EMPTY
        starts = set()
        with open(folder / "tokens.int32", "wb") as file:
            for block in _suited(source, type(tokenizer), "Tokenizing"):
                if isinstance(block, Opening):
                    starts.add(file.tell() // 4)
                file.write((tokens := tokenizer.encode(block)).tobytes())
                sketch = overlap.sketch(sketch, overlap.of_tokens(tokens, len(block), tokenizer.eos, tokenizer.unk))
                encoded = block.encode(errors="surrogateescape")
                text_hash.update(encoded)
                size, characters = size + len(encoded), characters + len(block)
            require(file.tell(), f"{source} holds no text.")
            if source.documents is not None:
                np.array(sorted(starts - {file.tell() // 4}), np.int64).tofile(folder / "documents.int64")
        facts = {"bytes": size, "characters": characters, "fingerprint": text_hash.hexdigest()[:16]}
        (folder / "text.json").write_text(json.dumps(facts))
        (folder / "sketch.int64").write_bytes(sketch.tobytes())

    folder = cached("tokens", [source.key(), tokenizer.key, *_code(type(tokenizer))], fill)
    tokens = np.memmap(folder / "tokens.int32", np.int32, "r")
    facts = json.loads((folder / "text.json").read_text())
    sketch = np.fromfile(folder / "sketch.int64", np.int64)
    documents = None if source.documents is None else np.fromfile(folder / "documents.int64", np.int64)
    return Split(tokens, tokenizer.eos, **facts, sketch=sketch, bos=tokenizer.bos, documents=documents)


def _code(kind: type[Tokenizer]) -> list[str]:
    """Someone who edits their tokenizer must not be given what its last version made."""
    return [source_digest(kind)] if is_third_party(kind) else []


def _suited(source: Source, kind: type[Tokenizer], verb: str) -> Iterator[str]:
    for index, block in enumerate(with_progress(source, verb)):
        if objection := kind.objection(block, index == 0):
            raise UserError(f"{source}: {objection}")
        yield block


def with_progress(source: Source, verb: str) -> Iterator[str]:
    with tqdm(desc=f"{verb} {source.paths[0].name}", unit=" characters", unit_scale=True, delay=2) as bar:
        for block in source.blocks():
            bar.update(len(block))
            yield block
