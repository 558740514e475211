"""Checks of encoders."""

import torch
from torch import Tensor

from nextword.contracts import Encoder
from nextword.testing.assertions import (
    differences,
    expect,
    expect_finite,
    expect_gradients,
    expect_small,
    expect_unchanged,
    tolerance,
)
from nextword.testing.context import CheckContext


def _encoder_and_rows(context: CheckContext, length: int) -> tuple[Encoder, Tensor, Tensor]:
    """Return a new encoder, and random inputs [B,T,D] with the mask [B,T] of four rows of different lengths."""
    encoder = context.make(context.width).eval()
    mask = torch.arange(length) < torch.tensor([[length], [length * 2 // 3 + 1], [4], [1]])
    return encoder, torch.randn(*mask.shape, context.width), mask


def gives_its_output_width(context: CheckContext) -> None:
    encoder, x, mask = _encoder_and_rows(context, 7)
    expect(encoder(x, mask).shape == (*mask.shape, encoder.output_width), "the output is not [B,T,output_width]")


def reads_a_long_row(context: CheckContext) -> None:
    encoder, x, mask = _encoder_and_rows(context, context.length)
    with context.at_full_length():
        expect_finite(encoder(x, mask).masked_fill(~mask[..., None], 0), "the output is not finite")


def ignores_padding_and_other_rows(context: CheckContext) -> None:
    for longest in 7, context.length:
        encoder, x, mask = _encoder_and_rows(context, longest)
        hidden = encoder(x.clone(), mask)
        for row, length in enumerate(mask.sum(1).tolist()):
            unpadded = slice(row, row + 1), slice(length)  # selects [1,length]
            alone = encoder(x[unpadded].clone(), mask[unpadded])
            problem = f"of a row of {length} changes in a batch"
            expect_small(differences(hidden[unpadded], alone), f"the output {problem}", longest)

            summary_in_batch = encoder.summary(hidden, mask)[row, None, None]  # [1,1,...]
            summary_alone = encoder.summary(alone, mask[unpadded])[:, None]
            expect(differences(summary_in_batch, summary_alone) <= tolerance(longest), f"the summary {problem}")


def leaves_its_input(context: CheckContext) -> None:
    encoder, x, mask = _encoder_and_rows(context, context.length)
    with expect_unchanged(lambda: [x, mask], "it changes `x` or `mask` in place"):
        encoder(x, mask)


def gradients_reach_all_of_it(context: CheckContext) -> None:
    encoder, x, mask = _encoder_and_rows(context, context.length)
    expect_gradients(encoder, lambda: encoder(x, mask)[mask].sin().sum())


ENCODER_CHECKS = [ignores_padding_and_other_rows, leaves_its_input, gradients_reach_all_of_it]
