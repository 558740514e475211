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
RENAMED = {"</s>": EOS, "<UNK>": UNK}  # ARPA's words as our tokens. KenLM takes only <unk> and <UNK> for unknown words.
START_LOG_P = -99  # by convention, for <s>, which is never predicted


def entries(path: Path, encoding: str | None) -> Iterator[tuple[list[str], float, float]]:
    """Yield each n-gram's words, log10 probability and log10 back-off weight."""
    lines = enumerate(read_lines(path, encoding, "--model.arpa_encoding"), 1)
    has_header = any(normalize(line).strip() == "\\data\\" for _, line in lines)  # skips all up to that line
    require(has_header, f"{path} is not an ARPA file: it has no \\data\\ line.")
    remaining: dict[int, int] = {}  # by order: how many of the n-grams that the header declares are still to come
    order = 0  # of the current section; 0 is the header
    for number, line in lines:
        line = normalize(line).strip(" \t")
        stripped = line.strip()
        if stripped == "\\end\\":
            for n, count in remaining.items():
                require(not count, f"{path} has a different number of {n}-grams from what its header declares.")
            return
        if section := re.fullmatch(r"\\(\d+)-grams:", stripped):
            order = int(section[1])
            require(order in remaining, f"{path}, line {number}: the header declares no {order}-grams.")
        elif not order and (declared := re.fullmatch(r"ngram\s+(\d+)\s*=\s*(\d+)", stripped)):
            remaining[int(declared[1])] = int(declared[2])
        elif stripped:
            fields = _fields(line, order)
            try:
                log_p, log_backoff = map(float, [fields[0], *(fields[order + 1 :] or ["0"])])
            except ValueError:
                log_p = log_backoff = math.nan
            if not (order and len(fields) > order and log_p <= 0 and log_backoff < math.inf):
                raise UserError(
                    f"{path}, line {number}: expected a log-probability, {order} words and an optional back-off weight."
                )
            remaining[order] -= 1
            yield fields[1 : order + 1], log_p, log_backoff
    raise UserError(f"{path} is cut short: it has no \\end\\ line.")


def _fields(line: str, order: int) -> list[str]:
    """Split an n-gram's line. A no-break space is part of a word, unless the line would then be short of words."""
    fields = re.split("[ \t]+", line)
    loose = line.split()
    ends_in_weight = len(loose) == order + 2 and re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", loose[-1])
    expected = order + 2 if ends_in_weight else order + 1
    return loose if len(fields) < expected else fields


def read_tokenizer(path: Path, encoding: str | None = None) -> Tokenizer:
    """Return a tokenizer of the file's words, the most probable first."""
    unigrams = takewhile(lambda entry: len(entry[0]) == 1, entries(path, encoding))
    log_p = {RENAMED.get(word, word): value for (word,), value, _ in unigrams}
    require(EOS in log_p, f"{path} has no </s> among its words.")
    if UNK not in log_p:
        warn(f"{path} has no <unk>, so an unknown word gets log10 probability {MISSING_UNK:g}, as in KenLM.")
        log_p[UNK] = MISSING_UNK
    return Word(sorted(log_p.keys() - {"<s>"}, key=lambda word: (-log_p[word], word)))


def read(path: Path, model: Backoff, tokenizer: Tokenizer, encoding: str | None = None) -> None:
    """Fill the model's tables from an ARPA file."""
    ids, values = _read_by_order(path, model, tokenizer, encoding)
    for order, table in enumerate(model.tables, 1):
        ngrams = torch.from_numpy(np.array(ids[order - 1])).view(-1, order).to(table.keys.device)
        rows, counts = table.collect(walk(model.tables, ngrams[:, :-1]), ngrams[:, -1])
        require(
            (rows >= 0).all(), f"{path} has a {order}-gram whose first {order - 1} words are not listed as an n-gram."
        )
        require((counts == 1).all(), f"{path} lists a {order}-gram twice.")
        columns = torch.from_numpy(np.array(values[order - 1])).view(-1, 2).T * LN10
        for name, column in zip(["log_p", "log_backoff"], columns, strict=True):
            if name in table.values:  # the highest order has no back-off weights
                table.values[name][rows] = column.to(table.values[name])


def _read_by_order(path: Path, model: Backoff, tokenizer: Tokenizer, encoding: str | None) -> tuple[list[array], ...]:
    """For each order, return all n-grams' word ids end to end, and their probabilities and back-off weights in turn."""
    index = tokenizer.index | {"<s>": model.start}
    ids = [array("q") for _ in model.tables]
    values = [array("d") for _ in model.tables]
    for words, *numbers in entries(path, encoding):
        order = len(words)
        if order > len(ids):
            raise UserError(f"{path} holds {order}-grams. Raise --model.order to match.")
        try:
            ids[order - 1].extend([index[RENAMED.get(word, word)] for word in words])
        except KeyError as error:
            raise UserError(f"{path}: {error.args[0]} in '{' '.join(words)}' is not among the 1-grams.") from None
        values[order - 1].extend(numbers)
        if words in ([UNK], ["<UNK>"]):
            first = ids[0].index(index[UNK])
            if first < len(ids[0]) - 1:  # it is listed twice; as in KenLM, the later entry wins
                del ids[0][first], values[0][2 * first : 2 * first + 2]
    for absent in {model.start, index[UNK]} - set(ids[0]):
        ids[0].append(absent)
        values[0].extend([MISSING_UNK, 0])
    return ids, values


def write(path: Path, model: Backoff, tokenizer: Tokenizer) -> None:
    """Write the model as an ARPA file, compressed if the name ends in .gz."""
    require(tokenizer.kind == "word", f"ARPA files hold words, and this model's tokens are {tokenizer.kind}s.")
    for word in "<s>", *RENAMED:
        require(
            word not in tokenizer.index, f"ARPA reserves {word}, which is a word of this text. Remove it and fit again."
        )
    names = ["</s>" if token == tokenizer.eos_token else token for token in tokenizer.tokens] + ["<s>"]
    tables = [table for table in model.tables if len(table)]
    with replacing(path) as raw, gzip.open(raw, "wb") if path.suffix == ".gz" else nullcontext(raw) as file:
        header = "".join(f"ngram {order}={len(table)}\n" for order, table in enumerate(tables, 1))
        file.write(f"\\data\\\n{header}".encode())
        texts = [""]  # the words of each row of the last table
        for order, table in enumerate(tables, 1):
            prefixes, words = (column.tolist() for column in table.pairs())
            texts = [f"{texts[p]} {names[w]}".lstrip(" ") for p, w in zip(prefixes, words, strict=True)]
            log_p = (table.values["log_p"] / LN10).clamp(max=0).tolist()
            if order == 1:
                log_p[model.start] = START_LOG_P
            ends = ["\n"] * len(table)
            if order < len(tables):
                ends = [f"\t{weight:.8g}\n" for weight in (table.values["log_backoff"] / LN10).tolist()]
            file.write(f"\n\\{order}-grams:\n".encode())
            file.writelines(f"{p:.8g}\t{text}{end}".encode() for p, text, end in zip(log_p, texts, ends, strict=True))
        file.write(b"\n\\end\\\n")
