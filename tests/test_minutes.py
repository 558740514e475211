"""`--minutes`, against a clock that moves by a fixed amount for each step and each validation batch."""

from pathlib import Path
from types import SimpleNamespace

import pytest

import nextword as library
from helpers import assert_identical, ending, mentions, nextword, refusal
from nextword import Task
from nextword.runs import checkpoint
from nextword_plugins import minutes

OPTIONS = [
    "fit",
    "--config=lstm",
    "--model.width=8",
    "--data.tokenizer=word",
    "--data.batch_size=4",
    "--data.segment=8",
]


@pytest.fixture
def clock(monkeypatch):
    """A step takes a second, and a validation batch half of one."""
    clock = SimpleNamespace(now=0.0)

    def slowed(method, seconds):
        def call(self, batch):
            clock.now += seconds
            return method(self, batch)

        return call

    monkeypatch.setattr(minutes, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(Task, "training_step", slowed(Task.training_step, 1))
    monkeypatch.setattr(Task, "validation_step", slowed(Task.validation_step, 0.5))
    return clock


def test_the_run_ends_on_time_and_its_budget_repeats_it(clock, corpus):
    options = [*OPTIONS, "--data.path", corpus, "--data.fit_streams=1"]
    nextword(*options, "--minutes=1.5", "--run_dir=timed")
    assert clock.now == pytest.approx(90, rel=0.08)
    saved = checkpoint.read(Path("timed/last.ckpt"))
    assert saved.progress["callbacks"]["Cosine"]["total"] == saved.global_step
    nextword(*options, "--tokens", saved.config["tokens"], "--run_dir=again")
    assert_identical(ending("again"), ending("timed"))
    assert sorted(path.name for path in Path().iterdir()) == ["again", "timed"]

    before = clock.now  # the same command finds its run, and times nothing
    assert library.fit(None, [*options[1:], "--minutes=1.5", "--run_dir=timed"]).finished
    assert clock.now == before


def test_what_it_cannot_time_is_refused(clock, trained, corpus):
    options = [*OPTIONS, "--data.path", corpus]
    for value in "0", "-1", "soon", "nan":
        assert mentions(refusal(*options, f"--minutes={value}"), "--minutes", value)
    assert mentions(refusal(*options, "--minutes=1", "--tokens=5k"), "--minutes", "--tokens")
    assert "no time" in refusal(*options, "--minutes=0.05")
    assert "new run" in refusal("fit", "--ckpt_path", trained("lstm"), "--minutes=1")
    assert mentions(refusal("fit", "--config=kneser-ney", "--minutes=1"), "--minutes", "KneserNey")
    assert not Path("runs").exists()
    assert "--minutes" in nextword("fit", "--help")
