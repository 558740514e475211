"""From parallel files to translations."""

import json
from functools import partial
from itertools import product
from pathlib import Path

import pytest
import torch

from helpers import TASKS, foreign, measure, nextword, plugin, probe, read_table, refusal, write_examples
from nextword import Example, load, registry
from nextword.contracts import map_state
from nextword.data.examples import Examples
from nextword.data.tokenizers import Word
from nextword_plugins.tasks.translation import task as translation
from nextword_plugins.tasks.translation.data import ParallelData

LEARNED = (
    "--trainer.max_epochs=30",
    "--model.optimizer.lr=0.008",
    "--model.width=40",
    "--trainer.check_val_every_n_epoch=30",
)
MODELS = {
    "attention": partial(registry.load("Translator"), plugin("LSTM", layers=3, residual=True), width=8),
    "summary": partial(registry.load("Translator"), plugin("ONLSTM", chunk_size=2), attention=False, width=8),
    "transformer": partial(registry.load("TransformerTranslator"), layers=2, heads=2, width=8),
}


def built(name, **options):
    model = MODELS[name](lexicon=plugin("Softmax", init_range=1.0), **options)
    model.build(Word(["a", "b", "<unk>", "\n"]))
    return model.double().eval()


def batch_of(model, *pairs):
    examples = [Example(*pair) for pair in pairs]
    return Examples(examples, list(map(model.encode, examples)), model.tokenizer.eos).batch(list(range(len(pairs))))


def pairs(**files):
    Path("data").mkdir(exist_ok=True)
    for name, text in files.items():
        Path("data", name.replace("_", ".")).write_text(text, encoding="utf-8")
    return [example[:2] for example in ParallelData("de", "en", path="data").in_files("train")]


@pytest.mark.parametrize("length_penalty", [0, 1])
@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_a_wide_beam_equals_exhaustive_search(name, length_penalty, monkeypatch):
    monkeypatch.setattr(translation, "_limit", lambda source: 4)
    model, source = built(name, beams=200, length_penalty=length_penalty), torch.tensor([0, 1, 1, 3])
    paths = [[*words, 3] for length in range(3) for words in product(range(3), repeat=length)]
    scores = []
    for path in paths + [[*words, last] for words in product(range(3), repeat=3) for last in range(4)]:
        batch = model.conditioned(source, path)
        scores.append((-model.predict(batch, model.start(batch)).nll.sum().item() / len(path) ** length_penalty, path))
    found = model.search(source)
    assert [tokens for _, tokens in found] == [path for _, path in sorted(scores, reverse=True)]
    assert [score for score, _ in found] == pytest.approx(sorted((score for score, _ in scores), reverse=True))


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_the_decoder_keeps_the_backbones_law_and_sees_its_own_source_alone(name):
    model = built(name, beams=3, n_best=3)
    short, long = ("a b", "b a a b"), ("b a b b a a b a b", "a a b b")
    batch = batch_of(model, short, long)
    whole, state = model.step(batch.inputs, model.start(batch)).hidden, model.start(batch)
    for time, tokens in enumerate(batch.inputs.split(1, 1)):  # one by one, with the rows swapped in between
        output = model.step(tokens.flip(0), map_state(lambda tensor: tensor.flip(0), state))
        torch.testing.assert_close(output.hidden.flip(0)[:, 0], whole[:, time])
        state = map_state(lambda tensor: tensor.flip(0), output.state)
    alone, other = batch_of(model, short), batch_of(model, ("b b", short[1]))
    torch.testing.assert_close(model.step(alone.inputs, model.start(alone)).hidden, whole[:1])
    assert not model.step(other.inputs, model.start(other)).hidden.allclose(whole[:1])
    assert model.answer(batch)[0] == model.answer(alone)[0]


@torch.no_grad()
def test_attention_follows_the_papers_equations():
    model = built("attention")
    batch, decoder = batch_of(model, ("a b b", "b a")), model.backbone
    h = model.encoder(model.lexicon.embed(batch.given["source"]), batch.given["source"] >= 0)[0]  # [S,M]
    s, state, expected = decoder.first(torch.cat([h[-1, :8], h[0, 8:]])).tanh(), None, []
    for x in model.lexicon.embed(batch.inputs)[0]:
        alpha = torch.stack([decoder.energy.weight[0] @ (decoder.query(s) + decoder.key(h_j)).tanh() for h_j in h])
        c = alpha.softmax(0) @ h
        output = decoder.inner((x + decoder.feed(c))[None, None], state)
        s, state = output.hidden[0, 0], output.state
        expected.append(decoder.readout(torch.cat([s, x, c])).view(2, -1).amax(0))
    torch.testing.assert_close(model.step(batch.inputs, model.start(batch)).hidden[0], torch.stack(expected))


def test_a_residual_layer_of_zeros_changes_nothing():
    deep, x = plugin("LSTM", layers=3, residual=True)(4), torch.randn(2, 5, 4)
    for parameter in deep.layers[1:].parameters():
        parameter.data.zero_()
    torch.testing.assert_close(deep(x).hidden, deep.layers[0](x, None).hidden)


@pytest.mark.parametrize("config", ["translation", pytest.param("translation-transformer", marks=pytest.mark.thorough)])
def test_it_learns_and_its_figures_are_sacrebleus(config, trained):
    import sacrebleu

    run = trained(config, *LEARNED)
    result, data = measure(run), run.with_name("data")
    lines = nextword("predict", "--ckpt_path", run, "--input", data / "test.de").splitlines()
    references = [(data / "test.en").read_text("utf-8").splitlines()]
    assert result["bleu"] == pytest.approx(sacrebleu.corpus_bleu(lines, references).score)
    assert result["chrf"] == pytest.approx(sacrebleu.corpus_chrf(lines, references).score)
    assert result["bleu"] > 40
    assert "tok:13a" in result["protocol"]["bleu"]
    assert sum(row["examples"] for row in result["tables"]["by length"]) == result["examples"] == 11

    found = probe(run, "Attention", "--probe.text", foreign("the owl sees"))
    assert found["tables"]["translations"][0]["translation"] == load(run).predict([foreign("the owl sees")])[0][0][0]
    assert Path("found/Attention/sentence-1.png").exists()
    assert {"mean_cosine", "hidden_mean_cosine"} <= probe(run, "Geometry")["numbers"].keys()


@pytest.mark.thorough
def test_blank_lines_stay_and_n_best_is_a_table(trained):
    Path("in.txt").write_text(f"{foreign('the owl sees')}\n\n{foreign('a fox hunts')}\n")
    predict = ["predict", "--ckpt_path", trained("translation", *LEARNED), "--input=in.txt", "--model.beams=4"]
    best, rows = nextword(*predict).split("\n"), read_table(nextword(*predict, "--model.n_best=3"))
    assert [bool(line) for line in best] == [True, False, True, False]
    assert [row["line"] + row["rank"] for row in rows] == ["11", "12", "13", "21", "31", "32", "33"]
    assert [row["translation"] for row in rows if row["rank"] == "1"] == best[:3]
    assert float(rows[0]["score"]) > float(rows[1]["score"]) > float(rows[2]["score"])


def test_weight_drop_reaches_the_encoder_too():
    model = built("attention")
    batch, zeros = batch_of(model, ("a b", "a")), {name: 0 * w for name, w in model.recurrent_weights().items()}
    assert len(zeros) == 9
    assert not model.using(zeros, model.start, batch)[0][0].allclose(model.start(batch)[0][0])


@pytest.mark.parametrize(
    "files",
    [
        {"train_de": "a  b\n\nc\n\n\n", "train_en": "x\n\ny z"},
        {"train_de": "a b\nlost\nc\n", "train_en": "x\n\ny z\n"},
        {"train_de-en_de_txt": "a b\nc\n", "train_de-en_en_txt": "x\ny z\n", "train_fr": "?"},
        {"train_csv": "Pairs\nid;EN;DE\n1;x;a b\n2;y z;c\n"},
        {"train_jsonl": "\n".join(json.dumps({"en": en, "de": de}) for de, en in [("a b", "x"), ("c", "y z")])},
    ],
)
def test_parallel_text_as_people_keep_it(files):
    assert pairs(**files) == [("a b", "x"), ("c", "y z")]


def test_mistakes_are_named(trained):
    fit = ["fit", *TASKS["translation"], "--data.path", write_examples("data", "translation")]
    assert "fr" in refusal(*fit, "--data.target=fr")
    assert "--data.target" in refusal(*fit, "--data.target=null")
    assert "train.de" in refusal(*fit, "--data.path=data/train.de")
    too_many = refusal("predict", "--ckpt_path", trained("translation"), "--model.n_best=3")
    assert "--model.beams" in too_many
    Path("data/valid.en").write_text("one line\n")
    assert "valid.de" in refusal(*fit)
    Path("long.txt").write_text("eht\n" + "eht " * 2000)
    assert "long.txt, line 2" in refusal("predict", "--ckpt_path", trained("translation"), "--input=long.txt")
    plain = trained("translation", "--model.attention=false")
    assert "Attention" in refusal("probe", "--ckpt_path", plain, "--probe=Attention")
