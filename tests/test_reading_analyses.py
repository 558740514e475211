"""Contrast, Cloze and Acceptability, against `score`, scipy and hand-worked cases."""

import json
import math
from collections import Counter
from pathlib import Path

import numpy as np
import pandas
import pytest
from scipy import stats

from helpers import mentions, nextword, probe, sentences, shared
from nextword import UserError, load
from nextword_plugins.probes.reading.acceptability import Acceptability
from nextword_plugins.probes.reading.cloze import Cloze
from nextword_plugins.probes.reading.contrast import Contrast
from nextword_plugins.probes.reading.times import ReadingTimes

NOUNS = ["owl", "fox", "hen", "barn", "moon"]
WIDE = pandas.DataFrame(
    {
        "item": range(5),
        "odd": [f"the {noun} old sees a hen" for noun in NOUNS],
        "usual": [f"the red old {noun} sees a hen" for noun in NOUNS],
        "at_odd": 4,
        "at_usual": 5,
    }
)


@pytest.fixture
def model(trained):
    return load(trained("lstm", "--data.tokenizer=bpe"))


def by_word(model, text):
    return np.array([row.surprisal for row in model.score(text, eos=False)])


def long_form():
    rows = [
        (row.item, name, getattr(row, name), getattr(row, f"at_{name}"))
        for row in WIDE.itertuples()
        for name in ("odd", "usual")
    ]
    return pandas.DataFrame(rows, columns=["item", "cond", "text", "at"])


def word_rows(frame):
    words = frame.assign(word=frame.text.str.split()).explode("word").drop(columns="text")
    return words.assign(zone=words.groupby(level=0).cumcount() + 1)


def test_a_contrast_is_paired_by_item_in_every_layout(model):
    found = model.probe(Contrast(WIDE, "odd,usual", "at_odd,at_usual", after=3))
    differences = np.array([by_word(model, row.odd)[3:] - by_word(model, row.usual)[4:] for row in WIDE.itertuples()])
    assert [*found.numbers.values()] == pytest.approx(differences.mean(0), abs=1e-5)  # no sentence has a fourth word
    first = found.sheets["means"][0]
    assert (first["low"], first["high"]) == pytest.approx(
        stats.ttest_1samp(differences[:, 0], 0).confidence_interval(), abs=1e-4
    )
    assert first["contrast"] == "odd − usual" and "sees (10)" in found.notes[-1]

    long = long_form()
    others = [
        Contrast(long.iloc[::-1], "text", "at", condition="cond", conditions="odd,usual"),
        Contrast(long.assign(at=long["at"] - 1), "text", "at", condition="cond", count_from=0),
        Contrast(word_rows(long), "word", "at", condition="cond", order="zone"),
        Contrast(word_rows(long), "word", "word = sees", condition="cond", order="zone"),
        Contrast(
            pandas.concat([long, long[:1].assign(cond="filler", at=None)]),
            "text",
            "at",
            condition="cond",
            conditions="odd,usual",
        ),
    ]
    for other in others:
        assert model.probe(other).numbers == pytest.approx(found.numbers, abs=1e-5)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda frame: frame.iloc[1:], "no sentence in"),
        (lambda frame: frame.assign(item=frame.item // 2), "--probe.by"),
        (lambda frame: frame.assign(at=0), "--probe.count_from"),
        (lambda frame: frame.assign(at=None), "at is missing"),
    ],
)
def test_items_that_cannot_be_paired_are_refused(change, named, model):
    with pytest.raises(UserError, match=named):
        model.probe(Contrast(change(long_form()), "text", "at", condition="cond"))


def test_fillers_predict_milliseconds_and_the_other_sentences_give_the_readers_effect(trained):
    run = trained("lstm", "--data.tokenizer=bpe")
    model = load(run)
    fillers = pandas.DataFrame(
        {"item": range(10, 22), "cond": "filler", "text": [f"{text} now" for text in sentences(12, 9)]}
    )
    texts = pandas.concat([long_form(), fillers.drop_duplicates("text")], ignore_index=True)
    times = word_rows(texts)
    bits = [by_word(model, text) for text in texts.text]
    lawful = np.concatenate([200 + 5 * one + 2 * np.r_[0, one[:-1]] for one in bits]) + 3 * times.word.str.len()
    times["ms"] = lawful + 50 * ((times.cond == "odd") & (times.zone == 5))
    times.to_csv("times.csv", index=False)
    WIDE.to_csv("items.csv", index=False)
    options = [
        "path=items.csv",
        "column=odd,usual",
        "critical=at_odd,at_usual",
        "times.path=times.csv",
        "times.time=ms",
    ]
    options += ["times.group=item,cond", "times.order=zone", "times.baseline=length"]
    found = probe(run, "Contrast", *(f"--probe.{option}" for option in options))
    numbers = found["numbers"]
    assert numbers["ms_1"] == pytest.approx(5 * numbers["bits_1"] + 2 * numbers["bits_0"], abs=1e-3)
    means = pandas.read_csv("found/Contrast/means.tsv", sep="\t").set_index(["source", "unit", "offset"])["mean"]
    assert means["readers", "ms", 1] == pytest.approx(numbers["ms_1"] + 50, abs=1e-3)
    assert found["tables"]["fit on the fillers"][0]["ms per bit"].startswith("7.00")


def test_published_effects_are_matched_by_a_part_of_their_label(model):
    items = WIDE.assign(kind=["NPS_UAMB", "NPS_UAMB", "NPZ_UAMB", "NPZ_UAMB", "NPZ_UAMB"])
    effects = pandas.DataFrame({"ROI": 0, "coef": ["GPE_NPZ", "GPE_MVRR", "GPE_NPS"], "mean": [1.0, 2.0, 3.0]})
    found = model.probe(Contrast(items, "odd,usual", "at_odd,at_usual", by="kind", effects=effects))
    assert {row["contrast"]: row["mean"] for row in found.sheets["means"] if row["unit"] == "ms"} == {
        "NPZ_UAMB": 1,
        "NPS_UAMB": 3,
    }
    with pytest.raises(UserError, match="NPS_UAMB"):
        model.probe(Contrast(items, "odd,usual", "at_odd,at_usual", by="kind", effects=effects[:2]))


def test_a_quotation_mark_that_a_script_has_escaped_is_read_as_readers_saw_it(model):
    typed, escaped = (WIDE.replace("sees", word, regex=True) for word in ("it's", r"it\\'s"))
    assert "\\" in escaped.odd[0]
    found = [model.probe(Contrast(table, "odd,usual", position=4)).numbers for table in (typed, escaped)]
    assert found[0] == found[1]


def test_fillers_are_scored_as_the_items_are():
    with pytest.raises(UserError, match="to Contrast itself"):
        Contrast(WIDE, "odd,usual", position=2, times=ReadingTimes("times.csv", "ms", group="item", boundary=False))


@pytest.mark.thorough
def test_gpt2_gives_the_surprisals_and_the_effects_of_the_sap_benchmark():
    options = {"by": "condition", "boundary": False, "leading_space": True}
    columns = "ambiguous,unambiguous", "disambPositionAmb,disambPositionUnamb"
    found = Contrast(shared("sap") / "items_ClassicGP.csv", *columns, **options).compare(["hf:openai-community/gpt2"])
    effects = [found.numbers[f"{name}_UAMB/bits_0"] for name in ("MVRR", "NPS", "NPZ")]
    assert effects == pytest.approx([2.83, 2.35, 6.91], abs=0.005)
    ours = pandas.DataFrame(found.sheets["rows"]).set_index(["item", "by", "condition", "word_number"])["gpt2.bits"]
    for row in pandas.read_csv(shared("sap") / "items_ClassicGP.gpt2.csv").itertuples():
        key = str(row.item), f"{row.condition.partition('_')[0]}_UAMB", row.ambiguity, row.word_pos + 1
        assert ours[key] == pytest.approx(row.sum_surprisal_base2, abs=0.01)


RESPONSES = {
    "the old ___.": {"owl": 5, "fox": 3, "hen": 1, "No Response": 1},
    "a fox sees ___ hen.": {"the": 2, "a": 7, "f**": 1},
    "the hen": {"sees": 4, "likes": 4, "barn": 2},
}
ANSWERS = pandas.DataFrame(
    [(frame, answer, count) for frame, counts in RESPONSES.items() for answer, count in counts.items()],
    columns=["frame", "answer", "people"],
)


def test_cloze_gives_the_hand_worked_figures_in_every_layout(model):
    found = model.probe(Cloze(ANSWERS.assign(p=ANSWERS.people / 10), share="p"))
    kept = ANSWERS[~ANSWERS.answer.isin(["No Response", "f**"])]
    kept = model.score(kept, column="answer", context="frame", measures="probability")
    frames = [rows for _, rows in kept.groupby("frame")]
    expected = {
        "pearson": stats.pearsonr(np.log(kept.people), -kept.surprisal)[0],
        "spearman": stats.spearmanr(kept.people, -kept.surprisal)[0],
        "agreement": np.mean([rows.people[rows.surprisal.idxmin()] == rows.people.max() for rows in frames]),
        "mass": np.mean([rows.probability.sum() for rows in frames]),
        "bits": np.mean([np.average(rows.surprisal, weights=rows.people) for rows in frames]),
        "answers": 8,
    }
    assert {name: found.numbers[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert [row["answers"] for row in found.tables["dropped"]] == [1, 1]

    numbered = ANSWERS.assign(n=ANSWERS.groupby("frame").cumcount(), share=ANSWERS.people * 10)
    wide = numbered.pivot(index="frame", columns="n", values=["answer", "share"])
    wide.columns = [f"{name}_{number}" for name, number in wide.columns]
    others = [
        Cloze(ANSWERS.loc[ANSWERS.index.repeat(ANSWERS.people)]),
        Cloze(ANSWERS, share="people", counts=True),
        Cloze(wide, answer="Answer_*", share="Share_*"),
    ]
    for other in others:
        assert model.probe(other).numbers == pytest.approx(found.numbers, abs=1e-5)


@pytest.mark.parametrize(
    ("table", "options", "named"),
    [(ANSWERS, {"share": "people"}, "--probe.counts"), (ANSWERS.drop_duplicates("frame"), {}, "--probe.share")],
)
def test_counts_are_not_taken_for_shares(table, options, named, model):
    with pytest.raises(UserError, match=named):
        model.probe(Cloze(table, **options))


def test_an_answer_that_one_model_lacks_is_dropped_for_all(trained):
    table = ANSWERS.replace("hen", "zebra")
    found = Cloze(table, share="people", counts=True).compare(
        [trained("kneser-ney"), trained("lstm", "--data.tokenizer=bpe")]
    )
    assert found.numbers["answers"] == 7 and "a model does not know it (1)" in found.methods


def test_slor_and_its_relatives_follow_their_definitions(model):
    import wordfreq

    texts = list(dict.fromkeys(sentences(6, 4)))
    rated = pandas.DataFrame(
        {"sentence": texts * 2, "rating": [*range(len(texts)), *[1, 5, None, 2, 2, 7][: len(texts)]]}
    )
    found = model.probe(Acceptability(rated, rating="rating"))
    L = np.array(
        [-sum(row.surprisal for row in model.score(text, base=math.e, boundary=False, eos=False)) for text in texts]
    )
    U = np.array(
        [sum(math.log(10 ** (wordfreq.zipf_frequency(word, "en") - 9)) for word in text.split()) for text in texts]
    )
    n = np.array([len(text.split()) for text in texts])
    means = rated.groupby("sentence", sort=False).rating.mean()
    measures = {"LP": L, "MeanLP": L / n, "PenLP": L / ((5 + n) / 6) ** 0.8, "NormLP": -L / U, "SLOR": (L - U) / n}
    for name, values in measures.items():
        assert [row[name] for row in found.sheets["rows"]] == pytest.approx([*values] * 2, abs=1e-4)
        assert found.numbers[f"pearson_{name}"] == pytest.approx(stats.pearsonr(values, means)[0], abs=1e-4)
    assert "wordfreq" in found.methods
    rated.loc[len(rated)] = "Mean", 3.5
    with pytest.raises(UserError, match="Mean would be scored as a sentence"):
        model.probe(Acceptability(rated, rating="rating"))


def test_unigrams_are_counted_in_the_models_tokens_and_a_context_is_not_charged(trained):
    model = load(trained("lstm", "--data.tokenizer=char"))
    Path("unigrams.txt").write_text("the owl\nthe hen\n")
    table = pandas.DataFrame({"text": ["owl"], "before": ["the"]})
    (row,) = model.probe(Acceptability(table, context="before", unigrams="unigrams.txt")).sheets["rows"]
    counts = Counter("the owlthe hen")
    total = counts.total() + len(model.task.tokenizer)
    assert (row["n"], row["U"]) == (4, pytest.approx(sum(math.log((counts[one] + 1) / total) for one in " owl")))
    assert row["LP"] == pytest.approx(-model.score("the owl", base=math.e, boundary=False)[1].surprisal, abs=1e-5)


@pytest.mark.usefixtures("no_pictures")
def test_any_probe_sets_several_models_side_by_side(trained):
    Path("pairs.tsv").write_text("good\tbad\nthe owl sees\tsees the owl\n")
    runs = [trained("kneser-ney"), trained("lstm")]
    printed = nextword("probe", "--models", *runs, "--probe=MinimalPairs", "--probe.path=pairs.tsv")
    (written,) = Path("runs/probes").glob("*.json")
    table = json.loads(written.read_text())["tables"]["models"]
    assert [row["accuracy"] for row in table] == [
        probe(run, "MinimalPairs", "--probe.path=pairs.tsv")["numbers"]["accuracy"] for run in runs
    ]
    assert mentions(printed, "Models", "accuracy")
