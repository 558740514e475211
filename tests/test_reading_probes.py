"""ReadingTimes against statsmodels and the corpus's own figures, and SyntaxGym against hand-worked suites."""

import io
import json
import random
import re
import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest
from scipy import stats

from helpers import mentions, nextword, probe, read_table, refusal, sentences, shared
from nextword import UserError, load
from nextword_plugins.probes.accuracy import with_interval
from nextword_plugins.probes.formulas import holds
from nextword_plugins.probes.reading.times import ReadingTimes, WordScores
from nextword_plugins.probes.suites import read_suites
from nextword_plugins.probes.syntaxgym import SyntaxGym

OPTIONS = ["--probe.path=times.csv", "--probe.group=item", "--probe.order=zone", "--probe.time=ms"]
BASELINE = "ms ~ length + length_1 + frequency + frequency_1 + position"


@pytest.fixture
def times(trained):
    """Six texts that are read at 4 ms a bit, with one word that the model does not know."""
    texts = [" ".join(sentences(7, seed)).split() for seed in range(6)]
    texts[0][5] = "zebra"
    rows = [(item, zone, word) for item, text in enumerate(texts) for zone, word in enumerate(text, 1)]
    frame = pandas.DataFrame(rows, columns=["item", "zone", "word"])
    frame["bits"] = load(trained("kneser-ney")).score(frame, column="word", group="item").surprisal
    frame["ms"] = (300 + 4 * frame.bits + 3 * frame.item + np.random.default_rng(0).normal(0, 9, len(frame))).round(3)
    frame.sample(frac=1, random_state=0).to_csv("times.csv", index=False)
    return frame


def measured(trained, **options):
    return load(trained("kneser-ney")).probe(ReadingTimes("times.csv", "ms", group="item", order="zone", **options))


@pytest.mark.parametrize("texts", [6, 2])
def test_the_regression_is_that_of_statsmodels(texts, times, trained):
    import statsmodels.formula.api as smf
    import wordfreq

    frame = times.assign(surprisal=times.bits, length=times.word.str.len(), position=times.zone)[times.item < texts]
    frame[["item", "zone", "word", "ms"]].sample(frac=1, random_state=0).to_csv("times.csv", index=False)
    frame["frequency"] = [wordfreq.zipf_frequency(word, "en") for word in frame.word]
    frame = frame.join(frame.groupby("item")[["length", "frequency", "surprisal"]].shift().add_suffix("_1")).dropna()
    formulas = f"{BASELINE} + surprisal + surprisal_1", BASELINE
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": frame.item}, "use_t": True} if texts == 6 else {}
    full, base = (smf.ols(formula, frame).fit(**errors) for formula in formulas)

    def held_out(formula, item):
        fit, own = smf.ols(formula, frame[frame.item != item]).fit(), frame[frame.item == item]
        return stats.norm.logpdf(own.ms, fit.predict(own), np.sqrt(fit.ssr / fit.nobs)).sum()

    found, slope = probe(trained("kneser-ney"), "ReadingTimes", *OPTIONS), full.t_test("surprisal + surprisal_1 = 0")
    gain = sum(held_out(formulas[0], item) - held_out(BASELINE, item) for item in range(texts))
    expected = [full.llf - base.llf, gain, (full.llf - base.llf) / len(frame), *slope.effect, *slope.conf_int()[0]]
    numbers = [value for name, value in found["numbers"].items() if not name.startswith("held_out")]
    assert numbers == pytest.approx([*expected, len(frame), texts, 1], rel=1e-5)
    assert [row["high"] for row in found["tables"]["coefficients"]] == pytest.approx([*full.conf_int()[1]], rel=1e-5)
    joined = pandas.read_csv("found/ReadingTimes/rows.tsv", sep="\t")
    assert joined.ms.tolist() == pandas.read_csv("times.csv").ms.tolist()
    assert smf.ols(formulas[0], joined[joined.dropped.isna()]).fit().llf == pytest.approx(full.llf, abs=1e-3)
    assert Path("found/ReadingTimes/shape.svg").exists()


def test_a_row_for_each_reader_gives_the_result_of_their_means(times, trained):
    expected = measured(trained).numbers
    noise = np.random.default_rng(1).normal(0, 30, len(times))
    readers = [times.assign(reader=name, ms=times.ms + shift) for name, shift in enumerate([noise, -noise, np.nan])]
    pandas.concat(readers).to_csv("times.csv", index=False, na_rep="NA")
    found = measured(trained)
    assert found.numbers == pytest.approx(expected) and len(found.sheets["rows"]) == 3 * len(times)
    with pytest.raises(UserError, match=r"\breader\b.*--probe.group"):
        load(trained("kneser-ney")).probe(ReadingTimes("times.csv", "ms", group="item"))


def words_of(frame, **options):
    """Return the time and the baseline's terms of each word, as the probe reads them from this table."""
    frame.to_csv("times.csv", index=False)
    corpus = ReadingTimes("times.csv", "ms", group="item", order="zone", **options).corpus
    return corpus.baseline | {"time": corpus.means["ms"]}


def table(text="the owl is in the barn", **columns):
    words = text.split()
    return pandas.DataFrame({"item": 1, "zone": range(1, len(words) + 1), "word": words, "ms": 300} | columns)


def test_times_of_0_or_less_are_missing_before_the_readers_are_averaged():
    frame = pandas.concat([table("the owl is", reader="a", ms=[0, 200, -999]), table("the owl is", reader="b", ms=0)])
    frame.iloc[3, 3] = 400
    assert words_of(frame)["time"] == pytest.approx([400, 200, np.nan], nan_ok=True)
    assert words_of(frame, missing_up_to=None)["time"].tolist() == [200, 100, -499.5]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["312,5", "1,204", "300"], [312.5, 1.204, 300]),
        (["0.312", "1.204", "1"], [0.312, 1.204, 1]),
        (["312,125", "1,204", "NA"], [312.125, 1.204, np.nan]),
    ],
)
def test_a_column_shows_that_its_mark_is_a_decimal_one(cells, expected):
    assert words_of(table("the owl is", ms=cells))["time"] == pytest.approx(expected, nan_ok=True)


GERMAN = "die Eule ist in der Nacht wach und sie sieht alles was der Hund am Tag mit dem Kind macht"


@pytest.mark.parametrize(
    ("frame", "options", "kind", "named"),
    [
        (table("the owl is", ms=["300", "1,204", "312.5"]), {}, "decimals", "line 3: ms 1,204"),
        (table("the owl is", ms=["300", "1.204", "312"]), {}, "decimals", "line 3: ms 1.204"),
        (table(ms=[-1.5, 3, -20, -7, 9, -2]), {}, "negative", "--probe.missing_up_to"),
        (table(Participant_ID="a").iloc[[0, 1, 2, 1]], {}, "rereading", "line 5"),
        (pandas.concat([table(), table(item=2)]), {}, "repeats", "--probe.group"),
        (table(zipf=4.5), {"frequency": "zipf"}, "counts", "--probe.log_frequency"),
        (table(GERMAN), {}, "language", "--probe.language"),
        (table("the xqzt is in the barn"), {}, "language", "--probe.frequency"),
        (table().iloc[1:], {}, "start", "line 2"),
    ],
    ids=range(9),
)
def test_a_likely_slip_in_the_times_is_refused_until_it_is_accepted(frame, options, kind, named):
    with pytest.raises(UserError) as error:
        words_of(frame, **options)
    assert mentions(str(error.value), named, f"--probe.accept {kind}")
    assert len(words_of(frame, accept=kind, **options)["time"]) == len(frame.drop_duplicates())


def test_the_named_language_gives_its_frequencies():
    import wordfreq

    expected = [wordfreq.zipf_frequency(word, "de") for word in GERMAN.split()]
    assert words_of(table(GERMAN), language="de")["frequency"].tolist() == expected


@pytest.mark.parametrize("options", [{"log_frequency": True}, {"frequency": "n", "baseline": "length"}, {"sheet": 2}])
def test_an_option_that_cannot_act_is_refused(options):
    with pytest.raises(UserError, match=f"--probe.{next(iter(options))}"):
        ReadingTimes("times.csv", "ms", group="item", **options)


@pytest.mark.usefixtures("no_pictures")
def test_runs_that_were_only_probed_can_be_compared(times, trained):
    for name in "ab":
        Path(name).mkdir()
        shutil.copy(Path(trained("kneser-ney"), "best.ckpt"), name)
        nextword(
            "probe", "--ckpt_path", name, "--probe=ReadingTimes", *OPTIONS, f"--probe.spillover={int(name == 'b')}"
        )
    table = pandas.read_csv(io.StringIO(nextword("compare", "a", "b", "--probes", "--format=csv")))
    assert table["ReadingTimes/rows"].tolist() == [len(times), len(times) - 6]
    assert re.search("settings.*spillover", nextword("compare", "a", "b", "--probes"))
    assert "nextword test" in refusal("compare", "a", "b")


def test_the_rows_never_depend_on_the_model_and_each_dropped_one_has_a_reason(times, trained):
    times.loc[10, "ms"], times["count"] = np.nan, [np.nan if n == 20 else len(w) * n for n, w in enumerate(times.word)]
    times.drop(index=25).to_csv("times.csv", index=False)
    runs = [trained("kneser-ney"), trained("lstm", "--data.tokenizer=bpe")]
    analysis = ReadingTimes("times.csv", "ms", "word", "item", "zone", frequency="count", known_to=runs)
    one, other = (load(run).probe(analysis) for run in runs)
    dropped = [[n for n, row in enumerate(each.sheets["rows"]) if row["dropped"]] for each in (one, other)]
    assert dropped[0] == dropped[1] and dropped[0][:7] == [0, 5, 6, 10, 20, 21, 25]
    assert [row["words"] for row in one.tables["dropped"]] == [1, 6 + 1, 2, 2]
    assert one.numbers["rows"] == other.numbers["rows"] == len(times) - 1 - 12


@pytest.mark.parametrize(
    ("column", "value", "names"),
    [("ms", "fast", ["line 5", "ms", '"fast"']), ("zone", 1, ["line 5", "item 0", "zone 1", "line 2"])],
)
def test_a_bad_cell_is_named_with_its_row(column, value, names, times, trained):
    times = times.astype(object)
    times.loc[3, [column, "word"]] = value, "other"
    times.to_csv("times.csv", index=False)
    ask = ["probe", "--ckpt_path", trained("kneser-ney"), "--output=found", "--probe=ReadingTimes", *OPTIONS]
    assert mentions(refusal(*ask), *names)
    assert mentions(refusal(*ask, "--probe.time=RT"), "column", "RT")


@pytest.mark.parametrize(("column", "gain"), [("gpt2", 238.3), ("gpt2_corrected", 233.2)])
def test_the_corpuss_surprisals_give_the_corpuss_gains(column, gain, trained, monkeypatch):
    def read(name, **options):
        return pandas.read_csv(shared("naturalstories") / name, sep="\t", quoting=3, keep_default_na=False, **options)

    counts, keys = read("freqs-1.tsv", header=None).drop_duplicates(0).set_index(0)[3], ["item", "zone"]
    frame = read("processed_wordinfo.tsv").merge(read("gpt2_surprisal.tsv")[[*keys, column]]).sort_values(keys)
    frame["count"] = [counts.get(f"{item}.{zone}.word") for item, zone in frame[keys].values]
    frame.rename(columns={"meanItemRT": "ms"}).to_csv("times.csv", index=False)
    zeros = np.zeros(len(frame))
    monkeypatch.setattr(ReadingTimes, "score", lambda *_: WordScores(frame[column].to_numpy(), zeros, zeros))
    found = measured(trained, baseline="length,frequency", frequency="count").numbers
    assert (found["delta_log_likelihood"], found["rows"]) == (pytest.approx(gain, abs=0.05), 10_226)


SURPRISALS = {"a-b": {"1": 5.0, "2": 1.0}, "c": {"1": 3.0, "2": 1.00001}}


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("(1;%a-b%) > (1;%c%)", True),
        ("(2;%a-b%) < (2;%c%)", False),
        ("(2;%a-b%) = (2;%c%)", True),
        ("(1;%a-b%) - (1;%c%) - (2;%a-b%) = 1", True),
        ("(1;%a-b%) - [(1;%c%) - (2;%a-b%)] = 3", True),
        ("((*;%a-b%) > 5.5) & [-(1;%c%) < -3.5]", False),
        ("1 < 2 | 1 < 2 & 2 < 1", True),
    ],
)
def test_formulas(formula, expected):
    assert holds(formula, SURPRISALS) is expected


def test_a_bad_formula_is_refused():
    for formula in [
        "__import__('os')",
        "(1;%c%)",
        "1<2<3",
        "1&2",
        "[1<2",
        "1<",
        "1<2]",
        "(3;%c%)>1",
        "(1;%d%)>1",
        "[" * 999,
    ]:
        with pytest.raises(UserError):
            holds(formula, SURPRISALS)


def write_suite(name, verbs, formulas):
    def condition(label, verb):
        regions = [{"region_number": n, "content": text} for n, text in [(3, verb), (1, " the owl"), (2, "")]]
        return {"condition_name": label, "regions": regions}

    items = [{"item_number": n, "conditions": [*map(condition, "xy", pair)]} for n, pair in enumerate(verbs, 1)]
    predictions = [{"type": "formula", "formula": formula} for formula in formulas]
    Path("suites").mkdir(exist_ok=True)
    Path(f"suites/{name}.json").write_text(json.dumps({"predictions": predictions, "items": items}, indent=1))


def test_suites_are_judged_by_their_regions(trained):
    run, less = trained("kneser-ney"), "(3;%x%) < (3;%y%)"
    write_suite("number_a", [("sees", "the"), ("hunts", "a"), ("a", "sees"), ("yak", "gnu")], [less, "1 > 2"])
    write_suite("mine", [("sees", "the")], [less])
    found = probe(run, "SyntaxGym", "--probe.path=suites")
    suites, circuits = found["tables"].values()
    assert [(row["suite"], row["right"], row["coverage"]) for row in suites] == [("mine", 1, 1), ("number_a", 2, 0.75)]
    assert [(row["circuit"], row["accuracy"]) for row in circuits] == [("agreement", 0.5), ("other", 1)]
    assert found["numbers"]["accuracy"] == 0.75 and "regions of mine" in found["figures"]
    the, owl, sees, _ = (row.surprisal for row in load(run).score("the owl sees"))
    regions = read_table(Path("found/SyntaxGym/regions.tsv").read_text())
    assert [float(row["surprisal"]) for row in regions[:3]] == pytest.approx([the + owl, 0, sees], abs=1e-5)
    write_suite("mine", [("sees", "the")], ["(4;%x%) > 0"])
    with pytest.raises(UserError, match=r"mine\.json.*prediction 1.*item 1.*\bx\b.*region 4"):
        load(run).probe(SyntaxGym("suites"))


def test_the_public_suites_are_read_whole():
    suites = read_suites(shared("syntaxgym") / "json", None)
    assert (len(suites), sum(len(item) for suite in suites for item in suite.items.values())) == (34, 3304)
    assert "other" not in {suite.circuit for suite in suites}


def test_the_interval_of_a_mean_accuracy_covers_the_truth():
    draw, truths, covered = random.Random(0), [0.2, 0.5, 0.8, 0.95], 0
    for _ in range(2000):
        found = with_interval([(sum(draw.random() < p for _ in range(20)), 20) for p in truths])
        covered += found["low"] <= sum(truths) / 4 <= found["high"]
    assert 0.93 < covered / 2000 < 0.98
