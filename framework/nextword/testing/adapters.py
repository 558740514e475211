"""Checks of adapters."""

import random
from functools import partial

import torch
from torch import Tensor

from nextword.evaluation import token_losses
from nextword.testing.assertions import differences, expect, expect_finite, expect_same_weights, expect_small
from nextword.testing.context import SEGMENT, WORDS, CheckContext


def _losses(context: CheckContext, words: list[str], segment: int = SEGMENT) -> Tensor:
    """Return the loss of each token when the model is tested on these words with a new adapter."""
    model = context.model
    data = context.new_text(" ".join(words), segment)
    adapter = context.make() if context.settings else context.plugin.example(model)
    model.attach(data)
    adapter.calibrate(model, data, partial(token_losses, model, data, "valid"))
    return token_losses(model, data, "test", [adapter])


def _try_every_token(context: CheckContext, length: int, position: int, segment: int) -> None:
    """Put each token of the vocabulary at one position of a text, since an adapter gives only the target's loss."""
    words = random.Random(0).choices(WORDS, k=length)
    variants = []
    for token in context.model.tokenizer.tokens:
        words[position] = token
        variants.append(_losses(context, words, segment))
    losses = torch.stack(variants)  # [V,T]
    earlier = losses[:, :position]
    expect_small(differences(earlier, earlier.roll(1, 0)), f"the token at position {position} changes an earlier loss")
    total = losses[:, position].neg().exp().sum()
    expect(abs(total - 1) < 1e-4, f"the probabilities at position {position} sum to {total:.4f}")


def adapts_a_text(context: CheckContext) -> None:
    context.train()
    losses = _losses(context, list(WORDS * 2)[: context.length])
    expect_finite(losses[None], "a loss is not finite")


def adapted_probabilities_are_causal_and_sum_to_one(context: CheckContext) -> None:
    short = min(20, context.length)
    _try_every_token(context, short, position=short - 4, segment=SEGMENT)
    with context.at_full_length():
        _try_every_token(context, context.length, position=context.length - 2, segment=context.length // 3 + 1)


def leaves_the_model_as_it_was(context: CheckContext) -> None:
    with expect_same_weights(context.task, "the weights are different after the pass"):
        _losses(context, list(WORDS * 4)[: context.length])


ADAPTER_CHECKS = [adapted_probabilities_are_causal_and_sum_to_one, leaves_the_model_as_it_was]
