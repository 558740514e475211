"""Tagged text as people have it: CoNLL-U, columns, and words with spaces between them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from nextword.data.records import LOOK_AHEAD, suffix
from nextword.data.text import normalize, read_lines, squeeze
from nextword.data.tokenizers import is_unspaced
from nextword.errors import require

CONLLU = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
WORD_COLUMNS = {"word", "words", "token", "tokens", "form"}
TAG_COLUMNS = {"tag", "tags", "label", "labels", "ner_tags"}
OTHER_COLUMNS = {"pos", "upos", "chunk", "ner"}
SENTENCE_COLUMNS = {"sentence", "sentence #", "sentence_id", "sentence id", "sent_id"}
Lines = list[tuple[int, str]]


class Token(NamedTuple):
    line: int
    word: str
    tag: str


def numbered(path: Path | str, encoding: str | None) -> Lines:
    return list(enumerate(map(normalize, read_lines(path, encoding)), 1))


def detect(path: Path | str, lines: Lines) -> str:
    """Which of the three formats a file has."""
    rows = [line.split() for _, line in lines[:2000] if line.strip() and not line.startswith("#")]
    if suffix(path) == ".conllu" or (rows and all(len(row) >= 10 and row[0][0].isdigit() for row in rows[:20])):
        return "conllu"
    # Columns have one width and end in a tag. Segmented lines have many widths, and end in a word or a mark.
    even = rows and Counter(map(len, rows)).most_common(1)[0][1] >= 0.8 * len(rows)
    tagged = even and (len(rows[0]) == 2 or rows[0][-1].isascii())
    return "segmented" if not tagged and is_unspaced("".join(map("".join, rows))) else "columns"


def segmented(lines: Lines) -> Iterator[list[Token]]:
    """Each character, tagged as the beginning, inside or end of a word, or as a single one."""
    for number, line in lines:
        tags = "".join("B" + "I" * (len(word) - 2) + "E" if word[1:] else "S" for word in line.split())
        if tags:
            yield [Token(number, *pair) for pair in zip("".join(line.split()), tags, strict=True)]


def conllu(path: Path | str, lines: Lines, column: int | str | None) -> Iterator[list[Token]]:
    """Without the rows of multiword tokens (1-2) and empty nodes (1.1)."""
    index, sentence = _index(path, column or "upos", CONLLU, len(CONLLU)), list[Token]()
    for number, line in lines:
        if line.strip() and not line.startswith("#"):
            cells = _cells(path, number, line, len(CONLLU))
            require(re.fullmatch(r"\d+([-.]\d+)?", cells[0]), f"{path}, line {number}: {cells[0]} is not a word's id.")
            if cells[0] == "1" and sentence:
                yield sentence
                sentence = []
            if cells[0].isdigit():
                sentence.append(Token(number, cells[1], cells[index]))
    if sentence:
        yield sentence


def columns(path: Path | str, lines: Lines, column: int | str | None) -> Iterator[list[Token]]:
    """A token on each line, by default with the word first and the tag last.

    A blank line ends a sentence, and so does a new value in a column that numbers the sentences.
    """
    if suffix(path) == ".csv":
        delimiter = max(",;\t", key=lambda mark: sum(mark in line for _, line in lines))
        csv.field_size_limit(1 << 30)
        lines = [(number, "\t".join(next(csv.reader([line], delimiter=delimiter), []))) for number, line in lines]
    names, lines = _header(lines, column)
    widths = Counter(len(line.split()) for _, line in lines if line.strip() and not line.startswith("#"))
    width = len(names) or (widths.most_common(1) or [(2, 0)])[0][0]
    word, numbering = _named(names, WORD_COLUMNS) or 0, _named(names, SENTENCE_COLUMNS)
    tag = _index(path, column or next((name for name in names if name in TAG_COLUMNS), width), names, width)
    for rows in _sentences(lines, width):
        sentence, current = list[Token](), ""
        for number, line in rows:
            cells = _cells(path, number, line, width)
            if numbering is not None and cells[numbering] not in ("", current):
                yield from [sentence] if sentence else []
                sentence, current = [], cells[numbering]
            sentence.append(Token(number, cells[word], cells[tag] if tag != word else ""))
        yield sentence


def _named(names: list[str], known: set[str]) -> int | None:
    return next((index for index, name in enumerate(names) if name in known), None)


def _split(line: str) -> list[str]:
    return line.rstrip().split("\t" if "\t" in line else None)


def _header(lines: Lines, column: int | str | None) -> tuple[list[str], Lines]:
    """The columns' names, if a row near the top names a column of tags, and the lines below it."""
    known = {*TAG_COLUMNS, *OTHER_COLUMNS, *([column.casefold()] if isinstance(column, str) else [])}
    for index, (_, line) in enumerate(lines[:LOOK_AHEAD]):
        cells, below = _split(line), lines[index + 1 :]
        names = [squeeze(cell).casefold() for cell in cells]
        if (place := _named(names, known)) is not None and line[0] != "#":
            rows = [_split(other) for _, other in below if other.strip()]
            is_data = any(row[place : place + 1] == [cells[place]] for row in rows)  # POS is also a tag
            if not is_data and (WORD_COLUMNS & {*names} or (place and names[place] in TAG_COLUMNS)):
                return names, below
    return [], lines


def _sentences(lines: Lines, width: int) -> Iterable[Lines]:
    def is_remark(line: str) -> bool:  # "#" can also be a word
        comment = line.startswith("# ") and (len(line.split()) != width or " = " in line)
        return comment or line.startswith("-DOCSTART-")

    kept = ((number, line) for number, line in lines if not is_remark(line))
    return (list(rows) for filled, rows in groupby(kept, lambda row: bool(row[1].strip())) if filled)


def _cells(path: Path | str, number: int, line: str, width: int) -> list[str]:
    """Tabs come first, since a cell between them may be empty, hold a space, or be one."""
    cells = [squeeze(cell) or cell for cell in line.split("\t")]
    cells = cells[:width] if len(cells) >= width and not "".join(cells[width:]).strip() else line.split()
    require(len(cells) == width, f"{path}, line {number}: {len(cells)} columns, where other rows have {width}.")
    return cells


def _index(path: Path | str, column: int | str, names: list[str], width: int) -> int:
    if isinstance(column, str):
        known = ", ".join(names) or f"1 to {width}"
        require(column.casefold() in names, f"{path} has no column {column}. --data.tag_column takes {known}.")
        return names.index(column.casefold())
    require(0 < abs(column) <= width, f"{path} has no column {column}. They count from 1 to {width}.")
    return column - 1 if column > 0 else width + column
