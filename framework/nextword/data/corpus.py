"""Finds the train, valid and test text in what `--data.path` names."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from nextword.data.cache import cached, with_progress
from nextword.data.source import Source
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


def find_files(folder: Path, wanted: Callable[[Path], bool] = lambda path: True) -> dict[str, tuple[Path, ...]]:
    """The files of each split, by the words in their names. Numbered parts are read one after another."""
    found: dict[str, tuple[Path, ...]] = {}
    unread = []
    for path in filter(wanted, list_files(folder)):
        words = re.findall("[a-z]+", path.name.lower())
        # The last such word decides, as in test_corpus.train.txt.
        names = [name for word in words for name, known in SPLIT_WORDS.items() if word in known]
        if names and not path.name.lower().endswith(NOT_TEXT):
            found[names[-1]] = (*found.get(names[-1], ()), path)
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
