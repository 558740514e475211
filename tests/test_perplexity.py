"""Every token is scored once, and the figure does not depend on how the text was batched."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import BACKBONES, assert_identical, built_model, new_model, plugin, trainer, write_corpus
from nextword import Batch, TextData
from nextword.data.batches import Batches, balanced_cut, fixed_cut, sentence_groups, stream_groups
from nextword.data.cache import Split
from nextword.evaluation import token_losses
from nextword.training.metrics import Likelihood

TEXT_23 = "the owl sees a fox\na hen\nthe old barn finds the red moon\na fox hunts the owl\n"  # 19 words, 4 ends


def split_of(tokens):
    return Split(
        np.array(tokens, np.int32), bos=0, eos=0, bytes=2 * len(tokens), characters=len(tokens), fingerprint=""
    )


@given(
    tokens=st.lists(st.integers(0, 3), min_size=1, max_size=60),
    rows=st.integers(1, 9),
    segment=st.integers(1, 9),
    processes=st.integers(1, 3),
    sentences=st.booleans(),
    cut=st.sampled_from([fixed_cut, balanced_cut]),
)
def test_every_token_is_a_target_once(tokens, rows, segment, processes, sentences, cut):
    split = split_of(tokens)
    groups = sentence_groups(split, rows, segment) if sentences else stream_groups(split, rows)
    shares = [list(Batches(split, groups, segment, rank, processes, cut)) for rank in range(processes)]
    seen = [
        triple
        for share in shares
        for batch in share
        for triple in zip(
            *(batch.real(part).tolist() for part in (batch.positions, batch.inputs, batch.targets)), strict=True
        )
    ]
    assert sorted(seen) == list(zip(range(len(tokens)), [0, *tokens], tokens, strict=False))
    assert len({len(share) for share in shares}) == 1


def run_test(model, **options):
    trainer().test(model, TextData(write_corpus("corpus", test=TEXT_23), **options), verbose=False)
    return model.results


@pytest.mark.parametrize("context", ["stream", "sentence"])
@pytest.mark.parametrize("backbone", ["LSTM", "Transformer", "TransformerXL"])
def test_batch_size_does_not_change_the_figure(backbone, context):
    model = new_model(backbone)
    results = [run_test(model, context=context, batch_size=size, segment=4) for size in (1, 4, 7, 50)]
    assert [result["tokens"] for result in results] == [23] * 4
    assert [result["nll"] for result in results] == pytest.approx([results[0]["nll"]] * 4, abs=1e-6)


def test_the_figure_is_that_of_one_plain_pass_from_eos():
    model = new_model()
    result = run_test(model, segment=5)
    ids = torch.tensor(model.tokenizer.encode("\n" + TEXT_23)).long()
    logits = model.eval().step(ids[None, :-1]).hidden[0] @ model.lexicon.embedding.weight.T + model.lexicon.bias
    nll = torch.nn.functional.cross_entropy(logits, ids[1:]).item()
    assert result["nll"] == pytest.approx(nll)
    assert result["perplexity"] == pytest.approx(math.exp(nll))
    assert result["bits_per_byte"] == pytest.approx(23 * nll / math.log(2) / len(TEXT_23))


@pytest.mark.parametrize("streams", [4, 7, 50])
def test_more_streams_lose_no_token(streams):
    assert run_test(new_model(), streams=streams)["tokens"] == 23


@pytest.mark.parametrize("backbone", BACKBONES)
def test_padding_is_not_scored_and_id_0_is(backbone):
    model = built_model(backbone)
    short, long = [3, 0, 2], [1, 2, 3, 4, 5, 6]
    together = Batch.of([short, long], model.tokenizer.eos)
    output = model.predict(together, None)
    assert together.size == 9
    assert (output.nll > 0).sum(1).tolist() == [3, 6]
    torch.testing.assert_close(output.nll[:1, :3], model.predict(Batch.of([short], model.tokenizer.eos), None).nll)

    repadded = model.predict(replace(together, inputs=together.inputs.masked_fill(~together.mask, 7)), None)
    assert_identical((output.nll, together.real(output.hidden)), (repadded.nll, together.real(repadded.hidden)))


@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_sentence_does_not_depend_on_the_one_before(backbone):
    model, losses = new_model(backbone), []
    for number, first in enumerate(["the owl sees", "a fox hunts the old hen"]):
        data = TextData(
            write_corpus(f"c{number}", test=f"{first}\na hen likes the barn\n"), context="sentence", segment=4
        )
        trainer().test(model, data, verbose=False)
        losses.append(token_losses(model.eval(), data, "test")[-6:])
    torch.testing.assert_close(*losses, rtol=0, atol=1e-6)


def likelihood_of(*losses):
    metric = Likelihood(split_of([1] * sum(map(len, losses))), unk=None)
    for nll in losses:
        metric.update(nll[None], Batch.of([[1] * len(nll)], bos=0))
    return metric.compute()


def test_windows_are_weighted_by_their_tokens():
    result = likelihood_of(torch.ones(4), torch.tensor([6.0]))
    assert result["nll"] == 2
    assert result["bits_per_character"] == 2 * result["bits_per_byte"] == 2 / math.log(2)


def test_sums_are_float64_and_a_huge_loss_is_reported():
    assert likelihood_of(torch.tensor([2.0**25]), *[torch.ones(1)] * 7)["nll"] == (2**25 + 7) / 8
    result = likelihood_of(torch.full((3,), 800.0))
    assert (result["nll"], result["perplexity"]) == (800, math.inf)


@pytest.mark.parametrize(
    ("size", "offset", "dtype"), [(7, 0, torch.float32), (7, 5, torch.float32), (10, 0, torch.float16)]
)
def test_constant_scores_give_the_vocabulary_size(size, offset, dtype):
    lexicon = plugin("Softmax")(size, 4, 4).to(dtype)
    lexicon.bias.data += offset
    nll = lexicon.nll(torch.zeros(32768, 4, dtype=dtype), torch.randint(size, (32768,)))
    assert likelihood_of(nll)["perplexity"] == pytest.approx(size, rel=1e-6)
