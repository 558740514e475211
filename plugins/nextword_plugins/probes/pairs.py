"""Reads minimal pairs: tables of a good and a bad sentence, and Marvin & Linzen's JSON Lines."""

from collections.abc import Iterator
from itertools import combinations, islice, pairwise
from pathlib import Path
from typing import NamedTuple

from nextword.data.columns import Column, Role, key, number
from nextword.data.corpus import list_files
from nextword.data.records import JSON_LINES, Table, has_tabs, is_table, read_objects, suffix
from nextword.data.text import squeeze
from nextword.diagnostics import warn
from nextword.errors import UserError, require

GOOD = "good", "grammatical", "gram", "acceptable", "correct", "right", "well-formed"
BAD = "bad", "ungrammatical", "ungram", "unacceptable", "incorrect", "wrong", "ill-formed"
SAME = {"s-selection": "argument_structure"}  # BLiMP's paper counts these as one phenomenon
OPTION = "--probe.encoding"
Choice = int | str | None


class Pair(NamedTuple):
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
) -> list[Pair]:
    """From one file, or from all those in a folder. A file's name is the construction, unless its rows give one."""

    def wanted(file: Path) -> bool:  # a .json file beside the pairs is usually about them
        return (
            suffix(file) != ".json" if is_table(file) else suffix(file) == ".txt" and has_tabs(file, encoding, OPTION)
        )

    kinds = "construction | uid | condition, phenomenon"
    roles = [
        Role("good", "--probe.good_column", good, _spellings(GOOD)),
        Role("bad", "--probe.bad_column", bad, _spellings(BAD)),
        Role("construction", "--probe.construction_column", construction, kinds, optional=True),
        Role("phenomenon", "--probe.phenomenon_column", phenomenon, "linguistics_term, phenomenon", optional=True),
    ]
    pairs, said = list[Pair](), set[str]()
    for file in list_files(path, wanted) if path.is_dir() else [path]:
        name = Path(file.name.removesuffix(".gz")).stem
        first = (
            islice(read_objects(file, encoding, OPTION), 1) if suffix(file) in JSON_LINES and not (good or bad) else []
        )
        if any("sentences" in record for _, record in first):
            pairs += _listed_pairs(file, name, encoding, str(construction or "UID"))
            continue
        for line, (one, other, kind, group) in Table(file, roles, encoding, _in_order, said=said):
            require(one.strip() and other.strip(), f"{file}, line {line}: expected a good and a bad sentence.")
            require(  # "correct" and "wrong" may also head the answers
                number(one) is None or number(other) is None,
                f"{file}, line {line}: {one} and {other} are numbers. Choose the sentences with --probe.good_column "
                "and --probe.bad_column.",
            )
            pairs.append(Pair(squeeze(kind) or name, one, other, SAME.get(group, squeeze(group))))
    require(pairs, f"{path} holds no pairs. They are read from .jsonl, .parquet, .csv, .tsv and tabbed .txt files.")
    names = sorted({pair.construction for pair in pairs}, key=lambda name: (key(name), name))
    for one, other in pairwise(names):
        if key(one) == key(other) != "":
            warn(f"{path}: {one} and {other} count as two constructions.")
    return pairs


def _spellings(words: tuple[str, ...]) -> str:
    """A plain "correct" may also head a column of answers, so it counts last."""
    spelt = [f"{word}, sentence {word}, {word} sentence, sen {word}, sent {word}" for word in words]
    return ", ".join(spelt[:4]) + " | " + ", ".join(spelt[4:])


def _in_order(columns: list[Column], missing: list[str]) -> dict[str, Column]:
    """Without a header the good sentence comes first."""
    sides = [name for name in missing if name in ("good", "bad")]
    return dict(zip(sides, columns, strict=True)) if len(columns) == len(sides) and columns[0].name is None else {}


def _listed_pairs(path: Path, name: str, encoding: str | None, kind: str) -> Iterator[Pair]:
    for line, record in read_objects(path, encoding, OPTION):
        texts = record.get("sentences", [record.get("sentence_good"), record.get("sentence_bad")])
        if not (isinstance(texts, list) and len(texts) in (2, 3) and all(isinstance(t, str) and t for t in texts)):
            raise UserError(f"{path}, line {line}: expected sentence_good and sentence_bad, or 2 or 3 sentences.")
        require(kind == "UID" or kind in record, f"{path}, line {line} has no {kind}, only {', '.join(record)}.")
        construction = str(record.get(kind, name))
        if len(texts) == 2:
            yield Pair(construction, texts[0], texts[1])
        else:  # a polarity item: each member should beat the later ones
            for (one, good), (other, bad) in combinations(zip(["good", "intrusive", "bad"], texts, strict=True), 2):
                yield Pair(f"{construction}: {one} over {other}", good, bad)
