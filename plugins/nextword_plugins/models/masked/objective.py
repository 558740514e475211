"""Devlin et al. (2019), "BERT: Pre-training of Deep Bidirectional Transformers for Language Understanding".

Some of a batch's tokens are chosen, and predicted from all the others.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from nextword import Batch
from nextword_plugins.models.masked.reader import Markers

MASKED = 0.8  # of the chosen tokens
RANDOM = 0.1  # the rest stay as they are


def corrupted(
    batch: Batch, words: Tensor, rate: float, mask: int, vocabulary: int, span: int = 1
) -> tuple[Tensor, Tensor]:
    """Choose some of the `words` [B,T] at random. Return the inputs [B,T], and which tokens were chosen [B,T].

    Each row is cut into spans of 1 to `span` tokens, and the tokens of a span are chosen and treated alike.
    """
    draws = torch.rand(2, *words.shape, device=words.device)
    if span > 1:
        ends = torch.randint(1, span + 1, words.shape, device=words.device).cumsum(1)
        places = torch.arange(words.size(1), device=words.device).repeat(len(words), 1)
        spans = torch.searchsorted(ends, places, right=True)  # [B,T]: each token's span
        draws = draws.gather(2, spans.expand_as(draws))
    choice, treatment = draws
    chosen = words & (choice < rate)
    inputs = batch.targets.masked_fill(chosen & (treatment < MASKED), mask)
    swapped = chosen & (treatment > 1 - RANDOM)
    return torch.where(swapped, torch.randint_like(inputs, vocabulary), inputs), chosen


def masked_by_position(batch: Batch, words: Tensor, rate: float, mask: int) -> tuple[Tensor, Tensor]:
    """Like `corrupted`, but the choice is a hash of each token's place in the split, and all the chosen are masked."""
    hashed = batch.positions * 2_654_435_761 % 2**31
    hashed = (hashed ^ hashed >> 15) * 2_246_822_519 % 2**31
    chosen = words & (hashed < int(rate * 2**31))
    return batch.targets.masked_fill(chosen, mask), chosen


def between_markers(inputs: Tensor, lengths: Tensor, markers: Markers) -> tuple[Tensor, Tensor]:
    """Put the markers around the first `lengths` [B] tokens of each row. Return the ids, and which are no padding."""
    opening = len(markers.opening)
    ids = F.pad(inputs, (opening, len(markers.closing)))
    for place, marker in enumerate(markers.opening):
        ids[:, place] = marker
    past_end = torch.arange(ids.size(1), device=ids.device) - opening - lengths[:, None]  # 0 at the closing marker
    for place, marker in enumerate(markers.closing):
        ids = ids.masked_fill(past_end == place, marker)
    real = past_end < len(markers.closing)
    return ids.masked_fill(~real, markers.padding), real
