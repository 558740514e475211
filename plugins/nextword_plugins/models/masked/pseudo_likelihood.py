"""Salazar et al. (2020), "Masked Language Model Scoring"; Kauf & Ivanova (2023), "A Better Way to Do Masked
Language Model Scoring".

A line's pseudo-log-likelihood is the sum of its tokens' log-probabilities, each with that token masked. Masking by
word also hides the later tokens of the same word, which would otherwise give a rare word away.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from nextword_plugins.models.masked.reader import Row, WholeReader

ROWS_AT_ONCE = 20_000  # masked copies that are held and sorted by length at a time


class Tokens(NamedTuple):
    """A line's ids, and for each one whether it is hidden together with the one before it."""

    ids: Sequence[int]
    continues: Sequence[bool]
    skipped: int = 0  # of the first tokens, which are only context


def masked_copies(reader: WholeReader, line: Tokens) -> Iterator[tuple[Row, int]]:
    """Yield for each token the row in which it is masked, and its place there.

    Of a line that is longer than the window, the row holds the part around the token.
    """
    markers = reader.markers
    length = len(line.ids)
    for position in range(line.skipped, length):
        start = max(0, min(position - reader.room // 2, length - reader.room))
        end = min(length, start + reader.room)
        hidden_until = position + 1
        while hidden_until < end and line.continues[hidden_until]:
            hidden_until += 1
        masks = [markers.mask] * (hidden_until - position)
        row = markers.around([*line.ids[start:position], *masks, *line.ids[hidden_until:end]])
        yield row, len(markers.opening) + position - start


def masked_states(reader: WholeReader, lines: Sequence[Tokens]) -> list[Tensor]:
    """Return for each line the states [T,H] at its tokens' masks."""
    copies = (copy for line in lines for copy in masked_copies(reader, line))
    states = [
        _read(reader, [(reader.markers.around([reader.markers.mask]), reader.shift)])[:0]
    ]  # [0,H], if no line has tokens
    while chunk := list(islice(copies, ROWS_AT_ONCE)):
        states.append(_read(reader, chunk))
    return list(torch.cat(states).split([len(line.ids) - line.skipped for line in lines]))


def _read(reader: WholeReader, copies: list[tuple[Row, int]]) -> Tensor:
    """Return the state [N,H] at each copy's place. Equal copies, as a minimal pair has, are read once."""
    distinct = list(dict.fromkeys(copies))
    states: dict[tuple[Row, int], Tensor] = {}
    for indices, ids in reader.batches([row for row, _ in distinct]):
        batch = [distinct[index] for index in indices]
        places = [place - reader.shift for _, place in batch]
        at_masks = reader.last_layer(ids)[range(len(batch)), places]  # [B,H]
        states.update(zip(batch, at_masks, strict=True))
    return torch.stack([states[copy] for copy in copies])
