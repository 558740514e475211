"""Parallel text: a file for each language with a sentence on each line, or a table with a column for each."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from nextword import Example
from nextword.data.corpus import find_files
from nextword.data.records import is_table, read_fields
from nextword.data.text import read_lines, squeeze
from nextword.errors import require
from nextword_plugins.tasks.sentences import SentenceData
from nextword_plugins.tasks.translation import bleu

log = logging.getLogger("nextword.plugins")


class ParallelData(SentenceData):
    """Sentences and their translations, in parallel files or in a table."""

    def __init__(self, source: str | None = None, target: str | None = None, **kwargs: Any) -> None:
        """
        Args:
            source: The language to translate from, as it stands in the file names (train.de) or a table's header.
            target: The language to translate into.
        """
        super().__init__(**kwargs)
        self.source, self.target = source or "", target or ""
        self.changes: dict[str, set[str]] = {}  # by file, for the signatures of BLEU and chrF

    @classmethod
    def example(cls, folder: Path) -> Self:
        for language, words in ("de", "eins zwei drei vier"), ("en", "one two three four"):
            (folder / f"train.{language}").write_text("".join(f"{words.split(' ', n % 4)[-1]}\n" for n in range(20)))
        return cls("de", "en", path=folder)

    def sentences(self, example: Example) -> tuple[str, str]:
        return example.source, example.target

    def locate(self) -> Path:
        path = super().locate()
        require(
            self.source and self.target and self.source != self.target,
            "Name two languages, as in --data.source de --data.target en for files such as train.de and train.en.",
        )
        require(path.is_dir() or is_table(path), f"{path} holds one language. Give --data.path the folder of both.")
        return path

    def find(self, folder: Path) -> dict[str, tuple[Path, ...]]:
        if not any(map(self.language, folder.iterdir())) and any(map(is_table, folder.iterdir())):
            return find_files(folder, is_table)
        for language in self.source, self.target:
            require(
                language in map(self.language, folder.iterdir()), f"No file in {folder} has {language} in its name."
            )
        return find_files(folder, lambda path: self.language(path) == self.source)

    def language(self, path: Path) -> str | None:
        """The last of the two languages in a file's name decides, as in train.de-en.en."""
        found = None if is_table(path) else self._last_language(path.name)
        return found[2] if found else None

    def _last_language(self, name: str) -> re.Match[str] | None:
        return re.fullmatch(rf"(.*[\W_]|)({re.escape(self.source)}|{re.escape(self.target)})([\W_].*|)", name)

    def read(self, path: Path) -> Iterator[Example]:
        rows = read_fields(path, [self.source, self.target], self.encoding) if is_table(path) else self._aligned(path)
        halves = []
        for line, texts in rows:
            self.changes.setdefault(str(path), set()).update(bleu.changes(*texts))
            source, target = (squeeze(text.lower() if self.lowercase else text) for text in texts)
            if source and target:
                yield Example(source, target, str(path), [line])
            elif source or target:
                halves.append(line)
        if halves:
            log.warning(
                f"{path}: {len(halves):,} pairs lack one side, and are left out. The first is line {halves[0]}."
            )

    def _aligned(self, path: Path) -> Iterator[tuple[int, list[str]]]:
        name = self._last_language(path.name)
        assert name is not None
        other = path.with_name(name[1] + self.target + name[3])
        sides = [list(enumerate(read_lines(file, self.encoding), 1)) for file in (path, other)]
        for side in sides:
            while side and not side[-1][1].strip():
                side.pop()
        counts = list(map(len, sides))
        if counts[0] != counts[1]:  # then blank lines are mere spacing
            sides = [[(line, text) for line, text in side if text.strip()] for side in sides]
        require(
            len(sides[0]) == len(sides[1]),
            f"{path} ends at line {counts[0]:,} and {other} at line {counts[1]:,}. Parallel files need equally many.",
        )
        return ((line, [source, target]) for (line, source), (_, target) in zip(*sides, strict=True))

    def read_input(self, path: Path | str) -> Iterator[Example]:
        """Blank lines stay, so that the output is parallel to the input."""
        lines = ((number, [line]) for number, line in enumerate(read_lines(path, self.encoding), 1))
        for line, (text,) in read_fields(path, [self.source], self.encoding) if is_table(path) else lines:
            yield Example(squeeze(text), None, str(path), [line])
