"""Probes on models whose answer is known, on every built-in model, and during training."""

import json
import random
import re
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import binomtest

from helpers import (
    TINY,
    assert_identical,
    built_model,
    nextword,
    plugin,
    probe,
    quick,
    read_table,
    refusal,
    shared,
    slow,
    weights,
    write_corpus,
)
from nextword import (
    Backbone,
    Findings,
    LanguageModel,
    Model,
    Output,
    Probe,
    TextData,
    UserError,
    load,
    registry,
    testing,
)
from nextword_plugins.probes.context import Context, recl
from nextword_plugins.probes.exposure_bias import ExposureBias, diversity, repetition
from nextword_plugins.probes.gradient_flow import GradientFlow
from nextword_plugins.probes.minimal_pairs import MinimalPairs, penn_words
from nextword_plugins.probes.pairs import read_pairs

SHORT = {
    "Geometry": [],
    "Frequency": [],
    "GradientFlow": ["--probe.distance=5"],
    "Context": ["--probe.step=2", "--probe.longest=8"],
    "ExposureBias": ["--probe.lengths=[2,4]", "--probe.prompt=1", "--probe.samples=8"],
    "MinimalPairs": ["--probe.path=pairs.tsv"],
    "Parsing": ["--probe.text=the owl sees a fox"],
}


@pytest.fixture(autouse=True)
def pairs():
    Path("pairs.tsv").write_text("the owl sees a fox\tthe sees owl a fox\n")


def on(corpus, backbone, segment=8):
    data, task = TextData(corpus, segment=segment), LanguageModel(backbone, width=4)
    task.build(data.tokenizer)
    return Model(task.double(), "stream", segment, data)


QUICK = [("Geometry", "lstm"), ("Geometry", "kneser-ney"), ("Frequency", "maxent"), ("Frequency", "rnn")]
QUICK += [("GradientFlow", "gru"), ("GradientFlow", "transformer-xl"), ("GradientFlow", "maxent")]
QUICK += [("Context", "nplm"), ("Context", "kneser-ney"), ("ExposureBias", "transformer")]
QUICK += [("MinimalPairs", "transformer-xl"), ("Parsing", "onlstm"), ("Parsing", "lstm")]


@pytest.mark.parametrize(("name", "config"), quick(product(SHORT, TINY), *QUICK))
def test_every_probe_works_on_every_model_or_says_why_not(trained, config, name):
    counts = config in ("kneser-ney", "maxent") and name in ("Geometry", "GradientFlow")
    if counts or (name == "Parsing" and config != "onlstm"):
        message = refusal("probe", "--ckpt_path", trained(config), "--probe", name, *SHORT[name])
        assert {"Geometry": "word vectors", "GradientFlow": "gradient", "Parsing": "ONLSTM"}[name] in message
    else:
        settings = {key[8:]: value for key, _, value in (argument.partition("=") for argument in SHORT[name])}
        settings = {key: value if key in ("path", "text") else json.loads(value) for key, value in settings.items()}
        numbers = load(trained(config)).probe(registry.load(name)(**settings)).numbers
        assert np.isfinite([value for value in numbers.values() if value is not None]).sum() >= 2


def test_perplexity_by_frequency_of_a_unigram_model():
    words = [f"w{rank}" for rank in range(150) for _ in range(3 if rank < 99 else 2)]
    corpus = write_corpus(Path("counted"), train=" ".join(words) + "\nw0\n" * 9, valid="w1 w120 w130\n", test="w1\n")
    model = on(corpus, plugin("LSTM"))
    model.task.lexicon.embedding.weight.data.zero_()
    bias, ids = model.task.lexicon.bias.data.normal_(), model.task.tokenizer.index
    costs = {word: -bias.log_softmax(0)[number].item() for word, number in ids.items()}
    frequent, rare = model.probe("Frequency").tables["perplexity by frequency"]
    assert (frequent["tokens"], frequent["perplexity"]) == pytest.approx((2, np.exp((costs["w1"] + costs["\n"]) / 2)))
    assert (rare["tokens"], rare["perplexity"]) == pytest.approx((2, np.exp((costs["w120"] + costs["w130"]) / 2)))


# Gradient flow


class Linear(Backbone):
    """h = U h₋ + x, where U is a rotation times `factor`."""

    def __init__(self, width, factor):
        super().__init__()
        self.matrix = torch.nn.Parameter(torch.linalg.qr(torch.randn(width, width).double()).Q * factor)

    def forward(self, x, state=None):
        hidden = [torch.zeros_like(x[:, 0]) if state is None else state]
        for step in x.unbind(1):
            hidden.append(hidden[-1] @ self.matrix.T + step)
        return Output(torch.stack(hidden[1:], 1), hidden[-1])

    def recurrent_weights(self):
        return {"matrix": self.matrix}


@pytest.mark.parametrize(("factor", "reach"), [(0.5, 6), (1.1, 12)])
def test_a_linear_recurrence_scales_the_gradient_by_its_radius(corpus, factor, reach):
    found = on(corpus, lambda width: Linear(width, factor)).probe(GradientFlow(12))
    _, norms = found.charts["gradient by distance"].lines["mean"]
    assert norms == pytest.approx([norms[0] * factor**k for k in range(13)])
    assert found.numbers == pytest.approx({"far_over_near": factor**12, "reach": reach, "spectral_radius": factor})


@pytest.mark.parametrize(
    ("name", "gate", "rows"), [("LSTM", "forget", 1), ("GRU", "update", 1), ("ONLSTM", "forget", 4)]
)
def test_each_gate_has_its_own_matrix(name, gate, rows):
    backbone = built_model(name, settings={"layers": 1}).backbone
    [weight] = backbone.recurrent_weights().values()  # ON-LSTM's begins with 2K = 8 rows of master gates
    assert backbone.transitions()[f"layer 1, {gate}"].equal(weight[8 * rows : 8 * rows + 8])


# Context


@pytest.mark.usefixtures("no_pictures")
def test_a_fixed_window_gains_nothing_beyond_it(trained):
    run = trained("nplm", "--model.backbone.order=4", "--trainer.max_epochs=8")
    found = probe(run, "Context", "--probe.step=1", "--probe.longest=6")
    losses = [row["loss"] for row in found["tables"]["context length"]]
    assert losses[2:] == pytest.approx([losses[2]] * 4)
    assert abs(losses[1] - losses[2]) > 1e-3
    assert found["numbers"]["recl_1"] == 3
    assert found["numbers"]["fragmentation"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("context", ["stream", slow("sentence")])
def test_ample_context_gives_the_loss_that_score_gives(trained, corpus, context):
    model = load(trained("lstm", f"--data.context={context}"))
    model.data.tokenizer = model.task.tokenizer
    with torch.no_grad():
        ours = Context(step=100, longest=200).by_length(model, model.data)[-1]
    rows = model.score((corpus / "valid.txt").read_text("utf-8"), carry=context == "stream", base=np.e)
    assert ours.tolist() == pytest.approx([row.surprisal for row in rows[-len(ours) :]], abs=1e-5)


class Warms(Backbone):
    """Its output is 1 in the first position of a segment and 0 in the others."""

    def __init__(self, width):
        super().__init__()

    def forward(self, x, state=None):
        hidden = torch.zeros_like(x)
        hidden[:, 0] = state is None
        return Output(hidden, x[:, 0])

    def carry(self, state):
        return None


def test_fragmentation_of_a_model_that_stumbles_at_each_border():
    model = on(write_corpus("text", train="a a <unk>\n", valid="a " * 200), Warms, segment=4)
    model.task.lexicon.embedding.weight.data = torch.zeros(3, 4).double()
    model.task.lexicon.embedding.weight.data[model.task.tokenizer.index["a"], 0] = -2
    found = model.probe(Context(step=2, longest=4, tokens=64))
    stumble = np.log(1 + 2 * np.exp(2)) - np.log(3)
    _, losses = found.charts["loss by position"].lines["loss"]
    # The shifted reading also stumbles at its very start, which is its third position.
    assert np.array(losses) - np.log(3) == pytest.approx([stumble, 0, stumble / 32, 0])
    assert found.numbers["fragmentation"] == pytest.approx(stumble * 31 / 64)


def test_recl_by_hand():
    short = [[5.0, 1], [4, 1], [4, 1], [4, 1]]  # by length, then by target
    long = [[5.0, 1], [4.5, 0.5], [3, 0.4], [3, 0.2]]
    table = torch.tensor([short, long])
    assert recl(table, [10, 20, 30, 40], 0.5) == [20, 30]
    assert recl(table, [10, 20, 30, 40], 1.0) == [20, None]


@pytest.mark.usefixtures("no_pictures")
def test_a_group_needs_one_vocabulary(trained):
    arguments = ["Context", *SHORT["Context"], "--probe.group"]
    assert len(probe(trained("lstm"), *arguments, f"[{trained('kneser-ney')}]")["tables"]["RECL"]) == 2
    other = f"[{trained('lstm', '--data.tokenizer=char')}]"
    assert "vocabulary" in refusal("probe", "--ckpt_path", trained("lstm"), "--probe", *arguments, other)


# Exposure bias


def test_a_model_that_falls_into_a_rut():
    """Greedy, the bigram model leaves the gold cycle for "x x x". The judge has only ever seen the cycle."""
    cycle = "a b c d x <unk> " * 30 + "\n"
    for name, text in {"judge": cycle, "rut": cycle + "x " * 200 + "\n"}.items():
        corpus = write_corpus(f"{name}-text", train=text + "x\n" * (name == "judge"), valid="a b c d x <unk> " * 9)
        nextword("fit", "--config=kneser-ney", "--model.order=2", "--data.path", corpus, "--run_dir", name)
    settings = {"lengths": [1, 12], "prompt": 1, "continuation": 1, "samples": 43, "temperature": 0}
    found = load("rut").probe(ExposureBias("judge", **settings))
    near, far = found.tables["continuations"]
    rut = load("judge").score("x x", base=np.e)[1].surprisal
    assert far["loss, own"] == pytest.approx(rut)
    assert far["loss, gold"] < rut / 4
    assert far["bias"] > 3 * far["standard error"] > 0
    assert far["bias"] > near["bias"]
    # Only after x does it err, which is one place in six. In the rut it is right only where the text has an x.
    assert (found.numbers["match_after_gold"], found.numbers["match_after_own"]) == pytest.approx(
        (5 / 6, 1 / 6), abs=0.03
    )
    gold = found.tables["variety"][0]["repetition"]  # 3 of a passage's 9 4-grams; 2 where it ends the text
    assert found.numbers["repetition"] > gold == pytest.approx((42 * 3 + 2) / (43 * 9))


@pytest.mark.usefixtures("no_pictures")
def test_a_model_does_not_diverge_from_itself(trained):
    found = probe(trained("lstm"), "ExposureBias", *SHORT["ExposureBias"], "--probe.judge", trained("lstm"))
    assert (found["numbers"]["divergence"], found["numbers"]["bias"]) == (0, 0)


def test_repetition_and_diversity_by_hand():
    texts = torch.tensor([[1, 2, 1, 2, 1, 2], [1, 2, 3, 4, 5, 6]])
    assert (repetition(texts), diversity(texts)) == pytest.approx((1 / 6, 6 / 10))


# Minimal pairs


@pytest.mark.parametrize("config", ["kneser-ney", "lstm"])
@pytest.mark.usefixtures("no_pictures")
def test_accuracy_agrees_with_score_and_ties_are_not_wins(trained, config):
    model, draw = load(trained(config)), random.Random(0)
    pairs = [
        [" ".join(draw.choices(["the", "owl", "sees", "a"], k=n)) for n in (3, draw.choice([2, 4]))] for _ in range(20)
    ]
    rows = [f"{good},{bad},random" for good, bad in pairs] + [f"the x{i} sees,the y{i} sees,unknown" for i in range(10)]
    Path("mine.csv").write_text("\n".join(["good,bad,construction", *rows]))
    mixed, unknown = model.probe(MinimalPairs("mine.csv")).tables["constructions"]
    totals = [[sum(row.surprisal for row in model.score(text)) for text in pair] for pair in pairs]
    assert 0 < mixed["accuracy"] == sum(good < bad for good, bad in totals) / 20 < 1
    assert (mixed["ties"], mixed["coverage"]) == (0, 1)
    assert list(unknown.values()) == ["unknown", 10, 0, 0, pytest.approx(0.2775, abs=1e-4), 1, 0, None]
    wilson = binomtest(round(20 * mixed["accuracy"]), 20).proportion_ci(method="wilson")
    assert (mixed["low"], mixed["high"]) == pytest.approx(tuple(wilson), abs=1e-6)
    assert probe(trained(config), "MinimalPairs", "--probe.path=mine.csv")["numbers"]["ties"] == 0.5
    written = read_table(Path("found/MinimalPairs/pairs.tsv").read_text())
    assert [[row["good"], row["bad"]] for row in written[:20]] == pairs
    found = [float(row[f"{side}_surprisal"]) for row in written[:20] for side in ("good", "bad")]
    assert found == pytest.approx([total for pair in totals for total in pair], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("own.tsv", 'a, b\t"c" d\n\n e \tf\t\n'),
        ("own.csv", 'Pairs;\n\nUngrammatical;Grammatical\n"""c"" d";a, b\n;\nf;e'),
        ("own.csv", '"a, b","""c"" d"\ne,f\n'),
        ("own.jsonl", '{"sentences": ["a, b", "\\"c\\" d"]}\n\n{"sentence_good": "e", "sentence_bad": "f"}'),
    ],
)
def test_pairs_as_people_save_them(name, text):
    Path(name).write_text(text, "utf-8-sig", newline="\r\n")
    assert read_pairs(Path(name)) == [("own", "a, b", '"c" d', ""), ("own", "e", "f", "")]


@pytest.mark.parametrize(("name", "text"), [("p.tsv", "a\tb\nc\n"), ("p.tsv", "a\tb\n1\tc\td"), ("p.jsonl", "\n{}")])
def test_a_ragged_pair_names_its_line(name, text):
    Path(name).write_text(text)
    with pytest.raises(UserError, match="line 2"):
        read_pairs(Path(name))


def test_a_triple_is_three_pairs():
    Path("npi.jsonl").write_text('{"sentences": ["x", "y", "z"]}')
    assert [pair[1:3] for pair in read_pairs(Path("npi.jsonl"))] == [("x", "y"), ("x", "z"), ("y", "z")]


@pytest.mark.thorough
def test_blimps_constructions_fall_into_its_twelve_phenomena(trained):
    found = load(trained("kneser-ney", "--data.tokenizer=bpe")).probe(MinimalPairs(shared("blimp"), limit=4))
    rows = {row["phenomenon"]: row for row in found.tables["phenomena"]}
    assert (len(rows), rows["argument_structure"]["pairs"], rows["ellipsis"]["pairs"]) == (12, 9 * 4, 2 * 4)
    ellipsis = [row["accuracy"] for row in found.tables["constructions"] if row["construction"].startswith("ellipsis")]
    assert rows["ellipsis"]["accuracy"] == sum(ellipsis) / 2
    assert sum(row["pairs"] for row in found.tables["constructions"]) == len(found.sheets["pairs"]) == 67 * 4


@pytest.mark.thorough
def test_the_public_pairs_are_read_whole():
    blimp = read_pairs(shared("blimp"))
    assert (len(blimp), len({pair.construction for pair in blimp})) == (67_000, 67)
    assert len({pair.construction for pair in read_pairs(shared("marvin-linzen"))}) == 18 + 4 * 3


def test_penn_spelling():
    assert penn_words("Ann’s 2 well-fed cats don't run.") == ["ann", "'s", "N", "well-fed", "cats", "do", "n't", "run"]


# The command, and training


def test_findings_go_into_the_run_folder(trained):
    shutil.copytree(trained("lstm"), "run")
    printed = nextword("probe", "--ckpt_path=run", "--probe=Geometry", "--probe.words=[owl]", "--name=mine")
    record = json.loads(Path("run/probes/mine.json").read_text())
    assert f"{record['numbers']['mean_cosine']:.4g}" in printed
    assert record["settings"]["words"] == ["owl"]
    assert Path("run/probes/mine/cone.png").read_bytes().startswith(b"\x89PNG")
    assert "--name" in refusal("probe", "--ckpt_path=run", "--probe=Geometry", "--name=../up")
    assert "Geometry?" in refusal("probe", "--ckpt_path=run", "--probe=Geometri")


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("config", "names"), [("onlstm", SHORT), slow("transformer-xl", ["GradientFlow", "ExposureBias"])]
)
def test_probes_during_fit_change_nothing_and_see_the_validated_weights(corpus, config, names, monkeypatch):
    monkeypatch.setattr("nextword.plots.render", lambda *_: b"")  # drawing is most of the time
    common = ["fit", *TINY[config], "--data.path", corpus, "--trainer.max_epochs=2"]
    common += ["--model.regularizers+=NTASGD", "--model.regularizers.finetune=true"]
    flags = [a.replace("--probe.", "--probes.") for name in names for a in [f"--probes+={name}", *SHORT[name]]]
    nextword(*common, "--run_dir=plain")
    nextword(*common, "--run_dir=probed", *flags, "--trainer.max_steps=4")
    nextword("fit", "--ckpt_path=probed", "--trainer.max_steps=-1")
    assert_identical(weights("plain/last.ckpt"), weights("probed/last.ckpt"))

    logged = read_table(Path("probed/metrics.csv").read_text(), ",")
    for name in names:
        during = json.loads(Path(f"probed/probes/{name}.json").read_text())["numbers"]
        assert during == pytest.approx(probe("probed/last.ckpt", name, *SHORT[name])["numbers"])
        key = f"probe/{name}/{next(iter(during))}"
        assert [row["step"] for row in logged if row[key]] == [row["step"] for row in logged if row["val/nll"]]


def test_fit_refuses_a_senseless_probe_at_once_and_survives_a_failing_one(corpus, capsys):
    common = ["fit", *TINY["lstm"], "--data.path", corpus, "--run_dir=run"]
    assert "ONLSTM" in refusal(*common, "--probes+=Parsing", "--probes.text=a b")
    assert not Path("run").exists()
    nextword(*common, "--probes+=GradientFlow", "--probes.distance=5000")
    assert re.search("Warning: .*GradientFlow", capsys.readouterr().err)
    assert Path("run/best.ckpt").exists()


class Meddles(Probe):
    def measure(self, task, data):
        task.lexicon.bias += 1
        return Findings({"tensor": torch.ones(())})


def test_the_contract_catches_a_meddling_probe():
    assert [result.check for result in testing.check(Meddles) if result.problem] == [
        check.__name__.replace("_", " ") for check in testing.probes.PROBE_CHECKS
    ]


def test_files_are_constructions_where_a_column_names_their_phenomenon(trained):
    Path("pairs").mkdir()
    for name in "any", "even":
        row = {"sentence_good": "the owl", "sentence_bad": "owl the", "phenomenon": "Polarity"}
        Path(f"pairs/{name}.jsonl").write_text(json.dumps(row))
    tables = probe(trained("kneser-ney"), "MinimalPairs", "--probe.path=pairs")["tables"]
    assert [row["construction"] for row in tables["constructions"]] == ["any", "even"]
    assert [(row["phenomenon"], row["pairs"]) for row in tables["phenomena"]] == [("Polarity", 2)]
