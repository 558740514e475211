"""Files as a lab's software saves them, and data frames, give what the plain table gives."""

import gc
from pathlib import Path

import pandas
import pytest

from helpers import mentions, nextword, read_table, refusal, sentences
from nextword import UserError, load, registry
from nextword.data.columns import Role
from nextword.data.records import Table


def cells(path, word, *others):
    roles = [Role("word", "--column", word, spelt=True), *(Role(name, "--group", name) for name in others)]
    return [row for _, row in Table(path, roles)]


@pytest.mark.parametrize(
    ("name", "encoding", "quote"), [("report.xls", "utf-16", ""), ("report.txt", "utf-8-sig", '"')]
)
def test_an_eyelink_report_has_a_full_stop_for_no_value_and_for_the_word(name, encoding, quote):
    rows = [("RECORDING_SESSION_LABEL", "IA_LABEL", "IA_DWELL_TIME"), ("s1", "No,", "210"), ("s1", ".", ".")]
    lines = [f"{quote}{session}{quote}\t{quote}{word} {quote}\t{time}\r\n" for session, word, time in rows]
    Path(name).write_bytes("".join(lines).replace("IA_LABEL ", "IA_LABEL").encode(encoding))
    assert cells(name, "IA_LABEL", "IA_DWELL_TIME") == [["No,", "210"], [".", ""]]


def comments(names, start=1):
    return "".join(f"# {number}. {name}.\n" for number, name in enumerate(names, start))


OPENING = "#\n# Results on a Monday\n#\n# Columns below this comment are as follows:\n"
COMMON = [
    "Results reception time",
    "MD5 hash of participant's IP address",
    "PennElementType",
    "Parameter",
    "Value",
    "item",
]
PCIBEX = "".join(
    OPENING
    + comments([*COMMON, "Comments"])
    + f"{time},f00,PennController,_Trial_,Start,4,NULL\n"
    + comments(["Reading time", "Newline?", "Comments"], 7)
    + f"{time},f00,Controller-DashedSentence,1,Yes%2C,4,{time},false,\n"
    + f"{time},f00,Controller-DashedSentence,2,NULL,4,NULL,false,\n"
    + comments(["Comments"], 7)
    + f"{time},f00,Key,PressedKey,F,4,Wait success\n"
    for time in (300, 301)
)


def test_of_pcibex_results_the_words_are_read_and_each_submission_is_a_reader():
    Path("results.csv").write_text(PCIBEX)
    assert cells("results.csv", "Value", "Parameter", "Reading time", "reader") == [
        ["Yes,", "1", "300", "1"],
        ["NULL", "2", "", "1"],
        ["Yes,", "1", "301", "2"],
        ["NULL", "2", "", "2"],
    ]
    Path("results.csv").write_text(PCIBEX.replace("%2C", ",,"))
    with pytest.raises(UserError, match=r"line 16.*comma"):
        cells("results.csv", "Value")


def test_rows_of_ibex_that_take_turns_have_their_own_columns():
    forms = "# Line 1:\n#   Col. 1: Time\n#   Col. 2: Sentence\n# Line 2:\n#   Col. 1: Time\n#   Col. 2: Answer\n"
    Path("results").write_text(
        f"# The lines below this comment are in groups of 2.\n{forms}1,an owl\n1,7\n1,a hen\n1,2\n"
    )
    assert cells("results", "Sentence") == [["an owl"], ["a hen"]]


def test_a_folder_has_a_file_for_each_reader_and_a_message_names_the_file(trained):
    Path("results").mkdir()
    Path("results/ann.csv").write_text("item,zone,word,ms\n1,1,the,200\n1,2,owl,300\n")
    Path("results/bo.tsv").write_text("ms\tword\tzone\titem\n250\tthe\t1\t1\n350\towl\t2\t1\n")
    Path("results/notes.md").write_text("Both were tired.")
    ask = [
        "score",
        "--ckpt_path",
        trained("kneser-ney"),
        "--input=results",
        "--column=word",
        "--group=item",
        "--order=zone",
    ]
    rows = read_table(nextword(*ask))
    assert [(row["reader"], row["ms"]) for row in rows] == [
        ("ann", "200"),
        ("ann", "300"),
        ("bo", "250"),
        ("bo", "350"),
    ]
    assert [row["surprisal"] for row in rows[:2]] == [row["surprisal"] for row in rows[2:]]
    Path("results/cy.csv").write_text("item,zone,word\n1,1,the\n1,two,owl\n")
    assert mentions(refusal(*ask), "line 3 of cy.csv")


TEXTS = sentences(12, 5)
FRAMES = {
    "MinimalPairs": ({"good": TEXTS[:6], "bad": TEXTS[6:], "construction": "any"}, {}),
    "SentenceSimilarity": ({"sentence1": TEXTS[:6], "sentence2": TEXTS[6:], "score": [1, 2.5, 3, 0, 4, 2]}, {}),
    "Geometry": ({"word1": ["owl", "fox", "hen"], "word2": ["hen", "barn", "moon"], "score": [3, 1, 2]}, {"tokens": 0}),
    "Acceptability": ({"sentence": TEXTS, "rating": range(12)}, {"rating": "rating"}),
    "Cloze": ({"frame": ["the", "the", "the", "a", "a"], "answer": ["owl", "owl", "hen", "fox", "old"]}, {}),
    "Contrast": ({"a": TEXTS[:6], "b": TEXTS[6:]}, {"column": "a,b", "position": 2}),
    "ReadingTimes": (
        {"word": " ".join(TEXTS).split()[:40], "zone": range(40), "ms": [None, *(300 + n * n % 41 for n in range(39))]},
        {"time": "ms", "order": "zone"},
    ),
}


@pytest.mark.parametrize("name", FRAMES)
def test_a_probe_takes_a_data_frame_for_a_file(name, trained):
    columns, options = FRAMES[name]
    frame = pandas.DataFrame(columns)
    frame.to_csv("ratings 1.csv", index=False)
    model = load(trained("lstm"))
    of_frame, of_file = (model.probe(registry.load(name)(table, **options)) for table in (frame, "ratings 1.csv"))
    assert of_frame.numbers == of_file.numbers


def test_the_copy_of_a_data_frame_is_removed_with_its_probe():
    probe = registry.load("Cloze")(pandas.DataFrame(FRAMES["Cloze"][0]))
    copy = probe.path
    assert copy.exists()
    del probe
    gc.collect()
    assert not copy.parent.exists()
