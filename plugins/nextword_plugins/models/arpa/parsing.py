"""Reads the text of an ARPA file, a block at a time."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow
from pyarrow import compute

from nextword.data.text import normalize, read_blocks
from nextword.errors import UserError, require

KEYWORD = re.compile(r"\n[^\S\n]*\\(data\\|end\\|\d+-grams:)[^\S\n]*(?=\n)")


class Entries(NamedTuple):
    """N n-grams of one order."""

    order: int
    words: Any  # an Arrow array of N × order strings
    values: np.ndarray  # [N,2]: the log10 probability and the log10 back-off weight


def entries(path: Path, encoding: str | None) -> Iterator[Entries]:
    """Yield the file's n-grams, and check them against its header."""
    remaining: dict[int, int] = {}  # by order: how many of the n-grams that the header declares are still to come
    has_header = False  # all before it is skipped
    order = 0  # of the current section; 0 is the header
    for keyword, number, text in _sections(path, encoding):
        if keyword == "data\\":
            has_header = True
        elif not has_header:
            continue
        elif keyword == "end\\":
            for n, count in remaining.items():
                require(not count, f"{path} has a different number of {n}-grams from what its header declares.")
            return
        elif keyword:
            following = int(keyword.partition("-")[0])
            require(following in remaining, f"{path}, line {number - 1}: the header declares no {following}-grams.")
            require(
                following >= order, f"{path}, line {number - 1}: the {following}-grams must come before the longer."
            )
            order = following
        if not text.strip():
            continue
        if order:
            found = parse_quickly(text, order) or parse(text, order, path, number)
            remaining[order] -= len(found.values)
            yield found
        else:
            remaining |= _declared(text, path, number)
    require(has_header, f"{path} is not an ARPA file: it has no \\data\\ line.")
    raise UserError(f"{path} is cut short: it has no \\end\\ line.")


def _sections(path: Path, encoding: str | None) -> Iterator[tuple[str, int, str]]:
    """Yield runs of lines, each with the keyword that stands just before it, if any, and its first line's number."""
    number = 1
    for block in read_blocks(path, encoding, "--model.arpa_encoding"):
        pieces = ["", *KEYWORD.split("\n" + normalize(block).removesuffix("\n") + "\n")]
        pieces[-1] = pieces[-1].removesuffix("\n")
        for keyword, text in zip(pieces[::2], pieces[1::2], strict=True):  # each line begins with its line feed
            number += bool(keyword)
            yield keyword, number, text[1:]
            number += text.count("\n")


def _declared(text: str, path: Path, first_line: int) -> Iterator[tuple[int, int]]:
    for number, line in enumerate(text.split("\n"), first_line):
        if declared := re.fullmatch(r"\s*ngram\s+(\d+)\s*=\s*(\d+)\s*", line):
            yield int(declared[1]), int(declared[2])
        else:
            require(not line.strip(), f"{path}, line {number}: expected a count such as ngram 1=5, or \\1-grams:.")


def parse(text: str, order: int, path: Path, first_line: int) -> Entries:
    """Read the lines one by one, and name the first that is wrong."""
    words: list[str] = []
    values = []
    for number, line in enumerate(text.split("\n"), first_line):
        if not line.strip():
            continue
        fields = _fields(line.strip(" \t"), order)
        try:
            log_p, log_backoff = map(float, [fields[0], *(fields[order + 1 :] or ["0"])])
        except ValueError:
            log_p = log_backoff = math.nan
        if not (len(fields) > order and log_p <= 0 and log_backoff < math.inf):
            raise UserError(
                f"{path}, line {number}: expected a log-probability, {order} words and an optional back-off weight."
            )
        words += fields[1 : order + 1]
        values.append((log_p, log_backoff))
    return Entries(order, pyarrow.array(words, pyarrow.string()), np.array(values).reshape(-1, 2))


def _fields(line: str, order: int) -> list[str]:
    """Split an n-gram's line. A no-break space is part of a word, unless the line would then be short of words."""
    fields = re.split("[ \t]+", line)
    loose = line.split()
    ends_in_weight = len(loose) == order + 2 and re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", loose[-1])
    expected = order + 2 if ends_in_weight else order + 1
    return loose if len(fields) < expected else fields


def parse_quickly(text: str, order: int) -> Entries | None:
    """Have Arrow do what `parse` does. Return None unless the lines are exactly as KenLM and SRILM write them."""
    lines = compute.split_pattern(pyarrow.array([text.strip("\n")]), "\n").flatten()
    parts = compute.split_pattern(lines, "\t")
    widths = compute.list_value_length(parts).to_numpy()
    if not np.isin(widths, [2, 3]).all():
        return None
    fields = parts.flatten()
    firsts = np.cumsum(widths) - widths
    ngrams = compute.split_pattern(fields.take(firsts + 1), " ")
    words = ngrams.flatten()
    has_all_words = (compute.list_value_length(ngrams).to_numpy() == order).all()
    if not (has_all_words and compute.binary_length(words).to_numpy().all()):
        return None
    values = np.zeros((len(lines), 2))
    with suppress(pyarrow.ArrowInvalid):
        values[:, 0] = fields.take(firsts).cast(pyarrow.float64())
        values[widths == 3, 1] = fields.take(firsts[widths == 3] + 2).cast(pyarrow.float64())
        if (values[:, 0] <= 0).all() and (values[:, 1] < math.inf).all():
            return Entries(order, words, values)
    return None
