"""Tagged text as people have it: CoNLL-U, columns, and words with spaces between them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from nextword.data.columns import LOOK_AHEAD, Choice, Role, key
from nextword.data.records import Lines, Table, is_table, is_workbook, numbered_lines, suffix
from nextword.data.text import normalize, squeeze
from nextword.data.tokenizers import is_unspaced
from nextword.errors import require
from nextword_plugins.comments import without_comments

CONLLU = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
WORDS = "word, words, token, tokens, form"
TAGS = "tag, tags, label, labels, ner tags, ner tag"
# Kinds of tag, from those that files put last to those that they put first.
LAYERS = "iob | bio | entity | ner | chunktag | chunk | xpos | postag | upos | pos"
SENTENCES = "sentence id, sent id, sentence idx, sentence index, sentence number, sentence no | sentence, sent"
FORMAT_LINES = 2000  # lines that settle a file's format
LONG_SENTENCE = 200  # words; a file that is one such sentence probably lacks its sentence ends


class Token(NamedTuple):
    line: int
    word: str
    tag: str


def roles(word: Choice, tag: Choice, sentence: Choice) -> list[Role]:
    """Return the roles of the word, the tag and the sentence id, with the columns that the user chose."""
    return [
        Role("word", "--data.word_column", word, f"{WORDS} | text", "word", spelt=True),
        Role("tag", "--data.tag_column", tag, f"{TAGS} | {LAYERS}", "label"),
        Role("sentence", "--data.sentence_column", sentence, SENTENCES, "word", optional=True),
    ]


def numbered(path: Path | str, encoding: str | None, limit: int | None = None) -> Lines:
    """Return a file's numbered lines, with composed accents."""
    return [(number, normalize(line)) for number, line in numbered_lines(path, encoding, limit=limit)]


def detect(path: Path | str, lines: Lines) -> str:
    """Return which of the three formats a file has."""
    if is_workbook(path) or (is_table(path) and suffix(path) != ".tsv"):
        return "columns"
    rows = [line.split() for _, line in lines[:FORMAT_LINES] if line.strip() and not line.startswith("#")]
    if suffix(path) == ".conllu" or (rows and all(len(row) >= 10 and row[0][0].isdigit() for row in rows[:LOOK_AHEAD])):
        return "conllu"
    # Columns have one width and end in a tag. Segmented lines have many widths, and end in a word or a mark.
    even = rows and Counter(map(len, rows)).most_common(1)[0][1] >= 0.8 * len(rows)
    tagged = even and (len(rows[0]) == 2 or rows[0][-1].isascii())
    return "segmented" if not tagged and is_unspaced("".join(map("".join, rows))) else "columns"


def segmented(lines: Lines) -> Iterator[list[Token]]:
    """Yield each line's characters, tagged as the beginning, inside or end of a word, or as a single one."""
    for number, line in lines:
        tags = "".join("B" + "I" * (len(word) - 2) + "E" if len(word) > 1 else "S" for word in line.split())
        if tags:
            yield [Token(number, *pair) for pair in zip("".join(line.split()), tags, strict=True)]


def conllu(path: Path | str, lines: Lines, word: Role, tag: Role) -> Iterator[list[Token]]:
    """Yield the sentences of CoNLL-U, without the rows of multiword tokens (1-2) and empty nodes (1.1)."""
    word_place = _field(word, "form")
    tag_place = _field(tag, "upos")
    sentence: list[Token] = []
    for number, line in lines:
        if line.strip() and not line.startswith("#"):
            cells = _fields(path, number, line)
            require(re.fullmatch(r"\d+([-.]\d+)?", cells[0]), f"{path}, line {number}: {cells[0]} is not a word's id.")
            if cells[0] == "1" and sentence:
                yield sentence
                sentence = []
            if cells[0].isdigit():
                sentence.append(Token(number, cells[word_place], cells[tag_place]))
    if sentence:
        yield sentence


def _field(role: Role, default: str) -> int:
    """Return the index of the CoNLL-U field that a role's option chose."""
    if role.chosen is None:
        return CONLLU.index(default)
    place = role.place(len(CONLLU))
    places = role.named(CONLLU) if place is None else [place]
    require(places, f"CoNLL-U has no column {role.chosen}. {role.option} takes {', '.join(CONLLU)}.")
    return places[0]


def _fields(path: Path | str, number: int, line: str) -> list[str]:
    """Split a line of CoNLL-U, by tabs if it has enough: a cell between them may be empty, hold a space, or be one."""
    width = len(CONLLU)
    cells = [squeeze(cell) or cell for cell in line.split("\t")]
    cells = cells[:width] if len(cells) >= width and not "".join(cells[width:]).strip() else line.split()
    require(len(cells) == width, f"{path}, line {number}: {len(cells)} columns, where other rows have {width}.")
    return cells


def columns(
    path: Path | str, encoding: str | None, lines: Lines, roles: list[Role], sheet: Choice
) -> Iterator[list[Token]]:
    """Yield the sentences of a table with a token in each row."""
    table = Table(path, roles, encoding, _layout, _without_remarks(path, lines, roles), spaces=True, sheet=sheet)
    if "tag" in table.places and not roles[1].chosen:
        _check_layer(table)
    sentences = list(_sentences(table))
    require(
        len(sentences) != 1 or len(sentences[0]) <= LONG_SENTENCE or "sentence" in table.places,
        f"{path} would be read as one sentence. Put a blank row after each, or name a --data.sentence_column. "
        "If it is one, give all its rows the same sentence_id.",
    )
    yield from sentences


def _sentences(table: Table) -> Iterator[list[Token]]:
    """A new id ends a sentence, and without ids a blank row does."""
    sentence: list[Token] = []
    current_id = ""
    for number, cells in table.with_blanks():
        word, tag, sentence_id = cells or ["", "", ""]
        sentence_id = sentence_id.strip() or current_id
        if sentence and (sentence_id != current_id or not (cells or current_id)):
            yield sentence
            sentence = []
        if cells:
            require("\n" not in word, f"{table.path}, line {number}: the word runs on. Is a quotation mark left open?")
            sentence.append(Token(number, squeeze(word) or word, squeeze(tag)))
        current_id = sentence_id
    if sentence:
        yield sentence


def _check_layer(table: Table) -> None:
    """A column such as pos is the tag only if no later one could be: in word,pos,mine either may be meant."""
    place = table.places["tag"]
    later = range(place + 1, len(table.header))
    require(
        key(table.header[place]) not in LAYERS.split(" | ") or set(later) <= set(table.places.values()),
        f"{table.path} has several columns that could be tag. Choose one with --data.tag_column: "
        f"{', '.join(table.header)}.",
    )


def _without_remarks(path: Path | str, lines: Lines, roles: list[Role]) -> Lines:
    """Drop comments and -DOCSTART- lines, and turn tabs that only line the columns up into spaces."""
    widths = Counter(len(line.split()) for _, line in lines if line.strip() and not line.startswith("#"))
    width = widths.most_common(1)[0][0] if widths else 2

    def is_remark(line: str) -> bool:  # "#" can also be a word
        comment = line.startswith("# ") and (len(line.split()) != width or " = " in line)
        return comment or line.startswith("-DOCSTART-")

    lines = without_comments(lines, is_remark, roles)
    has_spaced_ids = any(re.search(r": \d+\t", line) for _, line in lines)  # as in "Sentence: 1"
    if len(widths) == 1 and not is_table(path) and not has_spaced_ids:
        return [(number, line.replace("\t", " ")) for number, line in lines]
    return lines


def _layout(columns: Sequence[Sequence[str]]) -> list[str]:
    """Without a header the word comes first, after any sentence ids and word numbers, and the tag last."""
    names = []
    for column in columns[:-2]:
        repeats = sum(cell.strip() in ("", above) for above, cell in pairwise(column))
        if 4 * repeats >= len(column) and all(re.fullmatch(r"(.*\d)?", cell.strip()) for cell in column):
            names.append("sentence")
        elif all(map(str.isdecimal, column)):
            names.append("")
        else:
            break
    return [*names, "word", *[""] * (len(columns) - len(names) - 2), "tag"][: len(columns)]


def text_layout(columns: Sequence[Sequence[str]]) -> list[str]:
    """Without a header, the text to tag is the only column, or the words' column where no cell has a space."""
    if len(columns) > 1 and any(" " in cell for column in columns for cell in column):
        return []
    return ["text" if name == "word" else "" for name in _layout(columns)]
