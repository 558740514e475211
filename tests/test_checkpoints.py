"""Checkpoints from the past, damaged ones, and ones that ask for more than they may."""

import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import pytest
import torch

from helpers import (
    ROOT,
    TASKS,
    TINY,
    assert_identical,
    built_model,
    ending,
    measure,
    mentions,
    nextword,
    quick,
    refusal,
    slow,
    write_corpus,
    write_examples,
)
from nextword import UserError, load
from nextword.runs import checkpoint

KEPT = sorted((ROOT / "tests/checkpoints").glob("format-*/*.ckpt"))
INTRUDER = """
from pathlib import Path
from nextword_plugins.architectures.lstm import LSTM

Path("imported").touch()

class Mine(LSTM):
    pass
"""


# The next test scores the other language models too.
RESUMED = [path for path in KEPT if path.stem in ("lstm", "transformer-xl", "kneser-ney", *TASKS)]


@pytest.mark.parametrize("path", quick(KEPT, *RESUMED), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_stored_checkpoint_scores_as_it_did_and_resumes(path):
    expected = json.loads(path.with_name("expected.json").read_text())[path.stem]
    data = write_examples("data", path.stem) if path.stem in TASKS else write_corpus("data")
    result = measure(path, "--data.path", data)
    assert {name: result[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    if path.stem != "kneser-ney":
        shutil.copy(path, "last.ckpt")
        before = ending(".")[0]
        nextword(
            "fit",
            "--ckpt_path=last.ckpt",
            "--data.path",
            data,
            "--trainer.max_epochs=9",
            f"--trainer.max_steps={before + 1}",
        )
        assert ending(".")[0] == before + 1


@pytest.mark.parametrize("path", [path for path in KEPT if path.stem not in TASKS], ids=lambda path: path.stem)
def test_a_stored_language_model_gives_each_word_the_surprisal_that_it_did(path):
    expected = json.loads(path.with_name("scores.json").read_text("utf-8"))
    assert [row.surprisal for row in load(path).score(expected["text"])] == pytest.approx(expected[path.stem], abs=1e-4)


def test_every_task_has_a_stored_checkpoint():
    assert {path.stem for path in KEPT} >= {"lstm", "kneser-ney", "bpe", "byte", "char", "adaptive-softmax", *TASKS}


@pytest.fixture
def changed(trained):
    """changed(function) is a checkpoint that `function` has had its way with."""

    def write(function):
        saved = torch.load(trained("lstm") / "best.ckpt", weights_only=True)
        function(saved)
        torch.save(saved, "changed.ckpt")
        return "changed.ckpt"

    return write


@pytest.fixture
def intruder(monkeypatch, tmp_path):
    """A module that is no plugin, and leaves a mark when it is imported."""
    Path("intruder.py").write_text(INTRUDER)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("intruder", None)


class Runs:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_truncated_foreign_and_newer_files_get_one_sentence(changed, trained):
    whole = (trained("lstm") / "best.ckpt").read_bytes()
    files = {
        "empty": b"",
        "half": whole[: len(whole) // 2],
        "nearly": whole[:-30],
        "text": b"<html>",
        "pickle": pickle.dumps(Runs()),
    }
    for name, content in files.items():
        Path(name).write_bytes(content)
        assert mentions(refusal("score", "--ckpt_path", name), name, "damaged")
    assert "damaged" in refusal("test", "--ckpt_path", changed(lambda saved: saved.update(run_id=Runs())))
    assert not Path("ran").exists()
    for change, names in [
        ({"format_version": "1.0"}, ["nextword fit"]),
        ({"format_version": 2}, ["format", 2]),
        ({"vocabulary": None}, ["vocabulary"]),
        ({"config": {}}, ["config"]),
        ({"plugins": {"Mamba": "nextword-mamba 0.3"}}, ["Mamba", "nextword-mamba 0.3"]),
    ]:
        path = changed(lambda saved, change=change: saved.update(change))
        assert mentions(refusal("test", "--ckpt_path", path), path, *names)


@pytest.mark.parametrize("config", [slow("lstm"), "tagger"])
def test_the_documented_keys_are_enough(config, trained):
    whole = torch.load(trained(config) / "best.ckpt", weights_only=True)
    bare = {key: whole[key] for key in ("format_version", "state_dict", "vocabulary", "tokenizer", "inventory")}
    resolved = checkpoint.read(trained(config) / "best.ckpt").config  # with the path of its text
    torch.save(bare | {"config": {key: resolved[key] for key in ("model", "data")}}, "bare.ckpt")
    assert measure("bare.ckpt")["nll"] == measure(trained(config))["nll"]
    if config == "lstm":
        nextword("probe", "--ckpt_path=bare.ckpt", "--probe=Geometry", "--probe.tokens=0")
        nextword("test", "--ckpt_path=bare.ckpt")
        nextword("compare", "bare.ckpt", "--html=page.html")
        assert "Geometry" in Path("page.html").read_text("utf-8")
    nextword("fit", "--init_from=bare.ckpt", "--trainer.max_epochs=1", "--run_dir=tuned")
    assert "--init_from" in refusal("fit", "--ckpt_path=bare.ckpt")


def test_a_checkpoint_that_no_training_made_scores_all_of_a_new_file_and_only_the_end_of_its_own():
    for name in "own.txt", "new.txt":
        Path(name).write_text("w0 w1 w2\n" * 100)
    model = {"class_path": "LanguageModel", "init_args": {"width": 8, "backbone": {"class_path": "GRU"}}}
    config = {"model": model, "data": {"class_path": "TextData", "init_args": {"path": "own.txt"}}}
    task = built_model("GRU")
    checkpoint.write(Path("made.ckpt"), checkpoint.Checkpoint.of(task, config))
    assert_identical(load("made.ckpt").task.state_dict(), task.state_dict())
    assert [measure("made.ckpt", f"--data.path={name}.txt")["tokens"] for name in ("new", "own")] == [400, 20]


def test_a_checkpoint_says_where_its_plugins_are_from(trained):
    plugins = torch.load(trained("lstm") / "best.ckpt", weights_only=True)["plugins"]
    assert {name: origin.split()[0] for name, origin in plugins.items()} == dict.fromkeys(
        ["LSTM", "Softmax", "GradientClipping"], "nextword"
    )


@pytest.mark.parametrize(
    ("part", "key", "value"),
    [
        ("model", "backbone", {"class_path": "intruder.Mine"}),
        ("model", "backbone", "intruder.Mine"),
        ("model", "backbone", '{"class_path": "intruder\\x2eMine"}'),
        ("model", "regularizers", [{"class_path": "intruder.Mine"}]),
        ("model", "optimizer", "os.system"),
        ("model", "optimizer", "torch.optim.adam.torch.load"),
        ("at_test", "model.backbone", "intruder.Mine"),
        ("trainer", "callbacks", [{"class_path": "intruder.Mine"}]),
        ("trainer", "callbacks", [{"class_path": "LambdaCallback", "init_args": {"setup": "intruder.Mine"}}]),
    ],
)
def test_a_checkpoint_imports_nothing_of_its_own_choice(part, key, value, changed, intruder):
    path = changed(lambda saved: saved["config"][part].get("init_args", saved["config"][part]).update({key: value}))
    for command in ["fit"] if part == "trainer" else ["fit", "test", "generate"]:
        assert "--trust_checkpoint" in refusal(command, "--ckpt_path", path)
    assert not Path("imported").exists()


def test_a_class_of_the_wrong_kind_is_refused(changed):
    path = changed(lambda saved: saved["config"]["model"]["init_args"].update(schedule={"class_path": "torch.nn.ReLU"}))
    assert "Schedule" in refusal("test", "--ckpt_path", path)


def test_a_files_name_does_not_vouch_for_it(changed, intruder):
    path = changed(lambda saved: saved["config"]["model"]["init_args"].update(backbone={"class_path": "intruder.Mine"}))
    Path(path).rename("intruder.Mine")
    assert "--trust_checkpoint" in refusal("test", "--ckpt_path", "intruder.Mine")


def test_the_user_can_trust_a_checkpoint_or_name_a_class(corpus, intruder, trained):
    backbone = "--model.backbone=intruder.Mine", "--model.backbone.layers=1", "--model.backbone.dropout=0.2"
    nextword("fit", *TINY["lstm"], "--data.path", corpus, "--run_dir=run", *backbone)
    with pytest.raises(UserError, match=r"intruder\.Mine"):
        load("run")
    assert type(load("run", trust=True).task.backbone).__name__ == "Mine"
    expected = measure(trained("lstm"))["nll"]
    assert measure("run", "--trust_checkpoint")["nll"] == expected
    assert measure(trained("lstm"), "--model.backbone=intruder.Mine")["nll"] == expected
    assert "--trust_checkpoint" in refusal("test", "--ckpt_path=run")


def test_lightnings_own_classes_need_no_trust(corpus):
    stop = "--trainer.callbacks+={class_path: EarlyStopping, init_args: {monitor: val/nll}}"
    others = ["--trainer.logger={class_path: CSVLogger, init_args: {save_dir: logs}}", "--trainer.profiler=simple"]
    nextword("fit", *TINY["lstm"], "--data.path", corpus, "--run_dir=run", stop, *others, "--trainer.max_steps=2")
    nextword("fit", "--ckpt_path=run", "--trainer.max_steps=3")
    assert ending("run")[0] == 3
