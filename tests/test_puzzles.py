"""The generated tasks: their answers by another way, and what they tell apart."""

import random
from pathlib import Path

import pytest

from helpers import PUZZLES, measure, mentions, nextword, plugin, read_table, refusal


def recalled(symbols):
    return [symbols[symbols.index(symbol[:-1]) + 1] for symbol in symbols if symbol[-1] == "?"]


def permuted(symbols):
    """Swapping places from first to last is renaming items from last to first."""
    orders = []
    for end in range(1, len(symbols) + 1):
        order = "abcde"
        for a, b, _ in reversed(symbols[:end]):
            order = order.translate(str.maketrans(a + b, b + a))
        orders.append(order)
    return orders


SOLUTIONS = {
    "Recall": recalled,
    "Copy": lambda symbols: [symbol for symbol in symbols if symbol[0] == "s"],
    "Parity": lambda symbols: [["even", "odd"][symbols[: n + 1].count("1?") % 2] for n in range(len(symbols))],
    "Permutation": permuted,
}


@pytest.mark.parametrize("name", SOLUTIONS)
def test_the_answers_are_right_and_none_is_trained_on(name):
    data = plugin(name, draws=300, held_out=20)()
    for length in 16, 32, 64:
        symbols, answers = data.draw(random.Random(length), length)
        assert (len(symbols), answers) == (length, SOLUTIONS[name](symbols))
    train, valid, test = ({example.source for example in data.examples(split)} for split in ("train", "valid", "test"))
    assert not train & (valid | test)
    assert plugin(name, draws=300, held_out=20)().location == data.location
    assert plugin(name, draws=300, held_out=20, seed=1)().location != data.location


def test_accuracy_is_counted_on_the_answers_alone_and_by_length(trained):
    run = trained("recall")
    record, file = measure(run), plugin("Recall", draws=24, held_out=2)().location / "test.tsv"
    gold, given = (
        read_table(text) for text in (file.read_text(), nextword("predict", "--ckpt_path", run, "--input", file))
    )
    marks = [[*map(str.__eq__, a["answers"].split(), b["answers"].split())] for a, b in zip(gold, given, strict=True)]
    assert record["tokens"] == sum(map(len, marks)) == 2 * (4 + 8 + 16)
    assert [row["length"] for row in record["tables"]["by length"]] == [16, 32, 64]
    assert record["accuracy"] == pytest.approx(100 * sum(marks[0] + marks[1]) / 8)
    assert record["accuracy_beyond"] == pytest.approx(100 * sum(map(sum, marks[2:])) / 48)


def test_a_users_own_puzzles_and_their_mistakes():
    Path("own").mkdir()
    Path("own/train.tsv").write_text("a b a?\tb\nb a b?\ta\n" * 20)
    nextword("fit", "--config=recall", "--data.path=own", "--model.backbone=MinGRU", "--run_dir=run")
    Path("own/train.tsv").write_text("a b a?\tb a\n" * 20)
    assert mentions(refusal("fit", "--config=recall", "--data.path=own"), "train.tsv", "1 symbol", "2 answers")
    assert mentions(refusal("fit", *PUZZLES["parity"], "--data.length=1"), "--data.length", "--data.held_out")


@pytest.mark.thorough
@pytest.mark.parametrize(("task", "able", "unable"), [("recall", "llama", "lstm"), ("parity", "lstm", "llama")])
def test_attention_recalls_and_a_recurrence_counts(task, able, unable):
    for name in able, unable:
        nextword("fit", "--config", task, "--config", name, "--run_dir", name)
    assert measure(able)["accuracy"] > 95 > 80 > measure(unable)["accuracy"]
