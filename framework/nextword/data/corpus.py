"""Finds the train, valid and test text in what `--data.path` names, and holds out the splits that are missing."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
from tqdm import tqdm

from nextword.data.cache import cached, with_progress
from nextword.data.formats import FolderFormat, SplitFiles, find
from nextword.data.overlap import SHORTEST
from nextword.data.records import is_table
from nextword.data.source import UNITS, Part, Source
from nextword.diagnostics import inform
from nextword.errors import require

SPLITS = {  # the split that a word in a file's name stands for
    "train": "train",
    "training": "train",
    "valid": "valid",
    "validation": "valid",
    "val": "valid",
    "dev": "valid",
    "test": "test",
    "testing": "test",
}
# A split's folder, as in en/train/0000.parquet, or its file, as in data/train-00000-of-00002.parquet.
NESTED_SPLIT = re.compile(rf"(?P<corpus>(?:[^/]+/)*?)(?P<split>{'|'.join(SPLITS)})(?:/.+|(?:[-_]?\d|\.)[^/]*)")
NOT_TEXT = ("~", ".bak", ".py", ".sh", ".log", ".yaml", ".ckpt", ".npy")
ABOUT_A_CORPUS = re.compile(r"(?i)(readme|licen[cs]e)(\.md|\.txt)?|dataset_infos?\.json")  # names beside its shards
HELD_OUT = 20  # a split that is cut from the training text gets one part in this many
MOST_HELD_OUT = 5_000_000  # characters, about; 5% of a large corpus would make each validation take hours
LONG_LINE = 10_000  # characters; a text whose lines are longer on average is split between words


def list_files(folder: Path, wanted: Callable[[Path], bool] | None = None, deep: bool = False) -> list[Path]:
    """Return a folder's files, without hidden ones such as macOS's ._NAME. Files that are not `wanted` are logged."""
    files = []
    unread = []
    for path in sorted(folder.rglob("*") if deep else folder.iterdir()):
        if any(part[0] in ".~" for part in path.relative_to(folder).parts):
            continue
        if path.is_file() and (wanted is None or wanted(path)):
            files.append(path)
        elif path.is_file() or not deep:
            unread.append(path)
    if wanted:
        note_unread(folder, unread)
    return files


def note_unread(folder: Path, paths: Sequence[Path]) -> None:
    """Log the first ten of the files in a folder that are not read."""
    if paths:
        names = ", ".join(str(path.relative_to(folder)) for path in paths[:10])
        if len(paths) > 10:
            names += f" and {len(paths) - 10:,} more"
        inform(f"Not read in {folder}: {names}.")


def _is_text(path: Path) -> bool:
    return not path.name.lower().endswith(NOT_TEXT)


def _split_of(path: Path) -> str | None:
    """Return the split that a file's name mentions. Between dots the last decides, as in test_corpus.train.txt."""
    if not _is_text(path):
        return None
    for piece in reversed(path.name.lower().split(".")):
        if splits := {SPLITS[word] for word in re.findall("[a-z]+", piece) if word in SPLITS}:
            require(len(splits) == 1, f"{path} names {' and '.join(sorted(splits))}. Rename it after its split alone.")
            return splits.pop()
    return None


def find_files(folder: Path, wanted: Callable[[Path], bool] | None = None) -> SplitFiles:
    """Assign a folder's files to splits by the words in their names. A split may have several numbered parts."""
    files: SplitFiles = {}
    unread = []
    for path in filter(wanted, list_files(folder)):
        name = _split_of(path)
        if name:
            files[name] = (*files.get(name, ()), path)
        else:
            unread.append(path)
    note_unread(folder, unread)
    require(
        files, f"No file in {folder} has train, valid, dev or test in its name. Rename them, or give one text file."
    )
    for name, paths in files.items():
        unnumbered = {re.sub(r"[0-9a-f]{8,}|\d+", "", path.name) for path in paths}
        require(
            len(unnumbered) == 1,
            f"In {folder}, {paths[0].name} and {paths[-1].name} could each be the {name} split. "
            "Move one away; only numbered parts of one file are joined.",
        )
        if len(paths) > 1:
            inform(f"The {name} split is {len(paths)} files: {paths[0].name} to {paths[-1].name}.")
    return files


def find_corpus(folder: Path, documents: bool) -> SplitFiles:
    """Like `find_files`, but the splits may also lie in subfolders. Shards that name no split are training's.

    Shards are tables, or any files if they are read as `documents`.
    """
    if folder_format := find(FolderFormat, folder):
        return folder_format.splits(folder)
    has_training_folder = any(path.is_dir() and SPLITS.get(path.name.lower()) == "train" for path in folder.iterdir())
    if not (documents and has_training_folder) and any(map(_split_of, list_files(folder))):
        return find_files(folder)
    texts = list(filter(_is_text, list_files(folder, deep=True)))
    files: dict[str, list[Path]] = {}
    corpora = set()  # the folders that hold the splits
    unread = []
    for path in texts:
        if match := NESTED_SPLIT.fullmatch(path.relative_to(folder).as_posix().lower()):
            files.setdefault(SPLITS[match["split"]], []).append(path)
            corpora.add(match["corpus"] or "./")
        else:
            unread.append(path)
    if not files:
        shards = [path for path in texts if not ABOUT_A_CORPUS.fullmatch(path.name)]
        if shards and all(map(is_table, shards)):
            note_unread(folder, sorted({*texts} - {*shards}))
            return {"train": tuple(shards)}
        return {"train": tuple(texts)} if documents and texts else find_files(folder)
    require(len(corpora) == 1, f"{folder} has splits in {' and '.join(sorted(corpora)[:3])}. Give --data.path one.")
    note_unread(folder, unread)
    return {name: tuple(paths) for name, paths in files.items()}


def hold_out(source: Source, names: list[str], distinct: bool) -> dict[str, Source]:
    """Cut the splits in `names` from a text, and keep the rest for training. The cache holds only which part is whose.

    With `distinct`, copies go into one split, documents are drawn from all over, and a split's size has a limit.
    Otherwise the end is held out.
    """

    def write_owners(folder: Path) -> None:
        unit, keys, characters = _units(source, len(names), distinct)
        require(len(keys) > len(names), f"{source} is too short to split into training and held-out text.")
        # A text that only repeats a few lines has no twentieth that is new.
        candidates = _first_appearances(keys)
        if not distinct or len(candidates) < HELD_OUT:
            keys = candidates = np.arange(len(keys))
        size = len(candidates) // HELD_OUT
        if distinct:
            size = min(size, MOST_HELD_OUT * len(keys) // max(characters, 1))
            if unit == "document":
                np.random.RandomState(0).shuffle(candidates)
        owners = _owners(keys, candidates, len(names), max(size, 1))
        (folder / unit).write_bytes(owners.tobytes())

    (owners,) = cached("splits", [source.key(), names, distinct], write_owners).iterdir()
    return {
        name: replace(source, part=Part(owners.name, owners, number)) for number, name in enumerate(["train", *names])
    }


def _units(source: Source, held_out_splits: int, distinct: bool) -> tuple[str, np.ndarray, int]:
    """Return the unit between which a text is split, a number for each that is equal for copies, and the text's length.

    The units are documents if there are enough. Otherwise they are lines, or words if those are too few or too long.
    """
    if source.documents or (distinct and is_table(source.paths[0])):
        keys, lengths = np.fromiter(_document_keys(source), (np.int64, 2)).T
        if len(keys) > held_out_splits:
            return "document", keys, int(lengths.sum())
    characters = sum(map(len, with_progress(source, "Measuring")))
    require(characters, f"{source} holds no text.")
    keys = np.fromiter(_line_keys(source), np.int64)
    if (len(keys) > held_out_splits and characters / len(keys) < LONG_LINE) or (distinct and len(keys) >= HELD_OUT):
        return "line", keys, characters
    return "word", np.arange(sum(len(UNITS["word"].findall(block)) for block in source.blocks())), characters


def _folded(text: str) -> str:
    """Return a text as it is compared with others: whatever its letter case and its spacing."""
    return " ".join(text.casefold().split())


def _document_keys(source: Source) -> Iterator[tuple[int, int]]:
    """Yield each document's hash and length."""
    for first, rest in tqdm(source.each_document(), f"Splitting {source.paths[0].name}", unit=" documents", delay=2):
        hashes, lengths = zip(*((hash(_folded(block)), len(block)) for block in chain([first], rest)), strict=True)
        yield hash(hashes), sum(lengths)


def _line_keys(source: Source) -> Iterator[int]:
    """Yield each line's hash. A short line such as "Yes." recurs by nature, so the text before it counts too."""
    passage = ""
    for block in with_progress(source, "Splitting"):
        for line in map(_folded, UNITS["line"].findall(block)):
            passage = line if len(line) >= SHORTEST else f"{passage}\n{line}"[-SHORTEST:]
            yield hash(passage)


def _first_appearances(keys: np.ndarray) -> np.ndarray:
    """Return where each distinct key first appears. Sorting a sixteenth of them at a time takes little memory."""
    is_first = np.zeros(len(keys), bool)
    remainders = keys.astype(np.uint8) % 16
    for remainder in range(16):
        places = np.flatnonzero(remainders == remainder)
        is_first[places[np.unique(keys[places], return_index=True)[1]]] = True
    return np.flatnonzero(is_first)


def _owners(keys: np.ndarray, candidates: np.ndarray, held_out_splits: int, size: int) -> np.ndarray:
    """Return each unit's split: 0 for training, and then the held-out ones, which get the last candidates.

    Repeats of a held-out unit get -1.
    """
    held_out = candidates[-size * held_out_splits :]
    repeats = [np.isin(part, keys[held_out]) for part in np.array_split(keys, 16)]
    owners = -np.concatenate(repeats).astype(np.int8)
    owners[held_out] = np.arange(1, held_out_splits + 1).repeat(size)
    return owners
