"""The published Transformer-XL's layout, against tiny models that transformers 4 wrote and ran."""

import json
import math
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import nextword as library
from helpers import ROOT, measure, nextword, refusal
from nextword.decoding import Cursor
from nextword_plugins.importers import transfo_xl

GOLDEN = ROOT / "tests/golden/transfo_xl"
WORDS = ["\n", "the", "<unk>", "a", "owl", "fox", "hen", "sees", "The", "é", "@-@", ".", ",", "runs", "old", "near"]


@pytest.fixture
def folder():
    return Path(shutil.copytree(GOLDEN / "published", "published"))


@pytest.mark.parametrize("name", ["published", "pre_norm", "projected", "no_memory"])
def test_it_gives_the_originals_log_probabilities_over_five_segments(name):
    model, expected = library.load(f"hf:{GOLDEN / name}"), np.load(GOLDEN / name / "expected.npz")
    task, backbone = model.task, model.task.backbone
    assert (type(backbone).__name__, type(task.lexicon).__name__) == ("TransformerXL", "AdaptiveSoftmax")
    assert task.tokenizer.tokens == WORDS
    zeros = (torch.zeros(2, backbone.memory, 8),) * 2, None
    for start, state in ("empty", None), ("zeros", zeros):
        with torch.no_grad():
            found = task.lexicon.log_probs(Cursor(task, model.segment, state).read(torch.tensor(expected["ids"])))
        np.testing.assert_allclose(found, expected[start], atol=5e-5)


def test_through_the_commands(folder):
    expected = np.load(folder / "expected.npz")
    targets = expected["ids"][0, 1:]
    Path("text.txt").write_text(" ".join(WORDS[n] for n in targets).rstrip(" "), "utf-8")
    nextword("import", folder, "--run_dir=run")
    record = measure("run", "--data.path=text.txt")
    assert record["tokens"] == len(targets)
    assert math.log(record["perplexity"]) == pytest.approx(-expected["empty"][0, range(23), targets].mean(), rel=1e-5)


def test_from_the_hub_only_one_file_of_each_choice_is_fetched(folder, monkeypatch):
    (folder / "pytorch_model.bin").write_bytes(b"the same weights again")
    (home := Path("snapshot")).mkdir()

    def download(repository, name, revision):
        return shutil.copy(folder / name, home)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert library.load("hf:someone/model").task.tokenizer.tokens == WORDS
    assert sorted(os.listdir(home)) == ["config.json", "model.safetensors", "vocab.pkl"]


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("name", ["vocab.pkl", "vocab.bin", "pytorch_model.bin"])
@pytest.mark.parametrize("form", ["pickle", "zip", "old torch"])
def test_a_pickle_that_would_run_something_is_refused(name, form, folder):
    (folder / ("vocab.pkl" if name.startswith("vocab") else "model.safetensors")).unlink()
    content = {"idx2sym": WORDS, "more": MakesAFolder()}
    if form == "pickle":
        (folder / name).write_bytes(pickle.dumps(content))
    else:
        torch.save(content, folder / name, _use_new_zipfile_serialization=form == "zip")
    with pytest.raises(library.UserError, match=rf"{name}.*\bcode\b"):
        transfo_xl.read(folder)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"attn_type": 1}, "attn_type"),
        ({"layer_norm_epsilon": 1e-3}, "layer_norm_epsilon"),
        ({"sample_softmax": 5}, "sampled softmax"),
        ({"n_layer": 1}, "transformer.layers.1"),
        ({"n_layer": 3}, "transformer.layers.2"),
        ({"untie_r": False}, "_bias"),
        ({"tie_word_embeddings": False}, "crit.out_layers"),
        ({"cutoffs": [5, 9]}, "settings"),
    ],
)
def test_what_we_cannot_represent_is_refused(change, said, folder):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | change))
    assert said in refusal("import", folder, "--run_dir=run")
    assert not Path("run/best.ckpt").exists()


@pytest.mark.parametrize(("words", "said"), [("<eos> <unk> the", "3 words"), ("<eos> a", "<unk>")])
def test_a_vocabulary_that_does_not_fit_is_refused(words, said, folder):
    (folder / "vocab.txt").write_text(words.replace(" ", "\n"))
    assert said in refusal("import", folder, "--run_dir=run")


def test_a_tied_weight_is_found_under_either_name(folder):
    expected, weights = transfo_xl.read(folder).state_dict, load_file(folder / "model.safetensors")
    names = [("transformer.word_emb.emb_layers.1.weight", "crit.out_layers.1.weight")]
    names += [("transformer.word_emb.emb_projs.2", "crit.out_projs.2")]
    other = {a: b for pair in names for a, b in (pair, pair[::-1])}
    save_file({other.get(name, name): weight for name, weight in weights.items()}, folder / "other")
    (folder / "other").replace(folder / "model.safetensors")
    torch.testing.assert_close(transfo_xl.read(folder).state_dict, expected, rtol=0, atol=0)
