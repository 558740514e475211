"""ReadingTimes with several models, filters and readers, against statsmodels, scipy and lme4's published figures."""

import json
from pathlib import Path

import numpy as np
import pandas
import pytest
from scipy import stats

from helpers import nextword, sentences
from nextword import UserError, diagnostics, load
from nextword_plugins.probes.reading.inference import mean_interval, sign_flip_test
from nextword_plugins.probes.reading.mixed import fit_mixed
from nextword_plugins.probes.reading.times import ReadingTimes

TERMS = "length + position"
OPTIONS = {"group": "item", "order": "zone", "baseline": "length,position", "spillover": 0}


@pytest.fixture
def times(trained):
    """Eleven texts, which six people read at 4 ms a bit."""
    rng = np.random.default_rng(0)
    texts = [" ".join(sentences(3, seed)).split() for seed in range(11)]
    rows = [(item, zone, word) for item, text in enumerate(texts) for zone, word in enumerate(text, 1)]
    words = pandas.DataFrame(rows, columns=["item", "zone", "word"])
    bits = load(trained("kneser-ney")).score(words, column="word", group="item").surprisal
    base = 300 + 4 * bits + rng.normal(0, 8, len(words))
    readers = [words.assign(subject=f"s{n}", gaze=base + 15 * n + rng.normal(0, 9, len(words))) for n in range(6)]
    frame = pandas.concat(readers, ignore_index=True)
    return frame.assign(total=frame.gaze + rng.exponential(40, len(frame))).round(4)


def held_out(formula, frame):
    import statsmodels.formula.api as smf

    densities = []
    for fold in np.array_split(frame.index, 10):
        fit, own = smf.ols(formula, frame.drop(fold)).fit(), frame.loc[fold]
        densities += [*stats.norm.logpdf(own[formula.split()[0]], fit.predict(own), np.sqrt(fit.scale))]
    return np.array(densities)


def exact_p(differences):
    return stats.permutation_test([differences], np.sum, permutation_type="samples", n_resamples=np.inf).pvalue


def test_models_and_measures_share_their_rows_and_one_table(times, trained):
    times.loc[(times.item == 3) & (times.zone == 2), "total"] = np.nan
    times.sample(frac=1, random_state=0).to_csv("times.csv", index=False)
    runs = [trained("kneser-ney"), trained("lstm", "--data.tokenizer=bpe")]
    options = [f"--probe.{name}={value}" for name, value in OPTIONS.items()]
    ask = ["probe", "--models", *runs, "--output=found", "--probe=ReadingTimes", "--probe.path=times.csv", *options]
    nextword(*ask, "--probe.time=gaze,total")
    found = json.loads(Path("found/ReadingTimes.json").read_text())
    first, second = found["models"]

    rows = pandas.read_csv("found/ReadingTimes/rows.tsv", sep="\t")
    rows = rows[rows.dropped.isna()].rename(columns={f"{first}.surprisal": "one", f"{second}.surprisal": "other"})
    means = rows.groupby(["item", "zone"]).mean(numeric_only=True).reset_index()
    assert found["numbers"]["rows"] == len(means) == len(times) // 6 - 1
    base, one, other = (held_out(f"gaze ~ {TERMS}{more}", means) for more in ("", " + one", " + other"))
    assert found["numbers"][f"{first}/gaze/held_out_gain"] == pytest.approx(np.mean(one - base), rel=1e-4)
    assert found["numbers"][f"{first}/gaze/held_out_p"] == pytest.approx(exact_p(np.bincount(means.item, one - base)))
    compared = found["tables"]["models compared"][0]
    assert compared["held-out gain per word"].startswith(f"{np.mean(other - one):.4f}")
    assert compared["p"] == pytest.approx(exact_p(np.bincount(means.item, other - one)))

    written = {path.name for path in Path("found/ReadingTimes").iterdir()}
    assert {"gains.md", "gains.tex", "gains.tsv", "gains.pdf", "shape.svg", "rows.tsv", "methods.md"} <= written
    assert "SHA-256" in found["methods"] and str(Path(runs[0]).parent) not in found["methods"]
    nextword(*ask[:3], *ask[4:], "--probe.time=gaze")
    assert not Path("found/ReadingTimes/models-compared.tex").exists()


def test_many_signs_are_flipped_at_random():
    differences = np.random.default_rng(0).normal(0.4, 1, 15)
    assert sign_flip_test(differences) == pytest.approx(exact_p(differences), abs=0.01)
    assert mean_interval(differences)[1:] == pytest.approx(stats.ttest_1samp(differences, 0).confidence_interval())


def test_entropy_is_a_further_predictor(times, trained):
    import statsmodels.formula.api as smf

    found = load(trained("kneser-ney")).probe(
        ReadingTimes(times[times.subject == "s0"], "gaze", **OPTIONS, entropy=True)
    )
    rows = pandas.DataFrame(found.sheets["rows"]).astype({"gaze": float})
    full, base = (smf.ols(f"gaze ~ {TERMS}{more}", rows).fit() for more in (" + surprisal + entropy", ""))
    assert found.tables["gains"][1]["gain in sample"] == pytest.approx(full.llf - base.llf, rel=1e-4)


WORDS = ["Mr.", "Fox", "ran", "home.", "It", "was", "late,", "and", "dark"]


def reasons(ms=300, **options):
    frame = pandas.DataFrame(
        {"word": WORDS, "zone": range(9), "ms": ms, "line": [1] * 6 + [2] * 3, "kind": [*"aaaaaaaab"]}
    )
    corpus = ReadingTimes(frame, "ms", order="zone", baseline="length", spillover=0, **options).corpus
    return corpus, [index for index, reason in enumerate(corpus.reasons({})) if reason]


@pytest.mark.parametrize(
    ("options", "dropped"),
    [
        ({"edges": "text"}, [0, 8]),
        ({"edges": "sentence"}, [0, 3, 4, 8]),
        ({"edges": "line"}, [0, 5, 6, 8]),
        ({"drop_punctuation": True}, [0, 3, 6]),
        ({"keep": ["line < 2", "zone != 1.0"]}, [1, 6, 7, 8]),
        ({"keep": ["kind = a"]}, [8]),
        ({"ms": [99, 100, 3000, 3001, 0, None, 300, 300, 300], "min_time": 100, "max_time": 3000}, [0, 3, 4, 5]),
        ({"ms": [99, 100, -999, 300, 0, None, 300, 300, 300], "min_time": 100, "skips": "zero"}, [0, 2]),
    ],
)
def test_a_filter_drops_these_rows_and_counts_them(options, dropped):
    corpus, found = reasons(**options)
    assert found == dropped
    assert sum(row["rows"] for row in corpus.dropped(corpus.reasons({}), [])) == len(dropped)


@pytest.mark.parametrize("condition", ["kind = c", "line", "line > 1 and kind = a", "lines > 1", "kind > 1"])
def test_a_condition_that_cannot_be_meant_is_refused(condition):
    with pytest.raises(UserError):
        reasons(keep=[condition])


def test_rows_are_filtered_before_they_are_averaged_and_a_skip_may_count_as_0():
    frame = pandas.DataFrame({"word": "owl", "zone": 1, "subject": [*"abcd"], "ms": [200, 400, ".", 9000]})

    def mean(**options):
        return ReadingTimes(frame, "ms", order="zone", max_time=3000, **options).corpus.means["ms"].tolist()

    assert (mean(), mean(skips="zero")) == ([300], [200])


def test_the_mixed_model_is_that_of_statsmodels(times, trained):
    import statsmodels.formula.api as smf

    times = times[times.item < 3]
    found = load(trained("kneser-ney")).probe(ReadingTimes(times, "gaze", **OPTIONS, reader="subject"))
    rows = pandas.DataFrame(found.sheets["rows"]).astype({"gaze": float})
    rows = rows.assign(token=rows.item + "." + rows.zone, everyone=0)
    crossed = {"groups": "everyone", "re_formula": "0", "vc_formula": {"s": "0 + C(subject)", "t": "0 + C(token)"}}
    full, base = (
        smf.mixedlm(f"gaze ~ {TERMS}{more}", rows, **crossed).fit(reml=False) for more in (" + surprisal", "")
    )
    assert found.numbers["mixed_delta_log_likelihood"] == pytest.approx(full.llf - base.llf, abs=0.01)
    assert found.numbers["mixed_ms_per_bit"] == pytest.approx(full.params["surprisal"], rel=1e-3)
    assert found.numbers["mixed_ms_per_bit_high"] == pytest.approx(full.conf_int()[1]["surprisal"], rel=0.01)
    assert (found.numbers["mixed_rows"], found.tables["mixed model"][0]["fit"]) == (len(times), "converged")


def test_singular_and_unconverged_fits_are_reported(times, trained, monkeypatch):
    import mixedlm

    times["gaze"] -= times.groupby("subject").gaze.transform("mean") - 300  # so that the readers do not differ
    probe = ReadingTimes(times, "gaze", **OPTIONS, reader="subject", slopes=True)
    with diagnostics.collect() as warnings:
        found = load(trained("kneser-ney")).probe(probe)
    assert found.numbers["mixed_singular"] and "singular" in found.methods and "singular" in warnings[-1]
    assert [row["effect"] for row in found.tables["random effects"]] == [
        "reader",
        "item",
        "reader: surprisal",
        "residual",
    ]
    lmer = mixedlm.lmer
    monkeypatch.setattr(
        mixedlm, "lmer", lambda *given, **options: lmer(*given, **options, maxiter=1, method="Nelder-Mead")
    )
    assert "not converged" in load(trained("kneser-ney")).probe(probe).tables["mixed model"][0]["fit"]


def test_the_spread_of_the_readers_slopes_is_in_the_predictors_own_unit():
    rng = np.random.default_rng(0)
    readers, items = np.indices((40, 60)).reshape(2, -1)
    bits = rng.normal(10, 5, 60)[items]
    slopes = rng.normal(0, 2, 40)
    times = (4 + slopes[readers]) * (bits - bits.mean()) + rng.normal(0, 9, 40)[readers] + rng.normal(0, 3, len(bits))
    fit = fit_mixed(np.column_stack([np.ones(len(bits)), bits]), times, readers, items, {"bits": bits})
    assert fit.deviations["reader: bits"] == pytest.approx(slopes.std(), rel=0.05)


def test_a_table_without_its_first_words_needs_their_context(trained):
    words = ["the", "red", "owl", "sees", "a", "hen", "and", "the", "old", "fox", "finds", "a", "barn"]
    rows = [(at, word, " ".join(words[:at]), 300 + at * at % 7) for at, word in enumerate(words)]
    frame = pandas.DataFrame(rows[1:], columns=["zone", "word", "before", "ms"]).assign(sentence=" ".join(words))
    model = load(trained("kneser-ney"))
    options = {"order": "zone", "baseline": "length", "spillover": 0}
    with pytest.raises(UserError, match="context"):
        model.probe(ReadingTimes(frame, "ms", **options))
    found = model.probe(ReadingTimes(frame, "ms", **options, context="before")).sheets["rows"]
    expected = [row.surprisal for row in model.score(" ".join(words), eos=False)]
    assert [row["surprisal"] for row in found] == pytest.approx(expected[1:], abs=1e-5)


def test_the_library_gives_the_published_figures_of_lme4():
    import mixedlm

    sleep = mixedlm.lmer("Reaction ~ Days + (Days | Subject)", mixedlm.load_sleepstudy(), REML=False)
    assert [sleep.deviance, *sleep.beta] == pytest.approx([1751.939, 251.405, 10.467], abs=1e-3)
    plates = mixedlm.lmer("diameter ~ (1 | plate) + (1 | sample)", mixedlm.load_penicillin())
    assert [plates.REMLcrit(), plates.sigma] == pytest.approx([330.8606, 0.5499], abs=1e-4)


@pytest.mark.thorough
def test_crossed_students_and_lecturers_have_the_published_deviance():
    import mixedlm
    import patsy

    ratings = mixedlm.load_insteval()
    x = np.asarray(patsy.dmatrix("C(service) * C(dept)", ratings))
    students, lecturers = (pandas.factorize(ratings[name])[0] for name in "sd")
    fit = fit_mixed(x, ratings.y.to_numpy(float), students, lecturers, {})
    assert -2 * fit.log_likelihood == pytest.approx(237585.5534, abs=1e-3)
