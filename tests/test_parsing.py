"""Tree induction and F1, against the authors' program, the WSJ sample's baselines and hand-worked cases."""

import json
import re
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import built_model, mentions, nextword, probe, refusal, shared
from nextword import Backbone, LanguageModel, Model, Output, UserError
from nextword.data.tokenizers import Word
from nextword_plugins.probes import trees
from nextword_plugins.probes.parsing import Parsing
from test_golden import CONFIGS, FOLDER, Arrays, onlstm

GOLDEN = json.loads((FOLDER / "parsing.json").read_text()) if (FOLDER / "parsing.json").exists() else None
golden = [pytest.mark.golden, pytest.mark.skipif(not GOLDEN, reason="this folder has no parsing.json")]

TREES = """( (S (NP-SBJ-1 (DT The) (JJ red) (NN owl))
     (VP (VBZ sees) (NP (DT a) (NN café)) (S (NP (-NONE- *-1)))) (. .)) )
(S (NP (DT a) (NN fox)) (VP (VBZ hunts)))
"""


def marked(test):
    return golden[0](golden[1](test))


def nested(tree):
    return f"({' '.join(map(nested, tree))})" if isinstance(tree, list) else str(tree)


def assert_tree(words, spans, expected):
    assert sorted(map(list, spans)) == expected["spans"]
    assert trees.brackets(words, spans) == nested(expected["tree"] if len(words) > 1 else [expected["tree"]])


@marked
def test_induction():
    for case in GOLDEN["induction"]:
        assert_tree([str(i) for i in range(len(case["distances"]))], trees.induce(case["distances"]), case)


@marked
def test_gold_spans_and_f1():
    systems = {"mean_f1": [], "mean_f1_right_branching": [], "mean_f1_left_branching": []}
    for case in GOLDEN["sentences"]:
        [tree] = trees.parse_trees([case["gold"]], "golden")
        words, spans = [trees.penn_spelling(word) for word in tree.words], trees.induce(case["distances"])
        assert (words, sorted(map(list, tree.spans))) == (case["words"], case["gold_spans"])
        assert_tree(words, spans, case)
        assert trees.scores(spans, tree.spans) == pytest.approx([case[k] for k in ("precision", "recall", "f1")], 1e-12)
        systems["mean_f1"].append((spans, tree))
        for side in "right", "left":
            systems[f"mean_f1_{side}_branching"].append((trees.BASELINES[f"{side}-branching"](len(words)), tree))
    for key, pairs in systems.items():
        short = [pair for pair in pairs if len(pair[1].words) <= 10]
        ours = {"all": trees.sentence_f1(pairs) / 100, "max10": trees.sentence_f1(short) / 100}
        assert ours == pytest.approx(GOLDEN[key], 1e-12)


@marked
def test_the_probe_on_the_authors_model():
    config, arrays = CONFIGS["onlstm_lm"], Arrays("onlstm_lm")
    backbone, parameters = onlstm(config, False, "rnn.")
    task = LanguageModel(lambda width: backbone, width=config["layer_sizes"][0])
    task.build(Word([word.replace("<eos>", "\n") for word in config["vocab"]]))
    arrays.load(parameters | {"encoder.weight": [task.double().lexicon.embedding.weight]})
    Path("gold.trees").write_text("\n".join(case["gold"] for case in GOLDEN["sentences"]))
    numbers = Model(task).probe(Parsing("gold.trees")).numbers
    ours = {"all": numbers["sentence_f1"] / 100, "max10": numbers["sentence_f1_short"] / 100}
    assert ours == pytest.approx(GOLDEN["from_model"]["mean_f1"], 1e-12)

    lines = "\n".join(" ".join(case["words"]) for case in GOLDEN["sentences"])
    printed = [row["tree"] for row in Model(task).probe(Parsing(text=lines)).tables["trees"]]
    expected = [case["tree"] for case in GOLDEN["from_model"]["sentences"]]
    assert printed == [nested(tree if isinstance(tree, list) else [tree]) for tree in expected]


@pytest.mark.parametrize("name", ["all.trees", "combined"])
@pytest.mark.thorough
def test_baselines_on_the_wsj_sample(name):
    found = Model(built_model("ONLSTM")).probe(Parsing(str(shared("wsj-sample") / name)))
    f1 = {row["trees"]: (row["sentence F1"], row["sentence F1, ≤ 10 words"]) for row in found.tables["F1"]}
    assert f1["right-branching"] == pytest.approx((39.91, 58.60), abs=0.005)
    assert f1["left-branching"] == pytest.approx((8.63, 19.19), abs=0.005)
    assert mentions(found.notes[0], 3914, 555)


class Planted(Backbone):
    """Its first layer's distance is high at "sees" and "hunts", and its second one's rises along the sentence."""

    def __init__(self, width):
        super().__init__()

    def forward(self, x, state=None):
        return Output(x, None, {"distances": torch.stack([x[..., 0], torch.ones_like(x[..., 0]).cumsum(1)], 2)})


@pytest.fixture
def planted():
    task = LanguageModel(Planted, width=2)
    task.build(Word(["\n", "<unk>", "sees", "hunts", "the", "a"]))
    task.lexicon.embedding.weight.data[:, 0] = torch.tensor([0, 0, 2, 2, 1, 1])
    Path("gold.txt").write_text(TREES, encoding="utf-8")
    return Model(task)


def test_a_hand_worked_treebank_with_any_backbone_that_has_distances(planted):
    found = planted.probe(Parsing("gold.txt", layer=1))
    # ((the (red owl)) (sees (a café))) has all 3 gold spans and one more; ((a fox) hunts) is right.
    assert found.numbers["sentence_f1"] == pytest.approx(100 * (6 / 7 + 1) / 2)
    assert found.numbers["corpus_f1"] == pytest.approx(100 * 2 * 6 / (7 + 6))
    assert found.numbers["unknown_words"] == pytest.approx(4 / 9)
    recall = {row.pop("trees"): row for row in found.tables["recall by label"]}
    assert recall["layer 1"] == {"NP": 100, "VP": 100}
    assert recall["layer 2"] == {"NP": pytest.approx(200 / 3), "VP": 0}
    assert recall["balanced"] == {"NP": pytest.approx(200 / 3), "VP": 100}


def test_the_layer_is_chosen_on_trees_that_are_not_reported(planted):
    assert planted.probe(Parsing("gold.txt")).numbers["layer"] == 2
    found = planted.probe(Parsing("gold.txt", choose_on=1))
    assert (found.numbers["layer"], found.numbers["sentence_f1"]) == (1, pytest.approx(100))
    assert "1 tree" in found.notes[1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_trees_as_windows_saves_them(planted, encoding):
    Path("other.txt").write_text("\n" + TREES.replace("é", "e\u0301").rstrip(), encoding, newline="\r\n")
    assert planted.probe(Parsing("other.txt")).tables == planted.probe(Parsing("gold.txt")).tables


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(S (NN a))\n(S (NP (NN a)\n(S (NN b))", "line 2.*bracket"),
        ("(S (NN a)))", r"line 1\b[^(]*\)"),
        ("(S (NP the red owl))", r"line 1.*\bred\b"),
        ("(S " * 100_000, "1,000 levels"),
        ("(S " + "(NN a) " * 2000, "1,000 words"),
    ],
    ids=range(5),
)
def test_faults_name_their_line(text, message):
    with pytest.raises(UserError, match=message):
        list(trees.parse_trees(text.splitlines(), "file"))


@given(st.lists(st.integers(0, 3), min_size=2, max_size=12))
def test_an_induced_tree_is_binary_and_reads_back(distances):
    spans = trees.induce(distances)
    assert len(spans) == len(distances) - 2
    text = trees.brackets(["w"] * len(distances), spans).replace("(", "(X ").replace("w", "(NN w)")
    assert [tree.spans for tree in trees.parse_trees([text], "file")] == [spans]


def test_plain_text_gets_brackets_and_a_picture(trained):
    Path("lines.txt").write_text("(the) $owl$ sees\n\nowl\n")
    printed = nextword(
        "probe", "--ckpt_path", trained("onlstm"), "--probe=Parsing", "--probe.path=lines.txt", "--output=."
    )
    assert "-LRB-the-RRB-" in printed
    assert "(owl)" in printed
    assert all(text in Path("Parsing/tree-1.svg").read_text() for text in ["$owl$", "master forget gate"])


def test_a_character_model_parses_words_or_chinese_characters(trained):
    [row] = probe(trained("onlstm", "--data.tokenizer=char"), "Parsing", "--probe.text=the owl 今天好")["tables"][
        "trees"
    ]
    assert row["tree"].replace("(", "").replace(")", "").split() == ["the", "owl", "今", "天", "好"]


@pytest.mark.parametrize(("config", "name"), [("lstm", "LSTM"), ("kneser-ney", "KneserNey")])
def test_a_model_without_distances_says_so(trained, config, name):
    assert re.search(
        rf"distances.*\b{name}\b",
        refusal("probe", "--ckpt_path", trained(config), "--probe=Parsing", "--probe.text=a b"),
    )


@pytest.mark.parametrize("mark", ["HYPH -", "NFP ...", "-LSB- [", "PUNCT ;", "$, ,"])
def test_other_treebanks_punctuation_is_dropped_too(mark):
    (tree,) = trees.parse_trees([f"(S (NP (NN barn) ({mark}) (NNS owls)) (VP (VBP hunt) (SYM +)))"], "trees")
    assert (tree.words, tree.spans) == (["barn", "owls", "hunt", "+"], {(0, 2), (2, 4)})
