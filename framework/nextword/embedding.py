"""A vector for each word or line, from any layer of a language model.

Each line is read on its own, as `score` reads it. A token's vector is a layer's output once that token is read.
The markers of a line's start and end belong to no word, and are left out.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from nextword import advice
from nextword.data.batches import Batch
from nextword.data.text import normalize
from nextword.data.tokenizers import lacks_spaces
from nextword.data.unknown import OOVCounter
from nextword.decoding import Cursor
from nextword.diagnostics import warn
from nextword.errors import require
from nextword.language_model import LanguageModel
from nextword.machine import float32
from nextword.scoring.scorer import BATCH, Line, by_length

READ_AHEAD = 20_000  # tokens that are sorted by length at a time
LONGEST_LABEL = 100  # characters; in an array of words, each takes the room of the longest
Unit = Literal["line", "word"]
Pooling = Literal["mean", "last"]


class Embedder:
    """Pools the vectors of each line's tokens, or of each word's. Layer 0 is the embedding, and `depth` the last."""

    def __init__(self, task: LanguageModel, segment: int, unit: Unit = "line", pooling: Pooling = "mean") -> None:
        require(unit in ("line", "word"), f"unit is line or word, not {unit}.")
        require(pooling in ("mean", "last"), f"pooling is mean or last, not {pooling}.")
        is_neural = list(task.backbone.parameters()) or task.lexicon.word_vectors() is not None
        require(is_neural, f"{type(task).__name__} is a model of n-grams, so it has no vectors for words or lines.")
        self.task, self.segment, self.unit, self.pooling = task, segment, unit, pooling

    @cached_property
    def widths(self) -> list[int]:
        start = torch.tensor([[self.task.tokenizer.bos]])
        return [each.size(2) for each in self._layers(Cursor.at_start(self.task, self.segment, 1), start)]

    @property
    def depth(self) -> int:
        return len(self.widths) - 1

    def units(self, line: Line) -> list[list[int]]:
        """The tokens of each of its rows."""
        words = line.units[:-1]
        return words if self.unit == "word" else [[token for word in words for token in word]]

    def __call__(self, lines: Sequence[Line], layers: Sequence[int]) -> list[Tensor]:
        """[rows,width] for each of these layers, in the lines' order. A row without any token is NaN."""
        units = list(map(self.units, lines))
        firsts = [0, *accumulate(map(len, units))]
        lengths = [1 + sum(map(len, each)) for each in units]
        advice.warn_of_forgetting(self.task, self.segment, max(lengths, default=0))
        dtype = torch.float64 if self.unit == "line" else torch.float32  # a line's sum can have very many terms
        sums = [torch.zeros(firsts[-1], self.widths[layer], dtype=dtype) for layer in layers]
        counts = torch.zeros(firsts[-1], dtype=torch.long)
        for group in by_length((n for n, length in enumerate(lengths) if length > 1), lengths.__getitem__):
            tokenizer = self.task.tokenizer
            texts = [[tokenizer.bos, *(token for unit in units[n] for token in unit)] for n in group]
            owners = Batch.of([[-1, *self._owners(units[n], firsts[n])] for n in group], -1).targets  # [B,T]
            inputs = Batch.of(texts, tokenizer.eos).targets
            cursor = Cursor.at_start(self.task, self.segment, len(group))
            for tokens, rows in zip(inputs.split(BATCH, 1), owners.split(BATCH, 1), strict=True):
                outputs, pooled = self._layers(cursor, tokens), rows >= 0
                counts.index_add_(0, rows[pooled], torch.ones_like(rows[pooled]))
                for total, layer in zip(sums, layers, strict=True):
                    total.index_add_(0, rows[pooled], outputs[layer].cpu()[pooled].to(dtype))
        require(all(total.isfinite().all() for total in sums), "The model's vectors are not finite: it has diverged.")
        return [total.div_(counts[:, None]).float() for total in sums]

    def _owners(self, units: list[list[int]], first: int) -> Iterator[int]:
        """The row that each token is pooled into, or -1."""
        for row, unit in enumerate(units, first):
            for place in range(1, len(unit) + 1):
                yield row if self.pooling == "mean" or place == len(unit) else -1

    @torch.inference_mode()
    @float32()
    def _layers(self, cursor: Cursor, tokens: Tensor) -> list[Tensor]:
        tokens = tokens.to(self.task.device)
        with self.task.backbone.collecting() as offered:
            first, last = map(self.task.lexicon.representation, (self.task.lexicon.embed(tokens), cursor.read(tokens)))
        inner = {0: first} | {n: torch.cat(parts, 1) for n, parts in offered.items()}
        in_order = sorted(inner) == list(range(len(inner)))
        require(
            in_order and all(each.shape[:-1] == tokens.shape for each in inner.values()),
            f"{type(self.task.backbone).__name__} must offer each of its inner layers once for each token.",
        )
        return [*(inner[layer] for layer in range(len(inner))), last]


def embed(
    embedder: Embedder, texts: Iterable[str], layer: int | None = None, center: bool = False
) -> dict[str, np.ndarray]:
    """The arrays of `nextword embed`."""
    task, depth = embedder.task, embedder.depth
    layer = depth if layer is None else layer
    require(-depth - 1 <= layer <= depth, f"This model has the layers 0 (the embedding) to {depth}, and not {layer}.")
    numbers, unknown = bytearray(), OOVCounter(task.tokenizer)  # a bytearray grows in place, without a second copy
    labels: dict[str, list[int | str]] = defaultdict(list)
    for lines in _read_ahead(embedder, texts):
        unknown.add([normalize("\n".join(line.text for line in lines))])
        numbers += embedder(lines, [layer])[0].numpy().tobytes()
        for line in lines:
            for unit, (start, end) in zip(embedder.units(line), line.spans, strict=False):
                row: dict[str, int | str] = {"line": line.number, "unknown": sum(t == task.tokenizer.unk for t in unit)}
                if embedder.unit == "word":
                    row |= {"word": line.text[start:end][:LONGEST_LABEL], "start": start, "end": end}
                for name, value in row.items():
                    labels[name].append(value)
    advice.warn_of_tally(task, unknown, "the input", scored=False)

    vectors = np.frombuffer(numbers, np.float32).reshape(-1, embedder.widths[layer])
    arrays, real = {name: np.array(values) for name, values in labels.items()}, ~np.isnan(vectors[:, 0])
    require(real.any(), "The input has no words.")
    if not real.all():
        first = arrays["line"][~real][0]
        warn(f"Rows without a token are NaN: {(~real).sum():,} of {len(real):,}, the first from line {first}.")
    if center:
        require(real.sum() > 1, "Centring takes away the mean of the input's vectors, so it needs two or more.")
        arrays["mean"] = vectors.mean(0, np.float64, where=real[:, None]).astype(np.float32)
        vectors -= arrays["mean"]
    return {"vectors": vectors, **arrays}


def _read_ahead(embedder: Embedder, texts: Iterable[str]) -> Iterator[list[Line]]:
    lines, tokens, advises = [], 0, embedder.unit == "word"
    for number, text in enumerate(texts, 1):
        if advises and lacks_spaces(text):
            warn(f"Line {number} has no spaces between its words, so each clause gets one row.")
            advises = False
        lines.append(Line(number, text, embedder.task.tokenizer))
        if (tokens := tokens + len(lines[-1].tokens)) >= READ_AHEAD:
            yield lines
            lines, tokens = [], 0
    yield lines
