"""Parallel text: a file for each language with a sentence on each line, or a table with a column for each."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from nextword import Example
from nextword.data.base import Data
from nextword.data.columns import Role
from nextword.data.corpus import find_files, list_files, note_unread
from nextword.data.records import Table, has_tabs, is_from_r, is_table, is_workbook, numbered_lines, suffix
from nextword.data.text import read_lines, squeeze, uncompressed_name
from nextword.diagnostics import warn
from nextword.errors import require
from nextword_plugins.sheets import idle_sheet
from nextword_plugins.tasks.sentences import SentenceData
from nextword_plugins.tasks.translation import bleu

ENGLISH = "en", "eng"


class ParallelData(SentenceData):
    """Sentences and their translations, in parallel files or in a table."""

    # The columns stay, so that other files are read as these were, or refused.
    file_options = (*Data.file_options, "sheet")

    def __init__(
        self,
        source: str | None = None,
        target: str | None = None,
        source_column: int | str | None = None,
        target_column: int | str | None = None,
        sheet: int | str | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            source: The language to translate from, as it stands in the file names (train.de) or a table's header.
            target: The language to translate into.
            source_column: A table's column to translate from, by name or counted from 1.
            target_column: Its column of translations.
            sheet: The sheet of an Excel workbook that has several, by name or counted from 1.
        """
        super().__init__(**kwargs)
        self.sheet = sheet
        self.source = source or ""
        self.target = target or ""
        target_names = f"{self.target} | target, tgt, trg, translation"
        self.roles = [
            Role("source", "--data.source_column", source_column, f"{self.source} | source, src", spelt=True),
            Role("target", "--data.target_column", target_column, target_names, spelt=True),
        ]
        self.changes: dict[str, set[str]] = {}  # by file, for the signatures of BLEU and chrF

    @classmethod
    def example(cls, folder: Path) -> Self:
        for language, words in ("de", "eins zwei drei vier"), ("en", "one two three four"):
            (folder / f"train.{language}").write_text("".join(f"{words.split(' ', n % 4)[-1]}\n" for n in range(20)))
        return cls("de", "en", path=folder)

    def sentences(self, example: Example) -> tuple[str, str]:
        return example.source, example.target

    def idle_options(self, command: str) -> dict[str, str]:
        idle = super().idle_options(command) | idle_sheet(self, command)
        if command != "predict" and self.location.is_dir() and any(map(self.language, list_files(self.location))):
            idle |= dict.fromkeys(["source_column", "target_column"], "parallel files have no columns")
        return idle

    def locate(self) -> Path:
        path = super().locate()
        require(
            (self.source and self.target and self.source != self.target) or all(role.chosen for role in self.roles),
            "Name two languages, as in --data.source de --data.target en for files such as train.de and train.en.",
        )
        require(
            path.is_dir() or is_table(path) or is_workbook(path) or has_tabs(path, self.encoding),
            f"{path} holds one language. Give --data.path the folder of both, or a table with a column for each.",
        )
        return path

    def find(self, folder: Path) -> dict[str, tuple[Path, ...]]:
        """Find each split's files in the source language or, if no file names a language, its tables."""
        files = list_files(folder)
        languages = set(map(self.language, files)) - {None}
        sources = [path for path in files if self.language(path) == self.source]
        partners = list(map(self._partner, sources))
        if not languages:
            sources = [
                path for path in files if is_table(path) or (suffix(path) == ".txt" and has_tabs(path, self.encoding))
            ]
        if languages or not sources:
            for language in self.source, self.target:
                require(language in languages, f"No file in {folder} has {language} in its name.")
        note_unread(folder, sorted({*files} - {*sources, *partners}))
        return find_files(folder, lambda path: path in sources)

    def language(self, path: Path) -> str | None:
        """Return the language of a parallel file. The last of the two in its name decides, as in train.de-en.en."""
        match = self._split_name(path)
        return match[2] if match and self.source and self.target and not is_table(path) else None

    def _split_name(self, path: Path) -> re.Match[str] | None:
        """Match what comes before the last language in a file's name, that language, and what follows it."""
        return re.fullmatch(rf"(.*[\W_]|)({re.escape(self.source)}|{re.escape(self.target)})([\W_].*|)", path.name)

    def read(self, path: Path) -> Iterator[Example]:
        in_folder = self.language(path) and not (self.path and self.location.is_file())
        rows = self._aligned(path) if in_folder else self._table(path)
        half_pairs = []
        for line, texts in rows:
            self.changes.setdefault(str(path), set()).update(bleu.changes(*texts))
            source, target = (squeeze(text.lower() if self.lowercase else text) for text in texts)
            if source and target:
                yield Example(source, target, str(path), [line])
            elif source or target:
                half_pairs.append(line)
        if half_pairs:
            warn(
                f"{path}: {len(half_pairs):,} pairs lack one side, and are left out. The first is line {half_pairs[0]}."
            )

    def _table(self, path: Path) -> Table:
        def tatoeba(columns: Sequence[Sequence[str]]) -> list[str]:
            """Tatoeba's files, such as deu.txt, have English first. In any other file the order cannot be told."""
            if self.source.lower() in ENGLISH:
                names = ["source", "target"]
                other_language = self.target
            elif self.target.lower() in ENGLISH:
                names = ["target", "source"]
                other_language = self.source
            else:
                return []
            named = re.fullmatch(r"(?!dev)[a-z]{3}\.txt", uncompressed_name(path))
            credited = "tatoeba.org" in columns[-1][0]
            if credited or (named and path.name.startswith(other_language)):
                return names + [""] * (len(columns) - 2)
            return []

        table = Table(path, self.roles, self.encoding, tatoeba, sheet=self.sheet)
        # Beside a column named for its language, one named "source" says where the sentence was found.
        names = [table.header[place].casefold() for place in table.places.values()]
        require(
            self.roles[0].chosen or self.source == "source" or set(names) != {"source", self.target.casefold()},
            f"{path} has no column {self.source}. Choose one with --data.source_column: {', '.join(table.header)}.",
        )
        return table

    def _partner(self, path: Path) -> Path:
        """Return the target language's file that goes with a file of the source language."""
        name = self._split_name(path)
        assert name is not None
        return path.with_name(name[1] + self.target + name[3])

    def _aligned(self, path: Path) -> Iterator[tuple[int, list[str]]]:
        """Pair the lines of two parallel files."""
        other = self._partner(path)
        sides = [list(read_lines(file, self.encoding)) for file in (path, other)]
        counts = list(map(len, sides))
        require(
            not any(line.strip() for side in sides for line in side[min(counts) :]),
            f"{path} ends at line {counts[0]:,} and {other} at line {counts[1]:,}. Parallel files pair by line number, "
            "blank lines too, and need equally many.",
        )
        return enumerate(map(list, zip(*sides, strict=False)), 1)

    def read_input(self, path: Path | str) -> Iterator[Example]:
        """Blank lines stay, so that the output is parallel to the input."""
        lines = numbered_lines(path, self.encoding)
        role = self.roles[0]._replace(synonyms=f"{self.source} | text, sentence, source, src")
        if is_table(path) or is_workbook(path) or is_from_r(lines):
            table = Table(path, [role], self.encoding, lines=lines, sheet=self.sheet)
            lines = [(line, text) for line, (text,) in table]
        for line, text in lines:
            yield Example(squeeze(text), None, str(path), [line])
