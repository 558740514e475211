"""A study against the commands that it stands for, and what it does again after each kind of change."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from helpers import assert_identical, measure, nextword, read_table, refusal, shared, weights
from nextword import UserError
from nextword_plugins.commands.study import design
from nextword_plugins.commands.study.matching import matched
from nextword_plugins.commands.study.plan import outside, plans

BASE = {"data.batch_size": 4, "data.segment": 8, "tokens": 300, "model.schedule.warmup": 2}
RATES = [0.02, 1e-6]


def written(corpus, name="study.yaml", **keys):
    base = BASE | {"data.path": str(corpus)} | keys.pop("base", {})
    Path(name).write_text(yaml.safe_dump({"base": base, "arms": {"lstm": {"model.width": 8}}} | keys, sort_keys=False))
    return name


def study(file, *options, folder="study"):
    nextword("study", file, "--run_dir", folder, *options)
    return summary(folder)


def summary(folder="study"):
    return json.loads(Path(folder, "summary.json").read_text())


def stamps(folder="study"):
    return {path.name: path.stat().st_mtime_ns for path in Path(folder, "steps").glob("*.json")}


def test_a_whole_study_and_then_only_what_is_missing(corpus):
    arms = {
        "lstm": {"config": "lstm"},
        "50% <b>gru_": {"config": "gru", "tune": None},
        "cached": {"ckpt_path": "lstm", "model.adapters+": "NeuralCache", "model.adapters.window": 5},
    }
    keys = {"match": {"parameters": "4k"}, "tune": {"model.optimizer.lr": RATES}, "seeds": [1, 2]}
    found = study(written(corpus, arms=arms, **keys), "--jobs=2")
    lstm, gru, cached = found["arms"].values()
    assert [arm["parameters"] for arm in (lstm, gru)] == pytest.approx([4000, 4000], rel=0.05)
    assert (lstm["chosen"], gru["chosen"], lstm["difference"]) == ({"model.optimizer.lr": 0.02}, {}, None)
    assert any("edge of the grid" in note and "larger" in note for note in found["notes"])
    assert len(list(Path("study/runs").iterdir())) == 5 == 1 + len(list(Path("study/runs").glob("*/test.json")))

    settings = BASE | {"data.path": corpus} | lstm["matched"] | lstm["chosen"] | {"seed_everything": 2}
    nextword("fit", "--config=lstm", *(f"--{name}={value}" for name, value in settings.items()), "--run_dir=alone")
    assert_identical(weights("alone/best.ckpt"), weights(f"study/{lstm['runs']['2']}/best.ckpt"))
    assert lstm["values"]["2"] == measure("alone")["perplexity"]
    assert (
        cached["values"]["2"]
        == measure("alone", "--model.adapters+=NeuralCache", "--model.adapters.window=5")["perplexity"]
    )
    assert cached["difference"]["covers"].endswith("(paired)") and "paired" not in gru["difference"]["covers"]
    runs = [f"study/{run}" for arm in (lstm, gru) for run in arm["runs"].values()]
    _, row = read_table(nextword("compare", *runs, "--format=csv"), ",")
    assert [gru["difference"][key] for key in ("mean", "low", "high")] == [
        float(row[key]) for key in ("difference", "low", "high")
    ]
    assert r"50\% $<$b$>$gru\_ &" in Path("study/table.tex").read_text()
    assert r"| 50% \<b\>gru\_ |" in Path("study/table.md").read_text()
    assert "<b>" not in Path("study/report.html").read_text()
    figure = Path("study/figures/validation-perplexity.svg").read_text()
    assert "50% &lt;b&gt;gru_" in figure and "PolyCollection" in figure and "cached" not in figure

    before = stamps()
    Path("study/figures/mine.svg").touch()
    nextword("test", "--ckpt_path", runs[0], "--data.streams=3")  # no longer the study's test
    arms["gru"] = arms.pop("50% <b>gru_") | {"seeds": [1, 2, 3]}
    again = study(written(corpus, arms=arms, **keys))["arms"]
    assert sum(before.get(name) != time for name, time in stamps().items()) == 3  # that test, and a seed's two steps
    assert again["lstm"]["values"] == lstm["values"] and again["gru"]["values"].items() > gru["values"].items()
    assert Path("study/figures/mine.svg").exists()


@pytest.mark.thorough
def test_a_failure_is_reported_and_the_others_go_on(corpus, third_party, tmp_path):
    Path("site/fragile.py").write_text(
        "import os\nfrom nextword import Regularizer\n\n"
        "class Fragile(Regularizer):\n    def on_train_start(self, *_):\n        os.kill(os.getpid(), 9)\n"
    )
    diverging = {"model.optimizer": "SGD", "model.optimizer.lr": 1e38, "model.regularizers": []}
    arms = {"wild": diverging, "fragile": {"model.regularizers+": "fragile.Fragile"}, "fine": {}}
    file = written(corpus, arms=arms, base={"model.width": 8})
    assert "--trust_checkpoint" in refusal("study", file)
    with pytest.raises(SystemExit, match="1"):
        study(file, "--trust_checkpoint")
    wild, fragile, fine = summary()["arms"].values()
    assert "diverged" in str(wild["failures"]) and "signal 9" in str(fragile["failures"])
    assert (wild["values"], fragile["values"], len(fine["values"]), fine["difference"]) == ({}, {}, 1, None)

    before = stamps()
    Path("site/fragile.py").write_text("from nextword import Regularizer\n\nclass Fragile(Regularizer):\n    pass\n")
    with pytest.raises(SystemExit, match="1"):
        study(file, "--trust_checkpoint")
    assert stamps().items() > before.items()
    assert summary()["arms"]["fragile"]["values"] == fine["values"]
    with open("site/fragile.py", "a") as source:
        source.write("# changed\n")
    plan = nextword("study", file, "--run_dir=study", "--dry_run", "--trust_checkpoint").splitlines()
    assert ["0 of 2" in plan[3], "2 of 2" in plan[4]] == [True, True]


def test_a_counted_arm_passes_over_what_is_neural_and_a_steps_warning_is_shown(corpus):
    file = written(corpus, arms={"kn": {"config": "kneser-ney"}, "lstm": {}}, base={"model.schedule.warmup": 99})
    found = study(file, "--model.width=8")
    assert any(note.startswith("lstm: ") and "warmup" in note for note in found["notes"])
    assert found["arms"]["kn"]["parameters"] > 100 and found["arms"]["lstm"]["difference"]["mean"] > 0


@pytest.mark.thorough
def test_after_a_kill_it_ends_as_an_unbroken_one(corpus):
    file = written(corpus, base={"tokens": "6k"}, seeds=[1, 2])
    command = [sys.executable, "-m", "nextword", "study", file, "--run_dir=killed", "--jobs=2"]
    with subprocess.Popen(command) as running:
        while not any(Path("killed").glob("runs/*/last.ckpt")):
            assert running.poll() is None
            time.sleep(0.01)
        running.kill()
    assert study(file, folder="killed")["arms"] == study(file)["arms"]


@pytest.mark.thorough
def test_equal_flops_on_an_axis_with_a_counted_and_a_stored_model(corpus, trained):
    arms = {"narrow": {"model.width": 8}, "wide": {"model.width": 24}, "stored": {"ckpt_path": str(trained("gru"))}}
    file = written(corpus, arms=arms, axis={"flops": ["20M", "40M"]}, probes=["Geometry"])
    found = study(file, "--jobs=2")["arms"]
    for name, flops in {"narrow@20M": 20e6, "wide@20M": 20e6, "wide@40M": 40e6}.items():
        rows = read_table(Path("study", found[name]["runs"]["1"], "metrics.csv").read_text(), ",")
        assert max(float(row["train/flops"] or 0) for row in rows) == pytest.approx(flops, rel=0.06)
        assert found[name]["probes"]["Geometry"]["1"]
    assert found["narrow@40M"]["difference"] is None and found["wide@40M"]["difference"]
    assert [*found["stored@20M"]["values"].values()] == [measure(trained("gru"))["perplexity"]]
    assert Path("study/figures/scaling.pdf").exists()


@pytest.mark.thorough
def test_another_task_is_tuned_for_its_highest_headline():
    base = {"config": "parity", "data.length": 12, "data.draws": 3000, "data.held_out": 50}
    Path("study.yaml").write_text(
        json.dumps({"base": base, "arms": {"gru": {"config": "gru"}}, "tune": {"model.optimizer.lr": RATES[::-1]}})
    )
    (arm,) = study("study.yaml")["arms"].values()
    slow, fast = (trial["validation"] for trial in arm["trials"])
    assert slow < fast and arm["chosen"] == {"model.optimizer.lr": 0.02} and arm["figure"] == "accuracy"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"seed": [1]}, "Did you mean seeds?"),
        ({"arms": []}, "arms must be a mapping"),
        ({"arms": {"llama": {"config": None}}}, "config is empty"),
        ({"seeds": [1, 1]}, "different whole numbers"),
        ({"seeds": 3}, "such as [1, 2, 3]"),
        ({"tune": {"model.width": [4, 16]}}, "its model.width would be lost to tuning"),
        ({"arms": {"kn": {"config": "kneser-ney"}}, "probes": ["Geometry"]}, "`probes: null`"),
        ({"tune": {"model.optimizer.lr": 0.1}}, "needs a list"),
        ({"tune": {f"x{n}": [1, 2] for n in range(40)}}, "10,000 runs"),
        ({"base": {"seed_everything": 3}}, "Use seeds"),
        ({"base": {"data.path": "$DATA/book.txt"}}, "Give --data"),
        ({"arms": {"a": {}, "b": {"model.backbone": "Lama"}}}, "Arm b: In model: No plugin or class named Lama"),
        ({"arms": {"a": {"model.optimizer.lr": -1}}}, "Arm a: Invalid learning rate"),
        ({"arms": {"a": {}, "b": {"ckpt_path": "a", "tokens": 5}}}, "does not train"),
        ({"match": {"parameters": 5}}, "no model.width brings it within 5%"),
        ({"probes": [{"probe": "Geometry", "data.streams": 2}]}, "--data.streams means nothing here"),
        ({"probes": ["Parsing"]}, "Arm lstm: "),
        ({"tune": {"data.tokenizer": ["word", "char"]}}, "changes the vocabulary"),
    ],
)
def test_a_mistake_is_found_before_anything_is_written(keys, words, corpus):
    assert words in refusal("study", written(corpus, **keys), "--run_dir=study")
    assert not Path("study").exists()


@given(st.integers(30, 3000), st.integers(0, 50_000), st.integers(1, 30), st.sampled_from([1, 2]))
def test_matching_finds_a_size_wherever_there_is_one(width, linear, square, multiple):
    def size(value):
        if value % multiple:
            raise UserError("heads")
        return linear * value + square * value**2

    target = size(width * multiple)
    assert size(matched(size, target, "width", 200)) == pytest.approx(target, rel=0.05)


@pytest.mark.parametrize("name", design.shipped())
def test_a_shipped_study_is_listed_and_read(name):
    assert name in nextword("study")
    assert design.read(name, Path("data")).arms


@pytest.mark.thorough
@pytest.mark.parametrize("name", sorted(design.shipped().keys() - {"pretrained", "reading"}))  # those two download
def test_every_arm_of_a_shipped_study_can_be_built(name):
    arms = design.read(name, shared("ptb").parent).arms
    for corpus in "ptb", "wikitext-2":
        Path(corpus).symlink_to(shared(corpus))
    for arm in arms:
        arm.tune = {setting: values[:1] for setting, values in arm.tune.items()}
    assert len(plans(design.Design(name, None, arms))) == len(arms)


def test_a_folder_that_a_setting_names_is_known_by_all_its_files():
    Path("suites/more").mkdir(parents=True)
    keys = []
    for text in "ab":
        Path("suites/more/one.json").write_text(text)
        keys.append(outside({"probe.path": "suites"}))
    assert keys[0] != keys[1]
    for name in "runs", "steps":
        Path("suites/study", name).mkdir(parents=True)
        Path("suites/study", name, "results").touch()
    assert outside({"probe.path": "suites"}) == keys[1]


def test_a_run_that_was_trained_on_by_hand_is_not_taken_for_the_studys(corpus):
    file = written(corpus)
    first = study(file)["arms"]["lstm"]
    run = Path("study", first["runs"]["1"])
    for stamp in Path("study/steps").glob("*-best.json"):  # as after a kill just before it was written
        stamp.unlink()
    assert study(file)["arms"]["lstm"] == first
    nextword("fit", "--ckpt_path", run, "--tokens=2k")
    with pytest.raises(SystemExit, match="1"):
        study(file)
    arm = summary()["arms"]["lstm"]
    assert not arm["values"] and "another tokens than the study's" in str(arm["failures"])
    run.rename("mine")
    assert study(file)["arms"]["lstm"] == first


def test_a_stored_run_is_tested_again_when_its_text_changes():
    Path("text").mkdir()
    for name in "train", "valid", "test":
        Path("text", f"{name}.txt").write_text("a b c\na c\n" * 20)
    nextword("fit", "--config=kneser-ney", "--data.path=text", "--run_dir=kn")
    Path("study.yaml").write_text("arms: {stored: {ckpt_path: kn}}")
    before = study("study.yaml")["arms"]["stored"]["values"]
    Path("text/test.txt").write_text("c b a\n" * 20)
    assert before != study("study.yaml")["arms"]["stored"]["values"] == {"0": measure("kn")["perplexity"]}
