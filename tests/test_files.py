"""Every reader, on files as people have them."""

import contextlib
import csv
import io
import os
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xopen import xopen

from helpers import TINY, measure, nextword, process, read_table, sentences, write_corpus
from nextword import TextData, UserError
from nextword.config import configs
from nextword.data import overlap, text
from nextword.data.columns import Role
from nextword.data.records import Table
from nextword.data.tokenizers import Word
from nextword.data.vectors import read_vectors
from nextword.scoring import Line
from nextword_plugins.models.arpa.parsing import entries
from nextword_plugins.probes.pairs import read_pairs
from nextword_plugins.probes.similarity import read_ratings
from nextword_plugins.probes.trees import parse_trees
from nextword_plugins.tasks.pairs.data import PairData
from nextword_plugins.tasks.tagging.data import TaggedData
from nextword_plugins.tasks.translation.data import ParallelData


def corpus(path, encoding):
    data = TextData(path, encoding=encoding, min_count=1)
    return [data.tokenizer.decode(data.split(name).tokens) for name in ("train", "valid", "test")]


def stimuli(path, encoding):
    known = Word(["\n", "<unk>", "café", "open"])
    lines = (
        text.read_lines(path, encoding)
        if path.suffix == ".txt"
        else (cell for _, (cell,) in Table(path, [Role("text", "--column", "text")], encoding))
    )
    return [(text.squeeze(line), Line(1, line, known).tokens) for line in lines if line.strip()]


def parallel(path, encoding):
    path.with_name("train.en").write_text("one\ntwo\n")
    return [e[:2] for e in ParallelData("de", "en", path=path.parent, encoding=encoding).in_files("train")]


def examples(data):
    return lambda path, encoding: [example[:2] for example in data(encoding=encoding).read(path)]


def minimal_pairs(path, encoding):
    return [tuple(map(text.squeeze, pair[:3])) for pair in read_pairs(path, encoding)]


def vectors(path, encoding):
    words, table = read_vectors(path, encoding)
    return words, table.tolist()


ARPA = "\\data\\\nngram 1=2\nngram 2=1\n\n\\1-grams:\n-1\tcafé\t-0.5\n-2\t</s>\n\n"
ARPA += "\\2-grams:\n-3\tcafé </s>\t-0.1\n\n\\end\\\n"
# A file's name, its text, and how it is read.
READERS = {
    "corpus": ("a.txt", "the café is open\nthe café is shut\nopen the café\n", corpus),
    "stimuli": ("a.txt", "the café is open\nis it\n", stimuli),
    "stimuli table": ("a.csv", "id,text\n1,the café is open\n2,is it\n", stimuli),
    "trees": (
        "a.mrg",
        "(S (NP (D the) (N café))\n (V opens))\n",
        lambda p, e: [*parse_trees(text.read_lines(p, e), p)],
    ),
    "minimal pairs": ("a.csv", "good,bad\nthe café opens,the café open\nit is,it are\n", minimal_pairs),
    "minimal pairs, JSON": ("a.jsonl", '{"sentences":["café opens","café open"]}\n', minimal_pairs),
    "ratings": ("a.csv", "word1,word2,score\ncafé,tea,7\ncar,tea,1\n", read_ratings),
    "columns": ("a.conll", "the D B-NP\ncafé N I-NP\n\nit P B-NP\n", examples(TaggedData)),
    "columns, CSV": ("a.csv", "word,tag\nthe,D\ncafé,N\n\nit,P\n", examples(TaggedData)),
    "CoNLL-U": ("a.conllu", "# text = café\n1\tcafé\t_\tN\t_\t_\t0\troot\t_\t_\n\n", examples(TaggedData)),
    "parallel": ("train.de", "das café\nist zu\n", parallel),
    "labelled pairs": ("a.csv", "premise,hypothesis,label\nthe café,a café,yes\nit is,is it,no\n", examples(PairData)),
    "vectors": ("a.vec", "2 2\ncafé 0.5 1\ntea -1 2\n", vectors),
    "ARPA": (
        "a.arpa",
        ARPA,
        lambda path, encoding: [(each.words.to_pylist(), each.values.tolist()) for each in entries(path, encoding)],
    ),
    "YAML": (
        "a.yaml",
        "data:\n  init_args: {column: café, segment: 9}\nprobes:\n  - Geometry\n",
        lambda p, e: configs.read(str(p)),
    ),
}
VARIANTS = {
    "BOM": lambda clean: clean.encode("utf-8-sig"),
    "CRLF": lambda clean: clean.replace("\n", "\r\n").encode(),
    "CR": lambda clean: clean.replace("\n", "\r").encode(),
    "UTF-16": lambda clean: clean.replace("\n", "\r\n").encode("utf-16"),
    "no last newline": lambda clean: clean.rstrip("\n").encode(),
    "blank rows": lambda clean: ("\n \n" + clean.replace("\n\n", "\n\n\t\n") + "\n \n").encode(),
    "tabs": lambda clean: clean.replace("  ", " ").replace(" ", "\t").encode(),
    "no-break spaces": lambda clean: clean.replace(" ", "\xa0").encode(),
    "decomposed": lambda clean: unicodedata.normalize("NFD", clean).encode(),
}
TABLE_VARIANTS = {
    "semicolons": lambda clean: clean.replace(",", ";").encode("utf-8-sig"),
    "title": lambda clean: f"Study 1\n\n{clean}".encode(),
}


def read(reader, content, folder="clean", encoding=None):
    name, _, function = READERS[reader]
    Path(folder).mkdir(exist_ok=True)
    Path(folder, name).write_bytes(content)
    return function(Path(folder, name), encoding)


@pytest.mark.parametrize("reader", READERS)
def test_each_variant_gives_the_clean_files_result(reader):
    name, clean, _ = READERS[reader]
    expected = read(reader, clean.encode())
    assert "café" in str(expected)
    for variant, write in (VARIANTS | (TABLE_VARIANTS if name.endswith(".csv") else {})).items():
        # JSON forbids a tab in a string, and a config's paths must keep their spelling.
        # Parallel files pair by line number, so blank rows in one alone are refused.
        if (variant, name) not in [("tabs", "a.jsonl"), ("decomposed", "a.yaml"), ("blank rows", "train.de")]:
            assert read(reader, write(clean), f"我的 {variant}") == expected, variant


@pytest.mark.parametrize(("encoding", "word"), [("cp1252", "café"), ("gb18030", "我们的国家"), ("big5", "我們的國家")])
@pytest.mark.parametrize("reader", READERS)
def test_an_old_encoding_is_read_when_named_and_otherwise_refused(reader, encoding, word):
    clean = READERS[reader][1].replace("café", word)
    with pytest.raises(UserError, match=rf"{READERS[reader][0]}.*utf-8"):
        read(reader, clean.encode(encoding), "old")
    if reader != "YAML":  # which has no option for it
        assert read(reader, clean.encode(encoding), "old", encoding) == read(reader, clean.encode())


def test_a_named_encoding_is_obeyed_even_where_the_bytes_are_valid_utf8():
    assert read("vectors", "谢谢谢谢 1 2\n".encode("gb18030"), encoding="gb18030")[0] == ["谢谢谢谢"]


@pytest.mark.parametrize("encoding", ["utf-8", "UTF8", "utf-16-le", "utf-32-be", "gb18030"])
def test_a_byte_order_mark_is_no_part_of_the_first_word(encoding):
    assert read("vectors", "\ufeffcafé 1 2\n".encode(encoding), encoding=encoding)[0] == ["café"]


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_a_compressed_file_is_read_under_any_name_and_a_damaged_one_is_named(suffix, monkeypatch):
    lines = [f"café {number}" for number in range(300)]
    with xopen(f"a.{suffix}", "wb", threads=0) as file:
        file.write("\n".join(lines).encode("utf-16"))
    packed = Path(f"a.{suffix}").read_bytes()
    Path("a.txt").write_bytes(packed)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(packed)))
    for path in f"a.{suffix}", "a.txt", "-":
        assert list(text.read_lines(path)) == lines
    for damaged in packed[:-20], packed[:12] + bytes(40) + packed[52:]:
        Path("a.txt").write_bytes(damaged)
        with pytest.raises(UserError, match=r"a\.txt"):
            list(text.read_lines("a.txt"))


@pytest.mark.parametrize("reader", READERS)
def test_a_binary_file_is_named(reader):
    with pytest.raises(UserError, match=rf"{READERS[reader][0]}.*binary"):
        read(reader, bytes(range(256)) * 4)


@pytest.mark.parametrize("reader", READERS)
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data())
def test_a_mangled_file_is_read_or_refused_and_never_crashes(reader, data):
    pieces = list(READERS[reader][1])
    for _ in range(data.draw(st.integers(1, 4))):
        start = data.draw(st.integers(0, len(pieces)))
        cut = data.draw(st.sampled_from([0, 1, 3, 999]))
        pieces[start : start + cut] = data.draw(st.text("\n\r\t \xa0\u2028,;:\"'()[]{}\\#-.0129²e今*&!", max_size=3))
    with contextlib.suppress(UserError):
        assert read(reader, "".join(pieces).encode()) is not None


WORD = st.text(st.characters(categories=["L", "Nd", "P", "S"]), min_size=1, max_size=6).map(text.normalize)
SENTENCE = st.lists(WORD, min_size=1, max_size=5)


@given(
    st.lists(st.lists(st.tuples(WORD, st.sampled_from(["X", "y-1"])), min_size=1, max_size=5), min_size=1, max_size=4)
)
def test_any_tagged_words_read_back(tagged):
    content = "\n".join("".join(f"{word}\t{tag}\n" for word, tag in sentence) for sentence in tagged)
    Path("a.txt").write_text(content, encoding="utf-8")
    found = [list(zip(e.source, e.target, strict=True)) for e in TaggedData("columns").read(Path("a.txt"))]
    assert found == tagged


@given(st.lists(st.tuples(SENTENCE, SENTENCE), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_pairs_read_back_as_the_csv_module_wrote_them(pairs, delimiter):
    rows = [(" ".join(first), " ".join(second), "yes") for first, second in pairs]
    with open(path := Path("a.csv"), "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("premise", "hypothesis", "label"), *rows])
    assert [(*e.source, e.target) for e in PairData().read(path)] == rows


@given(st.text(max_size=40), st.booleans())
def test_the_word_tokenizer_loses_only_white_space(sample, split_punctuation):
    words = Word(["\n"], split_punctuation=split_punctuation).split(sample)
    assert "".join(words).replace("\n", "") == "".join(sample.split())
    assert words.count("\n") == sample.count("\n")


@pytest.mark.parametrize(
    ("reader", "content", "message"),
    [
        ("corpus", "a b\n" * 50 + "x" * 10_001 + "\n" + "a b\n" * 50, "a.txt.*10,000"),
        (
            "corpus",
            "今天天气很好，我们一起去公园散步吧。\n" * 9,
            "a.txt.*--data.tokenizer char",
        ),
        ("stimuli", "a " * 5_000_001, "line 1 .*10,000,000"),
        ("trees", "(S " * 100_000, "1,000 levels"),
        ("YAML", "a: " + "[" * 5000, "deeply nested"),
        ("YAML", "a: 1\n" * 30_000, "100,000"),
        ("YAML", "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50)), "aliases"),
        ("YAML", "a:\n  b:\n\tc: 1\n", "line 3"),
        ("YAML", "a: !!binary aGk=", "plain text"),
    ],
    ids=range(9),
)
def test_input_past_a_limit_is_refused(reader, content, message):
    with pytest.raises(UserError, match=message):
        read(reader, content.encode())


def test_unspaced_chinese_gets_advice_on_either_side_of_a_translation():
    Path("train.zh").write_text("今天天气很好，我们去散步吧。\n" * 9, encoding="utf-8")
    Path("train.en").write_text("the weather is fine today , so let us go for a walk\n" * 9)
    with pytest.raises(UserError, match=r"--data\.tokenizer"):
        len(ParallelData("en", "zh", path=".").tokenizer)


@pytest.mark.thorough
def test_an_ascii_locale_with_chinese_in_paths():
    Path("我的 语料.txt").write_text("今天 天气 很 好\n" * 40, encoding="utf-8")
    ascii_only = {"env": os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}}
    assert (
        process("fit", *TINY["kneser-ney"], "--data.path=我的 语料.txt", "--run_dir=结果 1", **ascii_only).stdout
        == "结果 1\n"
    )
    assert "我的 语料.txt" in Path("结果 1/config.yaml").read_text("utf-8")
    assert measure("结果 1")["tokens"] == 10


@pytest.mark.parametrize("context", ["stream", "sentence"])
def test_a_corpus_smaller_than_a_batch_trains_on_every_token(context):
    write_corpus("tiny", train="a a\n", valid="a\n")
    nextword(
        "fit", *TINY["lstm"], "--data.path=tiny", "--data.batch_size=50", "--data.context", context, "--run_dir=run"
    )
    assert read_table(Path("run/metrics.csv").read_text(), ",")[0]["train/tokens"] == "3"


def test_a_split_that_overlaps_the_training_text_is_named(capsys):
    lines = [" ".join(sentences(4, seed)) + "\n" for seed in range(100)]
    texts = {"train": lines[:60], "valid": lines[45:65], "test": lines[80:]}
    write_corpus("leaky", **{name: "".join(part) for name, part in texts.items()})
    nextword("fit", *TINY["kneser-ney"], "--data.path=leaky", "--run_dir=run")
    assert "of the valid split is also in the training text" in capsys.readouterr().err
    assert measure("run", command="validate")["protocol"]["seen_in_training"] == pytest.approx(0.75, abs=0.06)
    assert measure("run")["protocol"]["seen_in_training"] == 0
    nextword("test", "--ckpt_path=run", "--data.path=leaky/train.txt", "--data.allow_seen=true", "--output=seen.json")
    assert "100% of the text was seen in training" in nextword("compare", "seen.json")


def test_a_sketch_estimates_the_overlap_of_one_long_line(monkeypatch):
    monkeypatch.setattr(overlap, "SKETCH", 500)
    tokens = np.random.default_rng(0).integers(2, 5000, 1_000_000)
    training, held_out = (
        overlap.sketch(overlap.of_tokens(part, 5 * len(part), 0, 1)) for part in (tokens[:800_000], tokens[612_345:])
    )
    assert len(training) == 500
    assert overlap.share(held_out, training) == pytest.approx(187_655 / 387_655, abs=0.1)
