"""What is said when a figure is not what its reader would take it for, and that nothing is said otherwise."""

import random
import re
from pathlib import Path

import pytest

from helpers import (
    TASKS,
    TINY,
    built_model,
    measure,
    mentions,
    nextword,
    probe,
    refusal,
    sentences,
    slow,
    write_corpus,
    write_examples,
)
from nextword import Model, diagnostics, load
from nextword.data.tokenizers import Word
from nextword.scoring import scorer

WINDOW = ("transformer", "--model.backbone.window=8", "--model.backbone.stride=null")
STRIDE = "--model.backbone.stride"  # which the warning about a window's border suggests
LONG = " ".join(sentences(4, 0))


@pytest.fixture
def said():
    """said(*names) gives the warnings that mention these names since it was last called."""

    def since(*names):
        matching = [message for message in warnings if mentions(message, *names)]
        warnings.clear()
        return matching

    with diagnostics.collect() as warnings:
        yield since


@pytest.mark.usefixtures("no_pictures")
def test_a_segment_beyond_the_window(trained, said):
    run = trained(*WINDOW)
    measure(run)
    probe(run, "Context", "--probe.step=2", "--probe.longest=6")
    measure(run, "--data.segment=32", "--model.backbone.stride=2")
    assert not said(STRIDE)
    for command in "test", "validate":
        measure(run, "--data.segment=256", command=command)
        (message,) = said(STRIDE)
        assert mentions(message, "8 tokens", f"{STRIDE} 4")
        assert "window" in message.partition(STRIDE)[0]
    probe(run, "Context", "--probe.step=2", "--probe.longest=6", "--data.segment=16")
    assert len(said(STRIDE)) == 1
    measure(run, "--data.context=sentence", "--data.path", write_corpus("long", test=LONG))
    assert len(said(STRIDE)) == 1


@pytest.mark.parametrize(
    ("backbone", "settings", "segment", "kept"),
    [
        ("Transformer", {"window": 6}, 35, None),
        ("Transformer", {"window": 6, "stride": None}, 35, 6),
        ("Transformer", {"window": 16, "stride": None}, 6, 6),
        ("Transformer", {"window": 6, "stride": 6}, 4, 6),
        ("Transformer", {"window": 6, "stride": 2}, 4, None),
        ("TransformerXL", {"memory": 0}, 6, 6),
        ("TransformerXL", {"memory": 2}, 6, None),
        ("LSTM", {}, 2, None),
    ],
)
@pytest.mark.parametrize(
    "read",
    [
        lambda model, n: model.score("w1 " * (n - 1)),
        lambda model, n: model.score(["w1", "w1 " * (n - 3)], carry=True),
        lambda model, n: model.generate("w1 w2", max_tokens=n - 2),
    ],
)
def test_a_line_or_a_sample_beyond_what_is_kept(backbone, settings, segment, kept, read, said):
    model = Model(built_model(backbone, settings=settings), segment=segment)
    read(model, 6)
    assert not said()
    read(model, 7)
    read(model, 20)
    assert [f" {kept} tokens" in message for message in said()] == [True] * bool(kept)


@pytest.mark.usefixtures("no_pictures")
def test_probes_speak_of_their_own_text(trained, said):
    run = trained(*WINDOW)
    Path("pairs.tsv").write_text(f"{LONG.upper()}\t{LONG}\n")
    said()
    probe(run, "MinimalPairs", "--probe.path=pairs.tsv")
    unknown, forgetting = said()
    assert mentions(unknown, "50%", "pairs") and STRIDE in forgetting
    probe(run, "GradientFlow", "--probe.distance=12")
    assert said(STRIDE)
    probe(trained("onlstm"), "Parsing", "--probe.text=the owl, sees")
    assert said("33%", "sentences")
    probe(run, "Geometry", "--data.path", Path("pairs.tsv").rename("pairs.txt"))
    assert said("50%", "valid")


@pytest.mark.parametrize(
    ("text", "share", "reason", "cure"),
    [
        ("the owl, “sees” a", "50%", '"owl,"', "--data.split_punctuation true"),
        ("The owl sees a", "25%", '"The"', "--data.lowercase true"),
        ("сова видит", "100%", "script", "--data.tokenizer byte"),
        ("a zebra, <unk> <unk> sees", "20%", '"zebra,"', "--data.tokenizer bpe"),
    ],
)
def test_score_says_what_is_unknown_and_why(text, share, reason, cure, said, monkeypatch):
    monkeypatch.setattr(scorer, "READ_AHEAD", 3)
    model = Model(built_model(size=6))
    model.task.tokenizer = Word(["the", "owl", "sees", "a", "<unk>", "\n"])
    model.score(["the <unk> sees a <unk>", "a owl " * 10 + "zebra"])
    assert not said()
    model.score([text] * 3, respell=False)
    model.score(text, respell=False)
    (message,) = said()
    assert re.search(r"\d+%", message)[0] == share
    assert mentions(message, reason, cure, "bits", "100%")


def test_a_text_that_comes_with_unk_is_no_surprise(said):
    text = "the <unk> sees <unk>\n" * 20
    nextword("fit", *TINY["kneser-ney"], "--data.path", write_corpus("ptb", train=text, valid=text, test=text))
    assert not said("<unk>")


def test_a_vocabulary_that_cannot_read_the_text_is_not_trained_on(trained, said):
    run = trained("lstm")
    Path("new.txt").write_text("die eule jagt a\n" * 40)
    tuning = "fit", "--init_from", run, "--data.path=new.txt"
    assert mentions(refusal(*tuning), "75%", "--init_from", "--data.allow_unknown")
    said()
    nextword(*tuning, "--data.allow_unknown=true")
    measure(run, "--data.path=new.txt")
    assert not said()
    assert load(trained("lstm", "--data.tokenizer=byte")).score("die eule") and not said()


def test_trained_text_is_not_measured_under_another_name(said):
    draw = random.Random(0)
    lines = [" ".join(f"word{draw.randrange(20)}" for _ in range(9)) + "\n" for _ in range(400)]
    Path("text.txt").write_text("".join(lines[:200]))
    Path("half.txt").write_text("".join(lines[:140]))
    Path("new.txt").write_text("".join(lines[200:]))
    write_corpus("folder", valid="".join(lines[:20]), test="".join(lines[20:40]))
    nextword("fit", *TINY["lstm"], "--trainer.max_steps=1", "--data.path=text.txt", "--run_dir=first")
    nextword("fit", "--init_from=first", "--data.path=new.txt", "--run_dir=second")
    for arguments in [
        ("test", "--ckpt_path=first", "--data.path=half.txt"),
        ("validate", "--ckpt_path=first", "--data.path=folder"),
        ("test", "--ckpt_path=second", "--data.path=folder"),
        ("fit", "--init_from=first", "--data.path=half.txt"),
    ]:
        assert mentions(refusal(*arguments), "100%", "--data.allow_seen")
    assert "--data.allow_seen" in refusal("test", "--ckpt_path=first", "--data.unwrap=true")
    assert measure("first", "--data.path=half.txt", "--data.allow_seen=true")["protocol"]["seen_in_training"] == 1
    assert measure("second", "--data.path=text.txt")["protocol"]["seen_in_training"] == 0


@pytest.mark.parametrize("task", ["tagger", "translation", slow("logic")])
def test_the_other_tasks(task, said):
    data = write_examples("data", task)
    nextword("fit", *TASKS[task], "--data.path", data, "--data.lowercase=false", "--run_dir=run")
    assert not said()
    for path in data.glob("test.*"):
        words = [f"{word} " for word in ("the", "a", "owl", "fox", "hen", "moon", "barn", "café", "red", "old")]
        text = path.read_text("utf-8")
        for word in words:
            text = text.replace(word, word.upper())
        path.write_text(text, "utf-8")
    measure("run")
    (message,) = said()
    assert "--data.lowercase" in message
