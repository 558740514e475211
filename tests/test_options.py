"""An option is taken as it was typed, and takes effect or is refused."""

import re
import resource
import shutil
from functools import partial
from pathlib import Path

import pytest
import yaml

from helpers import TINY, finish, measure, mentions, nextword, probe, quick, read_table, refusal, slow, start
from nextword import load
from nextword.data.text import read_lines
from nextword_plugins.tasks.translation.data import ParallelData

AWKWARD = [
    "#1.txt",
    "null",
    "None",
    "1e3",
    "010",
    "no",
    "[a]",
    "{a}",
    "a: b",
    "- a",
    "*a",
    "'a'",
    "a #b",
    "&a",
    "!a",
    "---",
]


@pytest.mark.parametrize("name", quick(AWKWARD, "#1.txt", "null", "1e3", "[a]", "a: b"))
def test_a_path_is_no_yaml(name, capsys):
    Path(name).write_text("the owl\n" * 40)
    nextword("fit", "--config=kneser-ney", f"--data.path={name}", "--run_dir=run")
    assert name in capsys.readouterr().err.partition(" run")[2]
    assert "owl" in load("run").task.tokenizer.tokens
    assert measure("run", f"--data.path={name}")["tokens"] == 6
    assert len(read_table(nextword("score", "--ckpt_path=run", f"--input={name}", "--totals"))) == 40


@pytest.mark.parametrize("name", ["#1", "1e3", "- a"])
def test_nor_is_a_folder_to_write_or_a_path_in_a_config(name):
    Path(f"{name}.txt").write_text("the owl\n" * 40)
    Path("mine.yaml").write_text(
        yaml.safe_dump({"extends": "kneser-ney", "data": {"init_args": {"path": f"{name}.txt"}}})
    )
    assert nextword("fit", "--config=mine.yaml", "--run_dir", name) == f"{name}\n"
    assert "owl" in load(name).task.tokenizer.tokens


@pytest.mark.parametrize(
    "text", ["# the owl", "1.50", *map(slow, ["- the owl", "the owl: a fox", "the owl # a fox", "~"])]
)
@pytest.mark.usefixtures("no_pictures")
def test_a_text_is_no_yaml(text, trained):
    assert nextword("generate", "--ckpt_path", trained("lstm"), "--prompt", text).startswith(text)
    (row,) = probe(trained("translation"), "Attention", "--probe.text", text)["tables"]["translations"]
    assert row["source"] == text


IDLE = [
    *(("test", option) for option in ["--probes+=Geometry", "--run_dir=x", "--trainer.max_epochs=2", "--tokens=2k"]),
    *(("test", option) for option in ["--model.optimizer.lr=1", "--model.regularizers+=CosReg", "--wandb=online"]),
    *(("validate", option) for option in ["--at_test={data.segment: 3}", "--trainer.limit_test_batches=1"]),
    *(("fit", option) for option in ["--seed_everything=5", "--model.init_range=1"]),
    ("generate", "--model.schedule.warmup=1"),
]


@pytest.mark.parametrize(("command", "option"), quick(IDLE, *IDLE[3::3], IDLE[-1]))
def test_an_idle_option_on_a_trained_model_is_refused(command, option, trained):
    output = ["--output=out"] * (command in ("test", "validate"))
    said = refusal(command, "--ckpt_path", trained("lstm"), *output, option)
    assert ".".join(re.split(r"\+?=", option)[0].split(".")[:2]) in said


def test_an_idle_option_that_asks_for_no_other_result_is_accepted_in_silence(trained, corpus, capsys):
    run = trained("lstm")
    capsys.readouterr()
    measure(run, "--save_minutes=1", "--wandb=disabled", "--data.fit_streams=2", "--trainer.log_every_n_steps=1")
    nextword("fit", "--config=kneser-ney", "--data.path", corpus, "--trainer.max_epochs=1", "--trainer.max_steps=-1")
    assert "effect" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [
        ["--data.tokenizer=byte", "--data.vocabulary_size=100"],
        ["--trainer.max_epochs=3"],
        slow(["--tokens=1M"]),
        slow(["--trainer.enable_checkpointing=false", "--save_at_tokens=[5]"]),
    ],
)
def test_an_idle_option_of_fit_is_refused(options, corpus):
    assert options[-1].partition("=")[0] in refusal("fit", "--config=kneser-ney", "--data.path", corpus, *options)


def test_an_option_that_a_later_one_undoes_is_refused():
    swaps = ["--model.backbone=GRU", "--model.backbone.layers=2", "--model.backbone=NPLM"]
    assert mentions(refusal("fit", *swaps), "--model.backbone.layers", "NPLM")
    assert "layers" in refusal("fit", *swaps[1:])
    assert mentions(refusal("fit", "--data.lowercase"), "--data.lowercase", "value")
    assert "--model.optimizer.lr?" in refusal("fit", "--lr=0.1")
    assert "--check" in refusal("plugins", "--length=5")


def test_a_runs_own_config_draws_no_remark(trained, capsys):
    config = trained("onlstm") / "config.yaml"
    capsys.readouterr()
    nextword("fit", "--config", config)
    assert not re.search("effect|default|max_steps", capsys.readouterr().err)


@pytest.mark.parametrize(
    "option",
    [
        "--seed_everything=-1",
        "--seed_everything=99999999999",
        "--trainer.accumulate_grad_batches=0",
        "--trainer.check_val_every_n_epoch=0",
        "--trainer.num_nodes=0",
        "--model.optimizer.lr=0,001",
        "--model.backbone.dropout=0,5",
        "--save_minutes=-1",
        "--trainer.devices=-1",
        "--trainer.log_every_n_steps=-1",
        "--trainer.gradient_clip_val=-1",
        "--trainer.max_time=90",
        "--model.lexicon.init_range=-1",
    ],
)
def test_a_bad_value_is_named(option, corpus):
    said = refusal("fit", *TINY["lstm"], "--data.path", corpus, option)
    assert re.split(r"[-.]", option.partition("=")[0])[-1] in said
    assert "plugin" not in said


@pytest.mark.thorough
def test_running_out_of_memory_gets_one_sentence(corpus):
    limit = partial(resource.setrlimit, resource.RLIMIT_AS, (16 << 30, 16 << 30))
    running = start("fit", *TINY["lstm"], "--data.path", corpus, "--model.width=100000", prepare=limit)
    assert mentions(finish(running, 2)[1].splitlines()[-1], "memory", "--data.batch_size")


@pytest.mark.parametrize("command", ["export", "test"])
def test_a_folders_name_gets_no_file(command, trained):
    assert "folder" in refusal(command, "--ckpt_path", trained("lstm"), "--output=out/")
    assert not Path("out").exists()


def test_a_third_partys_edited_plugin_is_named(third_party, corpus, capsys):
    nextword("fit", *TINY["lstm"], "--data.path", corpus, "--run_dir=run", "--model.schedule=Halving")
    assert measure("run")["changed_plugins"] == []
    shutil.copy("measured.json", "run/test.json")
    assert "third_party 1.0" not in capsys.readouterr().err + nextword("compare", "run")
    source = Path("site/third_party.py")
    source.write_text(source.read_text().replace("0.5**", "0.25**"))
    assert mentions(nextword("compare", "run"), "Halving", "changed", "third_party 1.0")
    assert measure("run")["changed_plugins"][0] in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"a\rb\nc\r\n\nd\xe2\x80\xa8e\x0cf", ["a b", "c", "", "d\u2028e\x0cf"]),
        (b"a\r\rb\r", ["a", "", "b"]),
        (b"", []),
    ],
)
def test_lines_are_counted_as_wc_counts_them(content, expected, trained):
    Path("in.txt").write_bytes(content)
    assert list(read_lines("in.txt")) == expected
    assert nextword("predict", "--ckpt_path", trained("translation"), "--input=in.txt").count("\n") == len(expected)
    rows = read_table(nextword("score", "--ckpt_path", trained("lstm"), "--input=in.txt", "--totals"))
    assert [int(row["line"]) for row in rows] == [number for number, line in enumerate(expected, 1) if line]
    from_python = load(trained("lstm")).score(content.decode())
    assert [row.line for row in from_python if row.word == "<eos>"] == [int(row["line"]) for row in rows]


def test_parallel_files_pair_by_line_number():
    def pairs(german, english):
        Path("train.de").write_bytes(german)
        Path("train.en").write_bytes(english)
        return [example[:2] for example in ParallelData("de", "en", path=".").in_files("train")]

    assert pairs(b"eins\rja\nzwei\n", b"one\ntwo\ryes\n") == [("eins ja", "one"), ("zwei", "two yes")]
    assert pairs(b"\nzwei\ndrei\n", b"one\ntwo\n\n\n") == [("zwei", "two")]
    with pytest.raises(ValueError, match=r"train\.de.* 3\b.*train\.en.* 2\b"):
        pairs(b"eins\n\ndrei\n", b"one\ntwo\n")
