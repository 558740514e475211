"""Reads and writes the ARPA format: for each order, lines of `log10 p <tab> words [<tab> log10 back-off]`."""

import gzip
import math
import re
from array import array
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import takewhile
from pathlib import Path

import numpy as np
import torch

from nextword.data.text import normalize, read_lines
from nextword.data.tokenizers import EOS, UNK, Tokenizer, Word
from nextword.diagnostics import warn
from nextword.errors import UserError, require
from nextword.files import replacing
from nextword_plugins.models.backoff import Backoff
from nextword_plugins.models.ngrams import walk

LN10 = math.log(10)
MISSING_UNK = -100.0  # KenLM's log10 probability for <unk> where a file has none
OWN_NAMES = {"</s>": EOS, "<UNK>": UNK}  # KenLM takes these two spellings of <unk>, and no other


def entries(path: Path, encoding: str | None) -> Iterator[tuple[list[str], float, float]]:
    """Each n-gram with its log10 probability and back-off weight."""
    declared: dict[int, int] = {}
    order, begun = 0, False
    for number, line in enumerate(read_lines(path, encoding, "--model.arpa_encoding"), 1):
        line = normalize(line).strip(" \t")
        if not line.strip() or not begun:
            begun = begun or line.strip() == "\\data\\"
        elif line.strip() == "\\end\\":
            wrong = [n for n, left in declared.items() if left]
            require(not wrong, f"{path} has another number of {wrong and wrong[0]}-grams than its header says.")
            return
        elif section := re.fullmatch(r"\\(\d+)-grams:", line.strip()):
            order = int(section[1])
            require(order in declared, f"{path}, line {number}: the header declares no {order}-grams.")
        elif not order and (count := re.fullmatch(r"ngram\s+(\d+)\s*=\s*(\d+)", line.strip())):
            declared[int(count[1])] = int(count[2])
        else:
            fields = _fields(line, order)
            try:
                log_p, log_backoff = map(float, [fields[0], *(fields[order + 1 :] or ["0"])])
            except ValueError:
                log_p = log_backoff = math.nan
            if not (order and len(fields) > order and log_p <= 0 and log_backoff < math.inf):
                raise UserError(
                    f"{path}, line {number}: expected a log-probability, {order} words and perhaps a weight."
                )
            declared[order] -= 1
            yield fields[1 : order + 1], log_p, log_backoff
    raise UserError(
        f"{path} is cut short: it has no \\end\\." if begun else f"{path} is no ARPA file: it has no \\data\\."
    )


def _fields(line: str, order: int) -> list[str]:
    """A no-break space is part of a word, unless the line would then be short of words."""
    fields, loose = re.split("[ \t]+", line), line.split()
    ends_in_weight = len(loose) == order + 2 and re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", loose[-1])
    return loose if len(fields) < order + 1 + bool(ends_in_weight) else fields


def read_tokenizer(path: Path, encoding: str | None = None) -> Tokenizer:
    unigrams = takewhile(lambda entry: len(entry[0]) == 1, entries(path, encoding))
    log_p = {_own_name(word): value for (word,), value, _ in unigrams}
    require(EOS in log_p, f"{path} has no </s> among its words.")
    if UNK not in log_p:
        warn(f"{path} has no <unk>, so an unknown word gets log10 probability {MISSING_UNK:g}, as in KenLM.")
    return Word(sorted((log_p.keys() | {UNK}) - {"<s>"}, key=lambda word: (-log_p.get(word, MISSING_UNK), word)))


def read(path: Path, model: Backoff, tokenizer: Tokenizer, encoding: str | None = None) -> None:
    index = tokenizer.index | {"<s>": model.start}
    ids, values = [array("q") for _ in model.tables], [array("d") for _ in model.tables]
    for words, *numbers in entries(path, encoding):
        if len(words) > len(ids):
            raise UserError(f"{path} holds {len(words)}-grams. Raise --model.order to match.")
        try:
            ids[len(words) - 1].extend([index[_own_name(word)] for word in words])
        except KeyError as error:
            raise UserError(f"{path}: {error.args[0]} in '{' '.join(words)}' is not among the 1-grams.") from None
        values[len(words) - 1].extend(numbers)
        if words in ([UNK], ["<UNK>"]) and (first := ids[0].index(index[UNK])) < len(ids[0]) - 1:
            del ids[0][first], values[0][2 * first : 2 * first + 2]  # as in KenLM, the later one holds
    for absent in {model.start, index[UNK]} - set(ids[0]):
        ids[0].append(absent)
        values[0].extend([MISSING_UNK, 0])

    for order, table in enumerate(model.tables, 1):
        ngrams = torch.from_numpy(np.array(ids[order - 1])).view(-1, order).to(table.keys.device)
        rows, counts = table.collect(walk(model.tables, ngrams[:, :-1]), ngrams[:, -1])
        require(
            (rows >= 0).all(), f"{path} has a {order}-gram whose first {order - 1} words are not listed themselves."
        )
        require((counts == 1).all(), f"{path} lists a {order}-gram twice.")
        columns = torch.from_numpy(np.array(values[order - 1])).view(-1, 2).T * LN10
        for name, column in zip(["log_p", "log_backoff"], columns, strict=True):
            if name in table.values:
                table.values[name][rows] = column.to(table.values[name])


def write(path: Path, model: Backoff, tokenizer: Tokenizer) -> None:
    require(tokenizer.kind == "word", f"ARPA files hold words, and this model's tokens are {tokenizer.kind}s.")
    for word in "<s>", *OWN_NAMES:
        require(
            word not in tokenizer.index, f"ARPA reserves {word}, which is a word of this text. Remove it and fit again."
        )
    names = ["</s>" if token == tokenizer.eos_token else token for token in tokenizer.tokens] + ["<s>"]
    tables = [table for table in model.tables if len(table)]
    with replacing(path) as raw, gzip.open(raw, "wb") if path.suffix == ".gz" else nullcontext(raw) as file:
        header = "".join(f"ngram {order}={len(table)}\n" for order, table in enumerate(tables, 1))
        file.write(f"\\data\\\n{header}".encode())
        spelt = [""]
        for order, table in enumerate(tables, 1):
            prefixes, words = (column.tolist() for column in table.pairs())
            spelt = [f"{spelt[p]} {names[w]}".lstrip(" ") for p, w in zip(prefixes, words, strict=True)]
            log_p = (table.values["log_p"] / LN10).clamp(max=0).tolist()
            if order == 1:
                log_p[model.start] = -99
            ends = ["\n"] * len(table)
            if order < len(tables):
                ends = [f"\t{weight:.8g}\n" for weight in (table.values["log_backoff"] / LN10).tolist()]
            file.write(f"\n\\{order}-grams:\n".encode())
            file.writelines(f"{p:.8g}\t{text}{end}".encode() for p, text, end in zip(log_p, spelt, ends, strict=True))
        file.write(b"\n\\end\\\n")


def _own_name(word: str) -> str:
    return OWN_NAMES.get(word, word)
