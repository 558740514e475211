"""A study against the commands that it stands for, and what it does again after each kind of change."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from helpers import ROOT, assert_identical, measure, mentions, nextword, read_table, refusal, shared, slow, weights
from nextword import UserError
from nextword.config.options import options_of
from nextword.runs import checkpoint
from nextword_plugins.commands.compare import charts, page
from nextword_plugins.commands.study import design, outputs
from nextword_plugins.commands.study.identity import outside
from nextword_plugins.commands.study.matching import matched
from nextword_plugins.commands.study.plan import as_arguments, plans
from nextword_plugins.commands.study.steps import Study

BASE = {"data.tokenizer": "word", "data.batch_size": 4, "data.segment": 8, "tokens": 300, "model.schedule.warmup": 2}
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
    return {
        path.name: path.stat().st_mtime_ns for path in Path(folder, "steps").glob("*.json") if path.stem != "results"
    }


def skip_figures(monkeypatch):
    """Drawing takes longer than all the steps of a tiny study."""
    monkeypatch.setattr(charts, "draw", lambda groups: charts.Figures({}, {}))
    monkeypatch.setattr(page, "write", lambda *arguments: None)


@pytest.mark.thorough
def test_a_whole_study_and_then_only_what_is_missing(corpus, monkeypatch):
    arms = {
        "lstm": {"config": "lstm"},
        "50% <b>gru_": {"config": "gru", "tune": None},
        "cached": {"ckpt_path": "lstm", "model.adapters+": "NeuralCache", "model.adapters.window": 5},
    }
    keys = {"match": {"parameters": "4k"}, "tune": {"model.optimizer.lr": RATES}, "seeds": [1, 2], "extend": 0}
    found = study(written(corpus, arms=arms, **keys), "--jobs=2")
    lstm, gru, cached = found["arms"].values()
    assert [arm["parameters"] for arm in (lstm, gru)] == pytest.approx([4000, 4000], rel=0.05)
    assert (lstm["chosen"], gru["chosen"], lstm["difference"]) == ({"model.optimizer.lr": 0.02}, {}, None)
    assert any(mentions(note, "lstm", "model.optimizer.lr", "0.02", "edge") for note in found["notes"])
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
    figure = Path("study/figures/validation-perplexity.svg").read_text()
    assert "50% &lt;b&gt;gru_" in figure and "PolyCollection" in figure and "cached" not in figure

    skip_figures(monkeypatch)
    before = stamps()
    Path("study/figures/mine.svg").touch()
    nextword(
        "test", "--ckpt_path", runs[0], "--data.streams=3", "--output", f"{runs[0]}/test.json"
    )  # no longer the study's test
    arms["gru"] = arms.pop("50% <b>gru_") | {"seeds": [1, 2, 3]}
    again = study(written(corpus, arms=arms, **keys))["arms"]
    assert sum(before.get(name) != time for name, time in stamps().items()) == 3  # that test, and a seed's two steps
    assert again["lstm"]["values"] == lstm["values"] and again["gru"]["values"].items() > gru["values"].items()
    assert [path.name for path in Path("study/figures").iterdir()] == ["mine.svg"]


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


@pytest.mark.thorough
def test_causal_and_masked_arms_share_their_probes_and_no_difference(corpus):
    Path("pairs.tsv").write_text("good\tbad\nthe owl sees\towl the sees\na hen hunts\ta hunts hen\n")
    arms = {name: {"config": name, "model.width": 8} for name in ["llama", "masked", "gpt-bert"]}
    found = study(written(corpus, arms=arms, probes=[{"probe": "MinimalPairs", "probe.path": "pairs.tsv"}]))["arms"]
    assert [arm["figure"] for arm in found.values()] == ["perplexity", *["pseudo_log_likelihood"] * 2]
    assert [bool(arm["difference"]) for arm in found.values()] == [False, False, True]
    assert all(arm["probes"]["MinimalPairs"] for arm in found.values())
    assert mentions(Path("study/table.md").read_text(), "perplexity", "pseudo")


def test_a_matched_arm_and_a_counted_one_which_passes_over_what_is_neural(corpus):
    name = "50% <b>lstm_"
    base = {"model.schedule.warmup": 99}
    file = written(corpus, arms={"kn": {"config": "kneser-ney"}, name: {}}, base=base, match={"parameters": 1050})
    nextword("study", "--model.width", "8", file, "--run_dir=study", "--jobs=2")
    kn, lstm = summary()["arms"].values()
    assert any(note.startswith("kn") and "discounts" in note for note in summary()["notes"])
    assert (
        kn["matched"] == {} and lstm["parameters"] == pytest.approx(1050, rel=0.05) and lstm["difference"]["mean"] > 0
    )

    settings = BASE | base | {"data.path": corpus} | lstm["matched"]
    nextword("fit", *(f"--{name}={value}" for name, value in settings.items()), "--run_dir=alone")
    assert_identical(weights("alone/best.ckpt"), weights(f"study/{lstm['runs']['1']}/best.ckpt"))
    assert r"50\% $<$b$>$lstm\_ &" in Path("study/table.tex").read_text()
    assert r"| 50% \<b\>lstm\_ |" in Path("study/table.md").read_text()
    assert "<b>" not in Path("study/report.html").read_text()
    assert "50% &lt;b&gt;lstm_" in Path("study/figures/validation-perplexity.svg").read_text()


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
        json.dumps(
            {"base": base, "arms": {"gru": {"config": "gru"}}, "tune": {"model.optimizer.lr": RATES[::-1]}, "extend": 0}
        )
    )
    (arm,) = study("study.yaml")["arms"].values()
    slow, fast = (trial["validation"] for trial in arm["trials"])
    assert slow < fast and arm["chosen"] == {"model.optimizer.lr": 0.02} and arm["figure"] == "accuracy"


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        ({"seed": [1]}, ["study.yaml", "seed", "seeds"]),
        ({"arms": []}, ["arms", "[]"]),
        ({"arms": {"llama": {"config": None}}}, ["llama", "config"]),
        ({"seeds": [1, 1]}, ["seeds", "[1, 1]"]),
        ({"extend": -1}, ["extend"]),
        ({"columns": ["FLOPS"]}, ["FLOPS", "FLOPs"]),
        ({"arms": {"a": {}, "b": {"against": "c"}}}, ["Arm b", "against"]),
        ({"seeds": 3}, ["seeds", "[1, 2, 3]"]),
        ({"tune": {"model.width": [4, 16]}}, ["model.width", "tune: null"]),
        ({"arms": {"kn": {"config": "kneser-ney"}}, "probes": ["Geometry"]}, ["Geometry", "probes: null"]),
        ({"tune": {"model.optimizer.lr": 0.1}}, ["tune", "model.optimizer.lr", "0.1"]),
        ({"tune": {f"x{n}": [1, 2] for n in range(40)}}, ["tune", 10_000]),
        ({"base": {"seed_everything": 3}}, ["seed_everything", "seeds"]),
        ({"base": {"data.path": "$DATA/book.txt"}}, ["--data", "book.txt"]),
        ({"arms": {"a": {}, "b": {"model.backbone": "Lama"}}}, ["Arm b", "Lama"]),
        ({"arms": {"a": {"model.optimizer.lr": -1}}}, ["Arm a", "-1"]),
        ({"arms": {"a": {}, "b": {"ckpt_path": "a", "tokens": 5}}}, ["Arm b", "ckpt_path", "tokens"]),
        ({"arms": {"a": {"probes": [{"probe": "Geometry", "probe.vectors": "arm:nobody"}]}}}, ["Arm a", "nobody"]),
        ({"arms": {"a": {}}, "match": {"parameters": 5}}, ["model.width", 5]),
        ({"match": {"parameters": 1000}}, ["model.width", "match: null"]),
        ({"arms": {"a": {}, "b": {"ckpt_path": "a", "probes": ["Geometry"]}}}, ["Arm b", "probes"]),
        ({"probes": [{"probe": "Geometry", "data.streams": 2}]}, ["--data.streams"]),
        ({"probes": ["Parsing"]}, ["Arm lstm", "path"]),
        ({"tune": {"data.tokenizer": ["word", "char"]}}, ["tune", "vocabulary"]),
    ],
)
def test_a_mistake_is_found_before_anything_is_written(keys, names, corpus):
    assert mentions(refusal("study", written(corpus, **keys), "--run_dir=study"), *names)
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
    for corpus in shared("ptb").parent.iterdir():
        Path(corpus.name).symlink_to(corpus / "input.txt" if corpus.name == "tinyshakespeare" else corpus)
    generator = design.shipped()[name].with_suffix(".py")
    if generator.exists():
        subprocess.run([sys.executable, generator, "."], check=True)
    if name == "converged":
        config = generator.parent / "configs/translator.yaml"
        nextword("fit", f"--config={config}", "--data.path=multi30k/tok", "--tokens=1k", "--run_dir=translator")
    arms = design.read(name, Path.cwd()).arms
    for arm in arms:
        arm.tune = {setting: values[:1] for setting, values in arm.tune.items()}
    assert len(plans(design.Design(name, None, arms))) == len(arms)


def test_what_base_the_command_line_and_an_arm_append_is_all_applied_in_order():
    def appended(name, value):
        return {"model.regularizers+": name, "model.regularizers.p": value}

    Path("study.yaml").write_text(json.dumps({"base": appended("A", 1), "arms": {"arm": appended("D", 4)}}))
    typed = options_of(appended("B", 2)) + options_of(appended("C", 3))
    (arm,) = design.read("study.yaml", settings=design.settings_of(typed)).arms
    values = [argument.partition("=")[2] for argument in as_arguments(design.override(arm.base, arm.settings))]
    assert "".join(values) == "A1B2C3D4"


def test_it_replaces_only_the_files_that_are_as_it_wrote_them(corpus):
    def publish(*names):
        with outputs.publishing(Path("paper")) as draft:
            for name in names:
                (draft / name).parent.mkdir(exist_ok=True)
                (draft / name).write_text(f"one of {names}")

    publish("table.tex", "figures/old.svg")
    Path("paper/figures/mine.svg").write_text("mine")
    publish("table.tex")
    assert os.listdir("paper/figures") == ["mine.svg"]
    with pytest.raises(UserError, match=r"mine\.svg"):
        publish("table.tex", "figures/mine.svg")
    assert "svg" not in Path("paper/table.tex").read_text()
    Path("paper/table.tex").write_text("mine")
    assert mentions(refusal("study", written(corpus), "--run_dir=paper"), "table.tex", "--run_dir")
    assert Path("paper/table.tex").read_text() == Path("paper/figures/mine.svg").read_text() == "mine"


def test_a_note_names_no_folder(tmp_path):
    note = f"See {tmp_path}/my study/steps/a.log. '/srv/ann/book.txt' and {tmp_path}/b.txt cost 2 bits/byte."
    found = Study(design.Design("study", None, []), {}, Path("my study")).without_folders(note)
    assert found == "See steps/a.log. '.../book.txt' and .../b.txt cost 2 bits/byte."


@pytest.mark.thorough
@pytest.mark.parametrize("send", [os.kill, os.killpg])  # SLURM signals every process of a job
def test_a_signal_has_the_running_fit_saved(send):
    Path("long.txt").write_text("".join(f"the owl sees {number % 97} of {number % 89}\n" for number in range(8000)))
    base = {"data.tokenizer": "word", "data.batch_size": 1, "data.segment": 1, "tokens": "1M"}
    command = [sys.executable, "-m", "nextword", "study", written("long.txt", base=base), "--run_dir=study"]
    with subprocess.Popen(command, start_new_session=True) as running:
        while not any(Path("study").glob("runs/*/metrics.csv")):
            assert running.poll() is None
            time.sleep(0.01)
        send(running.pid, signal.SIGTERM)
    assert running.returncode == 143 and any(Path("study").glob("runs/*/last.ckpt"))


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


@pytest.mark.thorough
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
    assert not arm["values"] and mentions(str(arm["failures"]), "tokens", run.name)
    run.rename("mine")
    assert study(file)["arms"]["lstm"] == first


def test_a_stored_run_is_tested_again_when_its_text_changes(monkeypatch):
    skip_figures(monkeypatch)
    Path("text").mkdir()
    for name in "train", "valid", "test":
        Path("text", f"{name}.txt").write_text("a b c\na c\n" * 20)
    nextword("fit", "--config=kneser-ney", "--data.path=text", "--run_dir=kn")
    Path("study.yaml").write_text("arms: {stored: {ckpt_path: kn}}")
    before = study("study.yaml")["arms"]["stored"]["values"]
    Path("text/test.txt").write_text("c b a\n" * 20)
    assert before != study("study.yaml")["arms"]["stored"]["values"] == {"0": measure("kn")["perplexity"]}


def test_listing_the_studies_needs_no_torch():
    code = "import sys; from nextword.cli.main import main; main(['study']); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


# A study that release 4908f8a has finished. Its runs have other keys in their names than they would get today.


@pytest.fixture
def second_seed():
    """Copy that study here, and return the run of its LSTM's second seed."""
    shutil.copytree(ROOT / "tests/stored/study-4908f8a", ".", dirs_exist_ok=True)
    (run,) = Path("finished/runs").absolute().glob("lstm-seed2-*")
    return run


def only_second_seed(**settings):
    """Write a study that needs that one run alone."""
    file = yaml.safe_load(Path("study.yaml").read_text())
    file["arms"] = {"renamed": {"config": "lstm", "model.optimizer.lr": 0.02, "seeds": [2]} | settings}
    Path("one.yaml").write_text(yaml.safe_dump(file))
    return "one.yaml"


def test_a_study_that_an_earlier_release_finished_trains_nothing_again(second_seed, monkeypatch):
    def checkpoints():
        return {path: path.stat().st_mtime_ns for path in Path("finished").rglob("*.ckpt")}

    skip_figures(monkeypatch)
    before = checkpoints()
    expected = summary("finished")["arms"]
    Path("study.yaml").write_text(Path("study.yaml").read_text() + "extend: 0\n")  # its best rate is at an edge
    arms = study("study.yaml", "--jobs=2", folder="finished")["arms"]
    assert checkpoints() == before
    for name, arm in expected.items():
        assert (arms[name]["runs"], arms[name]["chosen"]) == (arm["runs"], arm["chosen"])
        assert arms[name]["values"] == pytest.approx(arm["values"], rel=1e-5)

    wanted = design.read(only_second_seed(seeds=[2, 3]))  # and now that it has been tested, only a new seed is missing
    (step,) = Study(wanted, plans(wanted), Path("finished")).ready_steps()
    assert step.command[0] == "fit" and "--seed_everything=3" in step.command


@pytest.mark.parametrize(
    "change", [None, "train.txt", slow("valid.txt"), slow("seeds"), "tokens", "vocabulary", "sources", "named file"]
)
def test_an_earlier_run_is_taken_only_if_it_had_the_same_inputs(change, second_seed, monkeypatch):
    best = second_seed / "best.ckpt"
    settings = {"seeds": {"seeds": [3]}, "tokens": {"tokens": 400}}.get(change, {})
    if change in ("train.txt", "valid.txt"):  # the same words, and so the same vocabulary
        text = Path("text", change)
        text.write_bytes(b"".join(reversed(text.read_bytes().splitlines(keepends=True))))
    elif change in ("vocabulary", "sources"):
        saved = checkpoint.read(best)
        other = saved.vocabulary[::-1] if change == "vocabulary" else {"Own": "own 1.0, source 0123"}
        checkpoint.write(best, replace(saved, **{change: other}))
        Path(f"finished/steps/{second_seed.name}-best.json").unlink()  # which would give the change away
    elif change == "named file":  # such as word vectors, whose contents no checkpoint records
        monkeypatch.setattr("nextword_plugins.commands.study.identity.named_files", lambda _: [Path("text/test.txt")])
    wanted = design.read(only_second_seed(**settings))
    (step,) = Study(wanted, plans(wanted), Path("finished")).ready_steps()
    assert (step.command[0], step.run == second_seed) == (("fit", False) if change else ("test", True))


@pytest.mark.thorough
def test_an_earlier_run_that_was_trained_further_by_hand_is_never_taken(second_seed):
    nextword("fit", "--ckpt_path", second_seed, "--data.path=text", "--tokens=600")
    with pytest.raises(SystemExit, match="1"):
        study(only_second_seed(), folder="finished")
    (arm,) = summary("finished")["arms"].values()
    assert not arm["values"] and mentions(str(arm["failures"]), "tokens", second_seed.name)

    longer = design.read(only_second_seed(tokens=600))  # its schedule was that of the shorter run
    (step,) = Study(longer, plans(longer), Path("finished")).ready_steps()
    assert step.command[0] == "fit" and step.run != second_seed
