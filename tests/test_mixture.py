"""--data.mixture, and activation checkpointing."""

import json
import os
from collections import Counter
from pathlib import Path

import pytest
import torch

from helpers import (
    BACKBONES,
    TINY,
    assert_identical,
    ending,
    measure,
    mentions,
    new_model,
    nextword,
    plugin,
    quick,
    read_table,
    refusal,
    sentences,
    trainer,
    write_corpus,
)
from nextword import TextData, registry

MIXTURE = "--data.mixture={books: 1, talk.jsonl: 3}"


@pytest.fixture(autouse=True)
def corpora():
    write_corpus("books", train="\n".join(sentences(150, 0)))
    records = [f"hello {'there ' * (number % 7)}\nbye {number}" for number in range(40)]
    Path("talk.jsonl").write_text("".join(json.dumps({"text": record}) + "\n" for record in records))


def test_each_corpus_gets_its_share_of_the_tokens_and_is_read_evenly():
    data = registry.load("Mixture")({"books": 1, "talk.jsonl": 3}, tokenizer="word", batch_size=3, segment=9)
    batches = data.training_batches(0, 1, 4)
    books, talk = map(len, data.splits("train"))
    seen = Counter()
    for epoch in range(5):
        loaded = map(batches.load, batches.plan(epoch))
        positions = [position for batch in loaded for position in batch.real(batch.positions).tolist()]
        assert len(positions) == books + talk
        assert sum(position < books for position in positions) == pytest.approx(len(positions) / 4, abs=0.5)
        assert 0.1 < sum(position < books for position in positions[:400]) / 400 < 0.4
        seen.update(positions)
        for own in range(books), range(books, books + talk):
            assert max(seen[position] for position in own) - min(seen[position] for position in own) <= 1


def test_a_run_validates_each_apart_records_its_epochs_and_resumes_exactly():
    nextword("fit", *TINY["lstm"], MIXTURE, "--trainer.max_epochs=2", "--run_dir=run", "--save_at_tokens=[1500]")
    nextword("fit", "--ckpt_path=run/tokens-1500.ckpt", "--run_dir=resumed")
    assert_identical(ending("resumed"), ending("run"))
    assert "mixture" in refusal("fit", "--ckpt_path=run/tokens-1500.ckpt", "--data.mixture={books: 1, talk.jsonl: 1}")
    last = [row for row in read_table(Path("run/metrics.csv").read_text(), ",") if row["val/nll"]][-1]
    books, talk = (len(TextData(path, "word").split("train")) for path in ("books", "talk.jsonl"))
    assert float(last["val/epochs/books"]) == pytest.approx(2 * (books + talk) / 4 / books)
    assert float(last["val/epochs/talk.jsonl"]) == pytest.approx(2 * (books + talk) * 3 / 4 / talk)
    assert os.getcwd().encode() not in Path("run/best.ckpt").read_bytes()

    Path("elsewhere").mkdir()
    os.chdir("elsewhere")
    together = measure("../run")
    alone = measure("../run", "--data.path=../books")
    assert together["perplexity/books"] == pytest.approx(alone["perplexity"], rel=1e-5)
    assert together["tokens"] > alone["tokens"] and "perplexity/books" not in alone
    talk = measure("../run", "--data.path=../talk.jsonl")
    assert together["perplexity/talk.jsonl"] == pytest.approx(talk["perplexity"], rel=1e-5)
    for limit in "4", "0.9":
        limited = measure("../run", "--trainer.limit_test_batches", limit)
        assert limited["tokens"] < together["tokens"] and {"perplexity/books", "perplexity/talk.jsonl"} < limited.keys()

    nextword("test", "--ckpt_path=../run")
    own = Path("../run/test.json").read_text()
    Path("new.txt").write_text("the owl\n" * 50)
    other = json.loads(nextword("test", "--ckpt_path=../run", "--data.mixture={new.txt: 1}"))
    assert other["tokens"] == 150 and Path("../run/test.json").read_text() == own


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ([MIXTURE, "--data.path=books"], ["--data.path", "--data.mixture"]),
        ([MIXTURE, "--data.context=sentence"], ["stream"]),
        ([MIXTURE, "--config=kneser-ney"], ["KneserNey", "Interpolation"]),
        (["--data.mixture={books:1}"], ["colon"]),
        (["--data.mixture=books"], ["--data.mixture", "{books"]),
        (["--data.mixture={books: 0, talk.jsonl: 1}"], ["books", "weight"]),
        (["--data.mixture={books: much}"], ["much"]),
        (["--data.mixture={books: 1, poems: 1}"], ["poems"]),
    ],
)
def test_a_bad_mixture_is_named(options, names):
    assert mentions(refusal("fit", *options), *names)


def gradients_and_saved_bytes(model):
    saved = []

    def note(tensor):
        saved.append(tensor.nbytes)
        return tensor

    torch.manual_seed(1)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        trainer(max_steps=2, limit_val_batches=0).fit(model, TextData("books", "word", batch_size=4, segment=16))
    return model.state_dict(), sum(saved)


@pytest.mark.parametrize(
    "backbone",
    quick(
        [name for name in BACKBONES if name != "NPLM"] + ["Pretrained"],
        "LSTM",
        "ONLSTM",
        "TransformerXL",
        "Llama",
        "Pretrained",
    ),
)
def test_checkpointing_changes_no_weight_and_keeps_less(backbone):
    def trained(*more):
        regularizers = [plugin("WeightDrop")(0.5)] if backbone in ("LSTM", "ONLSTM") else []
        options = {"regularizers": regularizers + list(more), "optimizer": plugin("SGD", lr=1)}
        if backbone == "Pretrained":
            return gradients_and_saved_bytes(plugin(backbone)(window=16, **options))
        return gradients_and_saved_bytes(new_model(backbone, settings={"dropout": 0.2}, **options))

    (plain, plain_bytes), (found, found_bytes) = trained(), trained(plugin("ActivationCheckpointing")())
    torch.testing.assert_close(found, plain, atol=1e-6, rtol=0)
    assert found_bytes < plain_bytes


def test_checkpointing_refuses_a_backbone_without_layers():
    options = [*TINY["nplm"], "--data.path=books", "--model.regularizers+=ActivationCheckpointing"]
    assert mentions(refusal("fit", *options), "ActivationCheckpointing", "layers")
