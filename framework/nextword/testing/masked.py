"""Checks of masked models."""

from nextword.language_model import MaskedModel
from nextword.testing.assertions import expect_close
from nextword.testing.context import CheckContext


def never_sees_the_token_that_it_predicts(context: CheckContext) -> None:
    assert isinstance(context.task, MaskedModel)
    one, other = context.task.masked_states(["a b c d", "a e c d"])
    expect_close(one[1], other[1], "the state that predicts a token changes with that token")


def no_output_depends_on_the_batch(context: CheckContext) -> None:
    assert isinstance(context.task, MaskedModel)
    (alone,) = context.task.masked_states(["a b c"])
    _, among_others, _ = context.task.masked_states(["d e f g h", "a b c", "h"])
    expect_close(alone, among_others, "a line's states change with the other lines")


MASKED_CHECKS = [never_sees_the_token_that_it_predicts, no_output_depends_on_the_batch]
