"""Reads minimal pairs: tables of a good and a bad sentence, and Marvin & Linzen's JSON Lines."""

from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from nextword.data.columns import Choice, Role, key, number
from nextword.data.corpus import list_files
from nextword.data.records import JSON_LINES, Table, has_tabs, is_table, read_objects, suffix
from nextword.data.stimuli import NO_VALUE, listed
from nextword.data.text import squeeze, uncompressed_name
from nextword.errors import UserError, require

GOOD = "good", "grammatical", "gram", "acceptable", "correct", "right", "well-formed"
BAD = "bad", "ungrammatical", "ungram", "unacceptable", "incorrect", "wrong", "ill-formed"
MERGED_PHENOMENA = {"s-selection": "argument_structure"}  # BLiMP's paper counts these as one phenomenon
OPTION = "--probe.encoding"


class Pair(NamedTuple):
    """A grammatical sentence, and an ungrammatical one that differs from it minimally."""

    construction: str
    good: str
    bad: str
    phenomenon: str = ""  # a group of constructions


def read_pairs(
    path: Path,
    encoding: str | None = None,
    good: Choice = None,
    bad: Choice = None,
    construction: Choice = None,
    phenomenon: Choice = None,
    sheet: Choice = None,
    accept: str | None = None,
) -> list[Pair]:
    """Read one file, or all those in a folder. A file's name is the construction, unless its rows give one."""

    def holds_pairs(file: Path) -> bool:
        if suffix(file) == ".txt":
            return has_tabs(file, encoding, OPTION)
        return is_table(file) and suffix(file) != ".json"  # a .json file beside the pairs is usually about them

    construction_names = "construction | uid | condition"
    roles = [
        Role("good", "--probe.good_column", good, _synonyms(GOOD), spelt=True),
        Role("bad", "--probe.bad_column", bad, _synonyms(BAD), spelt=True),
        Role("construction", "--probe.construction_column", construction, construction_names, optional=True),
        Role("phenomenon", "--probe.phenomenon_column", phenomenon, "linguistics_term, phenomenon", optional=True),
    ]
    pairs: list[Pair] = []
    for file in list_files(path, holds_pairs) if path.is_dir() else [path]:
        name = Path(uncompressed_name(file)).stem
        if not (good or bad) and _lists_sentences(file, encoding):
            require(phenomenon is None, f"Leave out --probe.phenomenon_column: {file} has lists of sentences.")
            pairs += _listed_pairs(file, name, encoding, str(construction or "UID"))
        else:
            table = Table(file, roles, encoding, lambda columns: ["good", "bad"], sheet=sheet)
            pairs += _table_pairs(table, name, "NA" in listed(accept))
    require(pairs, f"{path} holds no pairs. They are read from .jsonl, .parquet, .csv, .tsv and tabbed .txt files.")
    names = sorted({pair.construction for pair in pairs}, key=lambda name: (key(name), name))
    for one, other in pairwise(names):
        if key(one) == key(other) != "" and "twins" not in listed(accept):
            raise UserError(
                f"{path}: {one} and {other} would count as two constructions. Spell them alike. "
                "If it is meant so, pass --probe.accept twins."
            )
    return pairs


def _synonyms(words: tuple[str, ...]) -> str:
    """Return the names of a column of sentences. A plain "correct" may also head the answers, so it counts last."""
    names = [f"{word}, sentence {word}, {word} sentence, sen {word}, sent {word}" for word in words]
    return ", ".join(names[:4]) + " | " + ", ".join(names[4:])


def _table_pairs(table: Table, name: str, accepts_na: bool) -> Iterator[Pair]:
    for line, (good, bad, construction, phenomenon) in table:
        are_numbers = number(good) is not None and number(bad) is not None  # as answers under "correct" and "wrong"
        require(
            good.strip() and bad.strip() and not are_numbers,
            f'{table.path}, line {line}: "{good}" and "{bad}" are not two sentences. Choose their columns with '
            "--probe.good_column and --probe.bad_column.",
        )
        if (NO_VALUE.fullmatch(good) or NO_VALUE.fullmatch(bad)) and not accepts_na:
            raise UserError(
                f'{table.path}, line {line}: "{good}" or "{bad}" stands for a missing sentence. Delete the row. '
                "If it is meant so, pass --probe.accept NA."
            )
        yield Pair(squeeze(construction) or name, good, bad, MERGED_PHENOMENA.get(phenomenon, squeeze(phenomenon)))


def _lists_sentences(path: Path, encoding: str | None) -> bool:
    """Tell whether a file is Marvin & Linzen's kind, with a list of sentences in each record."""
    records = islice(read_objects(path, encoding, OPTION), 1)
    return suffix(path) in JSON_LINES and any("sentences" in record for _, record in records)


def _listed_pairs(path: Path, name: str, encoding: str | None, field: str) -> Iterator[Pair]:
    """Yield the pairs of such a file. A record's `field` is its construction."""
    for line, record in read_objects(path, encoding, OPTION):
        construction = str(record.get(field, name))
        require(field == "UID" or field in record, f"{path}, line {line} has no {field}, only {', '.join(record)}.")
        match record.get("sentences", [record.get("sentence_good"), record.get("sentence_bad")]):
            case [str(good), str(bad)] if good and bad:
                yield Pair(construction, good, bad)
            case [str(good), str(intrusive), str(bad)] if good and intrusive and bad:  # a polarity item
                yield Pair(f"{construction}: good over intrusive", good, intrusive)
                yield Pair(f"{construction}: good over bad", good, bad)
                yield Pair(f"{construction}: intrusive over bad", intrusive, bad)
            case _:
                raise UserError(f"{path}, line {line}: expected sentence_good and sentence_bad, or 2 or 3 sentences.")
