"""How a study extends its grid, and what its table, its list of differences and its scaling plot say."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy import stats

from helpers import mentions, nextword
from nextword.config.options import flattened, options_of
from nextword.runs.jobs import job
from nextword.tables import Bold
from nextword_plugins.commands.study import differences, grid
from nextword_plugins.commands.study.matching import matched
from nextword_plugins.commands.study.scaling import fit_power_law
from nextword_plugins.latex import write_latex_float

BASE = {"data.tokenizer": "word", "data.batch_size": 4, "data.segment": 8, "model.schedule.warmup": 2, "model.width": 8}


def study(corpus, **keys):
    base = BASE | {"data.path": str(corpus)} | keys.pop("base", {"tokens": 300})
    Path("study.yaml").write_text(yaml.safe_dump({"base": base} | keys, sort_keys=False))
    nextword("study", "study.yaml", "--run_dir=study", "--jobs=2")
    return json.loads(Path("study/summary.json").read_text())


@pytest.mark.parametrize(
    ("values", "best", "expected"),
    [
        ([0.004, 0.008, 0.016], 0.008, [0.004, 0.016]),
        ([0.004, 0.008, 0.016], 0.016, [0.008, 0.032]),
        ([0.016, 0.004, 0.008], 0.001, [None, 0.002]),  # two beyond the grid, which is the limit
        ([0.0, 0.1, 0.2], 0.2, [0.1, 0.3]),
        ([0.0, 0.1], 0.0, [0.1]),
        ([0.1, 0.2, 0.3], 0.1, [0.0, 0.2]),
        ([2, 4], 2, [1, 4]),
        (["relu", "gelu"], "relu", []),
        ([True, False], True, []),
    ],
)
def test_a_grid_goes_on_by_its_last_step(values, best, expected):
    found = grid.neighbours({"x": best}, {"x": values}, 2)
    assert [point and point["x"] for _, point in found] == expected


@pytest.mark.usefixtures("no_pictures")
def test_the_grid_is_extended_up_to_its_limit(corpus):
    found = study(corpus, arms={"lstm": {}}, tune={"model.optimizer.lr": [1e-5, 1e-4]}, extend=1)
    arm = found["arms"]["lstm"]
    assert [trial["settings"]["model.optimizer.lr"] for trial in arm["trials"]] == [1e-5, 1e-4, 1e-3]
    assert arm["chosen"] == {"model.optimizer.lr": 1e-3} and mentions(found["notes"][-1], "edge", "extend: 1")


def test_matching_passes_over_the_widths_that_a_plugin_asserts_against():
    def size(width):
        assert width % 3 == 0
        return width * (width + 1)

    assert matched(size, 1332, "width", 12) == 36


@pytest.mark.thorough
def test_the_table_pairs_the_seeds_and_names_every_difference(corpus):
    arms = {
        "lstm": {"config": "lstm"},
        "llama": {"config": "llama"},
        "muon": {"config": ["llama", "muon"], "against": "llama"},
    }
    found = study(corpus, arms=arms, seeds=[1, 2, 3], paired=True, columns=["FLOPs", "model.optimizer"])
    _, llama, muon = found["arms"].values()
    changes = np.subtract([*muon["values"].values()], [*llama["values"].values()])
    assert muon["difference"]["mean"] == pytest.approx(changes.mean()) and "paired" in muon["difference"]["covers"]
    assert muon["difference"]["high"] >= stats.ttest_1samp(changes, 0).confidence_interval().high - 1e-9
    assert found["differences"]["model.lexicon.bias"] == {"lstm": True, "llama": False, "muon": False}
    assert any("model.lexicon.bias" in note for note in found["notes"])
    caption, _, header, _, *rows = Path("study/table.md").read_text().splitlines()
    assert mentions(caption, "3 seeds", "for muon, from llama") and "test tokens" in caption
    assert header == "| arm | parameters | perplexity | difference [95%] | FLOPs | model.optimizer |"
    best = np.argmin([np.mean([*arm["values"].values()]) for arm in found["arms"].values()])
    assert ["**" in row for row in rows[:3]] == [index == best for index in range(3)]


@pytest.mark.thorough
def test_every_difference_is_in_the_tables_figure(corpus):
    lstm = {"config": "lstm"}
    arms = {"a": lstm, "wider": lstm | {"model.width": 12}, "letters": lstm | {"data.tokenizer": "char"}}
    first, *others = study(corpus, arms=arms)["arms"].values()
    assert [arm["difference"]["in"] for arm in others] == ["bits_per_byte"] * 2
    tested = [json.loads(Path("study", arm["runs"]["1"], "test.json").read_text()) for arm in [first, others[0]]]
    assert others[0]["difference"]["mean"] == pytest.approx(tested[1]["bits_per_byte"] - tested[0]["bits_per_byte"])


def test_an_option_of_a_plugin_is_listed_for_the_arms_that_use_it():
    adam = {"optimizer": "Adam", "optimizer.lr": 0.1, "optimizer.eps": 1e-8, "width": 8}
    settings = {
        "a": adam,
        "b": adam | {"optimizer.decay": 1},
        "c": {"optimizer": "SGD", "optimizer.lr": 0.1, "width": 8},
    }
    assert differences.differing(settings) == {
        "optimizer": {"a": "Adam", "b": "Adam", "c": "SGD"},
        "optimizer.eps": {"a": 1e-8, "b": 1e-8},
        "optimizer.decay": {"a": None, "b": 1},
    }


OWN = {"llama": {"model.lexicon.bias", "model.lexicon.zipf_bias"}, "transformer-xl": {"model.schedule.warmup"}}
OWN["transformer"] = {"model.schedule.warmup", "data.segment", "data.batch_size"}
STARTERS = "gru rnn onlstm mogrifier nplm transformer transformer-xl llama mamba2 mingru mlstm gated-deltanet hybrid"


@pytest.mark.parametrize("name", STARTERS.split())
def test_a_starter_differs_from_the_lstms_in_its_backbone_and_rate(name):
    def settings(starter):
        with job("fit", options_of(["--config", starter])) as cli:
            return flattened(cli.resolved)

    found = differences.differing({"lstm": settings("lstm"), name: settings(name)})
    shared = {
        option for option in found if not option.startswith(("model.backbone", "model.width", "model.optimizer.lr"))
    }
    assert shared == OWN.get(name, set())


def test_a_power_law_is_found_with_its_floor_and_its_interval():
    xs = np.geomspace(1e5, 1e8, 6)
    law = fit_power_law(xs, (2 + 50 * xs**-0.25)[:, None])
    assert (law.exponent, law.scale, law.floor) == pytest.approx((0.25, 50, 2), rel=1e-3)
    noisy = 9 * xs[:4, None] ** -0.07 * np.exp(np.random.default_rng(0).normal(0, 0.01, (4, 3)))
    lines = [stats.linregress(np.log(xs[:4]), np.log(seed)) for seed in noisy.T]
    one = fit_power_law(xs[:4], noisy[:, :1])
    assert (one.exponent, one.high - one.exponent) == pytest.approx(
        (-lines[0].slope, stats.t.ppf(0.975, 2) * lines[0].stderr)
    )
    exponents = [0.06, 0.07, 0.09]
    expected = [*stats.ttest_1samp(exponents, 0).confidence_interval()]
    assert one.r_squared == pytest.approx(lines[0].rvalue ** 2)
    assert fit_power_law(xs[:4], 9 * (xs[:4, None] / 3e5) ** -np.array(exponents))[1:3] == pytest.approx(
        expected, abs=1e-3
    )
    bent = fit_power_law(xs[:4], np.array([[5, 5, 5, 4]] * 2).T * [1, 1.001])  # two seeds agree, but on no power law
    assert bent.interval_over == "points" and bent.low < 0 < bent.high
    assert fit_power_law(xs[:2], noisy[:2, :1]).low is None


@pytest.mark.thorough
def test_a_scaling_plot_says_what_its_axes_show(corpus):
    keys = {"axis": {"parameters": [600, 2200, 8400]}, "match": {"embeddings": False}}
    found = study(corpus, arms={"lstm": {}}, base={"tokens": 300, "model.width": 4}, **keys)
    figure = Path("study/figures/scaling.svg").read_text()
    assert mentions(figure, "non-embedding parameters", "test loss (nats per token)")
    assert f"α = {found['power_laws']['lstm']['exponent']:.3f}" in figure
    assert "at the same parameters" not in Path("study/report.html").read_text()  # one arm has no differences


@pytest.mark.thorough
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("columns", ["onecolumn", "twocolumn"])
def test_a_wide_table_fits_a_page(columns):
    row = {
        "arm": "a name that goes on and on, as names do",
        "parameters": "1,234,567",
        "perplexity": Bold("123.45 ± 1.23"),
    }
    row |= {
        "difference [95%]": "-12.34 [-15.00, -10.00]",
        "FLOPs": "1.2T",
        "settings": "width 128, lr 0.004, gamma 0.1",
    }
    with open("paper.tex", "w") as file:
        file.write(rf"\documentclass[{columns}]{{article}}\usepackage{{graphicx}}\begin{{document}}")
        write_latex_float([row], file, "50% of α", "my_study #1", ["R² & co."])
        file.write(r"\end{document}")
    log = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True, text=True, check=True).stdout
    assert "Overfull" not in log
