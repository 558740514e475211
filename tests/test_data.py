"""From files, as people have them, to tokens."""

import gzip
import json
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import TOKENIZER_KINDS, sentences, shared, write_corpus
from nextword import TextData, UserError
from nextword.data import builtin, text
from nextword.data.columns import Role
from nextword.data.records import Table
from nextword.data.source import Source
from nextword.data.tokenizers import tokenizer_class

LINES = sentences(60, 0)
TEXT = "\n".join(LINES) + "\n"
SPLITS = ("train", "valid", "test")


def loaded(name, content, **options):
    Path(name).write_bytes(content)
    data = TextData(name, context="stream", hold_out="end", **options)
    splits = map(data.split, SPLITS)
    return data.tokenizer.tokens, [(s.tokens.tolist(), s.bytes, s.characters, s.fingerprint) for s in splits]


def parquet(lines):
    pyarrow.parquet.write_table(
        pyarrow.table({"id": range(len(lines)), "text": lines}), sink := pyarrow.BufferOutputStream()
    )
    return sink.getvalue().to_pybytes()


JSON_LINES = "".join(json.dumps({"id": 1, "text": line}) + "\n" for line in LINES).encode()
VARIANTS = {
    "bom.txt": TEXT.encode("utf-8-sig"),
    "crlf.txt": TEXT.replace("\n", "\r\n").encode(),
    "cr.txt": TEXT.replace("\n", "\r").encode(),
    "utf16.txt": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "unmarked utf16.txt": TEXT.encode("utf-16-be"),
    "blank rows.txt": ("\n" + TEXT.replace("\n", "\n \t\n\n") + "  ").encode(),
    "no last newline.txt": TEXT[:-1].encode(),
    "decomposed 语料.txt": unicodedata.normalize("NFD", TEXT).encode(),
    "text.gz": gzip.compress(TEXT.encode()),
    "text.jsonl": JSON_LINES,
    "text.jsonl.gz": gzip.compress(JSON_LINES),
    "text.parquet": parquet([*LINES, "", None]),
    "text.csv": ("A title\n\nid;Text\n" + "".join(f'1;"{line}"\n;\n' for line in LINES)).encode("utf-8-sig"),
}


@pytest.mark.parametrize("tokenizer", ["word", "byte"])
@pytest.mark.parametrize("name", VARIANTS)
def test_a_file_as_people_save_it_gives_the_clean_files_result(name, tokenizer):
    options = {"tokenizer": tokenizer, "end_documents": False}
    assert loaded(name, VARIANTS[name], **options) == loaded("clean.txt", TEXT.encode(), **options)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.txt", b"", "(no text|empty)"),
        ("blank.txt", b" \n\n", "(no text|empty)"),
        ("short.txt", b"one", "short"),
        ("image.png", bytes(range(256)) * 9, "binary"),
        ("cut.gz", gzip.compress(TEXT.encode())[:-20], "damaged"),
        ("bad.jsonl", b'{"text": "a"}\n{"text": \n', "line 2.*JSON"),
        ("other.jsonl", b'{"body": "a"}\n', "(--data.column.*body|body.*--data.column)"),
        ("number.jsonl", b'{"text": 3}\n', "record 1.*--data.column"),
        ("bad.parquet", b"no", "Parquet"),
        ("ragged.csv", b"id,text\n1,a, b\n", "line 2.*3 cells"),
        ("open.csv", b'id,text\n1,"a\n2,b\n', "line 2.*quot"),
    ],
)
def test_a_bad_file_is_named(name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        loaded(name, content)


@pytest.mark.parametrize("kind", TOKENIZER_KINDS)
@given(sample=st.text("ab e\u0301\n\t今", max_size=60), block=st.integers(8, 20))
def test_the_size_of_a_block_changes_nothing(kind, sample, block, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "blocks.txt"
    path.write_text(sample, encoding="utf-8")
    lines = unicodedata.normalize("NFC", sample).split("\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK", block)
        blocks = list(Source((path,)).blocks())
    assert "".join(blocks) == "".join(line + "\n" for line in lines if line.strip())
    if max(map(len, sample.split()), default=0) < 4:
        tokenizer = tokenizer_class(kind).learn(lambda: ["ab ab é é 今 今\n"], None, None)
        assert [n for part in blocks for n in tokenizer.encode(part)] == tokenizer.encode("".join(blocks)).tolist()


@pytest.mark.parametrize("separator", ["\n", " "])
def test_one_file_is_split_without_loss(separator):
    words = [f"w{number}" for number in range(100)]
    Path("one.txt").write_text(separator.join(words))
    data = TextData("one.txt", min_count=1)
    assert ["".join(data.source(name).blocks()).split() for name in SPLITS] == [words[:90], words[90:95], words[95:]]
    assert "w99" not in data.tokenizer.index


def test_a_folders_file_names_give_the_splits():
    names = {
        "test_set.train-1.txt": "a a",
        "test_set.train-2.txt": "b b",
        "x_dev.txt": "a",
        "X.TEST": "b c",
        "latest.md": "z",
    }
    for name, content in names.items():
        Path(name).write_text(content)
    data = TextData(".")
    assert [data.tokenizer.decode(data.split(name).tokens) for name in SPLITS] == ["a a\nb b\n", "a\n", "b <unk>\n"]


def test_a_missing_validation_file_is_cut_from_the_training_text():
    (write_corpus("corpus", train=TEXT) / "valid.txt").unlink()
    assert "".join(TextData("corpus").source("valid").blocks()).splitlines() == LINES[-3:]


def test_the_cache_is_keyed_by_content_and_settings(monkeypatch):
    first = TextData(write_corpus("here")).split("train").tokens
    assert isinstance(first, np.memmap)
    assert TextData("here", lowercase=True).split("train").tokens.filename != first.filename
    assert len(TextData(write_corpus("here", train="a b a b\n")).split("train")) == 5
    monkeypatch.delattr(Source, "blocks")  # the same text elsewhere is never read again
    assert TextData(write_corpus("elsewhere")).split("train").tokens.filename == first.filename


def test_verbatim_bytes_need_not_be_text():
    Path("train.bin").write_bytes(raw := b"a\r\n\n\xff\xfe\0b")
    Path("valid.bin").write_bytes(b"a")
    data = TextData(".", tokenizer="byte", verbatim=True)
    assert "".join(data.tokenizer.tokens[n] for n in data.split("train").tokens).encode("latin-1") == raw


def test_the_built_in_corpus_repeats_no_sentence():
    lines = [line for name in SPLITS for line in "".join(TextData().source(name).blocks()).splitlines()]
    assert len(lines) == len(set(lines)) == len(builtin.sentences()) > 1500


@pytest.mark.parametrize(
    ("name", "tokens", "words"),
    [("ptb", [929_589, 73_760, 82_430], 10_000), ("wikitext-2", [2_088_628, 217_646, 245_569], 33_278)],
)
def test_published_token_counts(name, tokens, words):
    data = TextData(shared(name))
    assert ([len(data.split(split)) for split in SPLITS], len(data.tokenizer)) == (tokens, words)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ('1\t"Look, an owl\n2\tsaid he"\n3\t"Oh" no\n', ['"Look, an owl', 'said he"', '"Oh" no']),
        ('1\t"two\nlines"\n2\t"a\ttab"\n3\t"say ""so"""\n', ["two\nlines", "a\ttab", 'say "so"']),
    ],
)
def test_quotation_marks_in_a_tsv_are_text_unless_a_spreadsheet_put_them_there(rows, expected):
    Path("a.tsv").write_text("id\ttext\n" + rows)
    assert [cell for _, (cell,) in Table("a.tsv", [Role("text", "--data.column", "text")])] == expected


def test_unrelated_files_are_not_joined():
    (write_corpus("corpus") / "char.train.txt").write_text("a b c")
    with pytest.raises(UserError, match=r"char\.train\.txt.* train\.txt"):
        TextData("corpus").split("train")
