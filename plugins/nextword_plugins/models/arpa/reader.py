"""Turns an ARPA file into a vocabulary, and into a model's tables. It sorts them in bounded memory."""

from collections.abc import Iterable, Iterator
from itertools import groupby, repeat, takewhile
from pathlib import Path

import numpy as np
import torch

from nextword.data.tokenizers import EOS, UNK, Tokenizer, Word
from nextword.diagnostics import warn
from nextword.errors import UserError, require
from nextword_plugins.models.arpa import LN10, RENAMED
from nextword_plugins.models.arpa.parsing import Entries, entries
from nextword_plugins.models.backoff import Backoff
from nextword_plugins.models.counting.storage import Buckets, Tape
from nextword_plugins.models.ngrams import walk

MISSING_UNK = -100.0  # KenLM's log10 probability for <unk> where a file has none
ROW = np.dtype([("keys", np.int64), ("log_p", np.float32), ("log_backoff", np.float32)])
BYTES_TO_SORT = 8 * ROW.itemsize  # that a row may take while it is sorted, since the buckets are of uneven size
SAMPLES = 100  # for each bucket, to find its borders


def read_unigrams(path: Path, encoding: str | None) -> dict[str, tuple[float, float]]:
    """Return each token's log10 probability and back-off weight. As in KenLM, a later <unk> replaces an earlier."""
    unigrams: dict[str, tuple[float, float]] = {}
    for found in takewhile(lambda found: found.order == 1, entries(path, encoding)):
        for word, (log_p, log_backoff) in zip(found.words.to_pylist(), found.values.tolist(), strict=True):
            token = RENAMED.get(word, word)
            require(token == UNK or token not in unigrams, f"{path} lists a 1-gram twice.")
            unigrams[token] = log_p, log_backoff
    require(EOS in unigrams, f"{path} has no </s> among its words.")
    if UNK not in unigrams:
        warn(f"{path} has no <unk>, so an unknown word gets log10 probability {MISSING_UNK:g}, as in KenLM.")
    return dict.fromkeys([UNK, "<s>"], (MISSING_UNK, 0.0)) | unigrams


def read_tokenizer(path: Path, encoding: str | None = None) -> Tokenizer:
    """Return a tokenizer of the file's words, the most probable first."""
    unigrams = read_unigrams(path, encoding)
    return Word(sorted(unigrams.keys() - {"<s>"}, key=lambda word: (-unigrams[word][0], word)))


def read(path: Path, encoding: str | None, model: Backoff, tokenizer: Tokenizer, memory: int, folder: Path) -> None:
    """Fill the model's tables."""
    unigrams = read_unigrams(path, encoding)
    index = tokenizer.index | {"<s>": model.start}
    require(unigrams.keys() == index.keys(), f"{path} has other words than this model. Read it in a new run.")
    values = torch.tensor([unigrams[token] for token in index], dtype=torch.float64) * LN10
    for name, column in zip(["log_p", "log_backoff"], values.T, strict=True):
        if name in model.tables[0].values:  # the highest order has no back-off weights
            model.tables[0].assign(name, column.contiguous())
    index |= {word: index[token] for word, token in RENAMED.items() if token in index}

    for order, section in groupby(entries(path, encoding), lambda found: found.order):
        require(order <= len(model.tables), f"{path} holds {order}-grams. Raise --model.order to match.")
        if order == 1:
            continue
        unsorted = Tape(folder, ROW)
        for found in section:
            unsorted.append(_rows(found, model, index, path))
        columns = {name: Tape(folder, ROW[name]) for name in ["keys", *model.tables[order - 1].values]}
        for rows in _sorted(unsorted, memory):
            require(np.diff(rows["keys"]).all(), f"{path} lists a {order}-gram twice.")
            for name, column in columns.items():
                column.append(rows[name])
        model.adopt(order, columns)


def _rows(found: Entries, model: Backoff, index: dict[str, int], path: Path) -> np.ndarray:
    """Return these n-grams as rows of their table. The tables below it are complete."""
    order = found.order
    encoded = found.words.dictionary_encode()
    distinct = np.fromiter(map(index.get, encoded.dictionary.to_pylist(), repeat(-1)), np.int64)
    ids = distinct[encoded.indices.to_numpy()]
    if (ids < 0).any():
        place = int(ids.argmin())
        ngram = " ".join(found.words.slice(place - place % order, order).to_pylist())
        raise UserError(f"{path}: {found.words[place]} in '{ngram}' is not among the 1-grams.")
    ids = ids.reshape(-1, order)
    prefixes = walk(model.tables, torch.from_numpy(ids[:, :-1]).to(model.tables[0].keys.device)).cpu().numpy()
    require(
        (prefixes >= 0).all(), f"{path} has a {order}-gram whose first {order - 1} words are not listed as an n-gram."
    )
    rows = np.empty(len(ids), ROW)
    rows["keys"] = prefixes * model.tables[0].words + ids[:, -1]
    rows["log_p"], rows["log_backoff"] = found.values.T * LN10
    return rows


def _sorted(unsorted: Tape, memory: int) -> Iterator[np.ndarray]:
    """Yield the rows in the order of their keys. They are dealt into buckets, each of which fits in memory."""
    size = max(memory // BYTES_TO_SORT, 1)
    chunks: Iterable[np.ndarray] = unsorted.chunks(size)
    if len(unsorted) > size:
        step = max(size // SAMPLES, 1)
        sample = np.concatenate([chunk["keys"][::step].copy() for chunk in unsorted.chunks(size)])
        borders = np.sort(sample)[:: size // step]
        sizes = np.zeros(len(borders) + 1, np.int64)
        for chunk in unsorted.chunks(size):
            sizes += np.bincount(borders.searchsorted(chunk["keys"]), minlength=len(sizes))
        buckets = Buckets(Tape(unsorted.folder, ROW), sizes)
        for chunk in unsorted.chunks(size):
            numbers = borders.searchsorted(chunk["keys"])
            buckets.add(chunk[numbers.argsort()], np.bincount(numbers, minlength=len(sizes)))
        chunks = (buckets.tape.mapped()[start:stop] for start, stop in buckets.spans())
    for chunk in chunks:
        yield chunk[chunk["keys"].argsort()]
