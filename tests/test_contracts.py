"""Every installed plugin keeps its contract, and the checks catch plugins that do not."""

import pytest
import torch
from torch import nn

from helpers import nextword
from nextword import Adapter, Backbone, Output, Regularizer, registry, testing
from nextword_plugins.architectures.lstm import LSTM
from nextword_plugins.lexicons.softmax import Softmax


@pytest.mark.parametrize("name", registry.installed())
def test_installed_plugin(name):
    lines = nextword("plugins", "--check", name).splitlines()
    assert len(lines) >= 3
    assert all(line.startswith("ok") for line in lines)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("LSTM", {"hidden": [7, 5]}),
        ("ONLSTM", {"weight_drop": 0.4, "dropout": 0.3}),
        ("NPLM", {"direct": True, "order": 2}),
        ("Transformer", {"window": 5, "pre_norm": False}),
        ("Transformer", {"window": 5, "stride": 2}),
        ("TransformerXL", {"memory": 4, "same_length": True, "clamp": 3, "pre_norm": True}),
        ("TransformerXL", {"memory": 0}),
        ("AdaptiveSoftmax", {"divisor": 2, "tied": False}),
        ("AdaptiveSoftmax", {"embedding_width": 6, "cutoffs": []}),
        ("KneserNey", {"order": 1}),
        ("MaxEnt", {"order": 1, "skips": 0}),
        ("ScheduledSampling", {"schedule": "linear", "k": 0.5, "floor": 0, "two_pass": True}),
        ("NTASGD", {"finetune": True}),
    ],
)
def test_other_settings(name, settings):
    testing.assert_conforms(registry.load(name), **settings)


class Peeks(LSTM):
    def forward(self, x, state=None):
        return super().forward(x + x.roll(-1, 1), state)


class Forgets(LSTM):
    def forward(self, x, state=None):
        return super().forward(x)


class MixesRows(LSTM):
    def forward(self, x, state=None):
        return super().forward(x - x.mean(0), state)


class TimeMajorState(Backbone):
    def __init__(self, width):
        super().__init__()
        self.gru = nn.GRU(width, width, batch_first=True)

    def forward(self, x, state=None):
        return Output(*self.gru(x, state))


class ReadsPadding(LSTM):
    def forward(self, x, state=None):
        return super().forward(x * x.size(1), state)


class DeadWeight(LSTM):
    def __init__(self, width):
        super().__init__(width)
        self.unused = nn.Parameter(torch.ones(1))


class Unsaved(LSTM):
    def __init__(self, width):
        super().__init__(width)
        self.offset = torch.randn(width)

    def forward(self, x, state=None):
        return super().forward(x + self.offset, state)


class KeepsGraph(LSTM):
    def carry(self, state):
        return state


class RawScores(Softmax):
    def log_probs(self, hidden):
        return hidden @ self.word_vectors().T + self.bias


class OverwritesWeights(Regularizer):
    def perturb(self, task):
        task.lexicon.embedding.weight.data.mul_(0.9)
        return {}


class DetachedPenalty(Regularizer):
    def penalty(self, task, output):
        return output.hidden.detach().square().mean()


class Flatters(Adapter):
    def adapt(self, task, output):
        return output.nll * 0.9


class KeepsLearning(Adapter):
    def adapt(self, task, output):
        task.lexicon.bias.add_(1)
        return output.nll


@pytest.mark.parametrize(
    ("broken", "check"),
    [
        (Peeks, "causal"),
        (Forgets, "cut invariant"),
        (MixesRows, "rows independent"),
        (TimeMajorState, "rows independent"),
        (ReadsPadding, "padding ignored"),
        (DeadWeight, "gradients reach every parameter"),
        (Unsaved, "survives save and load"),
        (KeepsGraph, "trains"),
        (RawScores, "probabilities sum to one"),
        (OverwritesWeights, "hooks leave the weights and targets"),
        (DetachedPenalty, "penalty has a gradient"),
        (Flatters, "adapted probabilities are causal and sum to one"),
        (KeepsLearning, "leaves the model as it was"),
    ],
)
def test_a_broken_plugin_is_caught(broken, check):
    with pytest.raises(AssertionError, match=f"\n{check}: "):
        testing.assert_conforms(broken)
