import json
import shutil
import statistics
from pathlib import Path

import numpy as np
import pytest

from helpers import measure, nextword, read_table, refusal
from nextword.report.comparison import Group, Result, paired_bootstrap


@pytest.fixture
def result(trained):
    def write(name, run, *options):
        nextword("test", "--ckpt_path", trained(*run), "--output", f"{name}/test.json", *options)
        return json.loads(Path(name, "test.json").read_text())

    return write


def compare(*runs):
    return read_table(nextword("compare", *runs, "--format=csv"), ",")


def test_seeds_share_a_row_and_comparable_runs_get_no_note(result):
    kn = result("kn", ["kneser-ney"])
    seeds = [result("s1", ["lstm"])["perplexity"], result("s2", ["lstm", "--seed_everything=2"])["perplexity"]]
    first, second = compare("kn", "s1", "s2")
    assert (second["run"], second["seeds"], second["note"], first["perplexity_sd"]) == ("s{1,2}", "2", "", "")
    assert float(second["perplexity"]) == pytest.approx(statistics.mean(seeds))
    assert float(second["perplexity_sd"]) == pytest.approx(statistics.stdev(seeds))
    assert float(second["difference"]) == pytest.approx(statistics.geometric_mean(seeds) - kn["perplexity"])
    assert float(second["low"]) < float(second["difference"]) < float(second["high"])
    assert (int(first["tokens"]), int(first["parameters"])) == (kn["tokens"], kn["parameters"])
    assert f"{kn['perplexity']:.2f}" in nextword("compare", "kn", "s1")


def test_a_smaller_vocabulary_is_flagged_with_its_unknown_rate(result):
    result("full", ["kneser-ney"])
    result("tiny", ["kneser-ney", "--data.vocabulary_size=3"])
    full, tiny = compare("full", "tiny")
    assert float(tiny["perplexity"]) < float(full["perplexity"])
    assert float(tiny["unknown_rate"]) > 0.5 > float(full["unknown_rate"]) > 0
    assert tiny["difference_in"] == "bits_per_byte"
    for style in "table", "markdown":
        assert "perplexity is not comparable" in nextword("compare", "full", "tiny", "--format", style)


def test_another_text_or_protocol_is_flagged(result):
    Path("other.txt").write_text("the owl\n")
    result("base", ["lstm"])
    changes = {"text": "--data.path=other.txt", "context": "--data.context=sentence", "streams": "--data.streams=3"}
    changes |= {"DynamicEvaluation": "--model.adapters+=DynamicEvaluation", "part": "--trainer.limit_test_batches=1"}
    for name, option in changes.items():
        result(name, ["lstm"], option)
    _, *rows = compare("base", *changes)
    assert [name in row["note"] for name, row in zip(changes, rows, strict=True)] == [True] * 5
    assert [bool(row["difference"]) for row in rows] == [False, True, True, True, False]


def test_the_interval_is_paired_and_matches_the_normal_approximation(trained):
    draw, record = np.random.default_rng(0), measure(trained("lstm"))
    hard, change = draw.exponential(20, 2000), draw.normal(0.3, 1, 2000)
    first, second = (
        Group([Result("", record, np.stack([nll, np.full(2000, 10)]), Path())]) for nll in (hard, hard + change)
    )
    interval = paired_bootstrap(first, second)
    slope = np.exp((hard + change).mean() / 10) / 10  # of the perplexity, for a line's loss
    assert interval.difference == pytest.approx(np.exp((hard + change).mean() / 10) - np.exp(hard.mean() / 10))
    assert interval.low < interval.difference < interval.high
    assert 0.9 < (interval.high - interval.low) / (2 * 1.96 * slope / 2000**0.5) < 1.4
    assert paired_bootstrap(first, first)[1:] == (0, 0, 0)


def test_names_stay_text(result):
    result("=A1|<b>[red]", ["lstm"])
    assert compare("=A1|<b>[red]")[0]["run"] == "'=A1|<b>[red]"
    assert "=A1\\|\\<b\\>[red]" in nextword("compare", "=A1|<b>[red]", "--format=markdown")
    assert "=A1|<b>[red]" in nextword("compare", "=A1|<b>[red]")


def test_an_untested_or_foreign_result_is_named():
    Path("run").mkdir()
    assert "nextword test --ckpt_path run" in refusal("compare", "run")
    Path("run/test.json").write_text("[]")
    assert "not written by" in refusal("compare", "run")


def test_a_test_of_other_weights_is_not_taken_for_these(trained):
    shutil.copytree(trained("lstm"), "run")
    nextword("test", "--ckpt_path=run")
    shutil.copy(trained("gru") / "best.ckpt", "run/other.ckpt")
    assert "other weights than run/other.ckpt" in refusal("compare", "run/best.ckpt", "run/other.ckpt")
    nextword("fit", "--ckpt_path=run", "--trainer.max_epochs=3")
    assert "other weights than run/best.ckpt" in refusal("compare", "run")
