"""The one table reader, through each of its callers."""

import csv
import datetime
import io
import json
import logging
from itertools import count, islice
from pathlib import Path

import openpyxl
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from xopen import xopen

from helpers import TASKS, TINY, nextword, read_table, refusal
from nextword import TextData, UserError, load
from nextword.data.columns import Role
from nextword.data.records import Table
from nextword.data.source import Source
from nextword.tables import row_writer
from nextword_plugins.probes.geometry import Geometry
from nextword_plugins.probes.minimal_pairs import MinimalPairs
from nextword_plugins.probes.parsing import Parsing
from nextword_plugins.tasks.pairs.data import PairData
from nextword_plugins.tasks.tagging.data import TaggedData
from nextword_plugins.tasks.translation.data import ParallelData


def saved(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return Path(name)


def column(path, name):
    return [cell for _, (cell,) in Table(path, [Role(name, "--column", name)])]


def corpus(path, column="text"):
    return [(line,) for line in "".join(Source((path,), column=column).blocks()).splitlines()]


def tagged(path, **options):
    return [(" ".join(e.source), " ".join(e.target)) for e in TaggedData(**options).read(path)]


def labelled(path, **options):
    return [(*e.source, e.target) for e in PairData(**options).read(path)]


def parallel(path, source="de", target="en", **options):
    return [e[:2] for e in ParallelData(source, target, path=path, **options).in_files("train")]


def minimal(path, **options):
    return sorted(pair[1:3] for pairs in MinimalPairs(str(path), **options).constructions.values() for pair in pairs)


def ratings(path, **options):
    (rows,) = Geometry(str(path), **options).files[0].values()
    return rows


TEXTS = [("a hen sleeps by day",), ("my cat sees it",), ("the owl hunts",)]
PAIRS = [("a hen sleeps", "hen a sleeps"), ("my cat sees it", "my cat see it"), ("the owl hunts", "owl the hunts")]
TOKENS = [(1, "the", "B-NP"), (1, "owl", "I-NP"), (1, "hunts", "O"), (2, "hens", "B-NP"), (2, "sleep", "O")]
SENTENCES = [("the owl hunts", "B-NP I-NP O"), ("hens sleep", "B-NP O")]
LABELLED = [(*pair, label) for pair, label in zip(PAIRS, ["yes", "no", "yes"], strict=True)]
RATED = [("owl", "hen", 7.5), ("night", "day", 8.0), ("sea", "cat", 1.0)]
# A reader's header, its rows, and what it gives where that is not the rows.
TABLES = {
    corpus: (["Sentence"], TEXTS, None),
    tagged: (["sentence_id", "text", "label"], TOKENS, SENTENCES),
    labelled: (["sentence1", "sentence2", "gold_label"], LABELLED, None),
    parallel: (["DE", "en"], PAIRS, None),
    minimal: (["Grammatical", "ungram"], PAIRS, None),
    ratings: (["Word 1", "Word 2", "Human (mean)"], RATED, None),
}


def written(rows, delimiter="\t", **options):
    csv.writer(out := io.StringIO(), delimiter=delimiter, lineterminator="\n", **options).writerows(rows)
    return out.getvalue()


def numbered(rows, start=1):
    return [(number, *row) for number, row in enumerate(rows, start)]


def from_r(names, rows, between=" "):
    """As write.table spells them: text in quotes, and numbers bare."""
    spelt = [['"' + x.replace('"', '\\"') + '"' if isinstance(x, str) else str(x) for x in r] for r in [names, *rows]]
    return "".join(between.join(row) + "\n" for row in spelt)


def named(rows):
    return [(str(number), *row) for number, row in enumerate(rows, 1)]


LAYOUTS = {
    "write.table.tsv": lambda names, rows: from_r(names, named(rows)),
    "R items.tsv": lambda names, rows: from_r(["item", *names], named(numbered(rows)), "\t"),
    "R bare items.tsv": lambda names, rows: written([["item", *names], *numbered(numbered(rows))]),
    "R names.csv": lambda names, rows: from_r(names, [(f"r{n}", *row) for n, row in enumerate(rows)]),
    "plain.csv": lambda names, rows: written([names, *rows], ","),
    "titled.CSV": lambda names, rows: written([["My study"], [], names, *rows], ";"),
    "reversed.tsv": lambda names, rows: written(row[::-1] for row in [names, *rows]),
    "pandas.csv": lambda names, rows: written([["", *names], *numbered(rows, 0)], ","),
    "pandas twice.csv": lambda names, rows: written([["", "Unnamed: 0", *names], *numbered(numbered(rows))], ","),
    "R.tsv": lambda names, rows: written([names, *numbered(rows)], quoting=csv.QUOTE_ALL),
    "R.csv": lambda names, rows: written([names, *numbered(rows)], ",", quoting=csv.QUOTE_ALL),
    "joined.tsv": lambda names, rows: written([["id", *names], (1, *rows[0]), ["id", *names], *numbered(rows[1:], 2)]),
    "a.jsonl": lambda names, rows: "".join(json.dumps(dict(zip(names, row, strict=True))) + "\n" for row in rows),
}


@pytest.mark.parametrize("reader", TABLES)
def test_every_layout_gives_the_same_rows(reader):
    names, rows, expected = TABLES[reader]
    for name, layout in LAYOUTS.items():
        assert reader(saved(name, layout(names, rows))) == (expected or rows), name
    for name in "a.csv.gz", "a.csv.bz2", "a.csv.xz", "a.csv.zst":
        with xopen(name, "wb", threads=0) as file:
            file.write(Path("plain.csv").read_bytes())
        assert reader(Path(name)) == (expected or rows), name
    pyarrow.parquet.write_table(pyarrow.table(list(zip(*rows, strict=True)), names), "a.parquet")
    assert reader(Path("a.parquet")) == (expected or rows)
    book = openpyxl.Workbook()
    for row in [names, *rows]:
        book.active.append(row)
    book.active["XFD2"].font = book.active["A9999"].font = openpyxl.styles.Font(bold=True)
    book.save("a.xlsx")
    if reader is not corpus:
        assert reader(Path("a.xlsx")) == (expected or rows)


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("a.xlsx")
    return Path("a.xlsx")


@pytest.mark.parametrize("reader", [tagged, labelled, parallel, minimal, ratings])
def test_one_of_several_sheets_must_be_chosen(reader):
    names, rows, expected = TABLES[reader]
    path = workbook(Pilot=[names, rows[0]], Main=[names, *rows])
    with pytest.raises(UserError, match=r"Pilot, Main.*--(data|probe)\.sheet"):
        reader(path)
    assert reader(path, sheet="main") == reader(path, sheet=2) == (expected or rows)


@pytest.mark.parametrize("reader", [tagged, labelled, parallel, minimal, ratings])
def test_a_word_that_excel_has_converted_is_refused(reader):
    names, rows, _ = TABLES[reader]
    for value in True, datetime.date(2020, 3, 1), datetime.time(3, 30):
        with pytest.raises(UserError, match=r"a\.xlsx, line 3.*Excel"):
            reader(workbook(Main=[names, rows[0], (rows[1][0], value, *rows[1][2:])]))


def test_a_label_may_be_a_truth_value_and_a_word_a_plain_number():
    rows = [["premise", "hypothesis", "label", "date"], ["a hen", 1984, True, datetime.date(2020, 3, 1)]]
    assert labelled(workbook(Main=rows)) == [("a hen", "1984", "TRUE")]


POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:07\nsize 123\n"


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl", "a.txt.gz", "a.parquet", "a.xlsx"])
def test_a_git_lfs_pointer_is_refused_under_any_name(name):
    for reader in corpus, labelled:
        with pytest.raises(UserError, match=f"{name}.*LFS"):
            reader(saved(name, POINTER))


@pytest.mark.parametrize(
    ("text", "format"),
    [
        ('{"id": 1, "text": "an owl"}\n', "JSON"),
        ('[{"text": "an owl"}]\n', "JSON"),
        ("@UTF8\n*CHI:\tan owl .\n", "CHAT"),
    ],
)
def test_another_format_is_refused_unless_it_is_declared_text(text, format):
    path = saved("part-0", text)
    for reader in corpus, tagged, labelled, minimal:
        with pytest.raises(UserError, match=f"part-0.*{format}.*encoding"):
            reader(path)
    for options in {"encoding": "utf-8"}, {"verbatim": True}:
        assert "".join(Source((path,), **options).blocks()) == text


def test_text_that_only_resembles_a_format_is_text():
    for line in "{an owl}", '["Hoo," it said.]', "@Beginner: an owl", "version 2 of https://git-lfs.github.com":
        assert corpus(saved("a.txt", f'{line}\n{{"a": 1}}\n')) == [(line,), ('{"a": 1}',)]


def test_a_taggers_file_without_sentence_ends_is_refused_unless_it_has_ids():
    with pytest.raises(UserError, match=r"--data\.sentence_column"):
        tagged(saved("a.txt", "the DET\nowl NOUN\n" * 101 + "\n"))
    assert len(tagged(saved("a.tsv", "sentence_id\tword\ttag\n" + "1\tthe\tDET\n" * 202))) == 1
    assert len(tagged(saved("a.txt", "the DET\nowl NOUN\n" * 101 + "\nit PRON\n"))) == 2


def test_unspaced_text_is_not_tagged_as_words():
    path = saved("a.txt", "今天天气很好我们去散步\n")
    with pytest.raises(UserError, match=r"a\.txt.*--data\.format"):
        list(TaggedData().read_input(path))
    assert [example.source for example in TaggedData("columns").read_input(path)] == [("今天天气很好我们去散步",)]


@pytest.mark.parametrize(("row", "kind"), [(("a hen", "hen a", "Order"), "twins"), (("a hen", "NA", "order"), "NA")])
def test_a_likely_slip_in_minimal_pairs_is_refused_until_it_is_accepted(row, kind):
    path = saved("a.tsv", written([["good", "bad", "construction"], ["an owl", "owl an", "order"], row]))
    with pytest.raises(UserError, match=f"--probe.accept {kind}"):
        minimal(path)
    assert minimal(path, accept=kind) == [row[:2], ("an owl", "owl an")]


@pytest.mark.parametrize("reader", [tagged, labelled, minimal, ratings])
@pytest.mark.parametrize("start", [0, 1, 41])
def test_row_numbers_without_a_header_are_skipped(reader, start):
    _, rows, expected = TABLES[reader]
    assert reader(saved("a.tsv", written(numbered(rows, start)))) == (expected or rows)


@pytest.mark.parametrize(
    ("reader", "header", "options"),
    [
        (corpus, ["Satz"], {"column": "satz"}),
        (corpus, ["2019"], {"column": "2019"}),
        (tagged, ["Satz", "Wort", "Art"], {"sentence_column": 1, "word_column": "wort", "tag_column": 3}),
        (labelled, ["q", "r", "same"], {"premise_column": 1, "hypothesis_column": 2, "label_column": "SAME"}),
        (labelled, ["q", "r", "same"], {"columns": ["q", "r", "same"]}),
        (parallel, ["Deutsch", "Englisch"], {"source_column": "Deutsch", "target_column": 2}),
        (minimal, ["richtig", "falsch"], {"good_column": 1, "bad_column": "falsch"}),
        (minimal, ["version A", "version B"], {"good_column": "version a", "bad_column": "version b"}),
        (ratings, ["Wort", "Partner", "2019"], {"first_column": 1, "second_column": 2, "score_column": 2019}),
    ],
)
def test_options_read_a_table_whose_header_is_unknown_or_missing(reader, header, options):
    _, rows, expected = TABLES[reader]
    assert reader(saved("a.tsv", written([header, *rows])), **options) == (expected or rows)
    numbers = {option: "1" if reader is corpus else n for n, option in enumerate(options, 1)}
    if "columns" not in options:
        assert reader(saved("b.tsv", written(rows)), **numbers) == (expected or rows)
        with pytest.raises(UserError, match=r"a\.tsv.*--\w+\.\w*column"):  # numbers do not say that there is a header
            reader(Path("a.tsv"), **numbers)


@pytest.mark.parametrize(
    ("reader", "header", "rows", "option"),
    [
        (corpus, ["sentence", "content"], PAIRS, "--data.column"),
        (minimal, ["falsch", "richtig"], PAIRS, "--probe.good_column"),
        (minimal, ["A", "B"], PAIRS, "--probe.good_column"),
        (minimal, ["0", "1"], PAIRS, "--probe.good_column"),
        (minimal, ["sentence 1", "sentence 2"], PAIRS, "--probe.good_column"),
        (minimal, ["the bad one", "the good one"], PAIRS, "--probe.good_column"),
        (minimal, ["错误", "正确"], [("猫头鹰在夜里捕猎", "在猫头鹰夜里捕猎")], "--probe.good_column"),
        (minimal, ["Sentence with the error", "Sentence without the error"], PAIRS, "--probe.good_column"),
        (
            minimal,
            ["the one we broke", "the one we kept"],
            [(f"{a}.", f"{b}.") for a, b in PAIRS],
            "--probe.bad_column",
        ),
        (minimal, ["good", "comment"], PAIRS, "--probe.bad_column"),
        (minimal, ["good", "bad", "ungrammatical"], LABELLED, "--probe.bad_column"),
        (ratings, ["word1", "word2", "rating 1", "rating 2"], [(*r, 2) for r in RATED], "--probe.score_column"),
        (tagged, ["WORD", "TYPE"], [("word", "N"), ("hunts", "V")], "--data.tag_column"),
        (tagged, ["word", "tag", "label"], [(*t[1:], "x") for t in TOKENS], "--data.tag_column"),
        (tagged, ["word", "token", "tag"], [("x", *t[1:]) for t in TOKENS], "--data.word_column"),
        (tagged, ["Satz", "Wort", "Art"], TOKENS, "--data.word_column"),
        (tagged, ["Wort", "Art"], [t[1:] for t in TOKENS], "--data.word_column"),
        (tagged, ["词", "词性"], [("鸡", "n"), ("睡", "v")] * 9, "--data.word_column"),
        (tagged, ["word", "kind"], [("owl", "noun")], "--data.tag_column"),
        (tagged, ["word", "pos", "mine"], [(*t[1:], "x") for t in TOKENS], "--data.tag_column"),
        (labelled, ["q", "r", "same"], LABELLED, "--data.premise_column"),
        (parallel, ["Deutsch", "Englisch"], PAIRS, "--data.source_column"),
        (parallel, ["en", "source", "German"], LABELLED, "--data.source_column"),
        (parallel, PAIRS[0], PAIRS, "--data.source_column"),
    ],
)
def test_where_it_cannot_tell_it_lists_the_columns_and_names_the_option(reader, header, rows, option):
    with pytest.raises(UserError) as caught:
        reader(saved("a.tsv", written([header, *rows])))
    assert option in str(caught.value)
    assert ", ".join(header) in str(caught.value)


@pytest.mark.parametrize(
    "header",
    ["word1,word2,2019", "word1,word2,SD", "Wort,Partner,Note", "Wort,Partner,2019", "a,b,score", "0,1,2", "p,a,b"],
)
def test_a_header_that_lacks_a_name_is_not_read_as_a_rating(header):
    with pytest.raises(UserError, match=r"--probe\.score_column"):
        ratings(saved("a.csv", f"{header}\n" + written(RATED, ",")))


def test_a_lone_number_sign_heads_row_numbers():
    assert ratings(saved("a.csv", "#,w1,w2,sim\n" + written(numbered(RATED), ","))) == RATED


def test_a_label_that_could_be_first_or_last_needs_its_option():
    path = saved("a.tsv", written([("owl", "bird", "1"), ("owl", "fish", "0"), ("owl", "beast", "1")]))
    with pytest.raises(UserError, match=r"--data\.label_column"):
        labelled(path)
    assert labelled(path, label_column=3)[0] == ("owl", "bird", "1")
    assert labelled(path, label_column=1)[0] == ("bird", "1", "owl")


@pytest.mark.parametrize("score", ["", "inf", "NA", "#DIV/0!", "about 7.5", "x\t7"])
def test_a_first_rating_that_is_spoilt_is_no_header(score):
    with pytest.raises(UserError, match="line 1"):
        ratings(saved("a.tsv", f"owl\tcat\t{score}\n" + written(RATED)))
    assert ratings(saved("a.tsv", "owl\tcat\t7E+00\n" + written(RATED))) == [("owl", "cat", 7), *RATED]


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.conll", "Wort Label\nan O\nowl O\n", {"word_column": "Wort"}),
        ("a.csv", "Satz,Wort\n1,an\n1,owl\n", {"word_column": "Wort", "sentence_column": 1}),
        ("a.csv", "Wort,Art\nan,D\nowl,N\n", {"word_column": "Wort", "tag_column": "Art"}),
        ("a.csv", "item,text\n1,an owl\n", {"word_column": 1, "tag_column": 3}),
        ("a.tsv", "an owl\n", {}),
    ],
)
def test_what_the_tagger_is_asked(name, text, options):
    assert [e.source for e in TaggedData(**options).read_input(saved(name, text))] == [("an", "owl")]


def test_the_tagger_does_not_tag_an_unknown_header():
    with pytest.raises(UserError, match=r"--data\.word_column"):
        list(TaggedData().read_input(saved("a.conll", "Wort Label\nan O\nowl O\n")))


def test_a_number_stored_for_other_files_does_not_overrule_a_header():
    with pytest.raises(UserError, match=r"--data\.premise_column"):
        labelled(saved("a.tsv", "hypothesis\tpremise\tlabel\na\tb\tc\n"), premise_column=1, hypothesis_column=2)
    with pytest.raises(UserError, match=r"--probe\.good_column"):
        minimal(saved("b.tsv", written(PAIRS)), good_column=1, bad_column=1)


def test_the_choice_is_logged_once(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("nextword"), "propagate", False)
    monkeypatch.setattr(logging.getLogger("nextword"), "handlers", [caplog.handler])
    with caplog.at_level(logging.INFO, "nextword"):
        TextData(saved("a.csv", "Logged\n\nid,Content\n" + "1,a b\n" * 30)).split("train")
    said = [message for message in caplog.messages if "column" in message]
    assert said == [f"{Path('a.csv').absolute()}: text = column 2 (Content); the header is line 3."]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('text\nWell, it is\n"two\nlines"\na; b\n', ["Well, it is", "two\nlines", "a; b"]),
        ("text\n1,000 owls\n2,000 hens\n", ["1,000 owls", "2,000 hens"]),
        ("Text\nid,text\n1,an owl\n", ["an owl"]),
        ("text,\nan owl,\n", ["an owl"]),
        ("text\nan\ntext\n", ["an", "text"]),
    ],
)
def test_a_csv_of_one_column_has_no_delimiter(text, expected):
    assert column(saved("a.csv", text), "text") == expected


@pytest.mark.parametrize("text", ["zone,text\n1,Well, it is\n2,Oh, no\n", "id,token\n1,a\n2,text\n3,b\n"])
def test_data_is_taken_neither_for_row_names_nor_for_a_header(text):
    with pytest.raises(UserError, match=r"line 2|--column"):
        column(saved("a.csv", text), "text")


@pytest.mark.parametrize("between", [" ", "\t"])
@pytest.mark.parametrize("rows", [list, named])
def test_write_table_under_any_name(between, rows):
    pairs = [('"no", it said', 'it said "no"'), ('a " b', "a \\"), ('"', '""')]
    path = saved("a.txt", from_r(["good", "bad"], rows(pairs), between))
    assert minimal(path) == sorted(pairs)
    assert parallel(path, "good", "bad") == pairs
    assert [e.source for e in ParallelData("good", "bad").read_input(path)] == [good for good, _ in pairs]
    path = saved("b.txt", from_r(["sentence"], named(pair[:1] for pair in pairs), between))
    assert column(path, "sentence") == [good for good, _ in pairs]
    path = saved(
        "c.txt", from_r(["sent_id", "word", "tag"], rows([(1, '"', "Q"), (1, "owl", "N"), (2, "a\\b", "S")]), between)
    )
    assert tagged(path) == [('" owl', "Q N"), ("a\\b", "S")]
    assert [e.source for e in TaggedData().read_input(path)] == [('"', "owl"), ("a\\b",)]


def test_what_write_table_cannot_say_is_refused():
    with pytest.raises(UserError, match="line 2"):  # it spells a quotation mark and a cell's last backslash alike
        minimal(saved("a.txt", from_r(["good", "bad"], named([("a \\", "b a")]))))
    with pytest.raises(UserError, match=r"use write\.csv"):
        minimal(saved("a.csv", from_r(["good", "bad"], named([('a "b" c', "b a")]), ",")))


def test_quoted_speech_is_no_table():
    lines = ['"Owls hunt."', '"Yes," said "Al".']
    assert [e.source for e in ParallelData("de", "en").read_input(saved("a.txt", "\n".join(lines)))] == lines


@pytest.mark.parametrize(
    "header", ["Study 2\n\n# word1\tword2\tSD\tmean", "#w1, w2, SD, mean\n# ----", "# word1 word2 SD mean"]
)
def test_a_header_may_be_a_comment(header):
    path = saved("a.tsv", f"# My own word ratings\n{header}\n" + written((a, b, 0.5, mean) for a, b, mean in RATED))
    assert ratings(path) == ratings(path, score_column="mean") == RATED


def test_other_comments_above_the_data():
    rows = written((a, b, 0.5, mean) for a, b, mean in RATED)
    with pytest.raises(UserError, match="score_column"):
        ratings(saved("a.tsv", "# Wort\tPartner\tSD\tMittel\n" + rows))
    assert ratings(saved("a.tsv", "#owl\tcat\t3\n" + written(RATED))) == RATED
    assert tagged(saved("a.txt", "# word tag lemma\nowls N owl\nhunt V hunt\n")) == [("owls hunt", "N V")]


def test_answers_are_not_taken_for_sentences():
    with pytest.raises(UserError, match=r"line 2.*--probe\.good_column"):
        minimal(saved("a.tsv", written([("one", "two", "correct", "wrong"), *((*pair, 1, 2) for pair in PAIRS)])))


def test_without_a_header_the_log_shows_the_first_row(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("nextword"), "propagate", False)
    monkeypatch.setattr(logging.getLogger("nextword"), "handlers", [caplog.handler])
    with caplog.at_level(logging.INFO, "nextword"):
        minimal(saved("a.tsv", written(PAIRS)))
    assert "line 1: a hen sleeps | hen a sleeps." in caplog.text


def test_column_options_that_cannot_act_are_named():
    def idle(data, command="fit"):
        return {*data.idle_options(command)} - {"sheet"}

    conllu, columns = saved("a.conllu", "1\towl" + "\t_" * 8), saved("a.txt", "owl N\n")
    assert idle(TaggedData(path=conllu, sentence_column=1)) == {"text_column", "sentence_column"}
    assert idle(TaggedData(path=columns, sentence_column=1)) == {"text_column"}
    assert "word_column" in idle(TaggedData("segmented", path=columns, word_column=1), "test")
    assert idle(ParallelData.example(Path())) == {"source_column", "target_column"}
    assert idle(PairData(path="a.tsv")) == {"draws"}
    assert not idle(ParallelData("de", "en", path=saved("a.tsv", "de\ten\n")))
    assert not idle(PairData()) | idle(TaggedData(), "predict")
    assert ["sheet" in PairData(path=name).idle_options("fit") for name in ("a.tsv", "a.xlsx")] == [True, False]
    Geometry("a.tsv", first_column=1)
    with pytest.raises(UserError, match=r"--probe\.score_column.*--probe\.similarity"):
        Geometry(score_column=3)


def test_a_table_streams():
    lines = enumerate((f"{n}\tthe owl" if n else "id\ttext" for n in count()), 1)
    table = Table("a.tsv", [Role("text", "--column", "text")], lines=lines)
    assert list(islice(table, 999, 1000)) == [(1001, ["the owl"])]
    assert next(lines)[0] < 1100


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "sent_id,word,tag\n1,the,B-NP\n\n1,owl,I-NP\n,,\n1,hunts,O\n2,hens,B-NP\n2,sleep,O\n"),
        ("a.csv", "Sentence #,Word,Tag\nS 1,the,B-NP\n,owl,I-NP\n\n,hunts,O\nS 2,hens,B-NP\n,sleep,O\n"),
        ("a.tsv", "1\tthe\tB-NP\n\towl\tI-NP\n\thunts\tO\n2\thens\tB-NP\n\tsleep\tO\n"),
        ("a.txt", "s1 the B-NP\ns1 owl I-NP\ns1 hunts O\ns2 hens B-NP\ns2 sleep O\n"),
        ("a.txt", "1 the D B-NP\n2 owl N I-NP\n3 hunts V O\n\n1 hens N B-NP\n2 sleep V O\n"),
        ("a.txt", "the\t\tB-NP\nowl\t\tI-NP\nhunts\tO\n\nhens B-NP\nsleep\tO\n"),
        ("a.txt", "word pos chunk\nthe D B-NP\nowl N I-NP\nhunts V O\n\nhens N B-NP\nsleep V O\n"),
        (
            "a.txt",
            '"word" "tag"\n"1" "the" "B-NP"\n"2" "owl" "I-NP"\n"3" "hunts" "O"\n\n"4" "hens" "B-NP"\n"5" "sleep" "O"',
        ),
    ],
)
def test_where_sentences_end(name, text):
    assert tagged(saved(name, text)) == SENTENCES


def test_words_that_read_like_a_header_or_a_quotation():
    assert tagged(saved("a.txt", "Text NN\n's POS\n\nword NN\n's POS\n")) == [
        ("Text 's", "NN POS"),
        ("word 's", "NN POS"),
    ]
    assert tagged(saved("a.tsv", '"\tO\n\n""""\tO\n"\tO\n')) == [('"', "O"), ('" "', "O O")]
    with pytest.raises(UserError, match="line 2"):
        tagged(saved("a.csv", 'word,tag\n",O\nowl,N\n",O\n'))


def test_tatoebas_files_have_english_first():
    path = saved("deu.txt", "Owls hunt.\tEulen jagen.\tmade up #1\nGo.\tGeh.\tmade up #2\n")
    assert parallel(path, "en", "de") == [("Owls hunt.", "Eulen jagen."), ("Go.", "Geh.")]
    assert parallel(path, "de", "en") == [("Eulen jagen.", "Owls hunt."), ("Geh.", "Go.")]


def test_folders_pass_over_hidden_files_and_name_the_others(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("nextword"), "propagate", False)
    monkeypatch.setattr(logging.getLogger("nextword"), "handlers", [caplog.handler])
    caplog.set_level(logging.INFO, "nextword")
    files = {"pairs/A.TSV": written(PAIRS[:1]), "pairs/b.txt": written(PAIRS[1:]), "pairs/README.txt": "Some pairs\n"}
    files |= {"trees/00/a.MRG": "(S (N owls) (V hunt))", "trees/b.mrg": "(S (N hens) (V sleep))", "trees/c.txt": ""}
    files |= {"de-en/train.de": "eins\n", "de-en/train.en": "one\n", "de-en/valid.DE": "zwei\n"}
    files |= {"tables/train.txt": "de\ten\neins\tone\n", "tables/._train.de": "\0"}
    for name, text in files.items():
        saved(saved(name, text).with_name(f"._{Path(name).name}"), "\0\5\26\7\0\2\0\0Mac OS X")
    assert minimal("pairs") == PAIRS
    assert [list(tree.words) for tree in Parsing("trees").sentences[0]] == [["owls", "hunt"], ["hens", "sleep"]]
    assert parallel("de-en") == parallel("tables") == [("eins", "one")]
    unread = [message.rpartition(": ")[2] for message in caplog.messages if message.startswith("Not read")]
    assert unread == ["README.txt.", "c.txt.", "valid.DE."]


CELL = st.text("ab\"',;\t\n é", max_size=6).map(str.strip)


@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=4))
def test_our_own_tables_read_back(rows):
    rows = [[str(number), *row] for number, row in enumerate(rows)]
    with open("a.tsv", "w", encoding="utf-8") as out:
        for row in [["line", "word", "note"], *rows]:
            row_writer(out, "\t")(row)
    assert [cells for _, cells in Table("a.tsv", [Role("word", "--column", "word")]).rows()] == rows
    assert [list(row.values()) for row in read_table(Path("a.tsv").read_text("utf-8"))] == rows


def test_the_tagger_reads_its_own_output(trained):
    def predict(name, text, *options):
        return nextword("predict", "--ckpt_path", trained("tagger"), "--input", saved(name, text), *options)

    output = predict("a.txt", '" the owl\na hen\n')
    assert [row[:1] for row in csv.reader(io.StringIO(output), delimiter="\t")] == [
        ['"'],
        ["the"],
        ["owl"],
        [],
        ["a"],
        ["hen"],
        [],
    ]
    assert [words for words, _ in tagged(saved("out.txt", output))] == ['" the owl', "a hen"]


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("out.tsv", '""""\tO\nthe\tO\nowl\tO\n\na\tO\nhen\tO\n\n', {}),
        ("r.txt", from_r(["sentence"], named([('" the owl',), ("a hen",)])), {}),
        ("a.csv", 'item,sentence\n1,""" the owl"\n2,a hen\n', {}),
        ("b.csv", 'sentence_id,text,label\n1,"""",O\n1,the,O\n1,owl,O\n2,a,O\n2,hen,O\n', {}),
        ("a.jsonl", '{"Satz": "\\" the owl"}\n{"Satz": "a hen"}', {"text_column": "Satz"}),
    ],
)
def test_the_tagger_takes_words_or_sentences_from_a_table(name, text, options):
    assert [e.source for e in TaggedData(**options).read_input(saved(name, text))] == [
        ('"', "the", "owl"),
        ("a", "hen"),
    ]
    if options:
        with pytest.raises(UserError, match=r"--data\.text_column"):
            list(TaggedData().read_input(name))


def test_predict_on_a_table_of_pairs(trained):
    path = saved("a.csv", ',hypothesis,premise\n0,a fox,"""the owl"\n')
    output = nextword("predict", "--ckpt_path", trained("logic"), "--input", path)
    assert [(row["premise"], row["hypothesis"]) for row in read_table(output)] == [('"the owl', "a fox")]
    for name, text in ("out.tsv", output), ("a.txt", '7\t"the owl\ta fox\n'):
        assert [e.source for e in PairData().read_input(saved(name, text))] == [('"the owl', "a fox")]


def test_sentences_to_translate_may_be_in_a_table():
    assert [e.source for e in ParallelData("de", "en").read_input(saved("a.csv", "item,text\n1,a b\n"))] == ["a b"]


def test_bare_pairs_need_none_of_the_training_files_columns():
    data = PairData(["q", "r", "same"])
    assert [e.source for e in data.read_input(saved("a.txt", written(PAIRS)))] == PAIRS
    with pytest.raises(UserError, match=r"--data\.premise_column"):
        data.read_input(saved("b.tsv", written([["premise", "hypothesis"], *PAIRS])))


def test_score_reads_every_kind_of_table(trained):
    def score(name, text, column):
        return nextword("score", "--ckpt_path", trained("kneser-ney"), "--input", saved(name, text), "--column", column)

    output = score("a.csv", 'item,text\n7,""" the owl"\n', "text")
    assert score("a.jsonl", '{"item": 7, "text": "\\" the owl"}', "2") == output
    assert score("a.txt", from_r(["item", "text"], [(7, '" the owl')]), "text") == output
    words = column(saved("out.tsv", output), "word")
    assert words == [row["word"] for row in read_table(output)] == ['"', "the", "owl", "<eos>"]


def test_a_models_own_files_have_their_own_encoding():
    Path("a.conll").write_bytes("café N\nopens V\n\n".encode("cp1252") * 9)
    Path("a.vec").write_bytes("café 1 2\n".encode())
    fit = ["fit", *TASKS["tagger"], "--data.path=a.conll", "--data.encoding=cp1252", "--model.vectors=a.vec"]
    nextword(*fit, "--run_dir=run", "--model.vectors_encoding=utf-8")
    assert load("run").task.inventory["vectors"]["words"] == ["café"]
    Path("a.vec").write_bytes("café 1 2\n".encode("cp1252"))
    assert "--model.vectors_encoding" in refusal(*fit, "--model.vectors_encoding=utf-8")
    Path("a.arpa").write_bytes("\\data\\\nngram 1=2\n\n\\1-grams:\n-1\tcafé\n-2\t</s>\n\n\\end\\\n".encode("cp1252"))
    fit = ["fit", *TINY["kneser-ney"], "--data.path=a.conll", "--data.encoding=cp1252", "--model.arpa=a.arpa"]
    assert "--model.arpa_encoding" in refusal(*fit, "--model.arpa_encoding=utf-8")
    nextword(*fit, "--run_dir=ngrams")  # by default they have the data's
    assert "café" in load("ngrams").task.tokenizer.index


def test_a_name_above_numbers_is_the_header_of_a_column_that_is_chosen_by_number():
    rows = "1,the owl hunts\n2,a hen sleeps\n"
    expected = [("the owl hunts",), ("a hen sleeps",)]
    assert corpus(saved("named.csv", "Nr,Satz\n" + rows), "2") == corpus(saved("bare.csv", rows), "2") == expected
    with pytest.raises(UserError, match=r"line 1.*--data\.column"):  # a missing number is no name, and no row is lost
        corpus(saved("missing.csv", "NA,a fox runs\n" + rows), "2")
