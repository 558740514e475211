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
from nextword.data.source import Opening, Source, gathered
from nextword.data.text import BLOCK
from nextword.data.threads import batched, in_parallel
from nextword.data.tokenizers import Tokenizer, require_complete_settings
from nextword.errors import UserError, require
from nextword.files import replacing, sync
from nextword.registry import is_third_party, source_digest

VERSION = 4  # raise this when the same text and settings would give other files


def cache_root() -> Path:
    return Path(os.environ.get("NEXTWORD_CACHE") or user_cache_path("nextword"))


def cached(kind: str, key: object, fill: Callable[[Path], None], resumes: bool = False) -> Path:
    """Return the cache folder for `key`, calling `fill(folder)` first if it does not exist.

    Only one process fills it, and it appears complete or not at all. Only its owner can read it. If `fill`
    `resumes`, it is given what a killed or interrupted call has left.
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
        if not resumes:
            shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(0o700, exist_ok=True)
        try:
            fill(partial)
            for path in partial.iterdir():
                sync(path)
            partial.rename(folder)
        except Exception as error:
            shutil.rmtree(partial, ignore_errors=True)
            if not isinstance(error, OSError):
                raise
            raise UserError(
                f"Cannot write the cache in {cache_root()}: {error.strerror}. "
                "Make room, or set NEXTWORD_CACHE to another folder."
            ) from None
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
    eod: int | None = None  # the token that ends each of them, if there is one

    def __post_init__(self) -> None:
        if self.bos is None:
            self.bos = self.eos

    def __len__(self) -> int:
        return len(self.tokens)

    def line_starts(self) -> np.ndarray:
        """Return the index of each line's first token. A document's end belongs to its last line."""
        is_end = self.tokens == (-1 if self.eod is None else self.eod)
        return np.flatnonzero(np.concatenate([[True], ((self.tokens == self.eos) | is_end)[:-1] & ~is_end[1:]]))


def learn_tokenizer(source: Source, kind: type[Tokenizer], **settings: Any) -> Tokenizer:
    """Learn a tokenizer from a text, or load the one that was learned from it before."""
    if kind.source:  # a ready-made vocabulary, which is not cached
        return kind.learn(source.blocks, **settings)

    def write_tokenizer(folder: Path) -> None:
        tokenizer = kind.learn(lambda: gathered(_checked_blocks(source, kind, "Counting")), **settings)
        require_complete_settings(tokenizer, settings.keys() - {"size", "min_count"})
        (folder / "tokenizer.json").write_text(json.dumps([tokenizer.tokens, tokenizer.settings()]))

    folder = cached("tokenizers", [source.key(), kind.kind, settings, *_code_key(kind)], write_tokenizer)
    tokens, stored = json.loads((folder / "tokenizer.json").read_text())
    stored.pop("kind", None)
    return kind(tokens, **stored)


def tokenize(source: Source, tokenizer: Tokenizer) -> Split:
    """Tokenize a text, or load its tokens from the cache."""
    key = [source.key(), tokenizer.key, tokenizer.eod, *_code_key(type(tokenizer))]
    folder = cached("tokens", key, lambda folder: _write_tokens(source, tokenizer, folder), resumes=True)
    return Split(
        tokens=np.memmap(folder / "tokens.int32", np.int32, "r"),
        eos=tokenizer.eos,
        bos=tokenizer.bos,
        sketch=np.fromfile(folder / "sketch.int64", np.int64),
        documents=np.fromfile(folder / "documents.int64", np.int64) if source.documents else None,
        eod=tokenizer.eod if source.ends else None,
        **json.loads((folder / "text.json").read_text()),
    )


def _write_tokens(source: Source, tokenizer: Tokenizer, folder: Path) -> None:
    """Tokenize a batch of blocks at a time into a part of its own, unless a stopped command has left that part."""
    text_hash = hashlib.sha256()
    sizes = {"bytes": 0, "characters": 0}

    def read() -> Iterator[str]:
        for index, block in enumerate(_checked_blocks(source, type(tokenizer), "Tokenizing")):
            utf8 = block.encode(errors="surrogateescape")
            text_hash.update(utf8)
            sizes["bytes"] += len(utf8)
            sizes["characters"] += len(block)
            yield block if index or isinstance(block, Opening) else Opening(block)

    def write_part(numbered: tuple[int, list[str]]) -> Path:
        number, blocks = numbered
        part = folder / f"{number}.npz"
        if not part.exists():
            ids = source.encode(blocks, tokenizer)
            starts = np.cumsum([0, *map(len, ids[:-1])])[[isinstance(block, Opening) for block in blocks]]
            tokens = np.concatenate(ids)
            sketch = overlap.sketch(overlap.of_tokens(tokens, sum(map(len, blocks)), tokenizer.eos, tokenizer.unk))
            with replacing(part) as file:
                np.savez(file, tokens=tokens, starts=starts, sketch=sketch)
        return part

    parts = list(in_parallel(write_part, enumerate(batched(read(), BLOCK // 2)), tokenizer.is_thread_safe))
    require(sizes["bytes"], f"{source} holds no text.")
    _join(parts, folder, tokenizer.eod if source.ends and not source.has_ends else None)
    require((folder / "tokens.int32").stat().st_size, f"{source} holds no text.")
    (folder / "text.json").write_text(json.dumps(sizes | {"fingerprint": text_hash.hexdigest()[:16]}))


def _join(parts: list[Path], folder: Path, eod: int | None) -> None:
    """Move the parts into one file of tokens, with `eod` after each document."""
    sketch = overlap.EMPTY
    documents = []
    count = 0
    with open(folder / "tokens.int32", "wb") as file:
        for path in parts:
            with np.load(path) as part:
                tokens = part["tokens"]
                starts = part["starts"]
                sketch = overlap.sketch(sketch, part["sketch"])
            if eod is not None:
                follows_another = count + starts > 0
                tokens = np.insert(tokens, starts[follows_another], eod)
                starts += follows_another.cumsum()
            documents.append(count + starts)
            count += len(tokens)
            file.write(tokens.astype(np.int32, copy=False).data)
            path.unlink()
        if eod is not None:
            file.write(np.int32(eod).tobytes())
    np.setdiff1d(np.concatenate(documents), [count]).tofile(folder / "documents.int64")  # without the empty ones
    sketch.tofile(folder / "sketch.int64")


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
