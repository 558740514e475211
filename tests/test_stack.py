"""The Stack and its layers: chunked forms against their recurrences, long texts, and hybrids."""

import json
from pathlib import Path

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import nextword as library
from helpers import (
    BACKBONES,
    MODERN,
    TASKS,
    assert_identical,
    built_model,
    ending,
    measure,
    nextword,
    plugin,
    quick,
    refusal,
    slow,
    write_examples,
)
from nextword import UserError, registry, testing
from nextword.testing.reading import tensors_in

LINEAR = ["Mamba2", "GatedDeltaNet", "MLSTM", "XLSTM", "MinGRU"]
NEW = ["Llama", *LINEAR, "Mogrifier"]


def shaken(name, width=8, spread=0.3, **settings):
    torch.manual_seed(1)
    backbone = plugin(name, **BACKBONES[name] | settings)(width).eval()
    for parameter in backbone.parameters():
        parameter.data += spread * torch.randn_like(parameter)
    return backbone


@pytest.mark.parametrize("length", [1, 3, 13, 37])
@pytest.mark.parametrize("name", LINEAR)
def test_the_chunked_form_equals_the_recurrence_with_its_gradients(name, length):
    found = []
    for reference in False, True:
        backbone = shaken(name, reference=reference).double()
        before, x, direction = (torch.randn(2, size, 8, dtype=torch.float64) for size in (6, length, length))
        output = backbone(x.requires_grad_(), backbone(before.requires_grad_()).state)
        loss = (output.hidden * direction).sum() + sum(tensor.sin().sum() for tensor in tensors_in(output.state))
        found.append([output.hidden, output.state, torch.autograd.grad(loss, [before, x, *backbone.parameters()])])
    torch.testing.assert_close(*found, atol=1e-9, rtol=1e-9)


@pytest.mark.parametrize("name", ["Mamba2", "GatedDeltaNet"])
def test_total_forgetting_leaves_the_gradients_finite(name):
    backbone = shaken(name)
    backbone.layers[0].decay.bias.data += 200
    backbone(torch.randn(2, 9, 8)).hidden.sin().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in backbone.parameters())


@pytest.mark.parametrize("precision", ["float32", slow("autocast"), slow("bfloat16")])
@pytest.mark.parametrize("name", ["Llama", *LINEAR, slow("Mogrifier")])
@pytest.mark.thorough
def test_a_hundred_thousand_tokens_stay_finite_and_exact(name, precision):
    """The text repeats itself, and so must the output, however far in."""
    backbone = shaken(name, layers=1, **{"chunk": 128} if "chunk" in BACKBONES[name] else {})
    x = torch.randn(1, 2000, 8).repeat(1, 50, 1)
    dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, precision == "autocast"):
        output = backbone.to(dtype)(x.to(dtype))
    assert all(tensor.isfinite().all() for tensor in tensors_in((output.hidden, output.state)))
    if precision == "float32":
        torch.testing.assert_close(output.hidden[:, -2000:], output.hidden[:, 10_000:12_000], atol=2e-3, rtol=0)


@pytest.mark.parametrize("name", NEW)
def test_a_token_costs_the_same_work_and_memory_however_many_came_before(name):
    backbone, costs = shaken(name), []
    for length in 20, 200:
        with torch.no_grad():
            state = backbone(torch.randn(1, length, 8)).state
            with FlopCounterMode(display=False) as counter:
                state = backbone(torch.randn(1, 1, 8), state).state
        costs.append([counter.get_total_flops(), *(tensor.untyped_storage().nbytes() for tensor in tensors_in(state))])
    assert costs[0] == costs[1]


def test_each_token_sees_its_own_window_and_no_more():
    layer, x = plugin("SelfAttention", window=4)(8).double(), torch.randn(1, 1100, 8, dtype=torch.float64)
    whole = layer(x).hidden
    for end in 1, 3, 4, 5, 512, 513, 515, 1100:
        torch.testing.assert_close(whole[:, end - 1], layer(x[:, max(0, end - 4) : end]).hidden[:, -1])


def test_a_deep_stack_survives_a_dropped_first_word():
    backbone = plugin("Llama", layers=40)(64)
    (backbone(torch.zeros(1, 2, 64)).hidden * torch.randn(64)).sum().backward()
    assert torch.nn.utils.get_total_norm([parameter.grad for parameter in backbone.parameters()]).isfinite()


def test_a_stack_of_classics_keeps_the_contract_and_their_ways():
    layers = [plugin("ONLSTM", layers=1, chunk_size=2), plugin("TransformerXL", layers=1, heads=2, memory=0)]
    testing.assert_conforms(registry.load("Stack"), 8, length=24, layers=layers)
    model = built_model("Stack", settings={"layers": layers})
    output = model.step(torch.zeros(1, 5).long())
    assert output.extras["distances"].shape == (1, 5, 1)
    assert list(model.recurrent_weights()) == ["backbone.layers.0.layers.0.weight_hh"]
    assert len(model.backbone.transitions()) == 4
    assert model.carry(output.state)[1][0][0].size(1) == 0
    assert "--model.backbone.memory" in model.backbone.forgets(4, 9)


def test_a_layer_of_another_width_is_refused():
    with pytest.raises(UserError, match=r"\b8\b.*LSTM.*\b5\b"):
        plugin("Stack", layers=[plugin("LSTM", hidden=[5])])(8)


@pytest.mark.thorough
def test_a_hybrid_may_hold_a_third_partys_backbone(trained):
    pytest.importorskip("nextword_qrnn")
    layers = ["QRNN", {"class_path": "SelfAttention", "init_args": {"window": 3}}, "FeedForward"]
    run = trained("hybrid", f"--model.backbone.layers={json.dumps(layers)}", "--model.backbone.repeat=2")
    model = library.load(run)
    assert [type(layer).__name__ for layer in model.task.backbone.layers] == [
        "QRNN",
        "SelfAttention",
        "FeedForward",
    ] * 2
    assert "QRNN" in measure(run)["sources"]
    assert model.embed("the owl", layer=5)["vectors"].shape == (1, 16)


@pytest.mark.thorough
@pytest.mark.parametrize("starter", quick(MODERN, "hybrid"))
def test_a_starter_resumes_exactly_under_the_whole_recipe(starter, corpus):
    options = [*MODERN[starter], "--data.path", corpus, "--tokens=500", "--model.regularizers+=EMA"]
    nextword("fit", *options, "--run_dir=whole")
    nextword("fit", *options, "--run_dir=parts", "--trainer.max_steps=3")
    nextword("fit", "--ckpt_path=parts", "--trainer.max_steps=11")
    nextword("fit", "--ckpt_path=parts", "--trainer.max_steps=-1")
    assert ending("whole")[0] > 11
    assert_identical(ending("parts"), ending("whole"))


@pytest.mark.thorough
@pytest.mark.parametrize("starter", MODERN)
def test_a_starter_under_every_regularizer_adapter_and_probe(starter, trained):
    names = ["CosReg", "AR", "TAR", "EmbeddingDropout", "VariableBPTT", "LabelSmoothing", "GaussianPrior", "EMA"]
    for chosen in [*names, "ScheduledSampling", *["WeightDrop"] * (starter == "mogrifier")], ["DAgger", "NTASGD"]:
        run = trained(starter, "--trainer.max_epochs=2", *(f"--model.regularizers+={name}" for name in chosen))
    plain = measure(run)["perplexity"]
    for adapter in ["DynamicEvaluation"], ["NeuralCache", "--model.adapters.window=5"]:
        assert 1 < measure(run, "--model.adapters+", *adapter)["perplexity"] != plain
    for name in "Geometry", "GradientFlow", "Context", "ExposureBias", "MinimalPairs", "ReadingTimes", "SyntaxGym":
        Path(name).mkdir()
        assert library.load(run).probe(registry.load(name).example(Path(name))).numbers
    assert "distances" in refusal("probe", "--ckpt_path", run, "--probe=Parsing", "--probe.text=the owl")


@pytest.mark.thorough
@pytest.mark.parametrize("task", ["tagger", slow("translation"), slow("logic")])
@pytest.mark.parametrize("starter", quick(MODERN, "hybrid"))
def test_a_starter_lends_its_backbone_to_another_task(starter, task):
    own = [option for option in TASKS[task] if "backbone" not in option]
    options = [*own, "--config", starter, "--data.path", write_examples("data", task), "--trainer.max_steps=2"]
    nextword("fit", *options, "--run_dir=run")
    ours = library.load("run").task
    assert ours.width == 20
    kinds = {type(module).__name__.lower() for module in ours.modules()}
    assert ("selfattention" if starter in ("hybrid", "pointer") else starter.replace("-", "")) in kinds
    assert measure("run")["examples"] == 11
