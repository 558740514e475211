"""Checks of encoders."""

import torch
from torch import Tensor

from nextword.contracts import Encoder
from nextword.testing.subject import Subject
from nextword.testing.verdicts import expect, expect_finite, expect_gradients, expect_no_gap, gaps, kept, tolerance


def _encoder_and_rows(subject: Subject, length: int) -> tuple[Encoder, Tensor, Tensor]:
    mask = torch.arange(length) < torch.tensor([[length], [length * 2 // 3 + 1], [4], [1]])
    return subject.make(subject.width).eval(), torch.randn(*mask.shape, subject.width), mask


def gives_its_output_width(subject: Subject) -> None:
    encoder, x, mask = _encoder_and_rows(subject, 7)
    expect(encoder(x, mask).shape == (*mask.shape, encoder.output_width), "the output is not [B,T,output_width]")


def reads_a_long_row(subject: Subject) -> None:
    encoder, x, mask = _encoder_and_rows(subject, subject.length)
    with subject.at_full_length():
        expect_finite(encoder(x, mask).masked_fill(~mask[..., None], 0), "the output is not finite")


def ignores_padding_and_other_rows(subject: Subject) -> None:
    for longest in 7, subject.length:
        encoder, x, mask = _encoder_and_rows(subject, longest)
        hidden = encoder(x.clone(), mask)
        for row, length in enumerate(mask.sum(1).tolist()):
            own = slice(row, row + 1), slice(length)
            alone, problem = encoder(x[own].clone(), mask[own]), f"of a row of {length} changes in a batch"
            expect_no_gap(gaps(hidden[own], alone), f"the output {problem}", longest)
            found = gaps(encoder.summary(hidden, mask)[own[0], None], encoder.summary(alone, mask[own])[:, None])
            expect(found <= tolerance(longest), f"the summary {problem}")


def leaves_its_input(subject: Subject) -> None:
    encoder, x, mask = _encoder_and_rows(subject, subject.length)
    with kept(lambda: [x, mask], "it changes `x` or `mask` in place"):
        encoder(x, mask)


def gradients_reach_all_of_it(subject: Subject) -> None:
    encoder, x, mask = _encoder_and_rows(subject, subject.length)
    expect_gradients(encoder, lambda: encoder(x, mask)[mask].sin().sum())


ENCODER_CHECKS = [ignores_padding_and_other_rows, leaves_its_input, gradients_reach_all_of_it]
