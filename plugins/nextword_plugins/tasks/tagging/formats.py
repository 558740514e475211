"""Tagged text as people have it: CoNLL-U, columns, and words with spaces between them."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from nextword.data.columns import Column, Role, key
from nextword.data.headers import uncommented
from nextword.data.records import Table, is_table, suffix
from nextword.data.text import normalize, read_lines, squeeze
from nextword.data.tokenizers import is_unspaced
from nextword.errors import require

CONLLU = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
WORDS = "word, words, token, tokens, form"
TAGS = "tag, tags, label, labels, ner tags, ner tag"
LAYERS = ["pos", "upos", "xpos", "postag", "chunk", "chunktag", "ner", "entity", "bio", "iob"]  # kinds of tag
SENTENCES = "sentence id, sent id, sentence idx, sentence index, sentence number, sentence no | sentence, sent"
GLANCE = 2000  # lines that settle a file's format
Choice = int | str | None
Lines = list[tuple[int, str]]


class Token(NamedTuple):
    line: int
    word: str
    tag: str


def roles(word: Choice, tag: Choice, sentence: Choice) -> list[Role]:
    return [
        Role("word", "--data.word_column", word, f"{WORDS} | text", "word"),
        Role(
            "tag",
            "--data.tag_column",
            tag,
            f"{TAGS} | {', '.join(LAYERS)}",
            "label",
        ),
        Role("sentence", "--data.sentence_column", sentence, SENTENCES, "word", optional=True),
    ]


def numbered(path: Path | str, encoding: str | None, most: int | None = None) -> Lines:
    lines = [] if suffix(path) == ".parquet" else islice(read_lines(path, encoding), most)
    return list(enumerate(map(normalize, lines), 1))


def detect(path: Path | str, lines: Lines) -> str:
    """Which of the three formats a file has."""
    if is_table(path) and suffix(path) != ".tsv":
        return "columns"
    rows = [line.split() for _, line in lines[:GLANCE] if line.strip() and not line.startswith("#")]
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


def conllu(path: Path | str, lines: Lines, word: Role, tag: Role) -> Iterator[list[Token]]:
    """Without the rows of multiword tokens (1-2) and empty nodes (1.1)."""
    form, index, sentence = _field(word, "form"), _field(tag, "upos"), list[Token]()
    for number, line in lines:
        if line.strip() and not line.startswith("#"):
            cells = _fields(path, number, line)
            require(re.fullmatch(r"\d+([-.]\d+)?", cells[0]), f"{path}, line {number}: {cells[0]} is not a word's id.")
            if cells[0] == "1" and sentence:
                yield sentence
                sentence = []
            if cells[0].isdigit():
                sentence.append(Token(number, cells[form], cells[index]))
    if sentence:
        yield sentence


def _field(role: Role, default: str) -> int:
    found = role._replace(chosen=default if role.chosen is None else role.chosen)
    places = found.named(CONLLU) if (place := found.place(len(CONLLU))) is None else [place]
    require(places, f"CoNLL-U has no column {role.chosen}. {role.option} takes {', '.join(CONLLU)}.")
    return places[0]


def _fields(path: Path | str, number: int, line: str) -> list[str]:
    """Tabs come first, since a cell between them may be empty, hold a space, or be one."""
    cells, width = [squeeze(cell) or cell for cell in line.split("\t")], len(CONLLU)
    cells = cells[:width] if len(cells) >= width and not "".join(cells[width:]).strip() else line.split()
    require(len(cells) == width, f"{path}, line {number}: {len(cells)} columns, where other rows have {width}.")
    return cells


def columns(path: Path | str, lines: Lines, wanted: list[Role]) -> Iterator[list[Token]]:
    """A token in each row. A new sentence id ends a sentence, and where there are no ids a blank row does."""
    table = Table(path, wanted, None, _by_content, _plain(path, lines, wanted), spaces=True)
    tag, last = table.places.get("tag"), len(table.header) - 1
    require(  # in word,pos,mine either may be meant
        tag is None or wanted[1].chosen or key(table.header[tag]) not in LAYERS or last in table.places.values(),
        f"{path} has several columns that could be tag. Choose one with --data.tag_column: {', '.join(table.header)}.",
    )
    sentence, current = list[Token](), ""
    for number, cells in table.with_blanks():
        given = cells[-1].strip() if cells else ""
        if sentence and (given not in ("", current) or not (cells or current)):
            yield sentence
            sentence = []
        if cells:
            require("\n" not in cells[0], f"{path}, line {number}: the word runs on. Is a quotation mark left open?")
            sentence.append(Token(number, squeeze(cells[0]) or cells[0], squeeze(cells[1])))
            current = given or current
    if sentence:
        yield sentence


def _plain(path: Path | str, lines: Lines, wanted: list[Role]) -> Lines:
    """Without remarks, and without tabs that only line the columns up."""
    widths = Counter(len(line.split()) for _, line in lines if line.strip() and not line.startswith("#"))
    width = (widths.most_common(1) or [(2, 0)])[0][0]

    def is_remark(line: str) -> bool:  # "#" can also be a word
        comment = line.startswith("# ") and (len(line.split()) != width or " = " in line)
        return comment or line.startswith("-DOCSTART-")

    lines = uncommented(lines, is_remark, wanted)
    tabbed = [line for _, line in lines if "\t" in line]
    even = tabbed and len(widths) == 1 and not is_table(path) and not re.search(r": \d+\t", "\n".join(tabbed))
    return [(number, line.replace("\t", " ")) for number, line in lines] if even else lines


def _by_content(columns: list[Column], missing: list[str]) -> dict[str, Column]:
    """The word comes first, after any numbering, and the tag last. Under a header, only where nothing else could."""
    found, sides = {}, [name for name in missing if name in ("word", "tag")]
    while len(columns) > len(sides) and _is_numbering(columns[0]):
        if columns[0].name is None and _has_runs(columns[0]):
            found["sentence"] = columns[0]
        columns = columns[1:]
    if not columns or columns[0].name is None:
        return found | ({"word": columns[0], "tag": columns[-1]} if len(columns) >= max(len(sides), 1) else {})
    others = [column for column in columns if key(column.name or "") not in [*LAYERS, "lemma"]]
    if sides == ["tag"] and key(columns[-1].name or "") in LAYERS and not any(_is_tag(column) for column in others):
        return {"tag": columns[-1]}
    return {sides[0]: others[0]} if len(sides) == len(others) == 1 and not _is_tag(others[0]) else {}


def bare_text(columns: list[Column], missing: list[str]) -> dict[str, Column]:
    """Without a header: the only column, or the first where all hold single words."""
    columns = [column for column in columns if not _is_numbering(column)]
    words = all(10 * sum(" " in cell for cell in column.cells) < len(column.cells) for column in columns)
    return {"text": columns[0]} if columns and columns[0].name is None and (words or not columns[1:]) else {}


def _is_tag(column: Column) -> bool:
    return key(column.name or "") in map(key, TAGS.split(","))


def _is_numbering(column: Column) -> bool:
    """Numbers of rows or words, or ids such as s1 that stay the same through a sentence."""
    pattern = r"(.*\d)?" if _has_runs(column) else r"\d+"
    return all(re.fullmatch(pattern, cell.strip()) for cell in column.cells)


def _has_runs(column: Column) -> bool:
    return 4 * sum(cell.strip() in ("", above) for above, cell in pairwise(column.cells)) >= len(column.cells)
