"""A third party's tokenizer, exporter, optimizer and schedule, from installation to use."""

import json
import math
import re
from pathlib import Path

import pytest
import torch

from helpers import (
    TINY,
    assert_identical,
    built_model,
    ending,
    measure,
    mentions,
    nextword,
    read_table,
    refusal,
    slow,
    weights,
)
from nextword import Batch, TextData, UserError, load, registry
from nextword.data.cache import learn_tokenizer
from nextword.data.source import Source
from nextword.data.tokenizers import Tokenizer, tokenizer_class


def test_they_are_listed_by_kind(third_party):
    kinds = {line.split()[1]: line.split()[0] for line in nextword("plugins").splitlines()}
    for kind, names in {
        "tokenizer": ["Word", "BPE", "Syllables"],
        "exporter": ["Word2Vec", "ARPA", "Sizes"],
        "optimizer": ["AdamW", "Signs"],
        "schedule": ["Cosine", "Halving"],
    }.items():
        assert [kinds[name] for name in names] == [kind] * len(names)
    assert sorted(each.kind for each in registry.subclasses(Tokenizer)) == [
        "bpe",
        "byte",
        "char",
        "hftokenizer",
        "maskedtokenizer",
        "syllables",
        "word",
    ]


@pytest.mark.parametrize("name", ["Syllables", "Sizes", "Signs", "Halving"])
def test_they_pass_their_checks(name, third_party):
    assert {line.split()[0] for line in nextword("plugins", "--check", name).splitlines()} == {"ok"}


@pytest.mark.parametrize("config", ["lstm", slow("kneser-ney")])
def test_a_tokenizer_with_its_own_markers(config, third_party, corpus):
    own = ["--data.tokenizer=Syllables", "--data.tokenizer_settings={vowels: aeo}"]
    nextword("fit", *TINY[config], "--data.path", corpus, "--run_dir=run", *own)
    model, text = load("run"), (corpus / "test.txt").read_text("utf-8")
    tokenizer = model.task.tokenizer
    assert (tokenizer.vowels, tokenizer.tokens[tokenizer.bos], tokenizer.tokens[tokenizer.eos]) == (
        "aeo",
        "<s>",
        "</s>",
    )
    for context in "sentence", "stream":
        tested = measure("run", "--data.context", context)
        rows = model.score(text, carry=context == "stream", base=math.e)
        assert sum(row.surprisal for row in rows) == pytest.approx(tested["nll"] * tested["tokens"], rel=1e-5)
    assert "</s>" not in model.generate("the owl", max_tokens=40, seed=0)
    third_party()
    assert mentions(refusal("score", "--ckpt_path=run"), "Syllables", "third_party 1.0")


def test_each_sentence_is_read_from_bos_which_is_never_a_target(third_party, corpus):
    data = TextData(corpus, "syllables", "sentence", segment=99)
    for batch in data.evaluation_batches("train"):
        assert (batch.inputs == data.tokenizer.bos).nonzero()[:, 1].tolist() == [0] * len(batch.inputs)
        assert data.tokenizer.bos not in batch.real(batch.targets)


def test_an_edited_tokenizer_is_not_served_from_the_cache(third_party, corpus):
    before = len(TextData(corpus, "syllables").split("train"))
    source = Path("site/third_party.py")
    source.write_text(source.read_text().replace("pieces = re.findall(", "pieces = list(text) or re.findall("))
    __import__("importlib").reload(__import__("third_party"))
    assert len(TextData(corpus, "syllables").split("train")) == len((corpus / "train.txt").read_text("utf-8")) > before


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("word", " İt  is\n", ["İt", "is", "\n"]),
        ("char", "aé\n", ["a", "é", "\n"]),
        ("byte", "aé\n", ["a", "é", "é", "\n"]),
        ("bpe", "The owl 鸮", ["The", " owl", " ", "鸮", "鸮", "鸮"]),
    ],
)
def test_offsets(kind, text, expected):
    tokenizer = tokenizer_class(kind).learn(lambda: ["the owl\n" * 9], None, None, lowercase=True)
    assert [text[start:end] for start, end in tokenizer.offsets(text)] == expected


def test_exporters(third_party, trained):
    export = ["export", "--ckpt_path", trained("lstm"), "--output"]
    nextword(*export, "sizes.json", "--format=sizes", "--format.indent=1")
    assert json.loads(Path("sizes.json").read_text())["lexicon.embedding.weight"][1] == 20
    assert Path("sizes.json").read_text().startswith('{\n "')
    nextword(*export, "named.vec", "--format=word2vec")
    nextword(*export, "default.vec")
    load(trained("lstm")).export(Path("method.vec"))
    assert Path("named.vec").read_bytes() == Path("default.vec").read_bytes() == Path("method.vec").read_bytes()
    assert mentions(refusal(*export, "x", "--format=arpa"), "LanguageModel", "n-gram")
    assert "Word2Vec?" in refusal(*export, "x", "--format=wordvec")
    assert mentions(refusal("export", "--ckpt_path", trained("tagger"), "--output=x"), "Tagger", "format")


@pytest.mark.parametrize("name", ["Signs", slow("third_party.Signs")])
def test_an_untyped_optimizer_keeps_its_state_resumes_and_is_not_needed_afterwards(name, third_party, corpus):
    if "." in name:  # then it is no plugin
        __import__("third_party")
        third_party()
    options = [*TINY["lstm"], "--data.path", corpus, f"--model.optimizer={name}", "--model.optimizer.growth=0.5"]
    options += [f"--model.schedule={name.replace('Signs', 'Halving')}"]
    for run, steps in ("whole", 6), ("broken", 3):
        nextword("fit", *options, "--run_dir", run, "--trainer.max_steps", steps)
    nextword("fit", "--ckpt_path=broken", "--trainer.max_steps=6", "--trust_checkpoint")
    assert_identical(ending("broken"), ending("whole"))
    (group,) = torch.load("broken/last.ckpt", weights_only=True)["optimizer_states"][0]["param_groups"]
    assert (group["count"], group["lr"]) == (6, 0.01 / 32)

    expected = measure("whole", "--trust_checkpoint")
    third_party()
    assert measure("whole") == expected
    Path("line.txt").write_text("the owl")
    assert len(read_table(nextword("score", "--ckpt_path=whole", "--input=line.txt"))) == 3
    assert re.search(r"Signs.*third_party 1.0|third_party.Signs", refusal("fit", "--ckpt_path=whole"))
    nextword("fit", "--init_from=whole", "--model.optimizer=SGD", "--model.schedule=Constant", "--run_dir=tuned")


def test_a_plugin_beats_torchs_optimizer_of_its_name_and_can_read_the_roles(third_party, corpus):
    options = [*TINY["lstm"], "--data.path", corpus, "--model.optimizer=Adadelta", "--trainer.max_steps=2"]
    nextword("fit", *options, "--run_dir=run")
    before = weights("run/last.ckpt")
    nextword("fit", "--ckpt_path=run", "--trainer.max_steps=4")
    moved = [name for name, tensor in weights("run/last.ckpt").items() if not tensor.equal(before[name])]
    assert [name.rpartition(".")[2] for name in moved] == ["weight_ih_l0", "weight_hh_l0"]


@pytest.mark.parametrize(("returned", "lost"), [(Tokenizer.settings, "vowels"), (lambda self: {"vowels": "a"}, "kind")])
def test_a_tokenizer_that_would_lose_a_setting_is_refused(returned, lost, corpus):
    class Forgetful(Tokenizer):
        split, settings = staticmethod(list), returned

        def __init__(self, tokens, lowercase=False, vowels="aeiou"):
            super().__init__(tokens, lowercase)

    with pytest.raises(UserError, match=lost):
        learn_tokenizer(Source((corpus / "train.txt",)), Forgetful, size=None, min_count=None, vowels="a")


def test_a_regularizer_cannot_perturb_a_parameter_that_is_not_there():
    model = built_model()
    with pytest.raises(UserError, match=r"lexicon\.embedding\.weights"):
        model.predict(Batch.of([[1, 2]], 0), None, {"lexicon.embedding.weights": torch.zeros(12, 8)})
