import copy
import math
from functools import partial

import pytest
import torch
from lightning.pytorch import Callback, seed_everything
from torch.nn import functional as F

from helpers import BACKBONES, assert_identical, built_model, new_model, plugin, quick, trainer
from nextword import Batch, Regularizer, TextData, UserError, registry
from nextword.decoding import Sampler, roll_in
from nextword_plugins.regularizers.cosreg import mean_cosine

REGULARIZERS = {
    "AR": {},
    "TAR": {},
    "CosReg": {},
    "DAgger": {"decay": 0.5},
    "Distillation": {},
    "EMA": {},
    "EmbeddingDropout": {"rate": 0.3},
    "GaussianPrior": {},
    "GradientClipping": {"norm": 0.01},
    "LabelSmoothing": {},
    "MultiTokenPrediction": {},
    "NTASGD": {"finetune": True},
    "ScheduledSampling": {"schedule": "linear", "k": 0.5, "floor": 0},
    "SharedAffixes": {},
    "VariableBPTT": {},
    "WeightDrop": {},
    "ZLoss": {},
}
SGD = partial(torch.optim.SGD, lr=0.5)
STACKS = ("Llama", "Mamba2", "GatedDeltaNet", "MLSTM", "XLSTM", "MinGRU")  # whose norms make the first gradients large


def fit(corpus, *regularizers, backbone="LSTM", context="stream", settings=None, **options):
    seed_everything(0, verbose=False)
    model = new_model(
        backbone,
        settings=settings,
        regularizers=list(regularizers),
        optimizer=partial(SGD, lr=0.01) if backbone in STACKS else SGD,
    )
    trainer(**options).fit(model, TextData(corpus, context=context, batch_size=8, segment=12))
    return model


def made(name):
    return plugin(name, **REGULARIZERS[name])() if REGULARIZERS[name] else registry.load(name).example()


def flat(model):
    return torch.cat(
        [
            parameter.detach().flatten()
            for part in model.children()
            if part is not model.auxiliary
            for parameter in part.parameters()
        ]
    )


def test_the_table_above_has_every_built_in_regularizer():
    elsewhere = "LoRA", "ActivationCheckpointing"
    built_in = [name for name, (entry,) in registry.installed().items() if entry.dist.name == "nextword"]
    assert {name for name in built_in if issubclass(registry.load(name), Regularizer)} == {*REGULARIZERS, *elsewhere}


@pytest.mark.parametrize("backbone", quick(BACKBONES, "LSTM", "ONLSTM", "Transformer"))
def test_every_backbone_trains_with_every_regularizer(backbone, corpus):
    plain = fit(corpus, backbone=backbone, max_epochs=2)
    for name in REGULARIZERS:
        regularizer = made(name)
        if name == "WeightDrop" and backbone in ("NPLM", "Transformer", "TransformerXL", *STACKS):
            with pytest.raises(UserError, match=f"WeightDrop.*{backbone}"):
                fit(corpus, regularizer, backbone=backbone)
        else:
            model = fit(corpus, regularizer, backbone=backbone, max_epochs=2)
            assert model.results["perplexity"] < 1.2 * len(model.tokenizer), name
            assert not flat(model).equal(flat(plain)), f"{name} had no effect"


@pytest.mark.parametrize(("context", "precision"), [("sentence", "32-true"), ("stream", "bf16-mixed")])
def test_all_regularizers_train_together(context, precision, corpus):
    names = [name for name in REGULARIZERS if context == "stream" or name != "VariableBPTT"]
    names.remove("EMA")  # a run has one average
    model = fit(corpus, *(made(name) for name in names), context=context, precision=precision, max_epochs=2)
    assert math.isfinite(model.results["nll"])
    assert all(parameter.grad.abs().sum() > 0 for parameter in model.parameters() if parameter.grad is not None)


@pytest.mark.parametrize("name", REGULARIZERS)
def test_counts_refuse_every_regularizer_by_name(name):
    with pytest.raises(UserError, match=rf"\b{name}\b.*KneserNey"):
        plugin("KneserNey")(regularizers=[plugin(name)()]).build(built_model().tokenizer)


def test_no_reported_loss_includes_a_penalty(corpus):
    class Huge(Regularizer):
        def penalty(self, task, output):
            return torch.tensor(1000.0)

    plain, penalised = fit(corpus), fit(corpus, Huge())
    assert penalised.results == plain.results
    assert penalised.meter.latest["loss"] == plain.meter.latest["loss"]
    assert penalised.meter.latest["penalty/Huge"] == 1000


def test_cosreg_equals_the_sum_over_pairs_with_its_gradient():
    vectors = (torch.randn(9, 4, dtype=torch.float64) + 1).requires_grad_()
    pairs = sum(F.cosine_similarity(vectors[i], vectors[j], 0) for i in range(9) for j in range(9) if i != j) / 81
    fast = mean_cosine(vectors)
    torch.testing.assert_close(
        (fast, *torch.autograd.grad(fast, vectors)), (pairs, *torch.autograd.grad(pairs, vectors))
    )


@pytest.mark.parametrize("lexicon", [plugin("Softmax", tied=False), plugin("AdaptiveSoftmax", divisor=2)])
def test_cosreg_opens_a_cone_in_any_lexicon(lexicon):
    model = built_model(lexicon=lexicon)
    for parameter in model.lexicon.parameters():
        parameter.data += 0.1
    optimizer = torch.optim.Adam(model.lexicon.parameters(), 0.02)
    assert mean_cosine(model.lexicon.word_vectors()) > 0.5
    for _ in range(100):
        optimizer.zero_grad()
        plugin("CosReg")().penalty(model, None).backward()
        optimizer.step()
    assert mean_cosine(model.lexicon.word_vectors()) < 0


def test_clipping_limits_the_step_and_logs_the_norm_before(corpus):
    start = flat(fit(corpus, limit_train_batches=0))
    gradient = (start - flat(fit(corpus, max_steps=1))) / 0.5
    by_norm = fit(corpus, plugin("GradientClipping")(norm=0.01), max_steps=1)
    by_value = fit(corpus, plugin("GradientClipping")(norm=None, value=0.001), max_steps=1)
    torch.testing.assert_close((start - flat(by_norm)) / 0.5, gradient * 0.01 / gradient.norm(), atol=1e-6, rtol=0)
    torch.testing.assert_close((start - flat(by_value)) / 0.5, gradient.clamp(-0.001, 0.001), atol=1e-6, rtol=0)
    for model in by_norm, by_value:
        assert model.meter.latest["gradient_norm"] == pytest.approx(gradient.norm().item(), rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"schedule": "linear", "k": 0.9, "slope": 0.05, "floor": 0.2}, [0.9, 0.4, 0.2]),
        ({"schedule": "exponential", "k": 0.9, "floor": 0}, [1, 0.9**10, 0]),
        ({"schedule": "inverse_sigmoid", "k": 10, "floor": 0}, [10 / 11, 10 / (10 + math.e), 0]),
    ],
)
def test_sampling_schedules(settings, expected):
    sampling = plugin("ScheduledSampling")(**settings)
    assert [sampling.gold_probability(update) for update in (0, 10, 10**7)] == pytest.approx(expected)


@pytest.mark.parametrize("two_pass", [False, True])
def test_sampling_decides_token_by_token(two_pass):
    model, batch = built_model(), Batch.of([[1] * 200], bos=11)
    model.lexicon.bias.data[7] = 50  # its own prediction is always 7
    mixed = plugin("ScheduledSampling")("linear", 0.5, floor=0, two_pass=two_pass).prepare(model, batch)
    assert set(mixed.inputs[0, 1:].tolist()) == {1, 7}
    assert 70 < (mixed.inputs == 7).sum() < 130
    assert mixed.targets.equal(batch.targets)


def test_sampling_at_rate_zero_is_plain_training(corpus):
    never = plugin("ScheduledSampling")(floor=1)
    assert_identical(flat(fit(corpus, never, settings={"dropout": 0.3})), flat(fit(corpus, settings={"dropout": 0.3})))


@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_roll_in_predicts_from_the_mixed_prefix(backbone):
    model, batch = (built_model(backbone, init_range=1.0), Batch.of(torch.randint(11, (3, 10)).tolist(), bos=11))
    own, expected = torch.rand(3, 10) < 0.6, batch.inputs.clone()
    for time in range(1, 10):
        likeliest = model.lexicon.log_probs(model.step(expected[:, :time]).hidden[:, -1]).argmax(-1)
        expected[:, time] = likeliest.where(own[:, time], expected[:, time])
    assert roll_in(model.train(), batch, own, Sampler(0)).equal(expected)
    assert model.training


def test_dagger_keeps_every_round_and_trains_on_all(corpus):
    class Watch(Regularizer):
        def prepare(self, task, batch):
            seen.append((task.current_epoch, batch))
            return batch

    seen, dagger = [], plugin("DAgger")(decay=0)
    model = fit(corpus, dagger, Watch(), max_epochs=3)
    gold = torch.tensor([model.tokenizer.eos, *model.data.split("train").tokens])
    rounds, used = {0: gold, **dagger.rollouts}, {0: set(), 1: set(), 2: set()}
    for epoch, batch in seen:
        assert batch.real(batch.targets).equal(gold[batch.real(batch.positions) + 1])
        for inputs, positions, mask in zip(batch.inputs, batch.positions, batch.mask, strict=True):
            (source,) = [i for i, tokens in rounds.items() if inputs[mask].equal(tokens[positions[mask]].long())]
            used[epoch].add(source)
    assert used == {0: {0}, 1: {0, 1}, 2: {0, 1, 2}}


@pytest.mark.parametrize("backbone", ["RNN", "GRU", "LSTM", "ONLSTM"])
def test_weight_drop_never_touches_the_stored_weights(backbone):
    model, drop, batch = built_model(backbone), plugin("WeightDrop")(0.5), Batch.of([[1, 2, 3, 4]], bos=11)
    stored, evaluated = copy.deepcopy(model.state_dict()), model.predict(batch, None).nll
    for _ in range(50):
        model.train().predict(batch, None, drop.perturb(model))
    assert_identical(model.state_dict(), stored)
    assert_identical(model.eval().predict(batch, None).nll, evaluated)

    model.double().load_state_dict(stored)
    dropped = drop.perturb(model)
    model.train().predict(batch, None, dropped).nll.sum().backward()
    assert list(model.state_dict()) == list(stored)
    for name, stand_in in dropped.items():
        gradient = model.get_parameter(name).grad
        assert gradient[stand_in != 0].abs().sum() > 0
        assert not gradient[stand_in == 0].any()


def test_embedding_dropout_drops_whole_words_on_the_input_side_only():
    model, batch = built_model(size=200), Batch.of([[1, 2, 3]], bos=199)
    (table,) = (dropped := plugin("EmbeddingDropout")(0.5).perturb(model)).values()
    ratio = table / model.lexicon.embedding.weight
    assert (ratio == ratio[:, :1]).all()
    assert set(ratio.unique().tolist()) == {0, 2}
    output = model.predict(batch, None, dropped)
    torch.testing.assert_close(output.hidden, model.backbone(table[batch.inputs]).hidden)
    torch.testing.assert_close(output.nll, model.lexicon.nll(output.hidden, batch.targets))


def test_ar_tar_and_label_smoothing_follow_their_formulas():
    model = built_model(settings={"output_dropout": 0.5}).train()
    batch = Batch.of([[1, 2, 3, 4], [5, 6]], bos=11)
    output = model.predict(batch, None)
    raw = output.extras["undropped"]
    changes = torch.cat([raw[0, 1:] - raw[0, :-1], raw[1, 1:2] - raw[1, :1]])
    smoothed = F.cross_entropy(
        model.lexicon.log_probs(output.hidden[batch.mask]), batch.targets[batch.mask], label_smoothing=0.2
    )
    for regularizer, expected in [
        (plugin("AR")(2), 2 * output.hidden[batch.mask].square().mean()),
        (plugin("AR")(2, dropped=False), 2 * raw[batch.mask].square().mean()),
        (plugin("TAR")(3), 3 * changes.square().mean()),
        (plugin("LabelSmoothing")(0.2), smoothed - output.nll.sum() / 6),
    ]:
        torch.testing.assert_close(regularizer.penalty(model, output), expected, atol=1e-6, rtol=1e-4)


def test_variable_bptt_draws_the_papers_lengths():
    first, second = (plugin("VariableBPTT")().cut(100_000, 70, epoch) for epoch in (0, 1))
    lengths = torch.tensor(first).float()
    assert first != second
    assert (sum(first), sum(second), len(first)) == (100_000, 100_000, len(second))
    assert (lengths < 52).float().mean() == pytest.approx(0.05, abs=0.015)
    assert (lengths[lengths >= 52].mean(), lengths[lengths >= 52].std()) == pytest.approx((69.5, 5), abs=0.5)


class Record(Callback):
    """Each step's length, rate and weights."""

    def __init__(self):
        self.steps = []

    def on_train_batch_end(self, trainer, task, outputs, batch, index):
        self.steps.append((batch.inputs.size(1), trainer.optimizers[0].param_groups[0]["lr"], flat(task)))


def test_variable_bptt_scales_the_rate(corpus):
    fit(corpus, plugin("VariableBPTT")(), callbacks=[record := Record()])
    assert len({length for length, _, _ in record.steps}) > 1
    assert all(rate == pytest.approx(0.5 * length / 12) for length, rate, _ in record.steps)


def scripted(losses):
    """A regularizer that dictates the validation losses to those after it."""

    class Script(Regularizer):
        def on_validation_end(self, trainer, task):
            task.results["nll"] = losses[trainer.current_epoch]

    return Script()


def test_ntasgd_averages_the_steps_after_the_trigger_and_trains_on_the_raw_weights(corpus):
    losses = [5, 4, 4.5, 3.9, 4.2, 1, 1]  # with patience 2, 4.2 is the first that is worse than those further back
    model = fit(corpus, scripted(losses), plugin("NTASGD")(patience=2), max_epochs=7, callbacks=[record := Record()])
    iterates = torch.stack([step[2] for step in record.steps])
    assert_identical(iterates[-1], flat(fit(corpus, max_epochs=7)))
    torch.testing.assert_close(flat(model), iterates[len(iterates) * 5 // 7 :].mean(0))


def test_ntasgd_validates_the_average_even_with_an_unused_parameter(corpus):
    data, model = (
        TextData(corpus, batch_size=8, streams=10),
        new_model(regularizers=[plugin("NTASGD")(finetune=True)], optimizer=SGD),
    )
    model.unused = torch.nn.Parameter(torch.ones(2))
    trainer(max_epochs=2).fit(model, data)
    during_fit = model.results["nll"]
    trainer().validate(model, data, verbose=False)
    assert model.results["nll"] == during_fit


def test_fine_tuning_stops_at_a_stall_and_a_restart_forgets_the_average(corpus):
    stopped = fit(corpus, scripted([3, 2, 2.5, 1, 1]), plugin("NTASGD")(patience=0, finetune=True), max_epochs=5)
    assert stopped.trainer.current_epoch == 3
    model = fit(corpus, plugin("NTASGD")(finetune=True, restart_epoch=2), max_epochs=3, callbacks=[record := Record()])
    torch.testing.assert_close(flat(model), torch.stack([step[2] for step in record.steps]).chunk(3)[2].mean(0))
