"""Finds the train, valid and test text in what `--data.path` names, and holds out the splits that are missing."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from nextword.data.cache import cached, with_progress
from nextword.data.source import Source
from nextword.diagnostics import log, warn
from nextword.errors import printable, require

SplitFiles = dict[str, tuple[Path, ...]]  # the files of "train", "valid" and "test"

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
NOT_TEXT = ("~", ".bak", ".py", ".sh", ".log", ".yaml", ".ckpt", ".npy")
HELD_OUT = 20  # a split that is cut from the training text gets one part in this many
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
        log.info(printable(f"Not read in {folder}: {names}."))


def _is_text(path: Path) -> bool:
    return not path.name.lower().endswith(NOT_TEXT)


def _split_of(path: Path) -> str | None:
    """Return the split that a file's name mentions. The last mention decides, as in test_corpus.train.txt."""
    splits = [SPLITS[word] for word in re.findall("[a-z]+", path.name.lower()) if word in SPLITS]
    return splits[-1] if splits and _is_text(path) else None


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
            log.info(f"The {name} split is {len(paths)} files: {paths[0].name} to {paths[-1].name}.")
    return files


def find_documents(folder: Path) -> SplitFiles:
    """Like `find_files`, but a split may also be a folder of files. If no split is named, all files are training's."""
    folders = {SPLITS[path.name.lower()]: path for path in folder.iterdir() if path.name.lower() in SPLITS}
    if not folders or not all(path.is_dir() for path in folders.values()):
        if any(map(_split_of, list_files(folder))):
            return find_files(folder)
        folders = {"train": folder}
    files = {name: tuple(list_files(path, _is_text, deep=True)) for name, path in folders.items()}
    require(all(files.values()), f"{folder} holds no text files, or one of its split folders holds none.")
    return files


def _split_ranges(total: int, names: list[str]) -> dict[str, range]:
    """Divide `total` lines, words or documents: "train" comes first, and the splits in `names` take the end."""
    size = max(1, total // HELD_OUT)
    borders = [0, *range(total - size * len(names), total + 1, size)]
    return {name: range(*ends) for name, ends in zip(["train", *names], pairwise(borders), strict=True)}


def hold_out(source: Source, names: list[str]) -> dict[str, Source]:
    """Cut the splits in `names` from the end of a text, and keep the rest for training. The cache holds the files."""

    def write_splits(folder: Path) -> None:
        unit, counts = _count_units(source, len(names))
        require(sum(counts) > len(names), f"{source} is too short to split into training and held-out text.")
        ranges = _split_ranges(sum(counts), names)
        done = 0
        for block, count in zip(with_progress(source, "Splitting"), counts, strict=True):
            # Most blocks are wholly for training, and need not be cut into units.
            units = [block] if done + count <= ranges["train"].stop else unit.findall(block)
            for name, span in ranges.items():
                text = "".join(units[max(0, span.start - done) : max(0, span.stop - done)])
                with open(folder / f"{name}.txt", "ab") as file:
                    file.write(text.encode(errors="surrogateescape"))
            done += count

    folder = cached("splits", [source.key(), names], write_splits)
    return {
        name: replace(source, paths=(folder / f"{name}.txt",), encoding=None, origin=str(source))
        for name in ["train", *names]
    }


def _count_units(source: Source, held_out_splits: int) -> tuple[re.Pattern[str], list[int]]:
    """Return the pattern of the units between which a text is split, and the number of units in each block.

    The units are lines, or words if the lines are too few or too long.
    """
    characters = 0
    lines = []
    for block in with_progress(source, "Measuring"):
        characters += len(block)
        lines.append(block.count("\n") + (not block.endswith("\n")))
    require(characters, f"{source} holds no text.")
    if sum(lines) > held_out_splits and characters / sum(lines) < LONG_LINE:
        return re.compile(r"[^\n]*\n|[^\n]+"), lines
    word = re.compile(r"\s*\S{1,100}(?:\s+\Z)?|\s+")
    return word, [len(word.findall(block)) for block in with_progress(source, "Measuring")]


def hold_out_documents(source: Source, names: list[str]) -> dict[str, Source]:
    """Hold out the last whole documents for the splits in `names`. A single document is cut as `hold_out` does."""

    def write_count(folder: Path) -> None:
        (folder / "count").write_text(str(sum(1 for _ in source.each_document())))

    total = int((cached("documents", source.key(), write_count) / "count").read_text())
    if total <= 1:
        warn(f"{source} is one document. To have several, give a folder of files, or a table with one in each row.")
        return hold_out(source, names)
    require(total > len(names), f"{source} holds {total} documents, too few for training, validation and testing.")
    ranges = _split_ranges(total, names)
    log.info(f"Each held-out split gets {len(ranges[names[0]]):,} of the {total:,} documents.")
    return {name: replace(source, documents=span) for name, span in ranges.items()}
