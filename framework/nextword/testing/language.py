"""Checks of a language model, its backbone and its lexicon. Positions count from 0."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, cycle, islice

import torch
from torch import Tensor
from torch.nn import functional as F

from nextword.contracts import map_state
from nextword.data.batches import Batch
from nextword.language_model import LanguageModel
from nextword.testing.assertions import (
    ROUNDING,
    expect,
    expect_equal,
    expect_finite,
    expect_gradients,
    expect_no_gap,
    gaps,
    kept,
    through_a_file,
)
from nextword.testing.context import CheckContext
from nextword.testing.reading import Reading, read, read_as_in_training, read_in_pieces, tensors_in


def full_batch(context: CheckContext) -> Batch:
    """Every word is in it, a row of the full length, and padding."""
    words = list(range(len(context.model.tokenizer)))
    return Batch.of([words, words[::-1], context.tokens[0].tolist()], context.model.tokenizer.bos)


def reads_a_long_text(context: CheckContext) -> None:
    with context.at_full_length():
        expect_finite(read(context.model, context.tokens).hidden, "the output is not finite")


def causal(context: CheckContext) -> None:
    _expect_causal(context, partial(read, context.model))


def causal_in_training(context: CheckContext) -> None:
    first, second = (read_as_in_training(context.model, context.tokens) for _ in range(2))
    expect_finite(first.hidden, "the output is not finite")
    repeatable = first.gaps(second).max() <= ROUNDING  # or it draws from a generator of its own, and cannot be judged
    as_in_evaluation = first.gaps(read(context.model, context.tokens)).max() <= ROUNDING
    if repeatable and not as_in_evaluation:
        _expect_causal(context, partial(read_as_in_training, context.model))


def _expect_causal(context: CheckContext, reader: Callable[[Tensor], Reading]) -> None:
    """Change the text from each position on, since a leak of one step shows at one cut alone.

    The work is quadratic, so a very long text is cut only at chunk borders from 512 on.
    """
    size, positions = len(context.model.tokenizer), torch.arange(context.length)
    cuts = positions[(positions > 0) & ((positions <= 512) | (positions % 64 == 0))]
    rows = min(len(cuts), max(1, 6000 // context.length))
    tokens = torch.randint(size, (rows, context.length))
    others, whole = (tokens + torch.randint_like(tokens, 1, size)) % size, reader(tokens)

    def leaks(starts: Tensor) -> Tensor:
        earlier = positions < starts[:, None]
        return whole.gaps(reader(tokens.where(earlier, others))).masked_fill(~earlier, 0)

    for some in cuts.split(rows):
        starts = some[torch.arange(rows) % len(some)]  # a cut of its own in each row
        for cut in starts[leaks(starts).amax(1) > ROUNDING]:
            # Again with one cut for all, or rows that merely depend on each other would be blamed.
            expect_no_gap(leaks(cut[None]), f"the tokens from position {cut} on change an earlier output")


def cut_invariant(context: CheckContext) -> None:
    length, whole = context.length, read(context.model, context.tokens)
    ways = {
        "in two pieces, cut at 5": [5],
        "with the last token apart": [length - 1],
        "in uneven pieces": list(accumulate(islice(cycle([3, 1, 7, 67, 2, 31, 131]), length))),
        "in pieces of 64": list(range(64, length, 64)),
        "token by token": list(range(1, length)),
    }
    for way, cuts in ways.items():
        pieces = read_in_pieces(context.model, context.tokens, [cut for cut in cuts if cut < length])
        expect_no_gap(whole.gaps(pieces), f"reading {way}, with the state passed on, differs from the whole", length)


def leaves_its_state_and_input(context: CheckContext) -> None:
    """Beam search and scoring go on from one state more than once."""
    model, length = context.model, context.length
    state, start = None, 0
    for end in sorted({1, 5, 6, length // 2, length - 1, length}):
        x, where = model.lexicon.embed(context.tokens[:, start:end]), f"reading from position {start}"
        with (
            kept(partial(tensors_in, x), f"{where} changes the input in place"),
            kept(partial(tensors_in, state), f"{where} changes the state that was given"),
        ):
            following = model.backbone(x, state).state
        with kept(partial(tensors_in, following), f"{where} a second time changes the state from the first time"):
            model.step(context.tokens[:, start:end].roll(1, 0), state)
        state, start = following, end


def rows_independent(context: CheckContext) -> None:
    model, length, row = context.model, context.length, slice(1, 2)
    found = read(model, context.tokens).gaps(read(model, context.tokens[row]), row)
    expect_no_gap(found, "a row's output depends on the other rows", length)
    rows = torch.tensor([2, 0, 0, 1])
    for cut in 5, length - 5:
        first, rest = context.tokens.tensor_split([cut], 1)
        state = read(model, first).state
        expect(all(t.dim() and len(t) == 3 for t in tensors_in(state)), "a tensor in the state is not batch-first")
        reordered = read(model, rest[rows], map_state(lambda tensor: tensor[rows], state))
        found = F.pad(read(model, rest, state).gaps(reordered, rows), (cut, 0))
        expect_no_gap(found, "the state cannot be reordered by row and used again", length)


def padding_ignored(context: CheckContext) -> None:
    model, (long, short, _) = context.model, context.tokens.tolist()
    for end in 4, context.length * 2 // 3 + 1:
        alone = model.predict(Batch.of([short[:end]], model.tokenizer.bos), None).nll
        padded = model.predict(Batch.of([short[:end], long], model.tokenizer.bos), None).nll
        expect_no_gap(gaps(alone, padded[:1, :end]), f"padding changes the losses of a row of {end}", context.length)


def carry_ends_the_gradient(context: CheckContext) -> None:
    first, rest = context.tokens.chunk(2, 1)
    with torch.enable_grad():
        carried = context.model.carry(context.model.step(first).state)
    expect(not any(t.requires_grad for t in tensors_in(carried)), "`carry` returns a tensor that is not detached")
    read(context.model, rest, carried)


def gradients_reach_every_parameter(context: CheckContext) -> None:
    expect_gradients(context.model, lambda: context.model.predict(full_batch(context), None).nll.sum())


def probabilities_sum_to_one(context: CheckContext) -> None:
    model, targets = context.model, context.tokens.roll(1, 0)
    hidden, log_probs, _ = read(model, context.tokens)
    expect(log_probs.size(-1) == len(model.tokenizer), "`log_probs` does not cover the vocabulary")
    expect_no_gap(gaps(torch.ones(targets.shape), log_probs.exp().sum(-1)), "`log_probs` is not normalised")
    picked = -log_probs.gather(-1, targets[..., None])[..., 0]
    nll = model.lexicon.nll(hidden.flatten(0, 1), targets.flatten())
    expect_no_gap(gaps(picked, nll.view_as(picked)), "`nll` disagrees with `log_probs`")
    nll, total = model.lexicon.losses(hidden.flatten(0, 1), targets.flatten())
    expect_no_gap(gaps(picked, nll.view_as(picked)), "`losses` disagrees with `log_probs`")
    expect_equal(total.double(), nll.double().sum(), "the total that `losses` gives is not their sum")


def survives_save_and_load(context: CheckContext) -> None:
    model, copy = context.model, context.new_task()
    assert isinstance(copy, LanguageModel)
    copy.build(model.tokenizer)
    copy.load_state_dict(through_a_file(model.state_dict()))
    for new, old in zip(copy.regularizers, model.regularizers, strict=True):
        new.load_state_dict(through_a_file(old.state_dict()))
    found = read(model, context.tokens).gaps(read(copy.eval(), context.tokens))
    expect_no_gap(found, "a model that is loaded from the `state_dict` gives other outputs")


MODEL_CHECKS = [
    causal,
    causal_in_training,
    cut_invariant,
    leaves_its_state_and_input,
    rows_independent,
    padding_ignored,
    carry_ends_the_gradient,
    gradients_reach_every_parameter,
    probabilities_sum_to_one,
    survives_save_and_load,
]
