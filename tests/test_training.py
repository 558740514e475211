"""Schedules, accumulation and the carried state, under a plain Lightning Trainer."""

import math
from functools import partial

import pytest
import torch
from lightning.pytorch import Callback, seed_everything
from lightning.pytorch.callbacks import EarlyStopping

from helpers import assert_identical, new_model, trainer, write_corpus
from nextword import Batch, Regularizer, TextData, UserError
from nextword.schedules import Constant, Cosine, Plateau, Step

SGD = partial(torch.optim.SGD, lr=1.0)


def rates(schedule, corpus, losses=None, **options):
    class Watch(Callback):
        def on_before_optimizer_step(self, trainer, task, optimizer):
            seen.append(optimizer.param_groups[0]["lr"])

        def on_validation_end(self, trainer, task):
            task.results["nll"] = losses[trainer.current_epoch] if losses else 0

    seen = []
    fitting = trainer(callbacks=[Watch()], **{"limit_train_batches": 1} | options)
    fitting.fit(new_model(optimizer=SGD, schedule=schedule), TextData(corpus, batch_size=2, segment=4))
    return seen


def test_warm_up(corpus):
    assert rates(Constant(warmup=4), corpus, max_epochs=6) == [0.25, 0.5, 0.75, 1, 1, 1]


def test_cosine_spans_the_epochs_or_else_the_steps(corpus):
    wave = [(1 + math.cos(math.pi * step / 4)) / 2 for step in range(4)]
    assert rates(Cosine(), corpus, max_epochs=2, limit_train_batches=4, accumulate_grad_batches=2) == wave
    assert rates(Cosine(), corpus, max_epochs=4, max_steps=3) == wave[:3]
    assert rates(Cosine(floor=0.5), corpus, max_epochs=None, max_steps=4) == [0.5 + share / 2 for share in wave]


def test_step(corpus):
    assert rates(Step(hold=2, every=2, divisor=4), corpus, max_epochs=5) == [1, 1, 0.25, 0.25, 0.0625]


def test_plateau(corpus):
    assert rates(Plateau(patience=1, divisor=2), corpus, [3, 4, 2, 4, 4, 4], max_epochs=6) == [1, 1, 1, 1, 1, 0.5]


@pytest.mark.parametrize(
    "optimizer",
    [
        partial(torch.optim.Adagrad, lr=0.1),
        partial(torch.optim.AdamW, lr=0.03, fused=True),
        partial(torch.optim.ASGD, lr=1),
        partial(torch.optim.RMSprop, lr=0.01),
        partial(torch.optim.LBFGS, max_iter=3, line_search_fn="strong_wolfe"),
    ],
)
def test_torchs_optimizers_learn(optimizer, corpus):
    model = new_model(optimizer=optimizer)
    trainer(max_epochs=2).fit(model, TextData(corpus, batch_size=10, segment=12))
    assert model.results["perplexity"] < 0.97 * len(model.tokenizer)


def test_accumulation_weighs_tokens_not_batches():
    path = write_corpus("corpus", train="a\na b c d e f g h i\n")  # 2 targets and 10
    data = TextData(path, context="sentence", batch_size=1, segment=10, min_count=1)
    accumulated, whole = new_model(optimizer=SGD), new_model()
    for model in accumulated, whole:
        seed_everything(0, verbose=False)
        model.build(data.tokenizer)
    fitting = trainer(accumulate_grad_batches=2)
    fitting.fit(accumulated, data)
    assert (fitting.num_training_batches, fitting.global_step) == (2, 1)

    tokens = data.split("train").tokens.tolist()
    (whole.predict(Batch.of([tokens[:2], tokens[2:]], data.tokenizer.eos), None).nll.sum() / 12).backward()
    for after, before in zip(accumulated.parameters(), whole.parameters(), strict=True):
        torch.testing.assert_close(after, before - before.grad)


def test_state_runs_on_through_validations_and_starts_afresh_each_epoch(corpus):
    class Watch(Regularizer):
        def penalty(self, task, output):
            outputs.append(output)

    outputs = []
    fitting = trainer(max_epochs=2, val_check_interval=2)
    fitting.fit(new_model(regularizers=[Watch()]), TextData(corpus, batch_size=8, segment=8))
    for index, output in enumerate(outputs):
        assert_identical(output.initial, outputs[index - 1].state if index % fitting.num_training_batches else None)


def test_lightnings_callbacks_see_the_metrics(corpus):
    fitting = trainer(max_epochs=9, callbacks=[EarlyStopping("val/perplexity", patience=1, min_delta=100)])
    fitting.fit(new_model(), TextData(corpus))
    assert fitting.current_epoch == 2


def test_a_loss_that_is_not_finite_stops_the_run(corpus):
    with pytest.raises(UserError, match=r"step \d.*--model.optimizer.lr"):
        trainer().fit(new_model(optimizer=partial(SGD, lr=math.inf)), TextData(corpus, batch_size=4, segment=8))
