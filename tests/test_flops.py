"""The count of FLOPs against hand counts: 6 for each weight that a token meets."""

from functools import partial
from pathlib import Path

import pytest
from torch import nn

from helpers import measure, sentences
from nextword import Backbone, LanguageModel, Output, Regularizer, TextData, registry
from nextword.runs.flops import flops_per_token

D = 16  # the width


def counted(backbone, segment=16, lines=400, **options):
    """Return the FLOPs of a token, those of its output layer, and the task."""
    Path("text.txt").write_text("\n".join(sentences(lines, 0)))
    data = TextData("text.txt", "word", batch_size=2, segment=segment, hold_out="end")
    task = LanguageModel(backbone, width=D, **options)
    task.attach(data)
    return flops_per_token(task, data), 6 * D * len(task.tokenizer), task


class Library(Backbone):
    """torch's own layer, whose fast path hides its products, and a norm that remembers what it has seen."""

    def __init__(self, width):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(width, 2, 3 * width, batch_first=True)
        self.norm = nn.BatchNorm1d(width)

    def forward(self, x, state=None):
        return Output(self.norm(self.layer(x).mT).mT)


def test_torchs_attention_is_counted_and_counting_changes_nothing():
    flops, output_layer, task = counted(Library)
    assert flops == pytest.approx(6 * (4 * D * D + 2 * 16 * D + 6 * D * D) + output_layer)
    assert task.backbone.norm.num_batches_tracked == 0 and not task.backbone.norm.running_mean.any()


@pytest.mark.parametrize("segment", [9, 35])
def test_rows_that_are_added_for_speed_are_not_counted(segment):
    flops, output_layer, _ = counted(partial(registry.load("LSTM"), layers=1), segment)
    assert flops == pytest.approx(6 * 8 * D * D + output_layer)


def test_a_window_that_slides_only_in_evaluation_is_counted_as_in_training():
    flops, output_layer, _ = counted(partial(registry.load("Transformer"), layers=1, window=16))
    assert flops == pytest.approx(6 * (12 * D * D + 2 * 16 * D) + output_layer)


def test_a_memory_of_many_segments_is_counted_when_it_is_full():
    flops, output_layer, _ = counted(partial(registry.load("SelfAttention"), window=1024), segment=64, lines=12_000)
    assert flops == pytest.approx(6 * (4 * D * D + 2 * (1023 + 64) * D) + output_layer, rel=0.03)


class Twice(Regularizer):
    """A second pass with gradients, as R-Drop makes."""

    calls = 0

    def penalty(self, task, output):
        self.calls += 1
        return task.predict(output.batch, task.carried).total * 0


@pytest.mark.parametrize(("regularizer", "ratio"), [(Twice(), 2), (registry.load("ScheduledSampling")(), 4 / 3)])
def test_a_regularizers_passes_are_counted(regularizer, ratio):
    lstm = registry.load("LSTM")
    assert counted(lstm, regularizers=[regularizer])[0] == pytest.approx(ratio * counted(lstm)[0])
    assert not getattr(regularizer, "calls", 0)


def test_dagger_rolls_out_in_every_epoch_but_the_first(trained):
    def per_token(*options):
        training = measure(trained("lstm", "--trainer.max_epochs=2", *options))["training"]
        return training["flops"] / training["tokens"]

    assert per_token("--model.regularizers+=DAgger") == pytest.approx(per_token() * (1 + 1 / 6))
