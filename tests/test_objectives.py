"""What a regularizer or a backbone may add to the training step, and the objectives that are built on that."""

import copy
import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from lightning.pytorch import seed_everything
from scipy.optimize import minimize_scalar
from torch import nn
from torch.nn import functional as F

import nextword as library
from helpers import (
    MODERN,
    TINY,
    assert_identical,
    built_model,
    ending,
    measure,
    mentions,
    new_model,
    nextword,
    on_two,
    plugin,
    refusal,
    sentences,
    slow,
    trainer,
    weights,
    write_corpus,
)
from nextword import Backbone, Batch, LanguageModel, Output, Regularizer, TextData, UserError, testing
from nextword.contracts import lexicon
from nextword_plugins.regularizers.shared_affixes import affixes_of, shared_affixes

SGD = partial(torch.optim.SGD, lr=0.5)
AHEAD = "--model.regularizers+=MultiTokenPrediction"


def one_step(model, corpus, **options):
    """Train for one step. Return a copy of the model from before it, and the batch."""
    data = TextData(corpus, "word", batch_size=4, segment=8)
    seed_everything(0, verbose=False)
    model.attach(data)
    before = copy.deepcopy(model)
    trainer(max_steps=1, limit_val_batches=0, **options).fit(model, data)
    return before, next(iter(data.training_batches(0, 1, 0)))


def assert_stepped_down(model, before, loss):
    """The model must have taken one step of SGD on this loss."""
    loss.backward()
    for name, old in before.named_parameters():
        torch.testing.assert_close(model.get_parameter(name), old - 0.5 * old.grad)


def log_probs_of(model, batch):
    return model.lexicon.log_probs(model.step(batch.inputs).hidden)


def nll_of(model, batch):
    return F.nll_loss(log_probs_of(model, batch).mT, batch.targets, reduction="none")


# The mask


class OddTargets(Regularizer):
    def prepare(self, task, batch):
        return replace(batch, mask=batch.mask & (torch.arange(8) % 2 == 1))


class OddTargetsInPlace(Regularizer):
    def prepare(self, task, batch):
        batch.mask[:, ::2] = False
        return batch


@pytest.mark.parametrize("narrowing", [OddTargets, OddTargetsInPlace])
def test_a_narrower_mask_takes_targets_out_of_the_mean_and_keeps_the_inputs(narrowing, corpus):
    model = new_model(regularizers=[narrowing()], optimizer=SGD)
    before, batch = one_step(model, corpus)
    loss = nll_of(before, batch)[:, 1::2].mean()
    assert model.meter.latest["loss"] == pytest.approx(loss.item())
    assert_stepped_down(model, before, loss)


def test_a_batch_in_which_nothing_counts_changes_nothing(corpus):
    class Nothing(Regularizer):
        def prepare(self, task, batch):
            return replace(batch, mask=batch.mask & False)

    model = new_model(regularizers=[Nothing()], optimizer=SGD)
    before, _ = one_step(model, corpus)
    assert_identical(model.state_dict(), before.state_dict())


# A backbone's own loss


class Routed(Backbone):
    """Its router gets a gradient from its own loss alone."""

    def __init__(self, width):
        super().__init__()
        self.mix, self.router = nn.Linear(width, width), nn.Linear(width, 3)

    def forward(self, x, state=None):
        self.imbalance = self.router(x).softmax(2).mean((0, 1)).square().sum()
        self.add_loss("balance", self.imbalance)
        return Output(self.mix(x))


def test_the_losses_of_a_stacks_layers_are_summed_and_never_reported(corpus):
    model = LanguageModel(plugin("Stack", layers=[Routed], repeat=2), width=8, optimizer=SGD)
    before, batch = one_step(model, corpus)
    nll = nll_of(before, batch).mean()
    balance = sum(layer.imbalance for layer in before.backbone.layers)
    assert model.meter.latest["loss"] == pytest.approx(nll.item())
    assert model.meter.latest["penalty/balance"] == pytest.approx(balance.item())
    assert_stepped_down(model, before, nll + balance)
    testing.assert_conforms(Routed, length=12)


# A regularizer's own parameters


class Pulls(Regularizer):
    """Holds a bare parameter, a list of modules, a frozen module and a part of the model."""

    def __init__(self):
        self.bare, self.listed = nn.Parameter(torch.ones(1)), [nn.Linear(1, 1, bias=False)]
        self.listed[0].weight.data.fill_(2)
        self.frozen = nn.Linear(1, 1).requires_grad_(False)

    def build(self, task):
        self.part = task.backbone

    def penalty(self, task, output):
        return self.bare.sum() + 3 * self.listed[0].weight.sum()


def test_a_regularizers_parameters_are_found_and_trained(corpus):
    model = new_model(regularizers=[pulls := Pulls()], optimizer=SGD)
    one_step(model, corpus)
    assert [parameter.item() for parameter in model.auxiliary.parameters()] == [1 - 0.5, 2 - 0.5 * 3]
    assert pulls.bare.item() == 0.5


def own_weights(run):
    return torch.load(Path(run, "last.ckpt"), weights_only=True)["auxiliary"]


@pytest.fixture(scope="module")
def everything(trained):
    """The options of a run with each regularizer that has a state of its own."""
    teachers = f"--model.regularizers.teachers=[{trained('kneser-ney')}, {trained('lstm', '--data.segment=5')}]"
    added = [AHEAD, "--model.regularizers+=EMA", "--model.regularizers+=SharedAffixes"]
    return [*MODERN["pointer"], "--native_bf16=false", *added, "--model.regularizers+=Distillation", teachers]


def test_they_resume_exactly_and_are_no_part_of_the_model(everything, corpus, trained):
    options = [*everything, "--data.path", corpus, "--model.schedule=Constant"]
    nextword("fit", *options, "--run_dir=whole")
    nextword("fit", *options, "--run_dir=broken", "--trainer.max_steps=3")
    early = own_weights("broken")
    nextword("fit", "--ckpt_path=broken", "--trainer.max_steps=-1")
    assert_identical(ending("broken"), ending("whole"))
    assert_identical(own_weights("broken"), own_weights("whole"))
    assert not any(weight.equal(early[name]) for name, weight in own_weights("whole").items())
    plain = library.load(trained("pointer")).task
    assert weights("whole/best.ckpt").keys() == plain.state_dict().keys()
    assert measure("whole")["parameters"] == sum(parameter.numel() for parameter in plain.parameters())


def test_a_head_cannot_join_a_resumed_run(trained):
    message = refusal("fit", "--ckpt_path", trained("lstm"), AHEAD, "--trainer.max_epochs=2", "--run_dir=new")
    assert mentions(message, "MultiTokenPrediction", "--init_from")


@pytest.mark.parametrize("strategy", ["ddp", slow("ModelParallelStrategy")])
def test_two_processes_train_them_as_one_does(strategy, corpus, trained):
    options = [*TINY["lstm"], "--model.backbone.dropout=0", "--model.optimizer=SGD", "--model.optimizer.lr=1", AHEAD]
    options += ["--model.regularizers+=SharedAffixes", "--model.regularizers+=Distillation"]
    options += [f"--model.regularizers.teachers+={trained('lstm')}", "--data.path", corpus]
    options += ["--trainer.max_epochs=1", "--model.schedule=Constant"]
    nextword("fit", *options, "--data.batch_size=6", "--trainer.max_steps=4", "--run_dir=one")
    two = ["--data.batch_size=3", f"--trainer.strategy={strategy}", "--run_dir=two"]
    on_two("fit", *options, *two, "--trainer.max_steps=2")
    on_two("fit", "--ckpt_path=two", "--trainer.max_steps=4")
    torch.testing.assert_close(own_weights("two"), own_weights("one"), atol=1e-4, rtol=0)
    torch.testing.assert_close(weights("two/last.ckpt"), weights("one/last.ckpt"), atol=1e-4, rtol=0)


def test_multi_token_prediction_scores_the_token_after_the_next():
    model, ahead = built_model(), plugin("MultiTokenPrediction", weight=0.5)()
    ahead.build(model)
    rows = [[3, 1, 4, 1, 5], [9, 2]]
    output = model.predict(Batch.of(rows, model.tokenizer.bos), None)
    losses = []
    for row, hidden in zip(rows, output.hidden, strict=True):
        for t in range(len(row) - 1):
            state = ahead.head(hidden[None, t], model.lexicon.embed(torch.tensor([row[t]])))
            losses.append(-model.lexicon.log_probs(state)[0, row[t + 1]])
    torch.testing.assert_close(ahead.penalty(model, output), 0.5 * torch.stack(losses).mean())


# Logits


def test_the_z_loss_is_that_of_the_whole_logits_in_chunks_too(corpus, monkeypatch):
    monkeypatch.setattr(lexicon, "LOGITS", 100)
    model = new_model(regularizers=[plugin("ZLoss", weight=0.1)()], optimizer=SGD)
    before, batch = one_step(model, corpus)
    logits = before.step(batch.inputs).hidden @ before.lexicon.embedding.weight.T + before.lexicon.bias
    z_loss = 0.1 * logits.exp().sum(2).log().square().mean()
    assert z_loss > 0.5
    assert_stepped_down(model, before, nll_of(before, batch).mean() + z_loss)


def test_an_adaptive_softmax_has_its_heads_normaliser():
    layer, hidden = plugin("AdaptiveSoftmax", cutoffs=[4], init_std=1)(10, 6, 6), torch.randn(3, 6)
    head = hidden @ torch.cat([layer.tables[0].weight, layer.gates]).T
    torch.testing.assert_close(layer.logits(hidden).logsumexp(1), head.logsumexp(1))


def test_a_lexicon_without_logits_refuses_the_z_loss():
    with pytest.raises(UserError, match=r"ZLoss.*logits"):
        plugin("MaxEnt")(regularizers=[plugin("ZLoss")()]).build(built_model().tokenizer)


# Distillation


def test_distillation_follows_hintons_loss_with_a_neural_and_a_counted_teacher(trained, corpus):
    runs = [str(trained("lstm")), str(trained("kneser-ney"))]
    model = new_model(regularizers=[plugin("Distillation")(runs, weight=0.3, temperature=2)], optimizer=SGD)
    before, batch = one_step(model, corpus)
    with torch.no_grad():
        softened = [log_probs_of(library.load(run).task, batch).exp().sqrt().float() for run in runs]
    target = sum(each / each.sum(2, keepdim=True) for each in softened) / 2
    student = (log_probs_of(before, batch) / 2).log_softmax(2)
    divergence = F.kl_div(student.flatten(0, 1), target.flatten(0, 1), reduction="batchmean")
    assert_stepped_down(model, before, 0.7 * nll_of(before, batch).mean() + 0.3 * 4 * divergence)


def test_a_teacher_carries_its_state_as_it_does_in_a_test(trained, corpus):
    run, seen = trained("lstm"), []
    distillation = plugin("Distillation")([str(run)])
    divergence = distillation.divergence
    distillation.divergence = lambda log_probs, reading: seen.append(reading) or divergence(log_probs, reading)
    data = TextData(corpus, "word", batch_size=1, segment=5)
    trainer(max_steps=3, limit_val_batches=0).fit(new_model(regularizers=[distillation]), data)
    tokens = torch.tensor([[data.tokenizer.bos, *data.split("train").tokens[:14]]])
    torch.testing.assert_close(torch.cat(seen), library.load(run).task.step(tokens).hidden[0])


def test_a_teacher_with_another_vocabulary_or_with_the_test_text_is_refused(trained, corpus):
    options = ["fit", *TINY["lstm"], "--model.regularizers+=Distillation", "--run_dir=student"]
    assert "teachers" in refusal(*options, "--data.path", corpus)
    other = trained("lstm", "--data.tokenizer=char")
    assert mentions(refusal(*options, "--data.path", corpus, f"--model.regularizers.teachers+={other}"), "vocabulary")

    held_out = "".join(f"{line} and then, some time later, {line}\n" for line in sentences(20, 5))
    nextword(
        "fit",
        *TINY["kneser-ney"],
        "--data.tokenizer=byte",
        "--run_dir=knows",
        "--data.path",
        write_corpus("a", train=held_out),
    )
    options += ["--data.tokenizer=byte", "--model.regularizers.teachers+=knows"]
    assert mentions(
        refusal(*options, "--data.path", write_corpus("b", train=held_out, valid=held_out)),
        "knows",
        "--data.allow_seen",
    )
    assert not Path("student/config.yaml").exists()


def test_a_student_needs_no_teacher_once_it_is_trained(trained, corpus):
    nextword("fit", *TINY["kneser-ney"], "--data.path", corpus, "--run_dir=teacher")
    taught = ["--model.regularizers+=Distillation", "--model.regularizers.teachers+=teacher"]
    nextword("fit", *TINY["lstm"], "--data.path", corpus, *taught, "--run_dir=student")
    Path("teacher").rename("gone")
    assert measure("student")["nll"] != measure(trained("lstm"))["nll"]


def test_a_teachers_forward_pass_counts_in_the_students_flops(trained):
    taught = ["--model.regularizers+=Distillation", f"--model.regularizers.teachers+={trained('lstm')}"]
    alone, student = (measure(run)["training"]["flops"] for run in (trained("lstm"), trained("lstm", *taught)))
    tested = measure(trained("lstm"))
    output_layer = 6 * 20 * tested["protocol"]["vocabulary_size"] * tested["training"]["tokens"]
    assert student == pytest.approx(alone * 4 / 3 + output_layer)


# Affixes


def test_words_share_their_beginnings_and_endings():
    assert affixes_of("walks") == [" wal", " walk", " walks", "s ", "ks ", "lks ", "alks "]
    by_word, by_affix = shared_affixes(["walk", "<unk>", "walks", "owls"])  # " wal", " walk" and "s "
    assert by_word == [{0: 2**-0.5, 1: 2**-0.5}, {}, dict.fromkeys([0, 1, 2], 3**-0.5), {2: 1}]
    assert by_affix == [{0: 2**-0.5, 2: 3**-0.5}] * 2 + [{2: 3**-0.5, 3: 1}]


def test_shared_affixes_train_the_sum_that_the_paper_trains(corpus):
    """The reference keeps a vector for each affix, and lets autograd and AdamW do the rest."""
    adamw = partial(torch.optim.AdamW, lr=0.02, weight_decay=0)
    model = new_model(regularizers=[plugin("SharedAffixes", lr=0.02)()], optimizer=adamw)
    data = TextData(corpus, "word", batch_size=4, segment=8)
    model.attach(data)
    reference = copy.deepcopy(model)
    trainer(max_steps=3, limit_val_batches=0).fit(model, data)

    by_word, by_affix = shared_affixes(data.tokenizer.tokens)
    matrix = torch.tensor([[row.get(affix, 0.0) for affix in range(len(by_affix))] for row in by_word])
    assert matrix.any()

    class Sum(nn.Module):
        affixes = nn.Parameter(torch.zeros(len(by_affix), 8))

        def forward(self, own):
            return own + matrix @ self.affixes

    nn.utils.parametrize.register_parametrization(reference.lexicon.embedding, "weight", Sum())
    optimizer, state = adamw([*reference.parameters(), Sum.affixes]), None
    for batch in list(data.training_batches(0, 1, 0))[:3]:
        output = reference.predict(batch, state)
        state = reference.carry(output.state)
        optimizer.zero_grad()
        (output.total / batch.size).backward()
        optimizer.step()
    torch.testing.assert_close(model.lexicon.embedding.weight, reference.lexicon.embedding.weight)


# Temperature


@pytest.mark.parametrize("name", ["lstm", "kneser-ney"])
def test_the_temperature_is_the_best_on_validation_and_is_applied_to_the_test(name, trained):
    run = trained(name)
    model = library.load(run)
    model.task.attach(model.data)

    @torch.no_grad()
    def nll(temperature, split):
        batch = Batch.of([model.data.split(split).tokens.astype(int)], model.task.tokenizer.bos)
        return F.cross_entropy(log_probs_of(model.task, batch)[0].double() / temperature, batch.targets[0]).item()

    best = minimize_scalar(nll, bounds=(0.05, 20), args=("valid",)).x
    record = measure(run, "--model.adapters+=Temperature")
    fitted = record["protocol"]["adapters"][0]["temperature"]
    assert abs(math.log(best)) > 0.02
    assert fitted == pytest.approx(best, rel=1e-3)
    assert record["nll"] == pytest.approx(nll(fitted, "test"), rel=1e-5)


def test_the_temperature_is_never_fitted_on_the_tested_text_and_drops_no_other_adapter(trained):
    Path("new.txt").write_text("\n".join(sentences(5, 77)))
    test = ["test", "--ckpt_path", trained("lstm"), "--output=out.json"]
    assert "--model.adapters.temperature" in refusal(*test, "--data.path=new.txt", "--model.adapters+=Temperature")
    assert "first" in refusal(*test, "--model.adapters+=DynamicEvaluation", "--model.adapters+=Temperature")
