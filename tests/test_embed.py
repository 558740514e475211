"""Vectors of words and lines, and Geometry on them and on pretrained tables, against plain torch and transformers."""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from helpers import BACKBONES, built_model, mentions, nextword, probe, read_table, refusal, slow, write_corpus
from nextword import Backbone, LanguageModel, Model, Output, TextData, UserError, diagnostics, embedding, load
from nextword.data.tokenizers import Word
from nextword_plugins.importers.hf import HF
from nextword_plugins.probes import isotropy
from nextword_plugins.probes.geometry import Geometry

LINES = ["w1 w2 w3", "w4", "w5 w1 w1 w7 w0 w9 w2 w3 w8 w6 w2", "w2 w1"]


def close(found, expected):
    np.testing.assert_allclose(found, expected.detach() if torch.is_tensor(expected) else expected, 1e-4, 2e-5)


def ids_of(task, line):
    return torch.tensor([[task.tokenizer.bos, *task.tokenizer.encode(line)]])


def all_pairs(vectors):
    unit = F.normalize(torch.as_tensor(vectors).double())
    return (unit @ unit.T)[~torch.eye(len(unit), dtype=torch.bool)].mean().item()


@pytest.fixture
def warned():
    with diagnostics.collect() as warnings:
        yield warnings


def test_each_layer_of_an_lstm_by_hand():
    task = built_model(settings={"layers": 3})
    layers = [task.lexicon.embed(ids_of(task, LINES[2]))]
    for layer in task.backbone.layers:
        layers.append(layer.cell(layers[-1])[0])
    model = Model(task, segment=4)
    for number, expected in enumerate(layers):
        close(model.embed(LINES, "word", number)["vectors"][4:15], expected[0, 1:])
        close(model.embed(LINES, "line", number)["vectors"][2], expected[0, 1:].mean(0))
        close(model.embed(LINES, "line", number - 4, "last")["vectors"][2], expected[0, -1])
    close(model.embed(LINES)["vectors"][2], layers[-1][0, 1:].mean(0))
    assert task.backbone.offered is None


@pytest.mark.parametrize(
    ("name", "settings"), [("Transformer", {"window": 4, "stride": 3, "pre_norm": False}), ("TransformerXL", {})]
)
def test_an_inner_layer_of_a_transformer_is_the_output_of_one_that_ends_there(name, settings):
    task, short = (built_model(name, settings=settings | {"layers": layers}) for layers in (2, 1))
    weights = task.state_dict()
    short.load_state_dict({key: weights[key][: len(own)] for key, own in short.state_dict().items()})
    close(Model(task, segment=5).embed(LINES[2], "word", 1)["vectors"], short(ids_of(task, LINES[2])).hidden[0, 1:])


@pytest.mark.parametrize("name", BACKBONES)
def test_neither_the_batch_nor_its_pieces_matter(name, monkeypatch):
    model = Model(built_model(name), segment=5)
    together = {unit: model.embed(LINES, unit, -2)["vectors"] for unit in ("line", "word")}
    monkeypatch.setattr(embedding, "BATCH", 3)
    monkeypatch.setattr(embedding, "READ_AHEAD", 5)
    for unit, expected in together.items():
        close(model.embed(LINES, unit, -2)["vectors"], expected)
        close(np.concatenate([model.embed(line, unit, -2)["vectors"] for line in LINES]), expected)


class Sums(Backbone):
    def __init__(self, width):
        super().__init__()

    def forward(self, x, state=None):
        hidden = x.cumsum(1) + (0 if state is None else state)
        return Output(hidden, hidden[:, -1:])


def test_a_third_partys_backbone_has_its_input_and_its_output():
    task = LanguageModel(Sums, width=4)
    task.build(Word(["a", "b", "<unk>", "\n"]))
    a, b, _, start = task.lexicon.word_vectors()
    model = Model(task.eval(), segment=2)
    close(model.embed("a b", "word", 0)["vectors"], torch.stack([a, b]))
    close(model.embed("a b", "word", 1)["vectors"], torch.stack([start + a, start + a + b]))
    with pytest.raises(UserError, match=r"\b0\b.*\b1\b.*\b2\b"):
        model.embed("a b", layer=2)
    task.backbone.register_forward_pre_hook(lambda backbone, given: backbone.offer(2, given[0]))
    with pytest.raises(UserError, match="layers"):
        model.embed("a b")


def test_the_command_keeps_the_numbering_and_centres(trained, warned):
    Path("in.txt").write_text("the owl\n\n a  zebra café\n  \na hen\n", "utf-8")
    run = ["embed", "--ckpt_path", trained("lstm"), "--input=in.txt", "--output=v.npz"]
    nextword(*run)
    raw = dict(np.load("v.npz"))
    assert (raw["line"].tolist(), raw["unknown"].tolist()) == ([1, 2, 3, 4, 5], [0, 0, 1, 0, 0])
    assert np.isnan(raw["vectors"][1::2]).all()
    close(raw["vectors"][4:], load(trained("lstm")).embed("a hen")["vectors"])
    assert any(mentions(message, "NaN", 2, 5) for message in warned)
    assert any("14%" in message and "bits" not in message for message in warned)
    nextword(*run, "--center")
    close(np.load("v.npz")["vectors"], raw["vectors"] - raw["vectors"][::2].mean(0))
    close(np.load("v.npz")["mean"], raw["vectors"][::2].mean(0))
    nextword(*run, "--unit=word", "--layer", "-2")
    words, scored = np.load("v.npz"), read_table(nextword("score", *run[1:4]))
    for name in "line", "word", "start", "end", "unknown":
        assert [*map(str, words[name])] == [row[name] for row in scored if row["word"] != "<eos>"]


def test_a_column_of_a_table(trained):
    Path("in.csv").write_text('item,said\n1,"the owl\nsees"\n2,\n3,a hen\n')
    nextword("embed", "--ckpt_path", trained("lstm"), "--input=in.csv", "--column=said", "--output=v.npz")
    close(np.load("v.npz")["vectors"], load(trained("lstm")).embed(["the owl sees", "", "a hen"])["vectors"])


def test_refusals_and_forgetting(trained, warned):
    Path("in.txt").write_text("the owl\n")
    assert "n-gram" in refusal("embed", "--ckpt_path", trained("kneser-ney"), "--input=in.txt", "--output=v.npz")
    assert ".npz" in refusal("embed", "--ckpt_path", trained("lstm"), "--input=in.txt", "--output=in.txt")
    assert not Path("v.npz").exists()
    model = Model(built_model("Transformer", settings={"stride": None}), segment=8)
    for text, options, message in [
        ("", {}, "words"),
        ("\n \n", {"unit": "word"}, "words"),
        ("w1", {"center": True}, "two"),
        ("w1", {"pooling": "max"}, "mean.*last"),
    ]:
        with pytest.raises(UserError, match=message):
            model.embed(text, **options)
    model.embed(LINES)
    assert mentions(warned[-1], "Transformer", 8)
    nn.init.constant_(model.task.backbone.norm.bias, torch.nan)
    with pytest.raises(UserError, match="finite"):
        model.embed(LINES)


def test_geometry_of_sentences_against_every_pair(trained, corpus):
    model, path = load(trained("lstm")), corpus / "test.txt"
    for options, source in ({}, corpus / "valid.txt"), ({"sentences": str(path), "tokens": 0}, path):
        found, text = model.probe(Geometry(**options)), source.read_text("utf-8")
        rows = found.tables["sentence vectors"]
        assert [row["layer"] for row in rows] == [0, 1]
        for row in rows:
            expected = [all_pairs(model.embed(text, layer=row["layer"], center=c)["vectors"]) for c in (False, True)]
            assert [row["mean cosine"], row["centred"]] == pytest.approx(expected, abs=1e-5)
        assert found.numbers["sentence_mean_cosine"] == found.charts["sentence vectors"].lines["raw"][1][-1]
        assert found.numbers["sentence_mean_cosine_centred"] == pytest.approx(expected[1], abs=1e-5)
    assert "sentence vectors" not in model.probe(Geometry(tokens=0)).tables


# Models of the transformers library


@pytest.fixture(scope="module")
def library():
    return pytest.importorskip("transformers")


def saved(library, kind, **settings):
    """A random model whose table has five ids more than its tokenizer."""
    size = len(library.AutoTokenizer.from_pretrained(HF.example(Path("tiny")))) + 5
    config = library.AutoConfig.for_model(kind, vocab_size=size, bos_token_id=0, eos_token_id=0, **settings)
    original = library.AutoModelForCausalLM.from_config(config).eval()
    original.save_pretrained("tiny")
    return original


SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
FAMILIES = {
    "gpt2": SIZES,
    "opt": SIZES | {"ffn_dim": 16, "word_embed_proj_dim": 8},
    "gemma": SIZES | {"num_key_value_heads": 1, "head_dim": 8, "intermediate_size": 16},
    "mamba2": {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_heads": 4,
        "head_dim": 8,
        "n_groups": 1,
        "chunk_size": 8,
    },
}


@pytest.mark.parametrize("kind", ["gpt2", slow("opt"), slow("gemma"), slow("mamba2")])
def test_layers_are_the_hidden_states_of_transformers(library, kind):
    original = saved(library, kind, **FAMILIES[kind])
    model, text = load("hf:tiny", {"data.segment": 7}), "The old zebra didn't hunt"
    states = original(ids_of(model.task, text), output_hidden_states=True).hidden_states
    words = library.AutoTokenizer.from_pretrained("tiny")(text.replace(" ", "\0 ").split("\0")).input_ids
    assert len(states) == 3 and len(words[2]) > 1
    for layer, state in enumerate(states):
        pieces = state[0, 1:].split([*map(len, words)])
        close(model.embed([text, "It"], "word", layer)["vectors"][:5], torch.stack([each.mean(0) for each in pieces]))
        close(model.embed(text, "word", layer, "last")["vectors"], torch.stack([each[-1] for each in pieces]))
        close(model.embed(text, "line", layer)["vectors"][0], state[0, 1:].mean(0))
    model = load("hf:tiny", {"model.window": 8, "model.stride": 3})
    ids = ids_of(model.task, text)
    window = original(ids[:, -(-(ids.size(1) - 8) // 3) * 3 :], output_hidden_states=True).hidden_states
    close(model.embed(text, "line", 1, "last")["vectors"][0], window[1][0, -1])


def test_a_pretrained_vocabulary_is_ranked_by_the_text_and_has_no_padding(library):
    table = saved(library, "gpt2", **SIZES).lm_head.weight[:-5]
    model, text = load("hf:tiny"), "It slept in a barn\nThe old owl slept\n" * 3
    model.data = TextData(write_corpus("data", valid=text))
    counts = Counter(library.AutoTokenizer.from_pretrained("tiny")(text).input_ids)
    found = model.probe(Geometry(vectors="hf:tiny", tokens=50))
    rows = {(row["vectors"], row["ranks"]): row["mean cosine"] for row in found.tables["word vectors"]}
    assert rows == pytest.approx(
        {
            ("this run", "all"): all_pairs(table),
            ("this run", f"1–{len(counts)}"): all_pairs(table[[*counts]]),
            ("this run", "not in the text"): all_pairs(table[[n for n in range(len(table)) if n not in counts]]),
            ("tiny", "all"): all_pairs(table),
        }
    )
    ranked = Geometry().own_space(model.task, model.data, found).ranked.tolist()
    assert [counts[number] for number in ranked] == sorted(counts.values(), reverse=True)
    assert all(any(mentions(note, name) for note in found.notes) for name in ("valid", 5, "bands"))
    assert [row["ranks"] for row in model.probe(Geometry(tokens=0)).tables["word vectors"]] == ["all"]


def test_berts_table_whatever_the_checkpoint(library, monkeypatch):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "cat", "dog", "car", "##ing", "##s", "road"]
    library.BertTokenizer(vocab={word: number for number, word in enumerate(words)}).save_pretrained("bert-0.1")
    bert = library.BertForMaskedLM(library.BertConfig(vocab_size=len(words), intermediate_size=8, **SIZES))
    table = bert.get_input_embeddings().weight.data.normal_()
    table[7], table[10], table[8] = table[6] + 0.01, table[6] + 0.2, -table[6]
    bert.save_pretrained("bert-0.1")
    Path("rated.txt").write_text("Cat dog 9\ncat road 5\ncat car 1\ncat ing 3\n")
    monkeypatch.setattr(isotropy, "EXACT", 6)  # so that pairs are sampled
    options = {"vectors": "hf:bert-0.1", "similarity": "rated.txt", "words": ["cat"], "tokens": 0}
    one, other = (Model(built_model(size=size)).probe(Geometry(**options)).tables for size in (12, 130))
    assert one["word vectors"][1:] == other["word vectors"][-1:]
    assert one["word vectors"][1]["mean cosine"] == pytest.approx(all_pairs(table))
    assert one["neighbours"][1]["nearest"].startswith("dog ##s ")
    assert [one["similarity"][1][key] for key in ("vectors", "coverage", "spearman")] == ["bert-0.1", 0.75, 1]

    bert.save_pretrained("bert-0.1", state_dict={k: v for k, v in bert.state_dict().items() if v.shape != table.shape})
    with pytest.raises(UserError, match=r"bert-0\.1"):
        Model(built_model()).probe(Geometry(**options))


def test_a_wrong_folder_and_no_transformers(library, trained, monkeypatch):
    run = ["probe", "--ckpt_path", trained("lstm"), "--probe=Geometry", "--output=found", "--probe.vectors=hf:./gone"]
    assert "./gone" in refusal(*run)
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "nextword[huggingface]" in refusal(*run)


@pytest.mark.thorough
def test_the_real_bert(library, trained):
    from nextword_plugins.hub import Source

    try:
        Source("google-bert/bert-base-uncased").file("model.safetensors")
    except UserError as error:
        pytest.skip(str(error))
    options = ["--probe.vectors=hf:google-bert/bert-base-uncased", "--probe.words=[king]", "--probe.tokens=0"]
    tables = probe(trained("lstm"), "Geometry", *options)["tables"]
    assert "queen" in tables["neighbours"][-1]["nearest"].split()
