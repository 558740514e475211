"""Checks of adapters."""

import random
from functools import partial

import torch
from torch import Tensor

from nextword.evaluation import token_losses
from nextword.testing.subject import SEGMENT, WORDS, Subject
from nextword.testing.verdicts import expect, expect_finite, expect_no_gap, gaps, weights_kept


def _losses(subject: Subject, words: list[str], segment: int = SEGMENT) -> Tensor:
    model, data = subject.model, subject.new_text(" ".join(words), segment)
    adapter = subject.make() if subject.settings else subject.plugin.example(model)
    model.attach(data)
    adapter.calibrate(model, data, partial(token_losses, model, data, "valid"))
    return token_losses(model, data, "test", [adapter])


def _try_every_token(subject: Subject, length: int, place: int, segment: int) -> None:
    words, vocabulary = random.Random(0).choices(WORDS, k=length), subject.model.tokenizer.tokens
    losses = torch.stack([_losses(subject, [*words[:place], t, *words[place + 1 :]], segment) for t in vocabulary])
    earlier = losses[:, :place]
    expect_no_gap(gaps(earlier, earlier.roll(1, 0)), f"the token at position {place} changes an earlier loss")
    total = losses[:, place].neg().exp().sum()
    expect(abs(total - 1) < 1e-4, f"the probabilities at position {place} sum to {total:.4f}")


def adapts_a_text(subject: Subject) -> None:
    subject.train()
    expect_finite(_losses(subject, list(WORDS * 2)[: subject.length])[None], "a loss is not finite")


def adapted_probabilities_are_causal_and_sum_to_one(subject: Subject) -> None:
    short = min(20, subject.length)
    _try_every_token(subject, short, short - 4, SEGMENT)
    with subject.at_full_length():
        _try_every_token(subject, subject.length, subject.length - 2, subject.length // 3 + 1)


def leaves_the_model_as_it_was(subject: Subject) -> None:
    with weights_kept(subject.task, "the weights are different after the pass"):
        _losses(subject, list(WORDS * 4)[: subject.length])


ADAPTER_CHECKS = [adapted_probabilities_are_causal_and_sum_to_one, leaves_the_model_as_it_was]
