"""Writes an ARPA file, a few n-grams at a time."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
from xopen import xopen

from nextword.data.text import uncompressed_name
from nextword.data.threads import in_parallel
from nextword.data.tokenizers import EOD, EOS, Tokenizer
from nextword.errors import require
from nextword.files import replacing
from nextword_plugins.kernels.compiled import compiled
from nextword_plugins.models.arpa import LN10, RENAMED
from nextword_plugins.models.backoff import Backoff

START_LOG_P = -99  # by convention, for <s>, which is never predicted
CHUNK = 1 << 16  # n-grams
MANY_NGRAMS = 500_000  # from here on, compiled code saves more time than it takes to load


def write(path: Path, model: Backoff, tokenizer: Tokenizer) -> None:
    """Write the model, compressed if the name ends in .gz, .bz2, .xz or .zst."""
    require(tokenizer.kind == "word", f"ARPA files hold words, and this model's tokens are {tokenizer.kind}s.")
    for word in "<s>", *RENAMED:
        require(
            word not in tokenizer.index, f"ARPA reserves {word}, which is a word of this text. Remove it and fit again."
        )
    markers = {EOS: "</s>", EOD: "</doc>"}
    names = [markers.get(token, token).encode() for token in [*tokenizer.tokens, "<s>"]]
    counts = [len(table) for table in model.tables if len(table)]
    spell = partial(plain_lines, names)
    if sum(counts) >= MANY_NGRAMS and (kernels := compiled("arpa_lines")):
        spell = partial(kernels.lines, np.frombuffer(b"".join(names), np.uint8), np.cumsum([0, *map(len, names)]))

    def lines(order: int, start: int) -> bytes:
        return spell(*_chunk(model, order, start, has_backoff=order < len(counts)))

    compression = path.name.removeprefix(uncompressed_name(path))[1:].lower()
    with (
        replacing(path) as raw,
        xopen(raw, "wb", format=compression, threads=0) if compression else nullcontext(raw) as file,
    ):
        header = "".join(f"ngram {order}={count}\n" for order, count in enumerate(counts, 1))
        file.write(f"\\data\\\n{header}".encode())
        for order, count in enumerate(counts, 1):
            file.write(f"\n\\{order}-grams:\n".encode())
            texts: Iterator[bytes] = in_parallel(partial(lines, order), range(0, count, CHUNK))
            for text in texts:
                file.write(text)
        file.write(b"\n\\end\\\n")


def _chunk(model: Backoff, order: int, start: int, has_backoff: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids [N,order] of some n-grams, and their log10 probabilities and back-off weights [N,1 or 2]."""
    table = model.tables[order - 1]
    rows = np.arange(start, min(start + CHUNK, len(table)))
    names = ["log_p", "log_backoff"] if has_backoff else ["log_p"]
    values = np.stack([table.values[name][start : start + CHUNK].cpu().numpy() for name in names], 1)
    values = values.astype(np.float64) / LN10
    values[:, 0] = values[:, 0].clip(max=0)
    if order == 1:
        values[rows == model.start, 0] = START_LOG_P
    ids = np.empty((len(rows), order), np.int64)
    for column in reversed(range(order)):
        keys = model.tables[column].keys[rows[0] : rows[-1] + 1].cpu().numpy()[rows - rows[0]]
        rows = keys // table.words
        ids[:, column] = keys - rows * table.words
    return ids, values.clip(min=-1e9)  # a probability of zero


def plain_lines(names: list[bytes], ids: np.ndarray, values: np.ndarray) -> bytes:
    """Spell n-grams. A number has seven decimals, without its trailing zeros."""
    lines = []
    for words, numbers in zip(ids.tolist(), np.rint(values * 1e7).tolist(), strict=True):
        log_p, *log_backoff = (f"{number / 1e7 + 0.0:.7f}".rstrip("0").rstrip(".").encode() for number in numbers)
        lines.append(b"\t".join([log_p, b" ".join(names[word] for word in words), *log_backoff]) + b"\n")
    return b"".join(lines)
