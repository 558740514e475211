"""Computes a vector for each word or line, from any layer of a language model.

Each line is read separately, as `score` reads it. A token's vector is a layer's output once that token is read.
The markers of a line's start and end belong to no word, and are left out. A masked model pools its own states.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from nextword.advice import warn_of_forgetting, warn_of_unknown_counts
from nextword.data.batches import Batch
from nextword.data.unknown import OOVCounter
from nextword.decoding import Cursor
from nextword.diagnostics import warn
from nextword.errors import require
from nextword.language_model import LanguageModel, is_masked
from nextword.machine import float32
from nextword.scoring.lines import is_unsegmented
from nextword.scoring.scorer import BATCH, Line, by_length, read_ahead

READ_AHEAD = 20_000  # tokens that are sorted by length at a time
MAX_WORD_LENGTH = 100  # characters; in a NumPy array, every word takes the room of the longest
NO_ROW = -1  # in place of a row's index, for a token that is not pooled
Unit = Literal["line", "word"]
Pooling = Literal["mean", "last", "cls"]


class Embedder:
    """Pools the vectors of each line's tokens, or of each word's. Layer 0 is the embedding, and `depth` the last."""

    def __init__(self, task: LanguageModel, segment: int, unit: Unit = "line", pooling: Pooling | None = None) -> None:
        require(unit in ("line", "word"), f"unit must be line or word, not {unit}.")
        has_cls = is_masked(task) and unit == "line"
        is_known = pooling in (None, "mean", "last") or (pooling == "cls" and has_cls)
        require(is_known, f"pooling must be mean or last here, not {pooling}. Only a masked model's lines have cls.")
        require(task.reads_lines, f"{type(task).__name__} is no model of running text, so it has no such vectors.")
        is_neural = list(task.backbone.parameters()) or task.lexicon.word_vectors() is not None
        require(is_neural, f"{type(task).__name__} is a model of n-grams, so it has no vectors for words or lines.")
        self.task = task
        self.segment = segment
        self.unit = unit
        self.pooling = pooling

    @cached_property
    def widths(self) -> list[int]:
        """The width of each layer's vectors."""
        if is_masked(self.task):
            return [vectors.size(1) for vectors in self.task.vectors([], None, self.unit, self.pooling)]
        cursor = Cursor.at_start(self.task, self.segment, 1)
        outputs = self._layer_outputs(cursor, torch.tensor([[self.task.tokenizer.bos]]))
        return [output.size(2) for output in outputs]

    @property
    def depth(self) -> int:
        """The number of the last layer."""
        return len(self.widths) - 1

    def units(self, line: Line) -> list[list[int]]:
        """Return the tokens of each row that this line gets: one row for each word, or one for the whole line."""
        words = line.units[:-1]
        return words if self.unit == "word" else [list(chain(*words))]

    def __call__(self, lines: Sequence[Line], layers: Sequence[int]) -> list[Tensor]:
        """Return the vectors [rows,width] for each of these layers, in the lines' order. A row of no tokens is NaN."""
        tokenizer = self.task.tokenizer
        units = list(map(self.units, lines))
        if is_masked(self.task):
            return self.task.vectors(units, layers, self.unit, self.pooling)
        *first_rows, row_count = accumulate(map(len, units), initial=0)
        tokens = [[tokenizer.bos, *chain(*line_units)] for line_units in units]
        lengths = list(map(len, tokens))
        warn_of_forgetting(self.task, self.segment, max(lengths, default=0))

        dtype = torch.float64 if self.unit == "line" else torch.float32  # a line's sum can have very many terms
        sums = [torch.zeros(row_count, self.widths[layer], dtype=dtype) for layer in layers]
        counts = torch.zeros(row_count, dtype=torch.long)
        nonempty = (index for index, length in enumerate(lengths) if length > 1)
        for group in by_length(nonempty, lambda index: lengths[index]):
            # Both are padded to [B,T].
            group_inputs = Batch.of([tokens[index] for index in group], tokenizer.eos).targets
            group_rows = Batch.of(
                [self._token_rows(units[index], first_rows[index]) for index in group], NO_ROW
            ).targets
            cursor = Cursor.at_start(self.task, self.segment, len(group))
            for inputs, token_rows in zip(group_inputs.split(BATCH, 1), group_rows.split(BATCH, 1), strict=True):
                outputs = self._layer_outputs(cursor, inputs)
                pooled = token_rows != NO_ROW
                rows = token_rows[pooled]
                counts.index_add_(0, rows, torch.ones_like(rows))
                for total, layer in zip(sums, layers, strict=True):
                    total.index_add_(0, rows, outputs[layer].cpu()[pooled].to(dtype))
        require(all(total.isfinite().all() for total in sums), "The model's vectors are not finite: it has diverged.")
        return [total.div_(counts[:, None]).float() for total in sums]

    def _token_rows(self, units: list[list[int]], first_row: int) -> list[int]:
        """Return the row that each token of a line is pooled into, beginning with <bos>."""
        rows = [NO_ROW]
        for row, unit in enumerate(units, first_row):
            rows += [NO_ROW if self.pooling == "last" else row] * len(unit)
            if unit:
                rows[-1] = row  # either pooling uses the last token
        return rows

    @torch.inference_mode()
    @float32()
    def _layer_outputs(self, cursor: Cursor, tokens: Tensor) -> list[Tensor]:
        """Have `cursor` read `tokens` [B,T], and return the output [B,T,width] of each layer."""
        tokens = tokens.to(self.task.device)
        lexicon = self.task.lexicon
        with self.task.backbone.collecting() as offered:
            outputs = {0: lexicon.representation(lexicon.embed(tokens))}
            last = lexicon.representation(cursor.read(tokens))
        for layer, pieces in offered.items():
            outputs[layer] = torch.cat(pieces, 1)
        layers = list(range(len(outputs)))
        require(
            sorted(outputs) == layers and all(output.shape[:-1] == tokens.shape for output in outputs.values()),
            f"{type(self.task.backbone).__name__} must offer each of its inner layers once for each token.",
        )
        return [outputs[layer] for layer in layers] + [last]


def embed(
    embedder: Embedder, texts: Iterable[str], layer: int | Sequence[int] | None = None, center: bool = False
) -> dict[str, np.ndarray]:
    """Return the arrays that `nextword embed` writes: "vectors", and labels such as "line" for each of their rows."""
    task = embedder.task
    depth = embedder.depth
    layers = np.atleast_1d(depth if layer is None else layer).tolist()
    is_known = layers and all(-depth - 1 <= number <= depth for number in layers)
    require(is_known, f"This model has the layers 0 (the embedding) to {depth}, and not {layer}.")
    width, *other_widths = {embedder.widths[number] for number in layers}
    require(not other_widths, f"The layers {layer} differ in width, so they cannot be averaged.")

    buffer = bytearray()  # which grows in place, so the vectors are never held twice
    labels: dict[str, list[int | str]] = defaultdict(list)
    unknown = OOVCounter(task.tokenizer)
    for lines in read_ahead(_cut_lines(embedder, texts), READ_AHEAD):
        unknown.add(["\n".join("".join(line.unit_texts) for line in lines)])
        buffer += torch.stack(embedder(lines, layers)).mean(0).numpy().tobytes()
        for line in lines:
            for unit, (start, end) in zip(embedder.units(line), line.spans, strict=False):
                labels["line"].append(line.number)
                labels["unknown"].append(sum(token == task.tokenizer.unk for token in unit))
                if embedder.unit == "word":
                    labels["word"].append(line.text[start:end][:MAX_WORD_LENGTH])
                    labels["start"].append(start)
                    labels["end"].append(end)
    warn_of_unknown_counts(task, unknown, "the input", scored=False)

    vectors = np.frombuffer(buffer, np.float32).reshape(-1, width)
    arrays = {name: np.array(values) for name, values in labels.items()}
    empty = np.isnan(vectors[:, 0])
    require(not empty.all(), "The input has no words.")
    if empty.any():
        first_line = arrays["line"][empty][0]
        warn(f"{empty.sum():,} of {len(empty):,} rows have no token and are NaN. The first is from line {first_line}.")
    if center:
        require((~empty).sum() > 1, "center subtracts the mean of the input's vectors, so it needs two or more.")
        arrays["mean"] = vectors.mean(0, np.float64, where=~empty[:, None]).astype(np.float32)
        vectors -= arrays["mean"]
    return {"vectors": vectors, **arrays}


def _cut_lines(embedder: Embedder, texts: Iterable[str]) -> Iterator[Line]:
    for number, text in enumerate(texts, 1):
        yield Line(number, text, embedder.task.tokenizer, embedder.unit == "word" and is_unsegmented(text))
