"""Checks of a language model, its backbone and its lexicon. Positions count from 0."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate, cycle, islice

import torch
from torch import Tensor
from torch.nn import functional as F

from nextword.contracts import Backbone, map_state
from nextword.data.batches import Batch
from nextword.errors import UserError
from nextword.language_model import LanguageModel
from nextword.testing.assertions import (
    ROUNDING,
    differences,
    expect,
    expect_close,
    expect_finite,
    expect_gradients,
    expect_small,
    expect_unchanged,
    save_and_load,
)
from nextword.testing.context import CheckContext
from nextword.testing.reading import Reading, read, read_as_in_training, read_in_pieces, tensors_in
from nextword.training.auxiliary import added_losses

# The check of causality takes quadratic time, so beyond EVERY_CUT_UP_TO it cuts a text only at multiples of CHUNK.
EVERY_CUT_UP_TO = 512
CHUNK = 64  # a usual size of chunks in fast kernels
BATCH_TOKENS = 6000


def full_batch(context: CheckContext) -> Batch:
    """Return a batch that has every word of the vocabulary, a row of the full length, and padding."""
    words = list(range(len(context.model.tokenizer)))
    return Batch.of([words, words[::-1], context.tokens[0].tolist()], context.model.tokenizer.bos)


def reads_a_long_text(context: CheckContext) -> None:
    with context.at_full_length():
        expect_finite(read(context.model, context.tokens).hidden, "the output is not finite")


def causal(context: CheckContext) -> None:
    _expect_causal(context, partial(read, context.model))


def causal_in_training(context: CheckContext) -> None:
    reader = partial(read_as_in_training, context.model)
    first = reader(context.tokens)
    second = reader(context.tokens)
    expect_finite(first.hidden, "the output is not finite")
    # A model that draws from its own random generator is not repeatable, and cannot be checked.
    repeatable = first.differences(second).max() <= ROUNDING
    same_as_in_evaluation = first.differences(read(context.model, context.tokens)).max() <= ROUNDING
    if repeatable and not same_as_in_evaluation:
        _expect_causal(context, reader)


def _expect_causal(context: CheckContext, reader: Callable[[Tensor], Reading]) -> None:
    """Change the text from a cut on, and expect the same output before the cut.

    Every cut is tried, since a leak of one step shows at only one of them.
    """
    vocabulary_size = len(context.model.tokenizer)
    positions = torch.arange(context.length)
    cuts = positions[(positions > 0) & ((positions <= EVERY_CUT_UP_TO) | (positions % CHUNK == 0))]
    rows = min(len(cuts), max(1, BATCH_TOKENS // context.length))
    tokens = torch.randint(vocabulary_size, (rows, context.length))
    other_tokens = (tokens + torch.randint_like(tokens, 1, vocabulary_size)) % vocabulary_size  # differ everywhere
    original = reader(tokens)

    def leaks(row_cuts: Tensor) -> Tensor:
        """Return how much the output [rows,T] changes before each row's cut."""
        earlier = positions < row_cuts[:, None]
        changed = reader(tokens.where(earlier, other_tokens))
        return original.differences(changed).masked_fill(~earlier, 0)

    for batch_cuts in cuts.split(rows):
        row_cuts = batch_cuts[torch.arange(rows) % len(batch_cuts)]  # each row tries another cut
        for cut in row_cuts[leaks(row_cuts).amax(1) > ROUNDING]:
            # Confirm it with the same cut in all rows. Otherwise, dependence between rows would look like a leak.
            expect_small(leaks(cut[None]), f"the tokens from position {cut} on change an earlier output")


def cut_invariant(context: CheckContext) -> None:
    """The output must be the same however the text is cut into calls."""
    length = context.length
    whole = read(context.model, context.tokens)
    ways_to_cut = {
        "in two pieces, cut at 5": [5],
        "with the last token apart": [length - 1],
        "in uneven pieces": list(accumulate(islice(cycle([3, 1, 7, 67, 2, 31, 131]), length))),
        f"in pieces of {CHUNK}": list(range(CHUNK, length, CHUNK)),
        "token by token": list(range(1, length)),
    }
    for way, cuts in ways_to_cut.items():
        in_pieces = read_in_pieces(context.model, context.tokens, [cut for cut in cuts if cut < length])
        problem = f"reading {way}, with the state passed on, differs from reading the whole text"
        expect_small(whole.differences(in_pieces), problem, length)


def leaves_its_state_and_input(context: CheckContext) -> None:
    """Beam search and scoring continue from one state more than once, so nothing may be changed in place."""
    model = context.model
    length = context.length
    state = None
    start = 0
    for end in sorted({1, 5, 6, length // 2, length - 1, length}):
        tokens = context.tokens[:, start:end]
        x = model.lexicon.embed(tokens)
        where = f"reading from position {start}"
        with (
            expect_unchanged(partial(tensors_in, x), f"{where} changes the input in place"),
            expect_unchanged(partial(tensors_in, state), f"{where} changes the state that was given"),
        ):
            next_state = model.backbone(x, state).state
        problem = f"{where} a second time changes the state that the first time returned"
        with expect_unchanged(partial(tensors_in, next_state), problem):
            model.step(tokens.roll(1, 0), state)
        state = next_state
        start = end


def rows_independent(context: CheckContext) -> None:
    model = context.model
    length = context.length
    row = slice(1, 2)
    together = read(model, context.tokens)
    alone = read(model, context.tokens[row])
    expect_small(together.differences(alone, row), "a row's output depends on the other rows", length)

    # Beam search repeats and reorders the rows of a state.
    rows = torch.tensor([2, 0, 0, 1])
    for cut in 5, length - 5:
        first, rest = context.tokens.tensor_split([cut], 1)
        state = read(model, first).state
        batch_first = all(tensor.shape[:1] == first.shape[:1] for tensor in tensors_in(state))
        expect(batch_first, "a tensor in the state is not batch-first")
        reordered = read(model, rest[rows], map_state(lambda tensor: tensor[rows], state))
        difference = read(model, rest, state).differences(reordered, rows)
        difference = F.pad(difference, (cut, 0))  # so that positions count from the start of the text
        expect_small(difference, "the state cannot be reordered by row and used again", length)


def padding_ignored(context: CheckContext) -> None:
    model = context.model
    long_row, other_row, _ = context.tokens.tolist()
    for length in 4, context.length * 2 // 3 + 1:
        short_row = other_row[:length]
        alone = model.predict(Batch.of([short_row], model.tokenizer.bos), None).nll
        padded = model.predict(Batch.of([short_row, long_row], model.tokenizer.bos), None).nll
        problem = f"padding changes the losses of a row of {length}"
        expect_small(differences(alone, padded[:1, :length]), problem, context.length)


def mask_narrows_the_loss(context: CheckContext) -> None:
    batch = full_batch(context)
    narrowed = replace(batch, mask=batch.mask & (batch.positions % 3 == 1))
    expected = context.model.predict(batch, None).nll * narrowed.mask
    output = context.model.predict(narrowed, None)
    expect_small(differences(expected, output.nll), "a narrower mask does not just take targets out", context.length)
    expect_close(output.total.double(), output.nll.double().sum(), "the total is not that of the targets in the mask")


def carry_ends_the_gradient(context: CheckContext) -> None:
    first, rest = context.tokens.chunk(2, 1)
    with torch.enable_grad():
        carried = context.model.carry(context.model.step(first).state)
    attached = any(tensor.requires_grad for tensor in tensors_in(carried))
    expect(not attached, "`carry` returns a tensor that is not detached")
    read(context.model, rest, carried)  # the carried state must also be usable


def gradients_reach_every_parameter(context: CheckContext) -> None:
    """A parameter may also be reached through a loss that a backbone adds."""
    model = context.model

    def loss() -> Tensor:
        with added_losses([module for module in model.modules() if isinstance(module, Backbone)]) as added:
            total = model.predict(full_batch(context), None).nll.sum()
        return sum(added.values(), total)

    expect_gradients(model, loss)


def probabilities_sum_to_one(context: CheckContext) -> None:
    """`log_probs` must be a distribution, and the lexicon's other methods must agree with it."""
    model = context.model
    targets = context.tokens.roll(1, 0)
    hidden, log_probs, _ = read(model, context.tokens)
    expect(log_probs.size(-1) == len(model.tokenizer), "`log_probs` does not cover the vocabulary")
    expect_small(differences(torch.ones(targets.shape), log_probs.exp().sum(-1)), "`log_probs` is not normalised")

    expected = -log_probs.gather(-1, targets[..., None])[..., 0]
    hidden = hidden.flatten(0, 1)
    nll = model.lexicon.nll(hidden, targets.flatten())
    expect_small(differences(expected, nll.view_as(expected)), "`nll` disagrees with `log_probs`")
    nll, total = model.lexicon.losses(hidden, targets.flatten())
    expect_small(differences(expected, nll.view_as(expected)), "`losses` disagrees with `log_probs`")
    expect_close(total.double(), nll.double().sum(), "the total that `losses` gives is not their sum")
    with suppress(UserError):  # a lexicon need not have logits
        from_logits = model.lexicon.logits(hidden).log_softmax(1).view_as(log_probs)
        expect_small(differences(log_probs, from_logits), "`logits` disagrees with `log_probs`")


def survives_save_and_load(context: CheckContext) -> None:
    model = context.model
    copy = context.new_task()
    assert isinstance(copy, LanguageModel)
    copy.build(model.tokenizer, model.inventory)
    copy.load_state_dict(save_and_load(model.state_dict()))
    for new, old in zip(copy.regularizers, model.regularizers, strict=True):
        new.load_state_dict(save_and_load(old.state_dict()))
    difference = read(model, context.tokens).differences(read(copy.eval(), context.tokens))
    expect_small(difference, "a model that is loaded from the `state_dict` gives other outputs")


MODEL_CHECKS = [
    causal,
    causal_in_training,
    cut_invariant,
    leaves_its_state_and_input,
    rows_independent,
    padding_ignored,
    mask_narrows_the_loss,
    carry_ends_the_gradient,
    gradients_reach_every_parameter,
    probabilities_sum_to_one,
    survives_save_and_load,
]
