"""Kneser-Ney, its ARPA files, and maximum entropy."""

import math
import random
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import measure, mentions, nextword, plugin, refusal, sentences, shared, slow, trainer, write_corpus
from nextword import Batch, Model, TextData, load
from nextword.data.tokenizers import Word
from nextword_plugins.models.counting.problem import Problem
from nextword_plugins.models.counting.reference import estimate


def kneser_ney(text, order):
    model = plugin("KneserNey")(order)
    model.build(Word.learn(lambda: [text], None, 1))
    problem = Problem(model.tokenizer.encode(text), len(model.tokenizer), model.lexicon.line_ends, [0] * order)
    estimate(problem, model.lexicon.tables)
    return model.eval()


def after(model, history):
    """The distribution of the next word, by name."""
    hidden = model.step(torch.tensor(model.tokenizer.encode("\n" + history)).long()[None]).hidden[0, -1]
    return dict(zip(model.tokenizer.tokens, model.lexicon.log_probs(hidden).exp().tolist(), strict=True))


def plain_kneser_ney(text, order, vocabulary):
    """The textbook definition, with dictionaries."""
    lines = [("<s>", *line.split(), "\n") for line in text.splitlines()]
    counts = Counter(line[i : i + n] for line in lines for n in range(1, order + 1) for i in range(len(line) - n + 1))
    extended = Counter(gram[1:] for gram in counts)
    adjusted = {g: c if len(g) == order or g[0] == "<s>" else extended[g] for g, c in counts.items() if g != ("<s>",)}

    def discount(n, count):
        t = Counter(a for gram, a in adjusted.items() if len(gram) == n)
        found = (
            [k - (k + 1) * t[1] / (t[1] + 2 * t[2]) * t[k + 1] / t[k] for k in (1, 2, 3)] if t[1] * t[2] * t[3] else [0]
        )
        return [0, *(found if min(found) > 0 else [0.5, 1, 1.5])][min(count, 3)]

    def p(word, history):
        lower = p(word, history[1:]) if history else 1 / len(vocabulary)
        seen = {gram[-1]: a for gram, a in adjusted.items() if gram[:-1] == history}
        if not seen:
            return lower
        own, spared = seen.get(word, 0), sum(discount(len(history) + 1, a) for a in seen.values())
        return (own - discount(len(history) + 1, own) + spared * lower) / sum(seen.values())

    return lambda history: {w: p(w, ("<s>", *history.split())[1 - order :] if order > 1 else ()) for w in vocabulary}


@given(
    lines=st.lists(st.lists(st.sampled_from("abcde"), max_size=7), min_size=1, max_size=25),
    order=st.integers(1, 4),
    history=st.lists(st.sampled_from("abc"), max_size=4),
)
def test_sorted_tensors_equal_the_textbook_definition(lines, order, history):
    text = "".join(" ".join(line) + "\n" for line in lines)
    model = kneser_ney(text, order)
    found = after(model, " ".join(history))
    assert found == pytest.approx(plain_kneser_ney(text, order, model.tokenizer.tokens)(" ".join(history)), rel=1e-5)
    assert sum(found.values()) == pytest.approx(1, abs=1e-5)


def test_estimated_discounts_equal_the_textbook_definition(caplog):
    draw = random.Random(0)
    words, zipf = [f"w{n}" for n in range(150)], [1 / n for n in range(1, 151)]
    text = "".join(" ".join(draw.choices(words, zipf, k=6)) + "\n" for _ in range(120))
    model = kneser_ney(text, 2)
    plain = plain_kneser_ney(text, 2, model.tokenizer.tokens)
    assert "(0.5, 1.0, 1.5)" not in caplog.text
    assert after(model, "w0") == pytest.approx(plain("w0"), rel=1e-5)


def test_a_case_worked_with_kenlm():
    model = kneser_ney("a a b b b b b b b\nc\n", 3)
    found = [after(model, "<unk>")["c"], after(model, "c b")["b"], after(model, "b b")["\n"]]
    assert list(map(math.log10, found)) == pytest.approx([-0.765917, -0.342216, -0.746262], abs=2e-6)


def test_tiny_text_has_a_stated_fallback(capsys):
    corpus = write_corpus("corpus", train="red fox runs\n" * 5)
    nextword("fit", "--config=kneser-ney", "--model.order=3", "--data.path", corpus, "--run_dir=run")
    assert "(0.5, 1.0, 1.5)" in capsys.readouterr().err
    for history in "", "red fox", "runs red", "c a":
        assert sum(after(load("run").task, history).values()) == pytest.approx(1)


def test_the_lowest_order_counts_contexts():
    found = after(kneser_ney("hong kong\n" * 5 + "a cup\nmy cup\nbig cup\n", 3), "never seen")
    assert found["cup"] > found["kong"]


def test_neither_context_rule_nor_segment_changes_the_figure(trained):
    run = trained("kneser-ney")
    assert measure(run, "--data.context=sentence", "--data.segment=3")["nll"] == pytest.approx(measure(run)["nll"])


@pytest.mark.parametrize(("order", "valid", "test"), [slow(5, 148.01, 141.19), (3, 157.77, 148.28)])
def test_ptb_equals_kenlm(order, valid, test):
    nextword("fit", "--config=kneser-ney", "--model.order", order, "--data.path", shared("ptb"), "--run_dir=run")
    assert measure("run", command="validate")["perplexity"] == pytest.approx(valid, abs=0.05)
    assert measure("run")["perplexity"] == pytest.approx(test, abs=0.05)


def imported(path, *options):
    return load(nextword("fit", "--config=kneser-ney", "--model.arpa", path, *options).strip())


def log10_probabilities(model, lines):
    return [-row.surprisal for row in model.score(lines, base=10)]


HELD_OUT = [*sentences(20, 7), "an unheard of owl", "the the the"]


@pytest.mark.parametrize("name", ["model.arpa", "model.arpa.gz"])
def test_an_exported_file_reads_back_the_same(name, trained):
    run = trained("kneser-ney")
    nextword("export", "--ckpt_path", run, "--output", name)
    back = imported(name)
    assert log10_probabilities(back, HELD_OUT) == pytest.approx(log10_probabilities(load(run), HELD_OUT), abs=1e-5)
    assert back.task.tokenizer.fingerprint == load(run).task.tokenizer.fingerprint
    assert mentions(refusal("export", "--ckpt_path", run, "--output", name), name, "exists")


def kenlm_scores(path, lines):
    oracle = pytest.importorskip("kenlm").Model(str(path))
    return [log_p for line in lines for log_p, _, _ in oracle.full_scores(line)]


def test_kenlm_scores_our_file_the_same(trained):
    nextword("export", "--ckpt_path", trained("kneser-ney"), "--output=model.arpa")
    ours = log10_probabilities(load(trained("kneser-ney")), HELD_OUT)
    assert ours == pytest.approx(kenlm_scores("model.arpa", HELD_OUT), abs=1e-5)


@pytest.mark.parametrize("name", ["test.arpa", "test_nounk.arpa"])
def test_we_score_kenlms_files_the_same(name):
    path, draw = shared("kenlm-arpa") / name, random.Random(0)
    model = imported(path)
    phrases = [
        line.split("\t")[1].replace("<s>", "").replace("</s>", "")
        for line in path.read_text().splitlines()
        if "\t" in line
    ]
    phrases = [phrase for phrase in phrases if phrase.strip()] + ["unheard"]
    lines = phrases + [" ".join(draw.choices(phrases, k=3)) for _ in range(300)]
    assert log10_probabilities(model, lines) == pytest.approx(kenlm_scores(path, lines), abs=1e-4)


ARPA = """\\data\\
ngram 1=4
ngram 2=2

\\1-grams:
-99\t<s>\t-0.5
-0.7\t</s>
-0.3\towl\t-0.25
-2\t<unk>

\\2-grams:
-0.1\t<s> owl
-0.2\towl </s>

\\end\\
"""


@pytest.mark.parametrize(
    "content", [ARPA.encode(), ("made by hand\n" + ARPA).replace("\n", "\r\n").replace("\t", " ").encode("utf-16")]
)
def test_a_hand_worked_file(content):
    Path("owl.arpa").write_bytes(content)
    expected = [-0.1, -0.25 - 0.3, -0.2, -0.5 - 2, -0.7]
    assert log10_probabilities(imported("owl.arpa"), ["owl owl", "fox"]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("unknown", "expected"),
    [("-2\t<UNK>", -2), ("-2\t<unk>\n-3\t<UNK>", -3), ("-2\t<UNK>\n-3\t<unk>", -3), ("-2\t<Unk>", -100)],
)
def test_unk_in_capitals_is_read_as_kenlm_reads_it(unknown, expected):
    text = ARPA.replace("-2\t<unk>", unknown).replace("1=4", f"1={3 + len(unknown.splitlines())}")
    Path("owl.arpa").write_text(text)
    ours = log10_probabilities(imported("owl.arpa"), ["fox", "owl <UNK>"])
    assert ours[0] == pytest.approx(-0.5 + expected)
    assert ours == pytest.approx(kenlm_scores("owl.arpa", ["fox", "owl <UNK>"]), abs=1e-4)


def test_a_word_that_would_be_read_as_unk_is_not_exported():
    corpus = write_corpus("corpus", train="red <UNK> runs\n" * 5)
    nextword("fit", "--config=kneser-ney", "--data.path", corpus, "--run_dir=run")
    assert "<UNK>" in refusal("export", "--ckpt_path=run", "--output=model.arpa")


@pytest.mark.parametrize(
    ("old", "new", "names"),
    [
        ("\\data\\", "", ["\\data\\"]),
        ("\\end\\", "", ["\\end\\"]),
        ("2=2", "2=3", ["2-grams", "header"]),
        ("-0.1\t", "often\t", ["line 12"]),
        ("<s> owl", "<s> fox", ["<s> fox", "1-grams"]),
        ("owl </s>", "<s> owl", ["twice"]),
    ],
)
def test_a_bad_file_is_named(old, new, names):
    Path("bad.arpa").write_text(ARPA.replace(old, new))
    assert mentions(refusal("fit", "--config=kneser-ney", "--model.arpa=bad.arpa"), *names)


def test_only_kneser_ney_on_words_exports_an_arpa_file(trained):
    assert mentions(refusal("export", "--ckpt_path", trained("maxent"), "--output=x"), "MaxEnt", "format")
    characters = trained("kneser-ney", "--data.tokenizer=char")
    assert mentions(refusal("export", "--ckpt_path", characters, "--output=x"), "ARPA", "char")


def features(history, word):
    """Order 3 with one skip, spelt out."""
    h = ["<s>", *history]
    return [("bigram", h[-1], word), *([("trigram", *h[-2:], word), ("skip", h[-2], word)] if history else [])]


def test_maxent_meets_the_optimum_of_a_plain_implementation():
    lines, variance = [line.split() for line in sentences(12, 0)], 1.5
    data = TextData(
        write_corpus("corpus", train="\n".join(map(" ".join, lines))), context="sentence", batch_size=99, min_count=1
    )
    lbfgs = partial(
        torch.optim.LBFGS, max_iter=200, line_search_fn="strong_wolfe", tolerance_change=1e-14, tolerance_grad=1e-10
    )
    model = plugin("MaxEnt")(3, 1, regularizers=[plugin("GaussianPrior")(variance)], optimizer=lbfgs)
    trainer(precision="64-true").fit(model, data)

    words = model.tokenizer.tokens
    events = [(line[:i], word) for line in lines for i, word in enumerate([*line, "\n"])]
    names = [*words, *{feature for event in events for feature in features(*event)}]
    active = torch.tensor([[[n == w or n in features(h, w) for n in names] for w in words] for h, _ in events]).double()
    targets = torch.tensor([words.index(word) for _, word in events])
    weights = torch.zeros(len(names), dtype=torch.float64, requires_grad=True)

    def log_probs():
        return ((targets.bincount(minlength=len(words)) + 0.5).log() + active @ weights).log_softmax(1)

    def objective():
        weights.grad = None
        loss = -log_probs()[range(len(events)), targets].sum() + weights.square().sum() / (2 * variance)
        loss.backward()
        return loss

    lbfgs([weights]).step(objective)
    batch = Batch.of([targets.tolist()], model.tokenizer.eos)
    assert sum(parameter.numel() for parameter in model.parameters()) == len(names)
    torch.testing.assert_close(
        model.lexicon.log_probs(model.step(batch.inputs).hidden[0]), log_probs(), atol=1e-4, rtol=0
    )
    assert Model(model).generate(greedy=True, max_tokens=1) in ("the", "a")
