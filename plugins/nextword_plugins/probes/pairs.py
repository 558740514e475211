"""Reads minimal pairs: Marvin & Linzen's and BLiMP's JSON Lines, and tables of two columns."""

import re
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from nextword.data.records import DELIMITED, JSON_LINES, LOOK_AHEAD, read_objects, read_rows, suffix
from nextword.errors import UserError, require

IN_FOLDERS = (JSON_LINES | DELIMITED) - {".json"}  # a .json file beside the pairs is usually about them
GOOD = re.compile(r"(sentence.)?(good|grammatical|acceptable|correct|right)(.sentence)?", re.IGNORECASE)
BAD = re.compile(r"(sentence.)?(bad|ungrammatical|unacceptable|incorrect|wrong)(.sentence)?", re.IGNORECASE)
KIND = re.compile(r"construction|condition|phenomenon|uid", re.IGNORECASE)


class Pair(NamedTuple):
    construction: str
    good: str
    bad: str


def read_pairs(path: Path, encoding: str | None = None) -> list[Pair]:
    """From one file, or from all those in a folder. A file's name is the construction, unless its rows give one."""
    files = sorted(f for f in path.iterdir() if suffix(f) in IN_FOLDERS) if path.is_dir() else [path]
    pairs: list[Pair] = []
    for file in files:
        reader = _json_pairs if suffix(file) in JSON_LINES else _table_pairs
        pairs += reader(file, Path(file.name.removesuffix(".gz")).stem, encoding)
    require(pairs, f"{path} holds no pairs. They are read from .jsonl, .tsv and .csv files.")
    return pairs


def _json_pairs(path: Path, name: str, encoding: str | None) -> Iterator[Pair]:
    for line, record in read_objects(path, encoding):
        texts = record.get("sentences", [record.get("sentence_good"), record.get("sentence_bad")])
        if not (isinstance(texts, list) and len(texts) in (2, 3) and all(isinstance(t, str) and t for t in texts)):
            raise UserError(f"{path}, line {line}: expected sentence_good and sentence_bad, or 2 or 3 sentences.")
        construction = str(record.get("UID", name))
        if len(texts) == 2:
            yield Pair(construction, *texts)
        else:  # a polarity item: each member should beat the later ones
            for (one, good), (other, bad) in combinations(zip(["good", "intrusive", "bad"], texts, strict=True), 2):
                yield Pair(f"{construction}: {one} over {other}", good, bad)


def _table_pairs(path: Path, name: str, encoding: str | None) -> Iterator[Pair]:
    rows = list(read_rows(path, encoding))
    good, bad, kind, width = 0, 1, None, 2
    for index, (_, cells) in enumerate(rows[:LOOK_AHEAD]):
        found = [next((i for i, c in enumerate(cells) if title.fullmatch(c)), None) for title in (GOOD, BAD, KIND)]
        if found[0] is not None and found[1] is not None:
            good, bad, kind, width, rows = found[0], found[1], found[2], len(cells), rows[index + 1 :]
            break
    for line, cells in rows:
        padded = cells + [""] * width
        require(
            len(cells) <= width and padded[good] and padded[bad],
            f"{path}, line {line}: expected a good and a bad sentence, with a tab between them. "
            "More columns need a header that names good and bad.",
        )
        yield Pair(name if kind is None else padded[kind] or name, padded[good], padded[bad])
