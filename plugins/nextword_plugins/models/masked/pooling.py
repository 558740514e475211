"""Pools a masked model's states into a vector for each line or word, as Reimers & Gurevych (2019) do for lines."""

from collections.abc import Iterator, Sequence
from itertools import chain

import torch
from torch import Tensor

from nextword.errors import require
from nextword_plugins.models.masked.reader import Row, WholeReader

NO_ROW = -1  # in place of a vector's index, for a token that is not pooled


def pooled(
    reader: WholeReader, lines: Sequence[list[list[int]]], layers: Sequence[int] | None, unit: str, pooling: str
) -> list[Tensor]:
    """Return the vectors [units,width] of each layer. A unit without tokens gets NaN."""
    rows = []
    owners = []  # for each row, the vector that each of its tokens goes into
    count = 0
    for units in lines:
        for row, row_owners in _windows(reader, units, count, unit, pooling):
            rows.append(row)
            owners.append(row_owners)
        count += len(units)

    def outputs(ids: Tensor) -> Sequence[Tensor]:
        every = reader.all_layers(ids)
        return every if layers is None else [every[layer] for layer in layers]

    sample = torch.tensor([reader.markers.around([reader.markers.mask])], device=reader.device)
    sums = [torch.zeros(count, output.size(2)) for output in outputs(sample)]
    counts = torch.zeros(count, dtype=torch.long)
    for indices, ids in reader.batches(rows):
        batch_owners = torch.tensor([owners[index] for index in indices])  # [B,T]
        used = batch_owners != NO_ROW
        targets = batch_owners[used]
        counts.index_add_(0, targets, torch.ones_like(targets))
        for total, output in zip(sums, outputs(ids), strict=True):
            total.index_add_(0, targets, output.cpu()[used].float())
    require(all(total.isfinite().all() for total in sums), "The model's vectors are not finite: it has diverged.")
    return [total.div_(counts[:, None]) for total in sums]


def _windows(
    reader: WholeReader, units: list[list[int]], first: int, unit: str, pooling: str
) -> Iterator[tuple[Row, list[int]]]:
    """Cut a line into as few rows as fit the window. Yield each with the vector that each of its tokens goes into."""
    markers = reader.markers
    tokens = list(chain(*units))
    owners = []
    for index, unit_tokens in enumerate(units, first):
        if unit_tokens:
            owners += [index if pooling == "mean" else NO_ROW] * (len(unit_tokens) - 1)
            owners.append(NO_ROW if pooling == "cls" else index)
    marker_owner = first if unit == "line" and pooling == "mean" else NO_ROW  # a line's mean includes the markers
    for start in range(0, len(tokens), reader.room):
        part = slice(start, start + reader.room)
        row_owners = [marker_owner] * len(markers.opening) + owners[part] + [marker_owner] * len(markers.closing)
        if pooling == "cls":
            row_owners[0] = first
        yield markers.around(tokens[part]), row_owners
