"""How a corpus is read and split when the user says nothing but where it is."""

import json
import random
import textwrap
from pathlib import Path

import pytest

from helpers import foreign, new_model, shared, trainer
from nextword import TextData, UserError, registry
from nextword.data import text
from nextword.data.cache import cache_root

SPLITS = ("train", "valid", "test")


def random_lines(count, words=9):
    draw = random.Random(0)
    return [" ".join(f"word{draw.randrange(50)}" for _ in range(words)) for _ in range(count)]


def write(name, lines):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(line + "\n" for line in lines), "utf-8")
    return name


def write_records(name, records):
    return write(name, [json.dumps({"text": record}) for record in records])


def splits(path, **options):
    data = TextData(path, **options)
    return ["".join(data.source(name).blocks()).splitlines() for name in SPLITS]


def whole(path, **options):
    return [line for split in splits(path, hold_out="end", **options) for line in split]


@pytest.mark.parametrize(
    ("line", "options", "neural", "counted"),
    [
        ("The owl hunts.", {}, "bpe", "word"),
        ("猫头鹰在夜里安静地捕猎。", {}, "bpe", "char"),
        ("the <unk> hunts", {}, "word", "word"),
        ("The owl hunts.", {"split_punctuation": True}, "word", "word"),
        ("The owl hunts.", {"min_count": 3}, "word", "word"),
        ("The owl hunts.", {"tokenizer": "byte"}, "byte", "byte"),
    ],
)
def test_the_tokenizer_suits_the_model_and_the_text(line, options, neural, counted):
    write("text.txt", [line] * 30)
    for model, kind in (new_model(), neural), (registry.load("KneserNey")(), counted):
        assert model.choose_data_options(TextData("text.txt", **options))["tokenizer"] == kind


def test_a_trainer_of_ones_own_gets_the_same_tokenizer():
    trainer(max_steps=1).fit(model := new_model(), TextData(write("text.txt", random_lines(30))))
    assert model.tokenizer.kind == "bpe"
    assert new_model().choose_data_options(TextData("text8"))["tokenizer"] == "char"


PARAGRAPHS = [" ".join(f"So {line}." for line in random_lines(240)[start::30]) for start in range(30)]


@pytest.mark.parametrize("block", [500, text.BLOCK])
@pytest.mark.parametrize(("width", "indent", "gap"), [(60, "", "\n"), (79, "", "\n"), (72, "  ", "")])
def test_wrapped_prose_is_read_by_paragraph(width, indent, gap, block, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", block)
    write("book.txt", [textwrap.fill(indent + paragraph, width) + gap for paragraph in PARAGRAPHS])
    assert whole("book.txt") == [indent + paragraph for paragraph in PARAGRAPHS]
    assert whole("book.txt", unwrap=False) == list(filter(None, Path("book.txt").read_text().splitlines()))


def test_chinese_gets_no_spaces_and_every_split_is_read_as_the_training_text_is():
    paragraph = "　　" + "猫头鹰在夜里安静地捕猎，白天睡觉。" * 9
    lines = [paragraph[start : start + 35] for start in range(0, len(paragraph), 35)]
    for name, count in ("train", 20), ("valid", 1), ("test", 1):
        write(f"book/{name}.txt", lines * count)
    assert splits("book") == [[paragraph] * 20, [paragraph], [paragraph]]


@pytest.mark.parametrize(
    "lines",
    [
        random_lines(60),
        [f"Mr. {line}." for line in random_lines(60)],
        [f"And {line}. So, then," for line in random_lines(60, 6)],
        list(filter(str.strip, Path(textwrap.__file__).read_text("utf-8").splitlines())),
    ],
    ids=["tokenized", "sentences", "verse", "code"],
)
def test_other_lines_stay_unless_they_are_asked_to_be_joined(lines):
    assert whole(write("text.txt", lines)) == lines != whole("text.txt", unwrap=True)


@pytest.mark.thorough
def test_real_books():
    books = [*shared("prose-en").glob("*.txt"), *shared("prose-zh").glob("*.txt")]
    for path in [*books, shared("tinyshakespeare/input.txt")]:
        unwrapped = TextData(path, "byte", verbatim=False).protocol("test")["unwrapped"]
        assert unwrapped == (path in books and "Hans" not in path.name)


START, END = (f"*** {word} OF THE PROJECT GUTENBERG EBOOK OWLS ***" for word in ("START", "END"))
HEADER = ["The Project Gutenberg eBook of Owls", "Release date: today", START]
LICENCE = ["End of Project Gutenberg's Owls", END, *["Pass on this Project Gutenberg electronic work."] * 9]
BOOK, LONG = random_lines(40), random_lines(500)


@pytest.mark.parametrize("block", [1000, text.BLOCK])
@pytest.mark.parametrize(
    ("lines", "kept"),
    [
        ([*HEADER, *BOOK, *LICENCE, "Thank you."], BOOK),
        ([*BOOK, *LICENCE, *HEADER, *LONG, *LICENCE], BOOK + LONG),
        ([*HEADER, *BOOK, *LICENCE, *LONG], BOOK + LONG),
        ([*BOOK, "I found it on Project Gutenberg"], [*BOOK, "I found it on Project Gutenberg"]),
    ],
    ids=["one book", "two books", "another text follows", "a mention"],
)
def test_project_gutenbergs_header_and_licence_are_cut(lines, kept, block, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", block)
    assert whole(write("book.txt", lines)) == kept
    assert whole("book.txt", keep_licence=True) == lines


@pytest.mark.parametrize(("name", "save"), [("text.txt", write), ("text.jsonl", write_records)])
def test_no_held_out_line_is_trained_on(name, save):
    lines = random_lines(200)
    train, valid, test = splits(save(name, random.Random(0).sample(lines * 2, 400)))
    assert len(valid) == len(test) == 10
    assert sorted(train + 2 * valid + 2 * test) == sorted(lines * 2)
    assert set(train).isdisjoint(valid + test) and set(valid).isdisjoint(test)


def test_a_short_line_is_a_copy_only_with_the_text_before_it():
    talk = [line for question in random_lines(100) for line in (question, "Yes.")]
    assert splits(write("twice.txt", talk * 2))[1:] == [talk[180:190], talk[190:]]
    assert splits(write("tiny.txt", ["the owl hunts", "my cat sleeps"] * 20))[2] == ["the owl hunts", "my cat sleeps"]


@pytest.mark.parametrize("context", [None, "stream"])
def test_whole_records_are_drawn_from_all_over(context):
    write_records("table.jsonl", [f"{number} begins\n{number} ends" for number in range(1000)])
    for lines in splits("table.jsonl", context=context)[1:]:
        numbers = [int(line.split()[0]) for line in lines]
        assert len(numbers) == 100 and numbers[::2] == numbers[1::2] and 350 < sum(numbers) / 100 < 650
    assert splits("table.jsonl", context=context, hold_out="end")[2][0] == "950 begins"
    assert len(TextData("table.jsonl").split("test").documents) == 50


def test_examples_with_the_same_input_go_into_one_split():
    lines = random_lines(100)
    write("pairs.tsv", ["de\ten", *(f"{foreign(line)}\t{line} {mark}" for mark in ".!" for line in lines)])
    for hold_out, is_apart in ("distinct", True), ("any", False):
        data = registry.load("ParallelData")("de", "en", path="pairs.tsv", hold_out=hold_out)
        sources = [{example.source for example in data.examples(name)} for name in SPLITS]
        assert [len(data.examples(name)) for name in SPLITS] == [160, 20, 20]
        assert (sum(map(len, sources)) == 100) == is_apart


@pytest.mark.parametrize("context", [None, "stream", "document"])
@pytest.mark.parametrize("pattern", ["data/{}-00000-of-00001.jsonl", "en/{}/0000.jsonl", "{}/part/0.jsonl"])
def test_splits_in_subfolders(pattern, context):
    for name in "train", "validation", "test":
        write_records("hub/" + pattern.format(name), [name])
    write("hub/README.md", ["the card"])
    assert splits("hub", context=context) == [["train"], ["validation"], ["test"]]


@pytest.mark.parametrize(
    ("names", "message"),
    [(["test_without_train.txt"], "test_without_train"), (["de/train.txt", "en/train.txt"], "de/")],
)
def test_an_ambiguous_folder_is_refused(names, message):
    for name in names:
        write(f"corpus/{name}", BOOK)
    with pytest.raises(UserError, match=message):
        splits("corpus")


def test_a_nul_in_a_record_is_a_broken_character():
    assert whole(write_records("web.jsonl", ["an\0owl", *BOOK]))[0] == "an\ufffdowl"


def test_the_cache_is_private_and_has_no_copy(monkeypatch):
    monkeypatch.setenv("NEXTWORD_CACHE", "cache")
    data = TextData(write("diary.txt", BOOK))
    assert all(map(data.split, SPLITS))
    assert all(folder.stat().st_mode & 0o077 == 0 for folder in cache_root().iterdir())
    assert not any(BOOK[0].encode() in path.read_bytes() for path in cache_root().rglob("*") if path.is_file())


def test_the_protocol_records_what_is_held_out():
    book = write("book.txt", [f"line {number} of a book that is long enough" for number in range(100)])
    assert TextData(book).protocol("test")["held_out"] == "5%, distinct"
    assert TextData(book, hold_out="end").protocol("test")["held_out"] == "5%, end"


def test_copies_in_other_case_or_spacing_are_copies():
    lines = [f"line {number} of a book that is long enough to count" for number in range(100)]
    data = TextData(write("book.txt", [*lines, *(line.upper().replace(" ", "  ") for line in lines)]))
    train, test = ("".join(data.source(name).blocks()).lower().split("\n")[:-1] for name in ("train", "test"))
    assert len(test) == 5 and not {tuple(line.split()) for line in train} & {tuple(line.split()) for line in test}
