"""Finds the train, valid and test text in what `--data.path` names."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from nextword.data.cache import cached, with_progress
from nextword.data.source import Source
from nextword.diagnostics import warn
from nextword.errors import UserError, printable, require

log = logging.getLogger(__name__)

SPLIT_WORDS = {
    "train": {"train", "training"},
    "valid": {"valid", "validation", "val", "dev"},
    "test": {"test", "testing"},
}
NOT_TEXT = ("~", ".bak", ".py", ".sh", ".log", ".yaml", ".ckpt", ".npy")
HELD_OUT = 20  # a split that is cut from the training text gets one part in this many


def list_files(folder: Path, wanted: Callable[[Path], bool] | None = None, deep: bool = False) -> list[Path]:
    """A folder's files without the hidden ones, such as macOS's ._NAME. Those not `wanted` are named in the log."""
    paths = sorted(folder.rglob("*") if deep else folder.iterdir())
    paths = [path for path in paths if not any(part[0] in ".~" for part in path.relative_to(folder).parts)]
    files = [path for path in paths if path.is_file() and (wanted is None or wanted(path))]
    if wanted:
        note_unread(folder, sorted({path for path in paths if path.is_file() or not deep} - {*files}))
    return files


def note_unread(folder: Path, paths: Sequence[Path]) -> None:
    if paths:
        names = ", ".join(str(path.relative_to(folder)) for path in paths[:10])
        log.info(printable(f"Not read in {folder}: {names}{f' and {len(paths) - 10:,} more' if paths[10:] else ''}."))


def _split_named(path: Path) -> str | None:
    """The last such word decides, as in test_corpus.train.txt."""
    words = re.findall("[a-z]+", path.name.lower())
    names = [name for word in words for name, known in SPLIT_WORDS.items() if word in known]
    return names[-1] if names and not path.name.lower().endswith(NOT_TEXT) else None


def find_files(folder: Path, wanted: Callable[[Path], bool] = lambda path: True) -> dict[str, tuple[Path, ...]]:
    """The files of each split, by the words in their names. Numbered parts are read one after another."""
    found: dict[str, tuple[Path, ...]] = {}
    unread = []
    for path in filter(wanted, list_files(folder)):
        if name := _split_named(path):
            found[name] = (*found.get(name, ()), path)
        else:
            unread.append(path)
    note_unread(folder, unread)
    require(
        found, f"No file in {folder} has train, valid, dev or test in its name. Rename them, or give one text file."
    )
    for name, paths in found.items():
        require(
            len({re.sub(r"[0-9a-f]{8,}|\d+", "", path.name) for path in paths}) == 1,
            f"In {folder}, {paths[0].name} and {paths[-1].name} could each be the {name} split. "
            "Move one away; only numbered parts of one file are joined.",
        )
        if len(paths) > 1:
            log.info(f"The {name} split is {len(paths)} files: {paths[0].name} to {paths[-1].name}.")
    return found


def hold_out(source: Source, names: list[str]) -> dict[str, Source]:
    """Cut the splits in `names` from the end of a text; the rest is for training."""

    def fill(folder: Path) -> None:
        characters, lines = 0, []
        for block in with_progress(source, "Measuring"):
            characters += len(block)
            lines.append(block.count("\n") + (not block.endswith("\n")))
        require(characters, f"{source} holds no text.")
        by_line = sum(lines) > len(names) and characters / sum(lines) < 10_000
        unit = re.compile(r"[^\n]*\n|[^\n]+" if by_line else r"\s*\S{1,100}(?:\s+\Z)?|\s+")
        counts = lines if by_line else [len(unit.findall(block)) for block in with_progress(source, "Measuring")]
        total = sum(counts)
        if total <= len(names):
            raise UserError(f"{source} is too short to split into training and held-out text.")
        share = max(1, total // HELD_OUT)
        starts = [0, *(total - share * n for n in range(len(names), 0, -1)), total]
        done = 0
        for block, count in zip(with_progress(source, "Splitting"), counts, strict=True):
            units = [block] if done + count <= starts[1] else unit.findall(block)  # most blocks are all for training
            for index, name in enumerate(["train", *names]):
                own = units[max(0, starts[index] - done) : max(0, starts[index + 1] - done)]
                with open(folder / f"{name}.txt", "ab") as file:
                    file.write("".join(own).encode(errors="surrogateescape"))
            done += count

    folder = cached("splits", [source.key(), names], fill)
    part = replace(source, encoding=None, origin=str(source))
    return {name: replace(part, paths=(folder / f"{name}.txt",)) for name in ["train", *names]}


def find_documents(folder: Path) -> dict[str, tuple[Path, ...]]:
    """As `find_files`, but a split may also be a folder of files. Where none is named, all files are for training."""

    def texts(home: Path) -> tuple[Path, ...]:
        return tuple(list_files(home, lambda path: not path.name.lower().endswith(NOT_TEXT), deep=True))

    homes = {name: path for path in folder.iterdir() for name in SPLIT_WORDS if path.name.lower() in SPLIT_WORDS[name]}
    if homes and all(path.is_dir() for path in homes.values()):
        found = {name: texts(home) for name, home in homes.items()}
    elif any(map(_split_named, list_files(folder))):
        return find_files(folder)
    else:
        found = {"train": texts(folder)}
    require(all(found.values()), f"{folder} holds no text files, or a split's folder in it holds none.")
    return found


def hold_out_documents(source: Source, names: list[str]) -> dict[str, Source]:
    """The same for whole documents. A single one is cut, and each part is then a document."""

    def fill(folder: Path) -> None:
        (folder / "count").write_text(str(sum(1 for _ in source.each_document())))

    total = int((cached("documents", source.key(), fill) / "count").read_text())
    if total <= 1:
        warn(f"{source} is one document. To have several, give a folder of files, or a table with one in each row.")
        return hold_out(source, names)
    require(total > len(names), f"{source} holds {total} documents, too few to hold one out for each of two splits.")
    share = max(1, total // HELD_OUT)
    starts = [0, *(total - share * n for n in range(len(names), 0, -1)), total]
    log.info(f"Of {total:,} documents, that is {share:,} for each.")
    return {name: replace(source, documents=range(*starts[n : n + 2])) for n, name in enumerate(["train", *names])}
