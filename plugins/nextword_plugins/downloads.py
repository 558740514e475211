"""Downloads and unpacks the standard corpora."""

import logging
import os
import re
import shutil
import tarfile
import zipfile
from pathlib import Path, PurePosixPath

from filelock import FileLock

from nextword.data.cache import cache_root, cached
from nextword.data.standard import CORPORA
from nextword.errors import UserError
from nextword.files import digest


def fetch(name: str) -> Path:
    """Return the folder with a corpus's splits. The first call downloads, checks and unpacks them."""
    corpus = CORPORA[name]
    if corpus.unpack is None:
        return _download(name)
    unpack = UNPACKERS[corpus.unpack]
    archive = corpus.downloads[0]
    return cached("corpora", archive.sha256, lambda folder: unpack(_download(name) / archive.name, folder))


def _download(name: str) -> Path:
    """Download those of a corpus's files that are missing or damaged, and return their folder."""
    downloads = CORPORA[name].downloads
    mirror = os.environ.get("NEXTWORD_MIRROR")
    folder = cache_root() / "downloads" / name
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        for file, url, sha256 in downloads:
            present = (folder / file).exists()
            if present and digest(folder / file) == sha256:
                continue
            import pooch

            pooch.get_logger().setLevel(logging.WARNING)
            if mirror:
                url = f"{mirror.rstrip('/')}/{name}/{file}"
            downloader = pooch.HTTPDownloader(progressbar=True, headers={"User-Agent": "nextword"}, timeout=30)
            try:
                pooch.retrieve(url, sha256, file, folder, downloader=downloader)
            except (OSError, ValueError) as error:
                cause = type(error).__name__ if isinstance(error, OSError) else "it sent a file with the wrong SHA-256"
                if present:
                    cause += f"; the {file} that is there has the wrong SHA-256"
                files = ", ".join(download.name for download in downloads)
                raise UserError(
                    f"Could not download {url} ({cause}).\nTo work offline, put {files} in {folder}."
                ) from None
    return folder


# An unpacker turns a download into split files in `folder`. It chooses their names itself, so that no path in an
# archive can lead outside the cache.


def _unpack_wikitext(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as members:
        for split in "train", "valid", "test":
            name = f"wiki.{split}.tokens"
            with members.open(f"wikitext-103/{name}") as member, open(folder / name, "wb") as file:
                shutil.copyfileobj(member, file)


def _unpack_90_5_5(archive: Path, folder: Path) -> None:
    """Split the archive's only file by bytes: 90% for training, 5% for validation and 5% for testing."""
    with zipfile.ZipFile(archive) as members:
        text = members.read(members.namelist()[0])
    held_out = len(text) // 20
    _write_splits(folder, train=text[: -2 * held_out], valid=text[-2 * held_out : -held_out], test=text[-held_out:])


def _split_as_nanogpt(file: Path, folder: Path) -> None:
    """Hold out the last tenth, as nanoGPT does. It has no test split, so that tenth serves as both."""
    text = file.read_bytes()
    cut = len(text) * 9 // 10
    _write_splits(folder, train=text[:cut], valid=text[cut:], test=text[cut:])


def _write_splits(folder: Path, **splits: bytes) -> None:
    for name, text in splits.items():
        (folder / f"{name}.txt").write_bytes(text)


def _unpack_lm1b(archive: Path, folder: Path) -> None:
    """Take all training shards, the first held-out shard for testing and the second for validation."""
    held_out = {"news.en.heldout-00000-of-00050": "test.txt", "news.en.heldout-00001-of-00050": "valid.txt"}
    with tarfile.open(archive, "r|gz") as members:
        for member in members:
            path = PurePosixPath(member.name)
            name = held_out.get(path.name)
            shard = re.fullmatch(r"news\.en-(\d+)-of-00100", path.name)
            if shard and path.parent.name.startswith("training"):
                name = f"train-{shard[1]}.txt"
            if name and member.isfile() and (content := members.extractfile(member)):
                with open(folder / name, "wb") as file:
                    shutil.copyfileobj(content, file)


UNPACKERS = {"wikitext": _unpack_wikitext, "90_5_5": _unpack_90_5_5, "nanogpt": _split_as_nanogpt, "lm1b": _unpack_lm1b}
