import json
import shutil
import statistics
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
import torch
from scipy import stats

from helpers import TASKS, TINY, measure, mentions, nextword, read_table, refusal, slow, write_corpus, write_examples
from nextword import Example, Results
from nextword.runs import checkpoint
from nextword.runs.results import by_line, experiment
from nextword_plugins.commands.compare.comparison import Group, Result, difference
from nextword_plugins.commands.compare.intervals import Sample, interval
from nextword_plugins.tasks.translation import bleu


@pytest.fixture(scope="module")
def result(trained, tmp_path_factory):
    """result(name, run, options) puts a test of that run in the folder `name`. Each test is made once."""

    @cache
    def tested(run, options):
        folder = tmp_path_factory.mktemp("result")
        nextword("test", "--ckpt_path", trained(*run), "--output", folder / "test.json", *options)
        return folder

    def write(name, run, *options):
        shutil.copytree(tested(tuple(run), options), name, dirs_exist_ok=True)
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
    assert float(second["difference"]) == pytest.approx(statistics.mean(seeds) - kn["perplexity"])
    assert second["interval_covers"] == "seeds and text (spread of one side)"
    assert float(second["low"]) < float(second["difference"]) < float(second["high"])
    assert (int(first["tokens"]), int(first["parameters"])) == (kn["tokens"], kn["parameters"])
    assert f"{kn['perplexity']:.2f}" in nextword("compare", "kn", "s1")


def test_a_smaller_vocabulary_is_flagged_with_its_unknown_rate(result):
    result("full", ["kneser-ney"])
    result("tiny", ["kneser-ney", "--data.vocabulary_size=3"])
    full, tiny = compare("full", "tiny")
    assert float(tiny["perplexity"]) < float(full["perplexity"])
    assert float(tiny["unknown_rate"]) > 0.5 > float(full["unknown_rate"]) > 0
    assert tiny["difference_in"] == "bits_per_byte" and float(tiny["low"]) > 0
    for style in "table", "markdown":
        assert mentions(nextword("compare", "full", "tiny", "--format", style), "* tiny", "vocabulary")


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


def test_the_interval_is_paired_and_matches_the_normal_approximation():
    draw = np.random.default_rng(0)
    hard, change = draw.exponential(20, 2000), draw.normal(0.3, 1, 2000)
    first, second = (group_of(nll[None], np.full(2000, 10)) for nll in (hard, hard + change))
    _, found = difference(first, second)
    # The delta method: a line's loss moves each perplexity by a tenth of that perplexity.
    effects = (np.exp((hard + change).mean() / 10) * (hard + change) - np.exp(hard.mean() / 10) * hard) / 10
    assert found.high - found.low == pytest.approx(2 * 1.96 * effects.std() / 2000**0.5, rel=0.01)
    assert difference(first, first)[1] == (0, 0, 0, "text alone (one seed)")


def group_of(losses, sizes):
    """A group of runs with these losses [seeds,lines]."""
    protocol = {"text": "", "vocabulary": "", "complete": True}
    records = ({"perplexity": np.exp(row.sum() / sizes.sum()), "protocol": protocol} for row in losses)
    return Group(Result("", r, np.stack([row, sizes]), Path()) for r, row in zip(records, losses, strict=True))


# Per token: the spread of a seed's loss, of a model's on one line, and of a seed's on one line.
NOISES = {"seeds": (0.05, 0.02, 0.02), "text": (0.001, 0.3, 0.05), "mixed": (0.03, 0.25, 0.25)}


def called_different(noise, counts, gap, trials):
    """The share of trials, each with new seeds and a new text of 100 lines, whose interval leaves out zero."""
    draw, (of_seed, of_line, of_both), called = np.random.default_rng(0), NOISES[noise], 0
    for _ in range(trials):
        sizes, hard = draw.integers(5, 30, 100), draw.normal(4.5, 0.5, 100)
        means = [
            hard
            + shift
            + draw.normal(0, of_line, 100)
            + draw.normal(0, of_seed, (n, 1))
            + draw.normal(0, of_both, (n, 100))
            for n, shift in zip(counts, (0, gap), strict=True)
        ]
        _, found = difference(*(group_of(mean * sizes, sizes) for mean in means))
        called += not found.low <= 0 <= found.high
    return called / trials


@pytest.mark.parametrize("counts", [slow((2, 2)), (3, 3), slow((5, 5)), (1, 3), slow((2, 5))])
@pytest.mark.parametrize("noise", NOISES)
def test_equal_models_are_called_different_one_time_in_twenty(noise, counts):
    fewest = 0.015 if counts == (2, 2) else 0.025  # Welch's own test is cautious on two seeds
    assert fewest < called_different(noise, counts, 0, 1000) < 0.08


@pytest.mark.parametrize("noise", NOISES)
def test_a_real_difference_is_found(noise):
    assert called_different(noise, (3, 3), 0.2, 200) > 0.85


@pytest.mark.parametrize("others", [[334.71, 337.82, 340.93], [300.0, 310.0], [1e200, 3e200, 2e200]])
def test_where_the_text_adds_nothing_the_interval_is_welchs(others):
    ours, sizes = np.array([292.76, 328.47, 364.18]), np.full(50, 10)
    _, found = difference(*(group_of(np.log(figures)[:, None] * sizes, sizes) for figures in (ours, others)))
    unit = max(others)
    welch = stats.ttest_ind(np.array(others) / unit, ours / unit, equal_var=False).confidence_interval()
    assert (found.low, found.high) == pytest.approx((welch.low * unit, welch.high * unit))
    assert found.difference == pytest.approx(np.mean(others) - 328.47)


def test_a_lone_seed_is_taken_to_vary_as_the_others_do():
    one, three = np.array([5.0]), np.array([1.0, 2.0, 4.0])
    pooled = stats.ttest_ind(three, one).confidence_interval()
    assert interval(Sample(one), Sample(three))[1:3] == pytest.approx(pooled)


def test_one_seed_says_that_it_covers_the_text_alone_in_every_format(result):
    result("a", ["lstm"]), result("b", ["gru"])
    for style in "table", "markdown", "csv":
        assert "text alone (one seed)" in nextword("compare", "a", "b", "--format", style)


def test_a_plain_table_needs_no_torch(result):
    result("a", ["lstm"]), result("b", ["gru"])
    code = (
        "import sys; from nextword.cli.main import main; main(['compare', 'a', 'b']); sys.exit('torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, encoding="utf-8")
    assert (done.returncode, "text alone" in done.stdout) == (0, True), done.stderr


@pytest.mark.parametrize("run", [["tagger"], slow(["tagger", "--data.tag_column=2"]), ["translation"], ["logic"]])
def test_the_other_tasks_have_an_interval_in_their_headline(run):
    options = [*TASKS[run[0]], *run[1:], "--data.path", write_examples("data", run[0]), "--trainer.max_epochs=5"]
    nextword("fit", *options, "--model.optimizer.lr=0.02", "--run_dir=s1")
    nextword("test", "--ckpt_path=s1")
    shutil.copytree("s1", "s2")
    edit("s2", lambda record: record["training"].update(seed=2))
    edit("s2", lambda record: record.update({record["headline"]: record[record["headline"]] / 2}))
    figures = [json.loads(Path(name, "test.json").read_text()) for name in ("s1", "s2")]
    shutil.copytree("s2", "again")
    headline = figures[0]["headline"]
    assert figures[0][headline] > 0  # at zero, a wrong formula would agree with the task
    row = compare("s1", "s2", "again")[1]
    assert (row["difference_in"], row["interval_covers"]) == (headline, "seeds and text (spread of one side)")
    assert float(row["difference"]) == pytest.approx((figures[1][headline] - figures[0][headline]) / 2)

    np.save("again/test.losses.npy", np.load("again/test.losses.npy")[:2])  # as from a task that gives no counts
    assert compare("s1", "s2", "again")[1]["interval_covers"].startswith("seeds alone")
    row = compare("s2", "again")[1]
    assert (row["difference"], row["low"], row["interval_covers"][:7]) == ("0.0", "", "nothing")


def test_bleu_without_each_sentence_is_sacrebleus():
    references = ["the owl hunts at night , alone", "my cat sleeps by day", "a red fox sees the old hen", "hello"]
    translations = ["the owl hunts at night", "my cat sleeps all day", "a red fox sees a hen and more", ""]
    outcome = bleu.judge([Example("x", text) for text in references], translations, None)
    outcome.headline, outcome.lines = "bleu", torch.ones(2, 4)
    without = [(translations[:n] + translations[n + 1 :], [references[:n] + references[n + 1 :]]) for n in range(4)]
    assert by_line(outcome)[2] == pytest.approx([sacrebleu.corpus_bleu(*texts).score for texts in without])
    other = Results({"own": 1.0}, {}, {}, "own", outcome.lines, outcome.counts, outcome.formula)
    assert len(by_line(other)) == 2


def test_a_signature_says_what_was_done_to_the_references():
    data = write_examples("data", "translation")
    cased = (data / "test.en").read_text("utf-8").title()
    (data / "test.en").write_text(cased, "utf-8")
    nextword("fit", *TASKS["translation"], "--data.path=data", "--data.lowercase=true", "--run_dir=run")
    record, out = measure("run"), nextword("predict", "--ckpt_path=run", "--input=data/test.de", "--raw")
    for name, metric in {"bleu": sacrebleu.BLEU(lowercase=True), "chrf": sacrebleu.CHRF(lowercase=True)}.items():
        assert record[name] == metric.corpus_score(out.splitlines(), [cased.splitlines()]).score
        assert record["protocol"][name] == str(metric.get_signature())
    (data / "test.en").write_text("\ncafe\u0301\n" + cased.split("\n", 2)[2], "utf-8")
    assert measure("run")["protocol"]["chrf"].endswith("|half-pairs:dropped|unicode:nfc")


@pytest.mark.thorough
def test_a_rare_plain_tag_beside_o_is_no_span():
    Path("tags.txt").write_text(("a O\n" * 30 + "b E\n\n") * 20)
    nextword("fit", *TASKS["tagger"], "--data.path=tags.txt", "--run_dir=run")
    assert measure("run")["headline"] == "accuracy"


def edit(run, change):
    path = Path(run, "test.json")
    record = json.loads(path.read_text())
    change(record)
    path.write_text(json.dumps(record))


@pytest.fixture
def folder(trained, result):
    """Like `result`, with the run's other files beside the test."""

    def copy(name, *run):
        shutil.copytree(trained(*run), name)
        result(name, run)

    return copy


def test_another_budget_is_marked_but_not_another_best_step(folder):
    folder("kn", "kneser-ney"), folder("short", "gru"), folder("long", "lstm", "--trainer.max_epochs=2")
    tokens = json.loads(Path("short/test.json").read_text())["training"]["tokens"]
    assert [row["note"] for row in compare("kn", "long")] == ["", ""]
    *others, note = (row["note"] for row in compare("kn", "short", "long"))
    assert others == ["", ""] and mentions(note, 2 * tokens, tokens, "short")

    shutil.copytree("long", "early")
    edit("early", lambda record: record["training"].update(tokens=tokens))
    assert compare("long", "early")[1]["note"] == ""
    Path("early/metrics.csv").unlink()
    assert mentions(compare("long", "early")[1]["note"], "weights", tokens, "long")

    folder("letters", "lstm", "--data.tokenizer=char")
    assert not mentions(compare("short", "letters")[1]["note"], tokens)


def test_other_test_segments_are_marked(result):
    result("a", ["lstm"]), result("b", ["lstm"], "--data.segment=4")
    assert mentions(compare("a", "b")[1]["note"], "segment", 4, 8)


def as_released(record):
    """Take from a record what earlier releases did not write."""
    del record["training"]["validation_text"], record["protocol"]["unknown_words"]
    del record["protocol"]["tokenizer_loses"]
    record["training"]["settings"] = "of the config alone"


def test_seeds_of_an_earlier_release_share_a_row_if_their_checkpoint_shows_the_same_training(folder):
    folder("old", "lstm"), folder("new", "lstm", "--seed_everything=2")
    edit("old", as_released)
    edit("old", lambda record: (record["training"].pop("tokens"), record.update(unknown=0)))
    edit("new", lambda record: record["model"]["init_args"].update(later_option=None))
    assert [(row["seeds"], row["note"]) for row in compare("old", "new")] == [("2", "")]
    edit("old", lambda record: record["protocol"].update(signature="mixed"))
    edit("new", lambda record: record["protocol"].update(signature="lc"))
    assert "signature" in compare("old", "new")[0]["note"]
    Path("old/best.ckpt").unlink()
    assert len(compare("old", "new")) == 2


def test_an_experiment_is_its_resolved_settings_and_its_text_wherever_that_lies(corpus, trained):
    def settings(name, *options):
        nextword("fit", *TINY["lstm"], "--data.path", name, "--run_dir", f"{name}-run", "--seed_everything=2", *options)
        return experiment(checkpoint.read(Path(f"{name}-run/best.ckpt")))["settings"]

    plain = checkpoint.read(trained("lstm") / "best.ckpt")
    expected = experiment(plain)["settings"]
    shutil.copytree(corpus, "moved")
    defaults = ["--data.min_count=2", "--data.encoding=utf-8", "--data.verbatim=false", "--trainer.precision=32"]
    assert (
        settings("moved", *defaults, "--trainer.limit_train_batches=1.0", "--trainer.log_every_n_steps=3") == expected
    )

    lines = (corpus / "train.txt").read_text("utf-8").splitlines(keepends=True)
    write_corpus("reversed", train="".join(reversed(lines)))  # which has the same vocabulary
    assert settings("reversed") != expected

    changes = {"callbacks": [{"class_path": "EarlyStopping"}], "limit_train_batches": 1, "gradient_clip_val": 1.0}
    for name, value in (changes | {"check_val_every_n_epoch": 2, "gradient_clip_algorithm": "value"}).items():
        config = plain.config | {"trainer": plain.config["trainer"] | {name: value}}
        assert experiment(replace(plain, config=config))["settings"] != expected, name


def test_an_uncharged_figure_of_an_earlier_release_is_withheld(result):
    result("old", ["kneser-ney", "--data.vocabulary_size=3"]), result("new", ["kneser-ney"])
    edit("old", as_released)
    old, new = compare("old", "new")
    assert (old["bits_per_byte"], old["perplexity_per_word"], new["difference"]) == ("", "", "")
    assert old["perplexity"] and old["note"] and new["bits_per_byte"]
    assert "nan" not in nextword("compare", "new", "old")


def test_bits_per_byte_have_a_difference_only_if_they_pay_for_the_same_characters(result):
    write_corpus("text", test="The Owl sees\n")
    text = f"--data.path={Path('text').absolute()}"
    result("cased", ["kneser-ney"], text)
    for name, kind in ("words", "word"), ("letters", "char"):
        result(name, ["kneser-ney", f"--data.tokenizer={kind}", "--data.lowercase=true"], text)
    cased, words = compare("cased", "words")
    assert (cased["note"], words["difference"]) == ("", "") and "capitals" in words["note"]
    assert compare("words", "letters")[1]["difference_in"] == "bits_per_byte"


def test_the_interval_in_bits_per_byte_allows_for_the_spelling_on_each_line():
    spelling, sizes = np.random.default_rng(0).exponential(20, 2000), np.full(2000, 10)
    groups = []
    for vocabulary, spelt in ("a", 0 * spelling), ("b", spelling):
        protocol = {"text": "", "vocabulary": vocabulary, "complete": True, "tokenizer_loses": []}
        record = {"bits_per_byte": (30 + spelt.mean()) / 50 / np.log(2), "protocol": protocol}  # 50 bytes a line
        groups.append(Group([Result("", record, np.stack([3.0 * sizes, sizes, spelt]), Path())]))
    expected = stats.ttest_1samp(spelling / 50 / np.log(2), 0).confidence_interval()
    assert difference(*groups)[1][1:3] == pytest.approx(tuple(expected))


def test_plugins_whose_source_has_changed_are_noted_and_kept_apart(result):
    result("kn", ["kneser-ney"]), result("a", ["lstm"]), result("b", ["lstm", "--seed_everything=2"])
    edit("a", lambda record: record.update(sources={"Own": "own 1.0, aaa"}, changed_plugins=["Own has changed."]))
    assert [(row["seeds"], row["note"]) for row in compare("b", "a")] == [("2", "Own has changed")]
    edit("b", lambda record: record.update(sources={"Own": "own 1.0, bbb"}))
    assert mentions(compare("kn", "a", "b")[2]["note"], "Own", "own 1.0, bbb", "own 1.0, aaa")


def test_names_stay_text(result):
    result("=A1|<b>[red]", ["lstm"])
    assert compare("=A1|<b>[red]")[0]["run"] == "'=A1|<b>[red]"
    assert "=A1\\|\\<b\\>[red]" in nextword("compare", "=A1|<b>[red]", "--format=markdown")
    assert "=A1|<b>[red]" in nextword("compare", "=A1|<b>[red]")


def test_an_untested_or_foreign_result_is_named():
    Path("run").mkdir()
    assert "nextword test --ckpt_path run" in refusal("compare", "run")
    Path("my run").mkdir()
    assert "--ckpt_path 'my run'" in refusal("compare", "my run")
    Path("run/test.json").write_text("[]")
    assert "run/test.json" in refusal("compare", "run")


def test_a_test_of_other_weights_is_not_taken_for_these(trained, folder):
    folder("run", "lstm")
    shutil.copy(trained("gru") / "best.ckpt", "run/other.ckpt")
    assert "--ckpt_path run/other.ckpt" in refusal("compare", "run/best.ckpt", "run/other.ckpt")
    shutil.copy("run/other.ckpt", "run/best.ckpt")
    assert "--ckpt_path run/best.ckpt" in refusal("compare", "run")


def test_the_same_checkpoints_are_compared_seed_by_seed():
    before, after = np.array([100.0, 120.0, 90.0]), np.array([99.0, 118.5, 89.2])
    first, other = (group_of(np.log(figures)[:, None] * np.ones(3), np.ones(3)) for figures in (before, after))
    for runs in first, other:
        for seed, result in enumerate(runs):
            result.record["checkpoint"] = {"sha256": str(seed)}
    other.reverse()
    _, found = difference(first, other)
    assert found[1:3] == pytest.approx(tuple(stats.ttest_rel(after, before).confidence_interval()))
