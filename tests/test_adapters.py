"""The neural cache, dynamic evaluation and interpolation."""

import copy
import math

import pytest
import torch

from helpers import measure, mentions, plugin, refusal
from nextword import Batch, TextData, load
from nextword.evaluation import token_losses
from nextword_plugins.mixing import fit_weights


def opened(run, corpus, **options):
    task, data = load(run).task, TextData(corpus, **options)
    data.tokenizer = task.tokenizer
    return task, data, Batch.of([data.split("test").tokens.tolist()], task.tokenizer.eos)


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize("segment", [3, 50])
def test_the_cache_equals_a_plain_loop(segment, wait, trained, corpus):
    task, data, whole = opened(trained("lstm"), corpus, segment=segment)
    output, targets, expected = task.predict(whole, None), whole.targets[0], []
    for t, (h, nll) in enumerate(zip(output.hidden[0], output.nll[0], strict=True)):
        p, past = math.exp(-nll.item()), slice(max(0, t - 9), t)
        if t > (9 if wait else 0):
            attention = (0.7 * output.hidden[0, past] @ h).softmax(0)
            p = 0.8 * p + 0.2 * attention[targets[past] == targets[t]].sum().item()
        expected.append(-math.log(p))
    found = token_losses(task, data, "test", [plugin("NeuralCache")(9, 0.7, 0.2, wait)])
    assert found.tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("config", ["lstm", "transformer-xl"])
def test_dynamic_evaluation_equals_scoring_and_then_stepping(config, trained, corpus):
    task, data, whole = opened(trained(config), corpus, segment=5)
    learner, state, expected = copy.deepcopy(task), None, []
    for inputs, targets in zip(whole.inputs.split(5, 1), whole.targets.split(5, 1), strict=True):
        output = learner.step(inputs, state)
        nll, state = learner.lexicon.nll(output.hidden, targets), learner.carry(output.state)
        expected += nll[0].tolist()
        learner.zero_grad()
        nll.mean().backward()
        for now, first in zip(learner.parameters(), task.parameters(), strict=True):
            now.data += -0.2 * now.grad + 0.1 * (first.data - now.data)
    found = token_losses(task, data, "test", [plugin("DynamicEvaluation")(0.2, 0.1)])
    assert found.tolist() == pytest.approx(expected, abs=1e-4)


def test_in_its_rms_form_each_step_is_divided_by_the_usual_gradient(trained, corpus):
    task, data, whole = opened(trained("lstm"), corpus, segment=5, batch_size=1)
    weights, train = list(task.parameters()), data.training_batches(0, 1, 0)

    def gradients(batch, state):
        output = task.step(batch[0], state)
        nll = task.lexicon.nll(output.hidden, batch[1])
        return nll, torch.autograd.grad(nll.mean(), weights), task.carry(output.state)

    found = token_losses(task, data, "test", [plugin("DynamicEvaluation")(0.01, 0, 0.001)])
    state, seen, expected = None, [], []
    for batch in map(train.load, train.plan(0)[:50]):
        _, own, state = gradients((batch.inputs, batch.targets), state)
        seen.append(own)
    usual, state = [torch.stack(each).square().mean(0).sqrt() for each in zip(*seen, strict=True)], None
    for batch in zip(whole.inputs.split(5, 1), whole.targets.split(5, 1), strict=True):
        nll, own, state = gradients(batch, state)
        expected += nll[0].tolist()
        for weight, gradient, scale in zip(weights, own, usual, strict=True):
            weight.data -= 0.01 * gradient / (scale + 0.001)
    assert found.tolist() == pytest.approx(expected, abs=1e-3)


def test_adapters_are_recorded_and_leave_the_checkpoint_untouched(trained):
    run = trained("lstm")
    before, plain = (run / "best.ckpt").read_bytes(), measure(run)
    adapted = measure(
        run, "--model.adapters+=DynamicEvaluation", "--model.adapters+=NeuralCache", "--model.adapters.window=9"
    )
    assert [adapter["name"] for adapter in adapted["protocol"]["adapters"]] == ["DynamicEvaluation", "NeuralCache"]
    assert adapted["protocol"]["adapters"][1]["window"] == 9
    assert (adapted["tokens"], plain["protocol"]["adapters"]) == (plain["tokens"], [])
    assert adapted["nll"] != plain["nll"]
    assert (run / "best.ckpt").read_bytes() == before


def test_fitted_weights_equal_a_grid_search():
    nll = torch.rand(2, 200, dtype=torch.float64) * torch.tensor([[3], [4]])
    grid = torch.linspace(0, 1, 1001, dtype=torch.float64)[:, None]
    likelihood = (grid * (-nll[0]).exp() + (1 - grid) * (-nll[1]).exp()).log().sum(1)
    assert fit_weights(nll)[0].item() == pytest.approx(grid[likelihood.argmax()].item(), abs=1e-3)


def test_interpolation_mixes_with_weights_from_the_validation_text(trained, corpus):
    runs = trained("kneser-ney"), trained("transformer")
    models = [opened(run, corpus, segment=8)[:2] for run in runs]
    valid, test = (torch.stack([token_losses(*model, split) for model in models]) for split in ("valid", "test"))
    result = measure(runs[0], "--model.adapters+=Interpolation", f"--model.adapters.runs=[{runs[1]}]")
    weights = fit_weights(valid)
    assert result["protocol"]["adapters"][0]["weights"] == pytest.approx(weights.tolist())
    assert result["nll"] == pytest.approx(-(weights @ (-test).exp()).log().mean().item())


def test_pairings_that_mean_nothing_are_refused(trained):
    def test(config, *options):
        return refusal("test", "--ckpt_path", trained(config), *options)

    assert mentions(test("kneser-ney", "--model.adapters+=NeuralCache"), "NeuralCache", "KneserNey")
    assert mentions(test("kneser-ney", "--model.adapters+=DynamicEvaluation"), "DynamicEvaluation", "KneserNey")
    assert "--model.adapters.wait" in test("lstm", "--model.adapters+=NeuralCache")
    assert "--data.streams 1" in test("lstm", "--model.adapters+=DynamicEvaluation", "--data.streams=2")
    characters = trained("lstm", "--data.tokenizer=char")
    assert "vocabulary" in test("lstm", "--model.adapters+=Interpolation", f"--model.adapters.runs=[{characters}]")
