"""Logical inference, and a user's own pairs."""

from itertools import product
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import TASKS, measure, nextword, read_table, refusal, shared
from nextword import UserError, load
from nextword_plugins.tasks.pairs import logic
from nextword_plugins.tasks.pairs.data import PairData


def truth_table(formula):
    """By Python's own logic."""
    code = formula
    while "( and" in code or "( or" in code:  # drop the brackets around "and y"
        start = max(code.rfind("( and"), code.rfind("( or"))
        end = next(
            i for i in range(start, len(code)) if code[start : i + 1].count("(") == code[start : i + 1].count(")")
        )
        code = code[:start] + code[start + 2 : end] + code[end + 1 :]
    function = eval(f"lambda a, b, c, d, e, f: {code}")
    return {world for world in product([False, True], repeat=6) if function(*world)}


def test_generated_labels_follow_from_truth_tables():
    rows = list(logic.generate(1500))
    assert {label for label, _, _ in rows} == set("=<>^|v#")
    assert len({row[1:] for row in rows}) == len(rows)
    for label, premise, hypothesis in rows:
        a, b = truth_table(premise), truth_table(hypothesis)
        assert 0 < len(a) < 64
        assert len(set(f"{premise} {hypothesis}".split()) & set("abcdef")) <= 4
        disjoint, exhaustive = not a & b, len(a | b) == 64
        holds = {"=": a == b, "<": a < b, ">": a > b, "^": disjoint and exhaustive, "|": disjoint, "v": exhaustive}
        assert label == next((name for name, true in holds.items() if true), "#")


@pytest.mark.thorough
def test_the_labels_and_bins_agree_with_every_pair_of_bowmans():
    count = 0
    for name, operators in product(["train", "test"], range(13)):
        for line in (shared("logic") / f"{name}{operators}").read_text().splitlines():
            label, *pair = line.split("\t")
            assert (logic.relation(*pair), logic.operators(pair)) == (label, operators), line
            count += 1
    assert count == 249_069


@given(st.lists(st.sampled_from(sorted(logic.WORDS)), max_size=9).map(" ".join))
def test_any_string_is_a_formula_or_is_refused(text):
    try:
        found = logic.worlds(text)
    except ValueError:
        assert text not in logic.VARIABLES.replace("", " ").split()
    else:
        assert found.bit_count() == len(truth_table(text))


@pytest.mark.thorough
def test_without_files_it_trains_on_short_formulas_and_reports_every_length():
    nextword("fit", *TASKS["logic"], "--data.draws=3000", "--data.batch_size=200", "--run_dir=run")
    data = load("run").data
    assert max(logic.operators(example.source) for name in ("train", "valid") for example in data.examples(name)) == 6
    assert not {e.source for e in data.examples("train")} & {e.source for e in data.examples("test")}
    nextword("test", "--ckpt_path=run")
    result = measure("run")
    rows = result["tables"]["by length"]
    assert [row["operators"] for row in rows] == list(range(13))
    assert sum(row["accuracy"] * row["examples"] for row in rows) / result["examples"] == pytest.approx(
        result["accuracy"]
    )
    assert "accuracy by operators" in nextword("compare", "run", "--charts=charts", "--html=page.html")
    assert Path("charts/accuracy-by-length.png").exists()


def test_it_learns_a_users_own_labels(trained):
    run = trained("logic", "--trainer.max_epochs=12", "--model.optimizer.lr=0.02")
    result = measure(run)
    assert (result["accuracy"], list(result["tables"])) == (100, ["by label"])
    Path("new.tsv").write_text("the owl sees\ta fox hunts\n=SUM(A1)\ta fox hunts the hen\n")
    rows = read_table(nextword("predict", "--ckpt_path", run, "--input=new.tsv"))
    assert [(row["label"], row["premise"]) for row in rows] == [("yes", "the owl sees"), ("no", "'=SUM(A1)")]
    assert load(run).predict([("the owl sees", "a fox hunts")]) == [
        ("yes", pytest.approx(float(rows[0]["probability"]), abs=1e-4))
    ]


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.tsv", "1\ta b\tc\n\n1\td\te f\n", {}),
        ("a.txt", "a b\tc\t1\nd\te f\t1\n", {}),
        ("a.csv", "My pairs\nid;Hypothesis;Premise;Label\n7;c;a b;1\n8;e f;d;1\n", {}),
        ("a.csv", "q,r,same\na b,c,1\nd,e f,1\n", {"columns": ["q", "r", "same"]}),
        (
            "a.jsonl",
            '{"premise": "a b", "hypothesis": "c", "label": 1}\n{"premise": "d", "hypothesis": "e f", "label": 1}',
            {},
        ),
    ],
)
def test_pairs_as_people_keep_them(name, text, options):
    Path(name).write_text(text)
    assert [e[:2] for e in PairData(**options).read(Path(name))] == [(("a b", "c"), "1"), (("d", "e f"), "1")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\ta b\tc d\n1\te f\n", "other.tsv, line 2"),
        ("yes\ta b\tc d\nyes\t\te f\n", "other.tsv, line 2.*--data.premise_column"),
        ("q\ta\tcorrect\n" + "".join(f"a {n}\tb\tyes\n" for n in range(20)), "line 1.*--data.label_column"),
        ("just one sentence\n", "other.tsv, line 1.*--data.premise_column"),
    ],
)
def test_bad_rows_are_named(text, message):
    Path("other.tsv").write_text(text)
    with pytest.raises(UserError, match=message):
        list(PairData().read(Path("other.tsv")))


def test_a_label_that_training_never_showed_is_named(trained):
    Path("other.tsv").write_text("yes\ta b\tc d\n\nYes\te f\tg h\nyes\ti\tj\n")
    message = refusal("test", "--ckpt_path", trained("logic"), "--data.path=other.tsv")
    assert "other.tsv, line 3" in message and "Yes" in message
