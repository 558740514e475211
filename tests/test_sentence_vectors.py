"""Vectors of masked and sentence models, their whitening, and the SentenceSimilarity probe."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr

import nextword as library
from helpers import mentions, nextword, refusal, sentences
from masked_models import write_masked

pytestmark = pytest.mark.usefixtures("no_pictures")
LINES = ["the owl sees a hen", "The Zebra's café, didn't hunt!", "owl"]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    model, tokenizer = write_masked(folder)

    @torch.no_grad()
    def states(text):
        """[layers,T,H], with the markers."""
        return torch.cat(model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True).hidden_states).numpy()

    return f"hf:{folder}", states, tokenizer


def embedded(name, lines, *options, output="out.npz"):
    Path("lines.txt").write_text("\n".join(lines))
    nextword("embed", "--ckpt_path", name, "--input=lines.txt", "--output", output, *options)
    return np.load(output)["vectors"]


def test_lines_and_words_equal_the_states_of_transformers(bert):
    name, states, tokenizer = bert
    model = library.load(name)
    close = lambda found, expected: np.testing.assert_allclose(found["vectors"], expected, atol=1e-5)  # noqa: E731
    close(model.embed(LINES), [states(line)[-1].mean(0) for line in LINES])
    close(model.embed(LINES, pooling="cls"), [states(line)[-1, 0] for line in LINES])
    close(model.embed(LINES, layer=0, pooling="last"), [states(line)[0, -2] for line in LINES])
    close(model.embed(LINES, layer=[1, 2]), [states(line)[1:].mean((0, 1)) for line in LINES])
    ends = np.cumsum([len(tokenizer.tokenize(word)) for word in LINES[1].split()])
    close(model.embed(LINES[1], "word"), [part.mean(0) for part in np.split(states(LINES[1])[-1, 1:-1], ends[:-1])])
    first, second = " ".join("a" * 30), "the a the"  # which together are longer than the window
    close(model.embed(f"{first} {second}"), [np.concatenate([states(first)[-1], states(second)[-1]]).mean(0)])


@pytest.mark.parametrize("pooling", ["cls_token", "mean_tokens", "max_tokens"])
def test_a_sentence_model_pools_as_its_files_say(pooling):
    model, tokenizer = write_masked("model", head=False)
    modules = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    listing = [{"type": f"sentence_transformers.models.{name}", "path": path} for name, path in modules.items()]
    Path("model/modules.json").write_text(json.dumps(listing))
    Path("model/1_Pooling").mkdir()
    Path("model/1_Pooling/config.json").write_text(
        json.dumps({f"pooling_mode_{pooling}": True, "include_prompt": True})
    )
    if pooling == "max_tokens":
        assert pooling in refusal("import", "model")
        return
    states = [model(**tokenizer(line, return_tensors="pt"))[0][0].detach() for line in LINES]
    expected = torch.stack([each[0] if pooling == "cls_token" else each.mean(0) for each in states])
    np.testing.assert_allclose(embedded("hf:model", LINES), torch.nn.functional.normalize(expected), atol=1e-5)
    assert "output layer" in refusal("score", "--ckpt_path=hf:model", "--input=lines.txt")


def test_geometry_of_a_masked_model(bert, corpus):
    name, states, _ = bert
    Path("lines.txt").write_text("\n".join(LINES))
    options = "--probe=Geometry", "--probe.sentences=lines.txt", "--probe.tokens=100", "--data.path", corpus
    nextword("probe", "--ckpt_path", name, *options, "--output=out")
    numbers = json.loads(Path("out/Geometry.json").read_bytes())["numbers"]
    vectors = torch.nn.functional.normalize(torch.tensor(np.array([states(line)[-1].mean(0) for line in LINES])))
    assert numbers["sentence_mean_cosine"] == pytest.approx(((vectors @ vectors.T).sum().item() - 3) / 6, abs=1e-5)
    assert -1 < numbers["hidden_mean_cosine"] < 1


def test_a_whitening_is_white_and_applies_to_new_text(bert):
    name = bert[0]
    lines = sentences(60, 1)
    white = embedded(name, [*lines, "", lines[0]], "--layer=1,2", "--whiten=6", output="white.npz")
    assert np.isnan(white[60]).all()
    np.testing.assert_allclose(np.cov(np.delete(white, 60, 0).T), np.eye(6), atol=1e-4)
    again = embedded(name, lines[5:8], "--layer=1,2", "--whitening=white.npz")
    np.testing.assert_allclose(again, white[5:8], atol=1e-3)

    embed = "embed", "--ckpt_path", name, "--input=lines.txt", "--output=out.npz"
    assert mentions(refusal(*embed, "--whitening=white.npz"), "--whitening", "--layer")
    assert "--whitening" in refusal(*embed, "--whitening=lines.txt")
    assert mentions(refusal(*embed, "--whiten=3"), "--whiten", 1)  # half of three lines
    assert "--layer" in refusal(*embed, "--layer=first")


def similarity(name, *options):
    nextword(
        "probe", "--ckpt_path", name, "--probe=SentenceSimilarity", "--probe.path=rated.csv", "--output=out", *options
    )
    return json.loads(Path("out/SentenceSimilarity.json").read_bytes())


def write_ratings(first, second):
    scores = np.random.default_rng(0).integers(0, 50, len(first)) / 10
    Path("rated.csv").write_text("".join(f"{a},{b},{x}\n" for a, b, x in zip(first, second, scores, strict=True)))
    return scores


def test_similarity_equals_a_plain_computation(bert):
    name, states, _ = bert
    first, second, others = ([line[:25].strip() for line in sentences(40, seed)] for seed in (1, 2, 3))
    second = [f"{line} a" for line in second]
    scores = write_ratings(first, second)
    Path("others.txt").write_text("\n".join(others))
    found = similarity(name, "--probe.fit_on+=others.txt", "--probe.whiten=5", "--probe.layer=1,2")

    one, other, fitted = (np.array([states(x)[1:].mean((0, 1)) for x in lines]) for lines in (first, second, others))
    variances, directions = np.linalg.eigh(np.cov(fitted.T))
    maps = {
        "spearman": lambda x: x,
        "spearman_centred": lambda x: x - fitted.mean(0),
        "spearman_whitened": lambda x: (x - fitted.mean(0)) @ directions[:, -5:] / np.sqrt(variances[-5:]),
    }
    for key, apply in maps.items():
        cosines = torch.cosine_similarity(torch.tensor(apply(one)), torch.tensor(apply(other)))
        assert found["numbers"][key] == pytest.approx(spearmanr(cosines, scores).statistic, abs=1e-3)
    assert found["tables"]["whitening"][0]["fitted on"] == "others.txt"


def test_a_small_table_that_is_fitted_on_itself_is_not_made_equidistant(bert):
    lines = list(dict.fromkeys(sentences(30, 1)))[:12]
    write_ratings(lines[:6], lines[6:])
    assert similarity(bert[0], "--probe.fit_on+=rated.csv")["tables"]["whitening"][0]["dimensions"] == 6
    Path("other.txt").write_text("\n".join(sentences(40, 2)))
    nextword(
        "probe", "--ckpt_path", bert[0], "--probe=SentenceSimilarity", "--probe.path=rated.csv", "--data.path=other.txt"
    )
    (found,) = Path("runs").rglob("SentenceSimilarity.json")
    assert "other.txt" in json.loads(found.read_bytes())["tables"]["whitening"][0]["fitted on"]


def test_by_default_no_rated_sentence_is_fitted_on(trained, corpus):
    lines = list(dict.fromkeys(Path(corpus, "train.txt").read_text().splitlines()))
    write_ratings(lines[:10], lines[10:20])
    (fit,) = similarity(trained("lstm"))["tables"]["whitening"]
    assert fit["rated ones among them"] == 0 and fit["sentences"] > 2 and "training text" in fit["fitted on"]
