"""The pointer against its formula, token by token, and its bookkeeping kept out of what users see."""

import math

import pytest
import torch

from helpers import measure, plugin, probe
from nextword import Batch, load
from nextword.data.tokenizers import Word
from nextword_plugins.models import pointer


def model_and_text():
    model = pointer.Pointer(window=5, key_width=3, backbone=plugin("GRU"), width=6)
    model.build(Word([*"abcde", "<unk>", "\n"]))
    for parameter in model.double().parameters():
        parameter.data.normal_()
    model.backbone.sentinel.data.mul_(5)
    return model, Batch.of([torch.randint(5, (13,)).tolist()], model.tokenizer.eos)


def by_the_formula(model, tokens, targets, reach=5):
    own = model.backbone
    h = own.inner(model.lexicon.inner.embed(tokens[None])).hidden[0]
    (query, after, before), vocabulary = own.project(h).chunk(3, 1), model.lexicon.inner.log_probs(h).exp()
    losses = []
    for t, word in enumerate(targets):
        places = range(max(0, t - reach + 1), t + 1)
        scores = [
            query[t] @ (after[s] + (before[s - 1] if s else 0)) / 3**0.5
            + own.by_distance[min(4, int(2 * math.log2(t - s + 1)))]
            - math.log(max(1, (t - s + 1) / 5))
            for s in places
        ]
        gate, *weights = torch.stack([h[t] @ own.sentinel + 6, *scores]).softmax(0)
        copied = sum(weight for weight, s in zip(weights, places, strict=True) if tokens[s] == word)
        losses.append(-(gate * vocabulary[t, word] + copied).log())
    return torch.stack(losses), -vocabulary[range(len(targets)), targets].log()


def test_a_longer_reach_keeps_the_weights_and_fades_with_distance():
    model, batch = model_and_text()
    longer = pointer.Pointer(window=5, key_width=3, reach=9, backbone=plugin("GRU"), width=6)
    longer.build(model.tokenizer)
    longer.double().load_state_dict(model.state_dict())
    expected, _ = by_the_formula(model, batch.inputs[0], batch.targets[0], reach=9)
    found = longer.eval().predict(batch, None).nll[0]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(found[:5], model.eval().predict(batch, None).nll[0, :5])
    assert (found - model.predict(batch, None).nll[0]).abs().max() > 0.01


def test_the_losses_and_their_gradients_are_the_formulas(monkeypatch):
    monkeypatch.setattr(pointer, "BLOCK", 4)
    model, batch = model_and_text()
    found, (expected, alone) = (
        model.eval().predict(batch, None),
        by_the_formula(model, batch.inputs[0], batch.targets[0]),
    )
    assert (expected - alone).abs().max() > 0.1
    torch.testing.assert_close(found.nll[0], expected)
    weights = list(model.parameters())
    torch.testing.assert_close(*(torch.autograd.grad(loss, weights) for loss in (found.total, expected.sum())))


def test_in_training_the_vocabulary_learns_from_its_own_loss():
    model, batch = model_and_text()
    found, (expected, alone) = (
        model.train().predict(batch, None),
        by_the_formula(model, batch.inputs[0], batch.targets[0]),
    )
    torch.testing.assert_close(found.total, expected.sum())
    for weight, loss in (model.lexicon.inner.bias, alone), (model.backbone.sentinel, expected):
        torch.testing.assert_close(
            *(torch.autograd.grad(x, weight, retain_graph=True) for x in (found.total, loss.sum()))
        )


@pytest.mark.usefixtures("no_pictures")
def test_vectors_probes_and_the_cache_see_the_states_without_the_ids(trained):
    run = trained("pointer")
    for layer in 0, 1, -1:
        assert load(run).embed(["the owl sees"], layer=layer)["vectors"].shape == (1, 16)
    same = [
        measure(run, "--model.adapters+=NeuralCache", "--model.adapters.window=5", f"--model.adapters.theta={x}")
        for x in (0, 1e-4)
    ]
    assert same[0]["nll"] == pytest.approx(same[1]["nll"], abs=1e-4)  # ids would swamp so small a θ
    assert probe(run, "Geometry")["tables"]["hidden states"][0]["mean cosine"] < 0.9
