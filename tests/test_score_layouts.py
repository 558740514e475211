"""Targets in a context, wide sheets, readers' rows and the switches of `score`, held to plain lines and brute force."""

import math
from pathlib import Path

import pandas
import pytest
import torch

from helpers import built_model, mentions, nextword, read_table, refusal
from nextword import Model, load
from nextword.surprisal import Surprisal
from nextword_plugins.tokenizers.char import Char

BPE = "lstm", "--data.tokenizer=bpe"


def score(run, text, *options, name="in.csv"):
    Path(name).write_text(text)
    return read_table(nextword("score", "--ckpt_path", run, "--input", name, *options))


def bits(rows):
    return [float(row["surprisal"]) for row in rows]


@pytest.fixture
def unigram():
    """A model that gives each character the same probability in every context."""
    probabilities = {"\n": 0.05, "<unk>": 0.01, " ": 0.2, "a": 0.3, "b": 0.24, ".": 0.15, "'": 0.05}
    task = built_model(size=len(probabilities))
    task.tokenizer = Char(list(probabilities))
    torch.nn.init.zeros_(task.lexicon.embedding.weight)
    task.lexicon.bias.data = torch.tensor([*probabilities.values()]).log()
    return Model(task)


def test_a_target_is_ended_by_a_space_or_a_mark_but_not_by_an_apostrophe(unigram):
    frame = pandas.DataFrame(
        {"frame": ["a b", "a ___ b.", "", "a"], "target": ["ab", "ab", "b", ""]}, index=[7, 5, 3, 1]
    )
    found = unigram.score(frame, column="target", context="frame")
    after_a_word = -math.log2(0.2 / 0.25 * 0.3 * 0.24 * 0.4)
    assert found.surprisal.tolist() == pytest.approx(
        [after_a_word] * 2 + [-math.log2(0.24 * 0.4), math.nan], nan_ok=True
    )
    assert found.index.tolist() == [7, 5, 3, 1] and found.word_number.tolist()[:3] == [3, 2, 1]
    plain = unigram.score(frame, column="target", context="frame", boundary=False)
    assert plain.surprisal[7] == pytest.approx(-math.log2(0.2 * 0.3 * 0.24))


def test_the_likeliest_words_in_a_blank_have_the_probabilities_of_those_targets(unigram):
    frame = pandas.DataFrame({"frame": "a b", "target": ["a", "b"]})
    found = unigram.score(frame, column="target", context="frame", measures="top,probability", top=4)
    listed = dict(choice.split() for choice in found.top[0].split(" | "))
    assert [float(listed[word]) for word in "ab"] == pytest.approx(found.probability.tolist(), rel=1e-3)


def test_a_masked_model_reads_what_follows_the_blank(trained):
    rows = score(trained("masked"), "frame,word\nthe __ sees a hen,owl\n", "--column=word", "--context=frame")
    whole = load(trained("masked")).score("the owl sees a hen")
    assert bits(rows) == pytest.approx([whole[1].surprisal], abs=1e-5)


def test_a_leading_space_is_read_and_moves_no_word(unigram, trained):
    plain, spaced = (unigram.score("ab b", boundary=False, leading_space=space) for space in (False, True))
    assert [one.surprisal - other.surprisal for one, other in zip(spaced, plain, strict=True)] == pytest.approx(
        [-math.log2(0.2), 0, 0], abs=1e-6
    )
    assert [row[:4] for row in spaced] == [row[:4] for row in plain]
    words = load(trained("kneser-ney"))
    assert words.score("the owl", leading_space=True) == words.score("the owl")


def test_without_eos_the_rows_and_the_totals_lack_the_lines_end(trained):
    run = trained(*BPE)
    rows = score(run, "the owl sees\n", name="in.txt")
    assert [row["word_number"] for row in rows] == ["1", "2", "3", ""]
    assert score(run, "the owl sees\n", "--eos=false", name="in.txt") == rows[:-1]
    (total,) = score(run, "the owl sees\n", "--eos=false", "--totals", name="in.txt")
    assert (float(total["surprisal"]), total["words"]) == (pytest.approx(sum(bits(rows[:-1]))), "3")
    characters = score(run, "a owl\n", "--unit=character", "--eos=false", name="in.txt")
    assert [row["word_number"] for row in characters] == ["1", "2", "2", "2"]


def test_a_column_for_each_condition_gives_the_rows_of_the_long_sheet(trained):
    run = trained(*BPE)
    wide = "item,condition,short,long\n1,x,the owl,the old owl\n2,y,a hen,a red hen\n"
    rows = score(run, wide, "--column=short,long", "--wide=conditions")
    lines = score(run, "the owl\nthe old owl\na hen\na red hen\n", name="in.txt")
    assert bits(rows) == pytest.approx(bits(lines), abs=1e-5)
    assert [rows[3][name] for name in ("item", "input_condition", "row", "condition")] == ["1", "x", "1", "long"]
    frame = load(run).score(pandas.read_csv("in.csv"), column=["short", "long"], wide="conditions")
    assert list(frame.columns) == list(rows[0]) and frame.surprisal.tolist() == pytest.approx(bits(rows), abs=1e-5)


def test_a_column_for_each_region_gives_the_rows_of_the_long_sheet(trained):
    run = trained(*BPE)
    wide = "item,cond,r1,r2,r3\n1,a,the owl,,sees\n1,b,the,old owl,sees\n"
    rows = score(run, wide, "--column=r1,r2,r3", "--wide=regions", "--group=item,cond", "--plot=regions.svg")
    assert bits(score(run, wide, "--column=r1,r2,r3", "--wide=regions")) == bits(rows)
    long = "cond,text\na,the owl\na,\na,sees\nb,the\nb,old owl\nb,sees\n"
    assert bits(rows) == pytest.approx(bits(score(run, long, "--column=text", "--group=cond")), abs=1e-5)
    assert [row["word_number"] for row in rows] == ["1", "", "3", "1", "2", "4"]
    assert ">r2<" in Path("regions.svg").read_text()


@pytest.mark.parametrize("group", ["item", "reader,item"])
def test_a_text_that_several_have_read_is_scored_once(group, trained, monkeypatch):
    run = trained(*BPE)
    scored = []
    cut = Surprisal._cut
    monkeypatch.setattr(Surprisal, "_cut", lambda self, *line: scored.append(line[1]) or cut(self, *line))
    words = [
        (item, zone, word) for item, text in enumerate(["the owl", "a hen"]) for zone, word in enumerate(text.split())
    ]
    table = "reader,item,word_number,word\n" + "".join(f"{r},{i},{z},{w}\n" for r in "pq" for i, z, w in words)
    rows = score(run, table, "--column=word", f"--group={group}", "--order=word_number")
    assert scored == ["the owl", "a hen"] and [row["word_number"] for row in rows] == ["0", "1"] * 4
    assert bits(rows) == pytest.approx([row.surprisal for row in load(run).score(scored[:], eos=False)] * 2, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--column=a,b"], "--wide conditions"),
        (["--column=a", "--wide=regions"], "--column"),
        (["--column=b", "--context=a"], "2 blanks"),
        (["--column=b", "--context=a", "--totals"], "--totals"),
        (["--column=b", "--context=a", "--eos=true"], "--eos"),
        (["--column=b", "--context=a", "--group=a"], "--context"),
        (["--column=b", "--eos=false", "--blank_lines"], "blank_lines"),
    ],
)
def test_a_layout_that_is_unclear_is_refused(options, named, trained):
    Path("in.csv").write_text("a,b\nthe __ sees __,an owl\n")
    assert mentions(refusal("score", "--ckpt_path", trained("kneser-ney"), "--input=in.csv", *options), named)
