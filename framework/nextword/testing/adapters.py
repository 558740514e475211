"""Checks of adapters."""

import random
from functools import partial

import torch
from torch import Tensor

from nextword.evaluation import token_losses
from nextword.testing.assertions import expect, expect_finite, expect_no_gap, gaps, weights_kept
from nextword.testing.context import SEGMENT, WORDS, CheckContext


def _losses(context: CheckContext, words: list[str], segment: int = SEGMENT) -> Tensor:
    model, data = context.model, context.new_text(" ".join(words), segment)
    adapter = context.make() if context.settings else context.plugin.example(model)
    model.attach(data)
    adapter.calibrate(model, data, partial(token_losses, model, data, "valid"))
    return token_losses(model, data, "test", [adapter])


def _try_every_token(context: CheckContext, length: int, place: int, segment: int) -> None:
    words, vocabulary = random.Random(0).choices(WORDS, k=length), context.model.tokenizer.tokens
    losses = torch.stack([_losses(context, [*words[:place], t, *words[place + 1 :]], segment) for t in vocabulary])
    earlier = losses[:, :place]
    expect_no_gap(gaps(earlier, earlier.roll(1, 0)), f"the token at position {place} changes an earlier loss")
    total = losses[:, place].neg().exp().sum()
    expect(abs(total - 1) < 1e-4, f"the probabilities at position {place} sum to {total:.4f}")


def adapts_a_text(context: CheckContext) -> None:
    context.train()
    expect_finite(_losses(context, list(WORDS * 2)[: context.length])[None], "a loss is not finite")


def adapted_probabilities_are_causal_and_sum_to_one(context: CheckContext) -> None:
    short = min(20, context.length)
    _try_every_token(context, short, short - 4, SEGMENT)
    with context.at_full_length():
        _try_every_token(context, context.length, context.length - 2, context.length // 3 + 1)


def leaves_the_model_as_it_was(context: CheckContext) -> None:
    with weights_kept(context.task, "the weights are different after the pass"):
        _losses(context, list(WORDS * 4)[: context.length])


ADAPTER_CHECKS = [adapted_probabilities_are_causal_and_sum_to_one, leaves_the_model_as_it_was]
