"""Every installed plugin keeps its contract, and the checks catch plugins that do not."""

import re

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from broken_plugins import BROKEN, HundredPlaces, HundredPositions, MixesRows, Peeks, Plain
from helpers import mentions, nextword, refusal, slow
from nextword import Backbone, Output, registry, testing
from nextword.config import catalogue
from nextword.config.catalogue import kind
from nextword.language_model import MaskedModel

# These are checked on a long text. `make test` gives them 70 tokens, which are past the usual window or chunk.
COSTLY = [name for role in ("backbone", "lexicon", "model", "adapter", "encoder") for name in catalogue.names(role)]
# Another plugin holds each of these, or is much like it.
WITHIN = ["Stack", "Copy", "Permutation", *(name for name in registry.installed() if name.endswith("Layer"))]


@pytest.mark.parametrize(
    "arguments",
    [
        *(f"{name} --length=70" if name in COSTLY else name for name in registry.installed() if name not in WITHIN),
        *map(slow, dict.fromkeys(COSTLY + WITHIN)),
    ],
)
def test_installed_plugin(arguments):
    lines = nextword("plugins", "--check", *arguments.split()).splitlines()
    assert len(lines) >= 2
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
    testing.assert_conforms(registry.load(name), length=24, **settings)


def role_of(plugin):
    return "masked" if issubclass(plugin, MaskedModel) else kind(plugin)


@pytest.mark.parametrize(("plugin", "check", "words", "options"), BROKEN, ids=[row[0].__name__ for row in BROKEN])
def test_a_broken_plugin_is_caught(plugin, check, words, options, monkeypatch):
    suite = testing.SUITES[role_of(plugin)]
    named = [function for function in suite.checks if function.__name__.replace("_", " ") == check]
    monkeypatch.setitem(testing.SUITES, role_of(plugin), suite._replace(checks=named))
    problem = dict(testing.check(plugin, 10, **options))[check]
    assert problem
    assert re.search(words, problem)


@pytest.mark.parametrize("role", testing.SUITES)
def test_every_check_has_a_broken_plugin(role):
    suite = testing.SUITES[role]
    names = {check.__name__.replace("_", " ") for check in suite.gates + suite.checks}
    assert names == {check for plugin, check, *_ in BROKEN if testing.SUITES[role_of(plugin)] is suite}


def test_assert_conforms_names_the_check():
    with pytest.raises(AssertionError, match=r"Peeks .*\ncausal: "):
        testing.assert_conforms(Peeks, length=12)


def test_rows_that_mix_are_not_called_a_leak():
    assert dict(testing.check(MixesRows, length=24))["causal"] is None


class LogSpaceScan(Plain):
    """Its sums of logarithms grow with the length, and so does their rounding."""

    def forward(self, x, state=None):
        gate = self.mix(x)
        decay = F.logsigmoid(-gate).cumsum(1)
        first = torch.zeros_like(x[:, :1]) if state is None else state
        logs = decay + torch.cat([first, F.logsigmoid(gate) + x - decay], 1).logcumsumexp(1)[:, 1:]
        return Output(logs.exp(), logs[:, -1:])


class FourierConvolution(Backbone):
    """Later tokens do change the rounding of earlier outputs."""

    def __init__(self, width):
        super().__init__()
        self.rates, self.norm = nn.Parameter(torch.linspace(-4, 0, width)), nn.LayerNorm(width)

    def forward(self, x, state=None):
        text = x if state is None else torch.cat([state, x], 1)
        n = text.size(1)
        kernel = (-torch.arange(n)[:, None] * self.rates.exp()).exp()
        mixed = torch.fft.irfft(torch.fft.rfft(text, 2 * n, 1) * torch.fft.rfft(kernel, 2 * n, 0), 2 * n, 1)
        return Output(self.norm(mixed[:, n - x.size(1) : n]), text)


class Routes(Plain):
    """Later tokens decide which random numbers earlier ones get."""

    def __init__(self, width):
        super().__init__(width)
        self.dropout = nn.Dropout(0.5)

    def spoil(self, x, positions):
        routed = torch.zeros_like(x)
        for chosen in x[..., 0] > 0, x[..., 0] <= 0:
            routed[chosen] = self.dropout(x[chosen])
        return routed


class OwnGenerator(Plain):
    generator = torch.Generator()

    def spoil(self, x, positions):
        return x + self.training * torch.randn(x.shape, generator=self.generator)


@pytest.mark.parametrize("right", [Plain, LogSpaceScan, FourierConvolution, Routes, OwnGenerator])
def test_no_false_alarm(right):
    testing.assert_conforms(right, 8)


@pytest.mark.parametrize("limited", [HundredPositions, HundredPlaces])
def test_a_limit_by_design_passes_at_its_length(limited):
    testing.assert_conforms(limited, 8, length=100)
    assert "101 tokens" in testing.check(limited, 8, length=101)[-1].problem


class OwnLength(HundredPositions):
    def __init__(self, width, length=None):
        super().__init__(width)
        assert length == 3


class PassesLengthOn(OwnLength):
    def __init__(self, width, **kwargs):
        super().__init__(width, **kwargs)


@pytest.mark.parametrize("plugin", [OwnLength, PassesLengthOn])
def test_a_plugins_own_length_reaches_it(plugin):
    assert "300 tokens" in testing.check(plugin, 8, length=3)[-1].problem
    testing.assert_conforms(plugin, 8, length=3, check_length=20)


def test_the_command_takes_a_length(monkeypatch):
    load = registry.load
    monkeypatch.setattr(registry, "load", lambda name: OwnLength if name == "GRU" else load(name))
    command = ["plugins", "--check=GRU", "--settings={length: 3}"]
    assert "ok    causal" in nextword(*command, "--length=20")
    with pytest.raises(SystemExit, match="1"):
        nextword(*command)
    assert mentions(refusal(*command, "--length=0"), "length", 12, 0)
