"""Word vectors in word2vec's text format: a line "COUNT WIDTH", then a word and its numbers on each line."""

import gzip
import re
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from nextword.data.text import normalize, read_lines
from nextword.errors import UserError, require
from nextword.files import replacing


def read_vectors(
    path: Path | str, encoding: str | None = None, option: str = "--data.encoding"
) -> tuple[list[str], Tensor]:
    """Return the words and their vectors [V,D]. The first line may be left out, as in GloVe's files."""
    words: list[str] = []
    rows: list[np.ndarray] = []
    count = width = 0
    for number, line in enumerate(read_lines(path, encoding, option), 1):
        if not line.strip():
            continue
        fields = re.split(r"[ \t]+", line.strip(" \t"))  # other spaces can be part of a word
        if len(fields) <= max(width, 1):  # or they stand between the numbers
            fields = line.split()
        if not width and len(fields) == 2 and all(map(str.isdecimal, fields)):
            count, width = map(int, fields)
            continue
        width = width or len(fields) - 1
        try:
            row = np.array(fields[-width:], np.float32)
        except ValueError:
            row = np.empty(0, np.float32)
        too_long = len(fields) > width + 1 and re.fullmatch(r"[-+]?\d*\.\d+(e[-+]?\d+)?", fields[-width - 1])
        if len(fields) <= width or len(row) != width or too_long or not width or not np.isfinite(row).all():
            raise UserError(f"{path}, line {number}: expected a word and {width or 'its'} finite numbers.")
        words.append(normalize(" ".join(fields[:-width])))
        rows.append(row)
    require(rows, f"{path} holds no word vectors.")
    require(count in (0, len(rows)), f"{path} announces {count:,} vectors, and holds {len(rows):,}.")
    return words, torch.from_numpy(np.stack(rows))


def write_vectors(path: Path, words: Sequence[str], vectors: Tensor) -> None:
    """Write the words and their vectors [V,D]. A .gz file is compressed."""
    with replacing(path) as raw, gzip.open(raw, "wb") if path.suffix == ".gz" else nullcontext(raw) as file:
        file.write(b"%d %d\n" % vectors.shape)
        for word, row in zip(words, vectors.detach().float().cpu(), strict=True):
            numbers = " ".join(f"{value:.9g}" for value in row.tolist())
            file.write(f"{word} {numbers}\n".encode())
