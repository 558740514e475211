"""Run folders that earlier releases wrote open whole: they test, resume, repeat and compare as today's do."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import nextword as library
from helpers import ROOT, assert_identical, ending, measure, nextword, read_table, refusal, weights
from nextword.runs.upgrade import comparable, upgrade_config

RELEASES = {"3d54c93": 1, "4908f8a": 2}  # with the run's seed
SETTINGS = [
    "--model=LanguageModel",
    "--model.backbone=ONLSTM",
    "--model.backbone.layers=1",
    "--model.backbone.chunk_size=2",
    "--model.lexicon=Softmax",
    "--model.width=8",
    "--data.tokenizer=word",
    "--data.batch_size=4",
    "--data.segment=8",
    "--trainer.max_epochs=1",
]


@pytest.fixture(autouse=True)
def stored_runs(corpus, monkeypatch, tmp_path):
    monkeypatch.setattr("nextword.data.text_data.builtin_corpus", lambda: corpus)
    for release in RELEASES:
        shutil.copytree(ROOT / "tests/stored/runs" / release, tmp_path / release)


@pytest.mark.parametrize("release", RELEASES)
def test_it_tests_as_it_did_and_resumes_in_place(release):
    stored = json.loads(Path(release, "test.json").read_text())
    assert measure(release)["perplexity"] == pytest.approx(stored["perplexity"], rel=1e-5)
    steps = ending(release)[0]
    assert nextword("fit", "--ckpt_path", release, "--trainer.max_epochs=2") == f"{release}\n"
    assert ending(release)[0] == 2 * steps


@pytest.mark.parametrize(("release", "seed"), RELEASES.items())
def test_the_same_fit_finds_it_finished_and_another_is_refused(release, seed):
    settings = [*SETTINGS, f"--seed_everything={seed}", f"--run_dir={release}"]
    before = Path(release, "last.ckpt").read_bytes()
    library.fit(settings=settings)
    assert_identical(weights(f"{release}/last.ckpt"), weights(ROOT / "tests/stored/runs" / release / "last.ckpt"))
    if release != "3d54c93":  # which did not record that a run had finished
        assert Path(release, "last.ckpt").read_bytes() == before
    assert "model.lexicon.bias" in refusal("fit", *settings, "--model.lexicon.bias=false")


def test_a_stored_config_repeats_with_its_nulls_and_all_releases_are_seeds_of_one_experiment():
    assert "bias: null" in Path("4908f8a/config.yaml").read_text()
    nextword("fit", "--config=4908f8a/config.yaml", "--seed_everything=3", "--run_dir=today")
    assert weights("today/best.ckpt").keys() == weights("4908f8a/best.ckpt").keys() > {"lexicon.bias"}
    nextword("test", "--ckpt_path=today")
    (row,) = read_table(nextword("compare", *RELEASES, "today", "--format=csv"), ",")
    assert row["seeds"] == "3"
    nextword("probe", "--ckpt_path=today", "--probe=Geometry")
    assert "different settings" not in nextword("compare", "4908f8a", "today", "--probes")


def test_null_and_a_missing_option_equal_the_default_and_no_other_value():
    forms = [{}, {"bias": None}, {"bias": True}, {"shift": False}]
    assert all(comparable({"parts": [form]}) == {"parts": [{}]} for form in forms)
    others = {"bias": False, "shift": True, "centre": 0, "layers": 2}
    assert comparable(others) == others


def test_only_a_config_that_an_earlier_release_resolved_gets_its_text_handling():
    stored = yaml.safe_load(Path("4908f8a/config.yaml").read_text())
    stored["data"]["init_args"]["path"] = "/books/owls.txt"
    upgraded = upgrade_config(stored)
    earlier = {"tokenizer": "word", "unwrap": False, "keep_licence": True, "hold_out": "end", "end_documents": False}
    assert upgraded["data"]["init_args"] == stored["data"]["init_args"] | earlier
    assert comparable(upgraded) == comparable(stored)
    for name, value in {"tokenizer": "bpe", "unwrap": "auto", "keep_licence": False, "hold_out": "distinct"}.items():
        today = upgraded | {"data": upgraded["data"] | {"init_args": upgraded["data"]["init_args"] | {name: value}}}
        assert upgrade_config(today) == today and comparable(today) != comparable(upgraded)
    by_hand = {"data": {"init_args": {"path": "owls.txt", "batch_size": 4, "encoding": "cp1252"}}}
    assert upgrade_config(by_hand) == by_hand
