"""Run folders, checkpoints and mistakes, as a user of the command meets them."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
import yaml

from helpers import (
    TINY,
    assert_identical,
    measure,
    mentions,
    nextword,
    read_table,
    refusal,
    sentences,
    slow,
    weights,
    write_corpus,
)
from nextword import load, registry


def test_a_run_folder_and_the_two_streams(corpus, launch):
    fitted = launch("fit", *TINY["lstm"], "--data.path", corpus)
    run = Path(fitted.stdout.strip())
    assert "loss" in fitted.stderr
    assert "tokens/s" in fitted.stderr
    printed = json.loads(launch("test", "--ckpt_path", run / "best.ckpt").stdout)
    assert {file.name for file in run.iterdir()} >= {
        "config.yaml",
        "metrics.csv",
        "best.ckpt",
        "last.ckpt",
        "test.json",
    }

    record = json.loads((run / "test.json").read_text())
    assert printed.items() <= record.items()
    words = (corpus / "test.txt").read_text(encoding="utf-8").replace("\n", " <eos> ").split()
    assert (record["tokens"], record["unknown"]) == (len(words), 1)
    assert (record["protocol"]["context"], record["protocol"]["streams"]) == ("stream", 1)
    train, valid, test = read_table((run / "metrics.csv").read_text(), ",")
    assert float(train["train/tokens_per_second"]) > 0
    assert train["step"] == valid["step"] == test["step"]
    assert float(test["test/nll"]) == record["nll"]


def test_a_new_fit_never_overwrites_an_old_one(corpus):
    runs = [nextword("fit", *TINY["lstm"], "--data.path", corpus, f"--model.width={width}").strip() for width in (6, 8)]
    assert [yaml.safe_load(Path(run, "config.yaml").read_text())["model"]["init_args"]["width"] for run in runs] == [
        6,
        8,
    ]
    assert mentions(refusal("fit", *TINY["lstm"], "--run_dir", runs[0]), runs[0], "--run_dir")


def test_a_runs_config_repeats_it(trained):
    nextword("fit", "--config", trained("gru") / "config.yaml", "--run_dir=again")
    assert_identical(weights("again/last.ckpt"), weights(trained("gru") / "last.ckpt"))


def test_best_is_the_best_validation():
    corpus = write_corpus("data", train="the owl sees a fox\n" * 60, valid="fox a sees owl the\n" * 30)  # it gets worse
    nextword("fit", *TINY["lstm"], "--data.path", corpus, "--run_dir=run", "--trainer.max_epochs=4")
    losses = [float(row["val/nll"]) for row in read_table(Path("run/metrics.csv").read_text(), ",") if row["val/nll"]]
    assert min(losses) < losses[-1]
    for name, expected in ("best", min(losses)), ("last", losses[-1]):
        assert measure(f"run/{name}.ckpt", "--data.streams=10", command="validate")["nll"] == expected


@pytest.mark.parametrize("tokenizer", [slow("word"), "bpe"])
def test_a_checkpoint_is_enough_by_itself(tokenizer, corpus, monkeypatch):
    shutil.copytree(corpus, "corpus")
    nextword("fit", *TINY["lstm"], "--data.path=corpus", "--data.tokenizer", tokenizer, "--run_dir=run")
    expected = measure("run")["nll"]
    Path("alone").mkdir()
    shutil.move("run/best.ckpt", "alone/model.ckpt")
    shutil.move("corpus/test.txt", "text.txt")
    shutil.rmtree("corpus")
    monkeypatch.setenv("NEXTWORD_CACHE", "empty")
    assert json.loads(nextword("test", "--ckpt_path=alone/model.ckpt", "--data.path=text.txt"))["nll"] == expected
    assert torch.load("alone/model.ckpt", weights_only=True)["format_version"] == 1


def test_one_file_is_tested_on_its_held_out_end():
    Path("book.txt").write_text("\n".join(lines := sentences(100, 0)), encoding="utf-8")
    nextword("fit", "--config=kneser-ney", "--data.path=book.txt", "--run_dir=run")
    assert measure("run")["tokens"] == sum(len(line.split()) + 1 for line in lines[95:])
    Path("book.txt").write_text("\n".join(lines[1:]), encoding="utf-8")
    assert mentions(refusal("test", "--ckpt_path=run"), "book.txt", "changed", "--data.path")


def test_the_command_line_beats_the_checkpoint(trained):
    run = trained("transformer-xl", "--model.backbone.memory=2")
    short, long = measure(run), measure(run, "--model.backbone.memory", 64)
    assert [r["model"]["init_args"]["backbone"]["init_args"]["memory"] for r in (short, long)] == [2, 64]
    assert short["nll"] != long["nll"]
    assert load(run, {"model.backbone.memory": 64}).task.backbone.memory == 64
    assert load(run, ["--model.backbone.clamp=3", "--model.backbone.clamp=null"]).task.backbone.clamp is None


def test_a_recipes_test_time_settings_apply_below_the_command_line(trained):
    run = trained("transformer-xl", '--at_test={"model.backbone.memory": 30, "data.segment": 3}')
    assert (load(run).task.backbone.memory, load(run).segment, measure(run)["protocol"]["segment"]) == (30, 3, 3)
    assert measure(run, "--data.segment=5")["protocol"]["segment"] == 5
    assert measure(run, "--at_test={}")["protocol"]["segment"] == 8
    assert "--at_test" in refusal("fit", "--config", run / "config.yaml", "--model.backbone=GRU")


def test_a_users_config_as_people_save_it():
    config = "# 配置\nextends: gru\nmodel:\n  init_args:\n    optimizer:\n      init_args: {lr: 1e-4}\n"
    Path("mine.yaml").write_bytes(config.replace("\n", "\r\n").encode("utf-16"))
    model = yaml.safe_load(nextword("fit", "--config", "mine.yaml", "--print_config"))["model"]["init_args"]
    assert model["backbone"]["class_path"].endswith("GRU")
    assert model["optimizer"]["init_args"]["lr"] == 1e-4


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--help"], "generate"),
        (["fit", "--help"], "--run_dir"),
        (["fit", "--help", "all"], "--trainer.val_check_interval"),
        (["fit", "--model.help", "KneserNey"], "order"),
        (["fit", "--model.backbone.help", "ONLSTM"], "chunk_size"),
        (["test", "--help"], "--output"),
        (["generate", "--help"], "--top_p"),
        (["score", "--help"], "--totals"),
        (["configs"], "ptb/zaremba-small"),
        (["configs", "lstm"], "class_path: LSTM"),
        (["plugins"], "TransformerXL"),
    ],
)
def test_help(arguments, expected):
    assert expected in nextword(*arguments)


@pytest.mark.parametrize("command", ["fit", "validate", "test", "predict"])
def test_help_fits_a_screen_and_names_only_real_options(command):
    short, whole = nextword(command, "--help"), nextword(command, "--help=all")
    assert len(short.splitlines()) <= 24
    config = nextword(command, "--print_config")
    for flag in re.findall(r"(?m)^  (--[\w.]+)", short):
        assert flag in whole or f" {flag.rpartition('.')[2]}:" in config or flag[2:] in registry.fit_options()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["fitt"], ["fitt", "fit?"]),
        (["fit", "--config=lsmt"], ["lsmt", "lstm?"]),
        (["fit", "--model.backbone=LTSM"], ["LTSM", "LSTM?"]),
        (["fit", "--model.regularizers+=cosreg"], ["cosreg", "CosReg?"]),
        (["fit", "--model.optimizer=Adamw"], ["Adamw", "AdamW?"]),
        (["fit", "--model.backbone=CosReg"], ["CosReg", "kind"]),
        (["fit", "--model.backbone.layer=2"], ["layer"]),
        (["fit", "--model.width=wide"], ["wide"]),
        (["fit", "--model.backbone.dropout=1.5"], ["dropout", 1.5]),
        (["fit", "--model.optimizer.lr=-1"], ["learning rate", "-1"]),
        (["fit", "--config=onlstm", "--model.width=25"], ["chunk_size", 10, 25]),
        (["fit", "--config=kneser-ney", "--model.regularizers+=CosReg"], ["CosReg", "KneserNey"]),
        (["fit", "--trainer.max_epoch=3"], ["--trainer.max_epochs?"]),
        (["fit", "--trainer.val_check_interval=99999"], ["val_check_interval"]),
        (["fit", "--trainer.precision=12"], ["precision"]),
        (["fit", "--data.path=nowhere"], ["nowhere", "exist"]),
        (["fit", "--data.path=wikitext2"], ["wikitext2", "wikitext-2?"]),
        (["fit", "--data.tokenizer=words"], ["bpe"]),
        (["fit", "--data.batch_size=0"], ["batch_size", 0]),
        (["test"], ["--ckpt_path"]),
        (["test", "--ckpt_path=nowhere"], ["checkpoint", "nowhere"]),
        (["generate"], ["ckpt_path"]),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing_behind(arguments, expected):
    assert mentions(refusal(*arguments), *expected)
    assert not list(Path().glob("runs/*"))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", ["bad.yaml", "settings"]),
        ("data:\n  x: 1: 2", ["bad.yaml", "line 2"]),
        ("trainer: {}\ntrainer: {}", ["trainer", "twice"]),
        ("modle: 1", ["modle"]),
        ("extends: bad.yaml", ["bad.yaml", "extends"]),
    ],
)
def test_a_bad_config_is_named(content, expected):
    Path("bad.yaml").write_text(content)
    assert mentions(refusal("fit", "--config=bad.yaml"), *expected)


def test_the_final_weights_are_validated_off_the_schedule_too(trained):
    run = trained("lstm", "--trainer.max_epochs=3", "--trainer.check_val_every_n_epoch=2")
    assert [row["epoch"] for row in read_table((run / "metrics.csv").read_text(), ",") if row["val/nll"]] == ["1", "2"]


def test_a_regularizer_that_is_added_again_replaces_the_earlier_one(trained):
    run = trained("lstm", "--model.regularizers+=GradientClipping", "--model.regularizers.norm=5")
    assert [regularizer.norm for regularizer in load(run).task.regularizers] == [5]


def test_options_that_would_do_nothing_are_refused(trained):
    score = ["score", "--ckpt_path", trained("lstm")]
    assert mentions(refusal(*score, "--model.adapters+=NeuralCache"), "validate", "test")
    assert "carry" in refusal(*score, "--data.context", "stream")
    assert ".jsonl" in refusal(*score, "--input=a.jsonl")
