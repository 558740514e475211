"""The standard corpora, which `standard.toml` lists. The default `downloader` fetches them."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from nextword.files import digest


class Download(NamedTuple):
    name: str
    url: str
    sha256: str


@dataclass
class Corpus:
    """An entry of `standard.toml`, which explains the fields."""

    downloads: list[Download]
    unpack: str | None = None
    tokenizer: str = "word"
    min_count: int | None = None
    has_test: bool = True


def _read_corpora() -> dict[str, Corpus]:
    corpora = {}
    for name, entry in tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8")).items():
        downloads = [Download(**download) for download in entry.pop("downloads")]
        corpora[name] = Corpus(downloads, **entry)
    return corpora


CORPORA = _read_corpora()


def is_standard_file(path: Path) -> bool:
    """Return whether this file has the content of a standard corpus's download, whatever its name."""
    return any(download.sha256 == digest(path) for corpus in CORPORA.values() for download in corpus.downloads)
