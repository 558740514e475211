"""From a user's tagged files to predictions."""

import shutil
from pathlib import Path

import pytest
import torch

from helpers import TASKS, assert_identical, chunked, measure, nextword, refusal, sentences, shared, weights
from nextword import UserError, load
from nextword_plugins.tasks.tagging.data import TaggedData

LEARNED = "--trainer.max_epochs=12", "--model.optimizer.lr=0.03"
CONLLU = """# text = Don't go
1-2\tDon't\t_\t_\t_\t_\t_\t_\t_\t_
1\tDo\tdo\tAUX\tVBP\t_\t3\taux\t_\t_
2\tn't\tnot\tPART\tRB\t_\t3\tadvmod\t_\t_
2.1\tyou\tyou\tPRON\tPRP\t_\t_\t_\t_\t_
3\tNew York\tgo\tVERB\tVB\t_\t0\troot\t_\t_

"""


def read(text, name="train.txt", **options):
    Path(name).write_text(text, encoding="utf-8")
    return [(" ".join(e.source), " ".join(e.target)) for e in TaggedData(**options).read(Path(name))]


def fit(text, *options, name="all.txt"):
    Path(name).write_text(text, encoding="utf-8")
    return ["fit", *TASKS["tagger"], "--data.path", name, "--run_dir=run", *options]


@pytest.mark.parametrize("options", [(), ("--model.crf=false", "--model.backbone=GRU")])
def test_it_learns_chunks_and_tags_raw_text(options, trained):
    run = trained("tagger", *LEARNED, *options)
    result = measure(run)
    assert (result["headline"], result["f1"], result["protocol"]["spans"]) == ("f1", 100, "strict BIO")
    Path("raw.txt").write_text("the red owl sees\n\na hen\n")
    expected = "the\tB-NP\nred\tI-NP\nowl\tI-NP\nsees\tO\n\na\tB-NP\nhen\tI-NP\n\n"
    assert nextword("predict", "--ckpt_path", run, "--input=raw.txt") == expected
    Path("raw.conll").write_text("the\nred\nowl\nsees\n\na\nhen\n")
    assert nextword("predict", "--ckpt_path", run, "--input=raw.conll") == expected
    assert load(run).predict(["a hen", ["the", "owl", "sees"]]) == [["B-NP", "I-NP"], ["B-NP", "I-NP", "O"]]


def test_plain_tags_keep_their_names_and_get_accuracy(trained):
    result = measure(trained("tagger", *LEARNED, "--data.tag_column=2"))
    assert (result["headline"], result["accuracy"], "f1" in result) == ("accuracy", 100, False)
    assert [row["tag"] for row in result["tables"]["by tag"]] == ["ADJ", "DET", "NOUN", "VERB"]


def test_it_segments_chinese():
    words = {"the": "这只", "a": "一只", "red": "红", "old": "老", "owl": "猫头鹰", "fox": "狐狸"}
    lines = [
        " ".join(words.get(word, "看见" if word[-1] == "s" else "鸡") for word in s.split()) for s in sentences(80, 0)
    ]
    nextword(*fit("\n".join(lines), *LEARNED))
    assert measure("run")["f1"] == 100
    Path("raw.txt").write_text("这只老猫头鹰看见一只狐狸\n\n一只 鸡看见\n", encoding="utf-8")
    assert (
        nextword("predict", "--ckpt_path=run", "--input=raw.txt") == "这只 老 猫头鹰 看见 一只 狐狸\n\n一只 鸡 看见\n"
    )


def test_conllu_has_words_with_whole_numbers_only():
    assert read(CONLLU) == [("Do n't New York", "AUX PART VERB")]
    assert read(CONLLU, tag_column="xpos") == read(CONLLU, tag_column=5) == [("Do n't New York", "VBP RB VB")]


@pytest.mark.thorough
def test_conllu_is_read_as_the_conllu_library_reads_it():
    import conllu

    path = shared("ud-english-ewt") / "en_ewt-ud-dev.conllu"
    theirs = [
        [(t["form"], t["upos"]) for t in s if type(t["id"]) is int] for s in conllu.parse(path.read_text("utf-8"))
    ]
    assert [list(zip(e.source, e.target, strict=True)) for e in TaggedData().read(path)] == theirs


@pytest.mark.parametrize(
    ("name", "sentences", "tokens"),
    [
        ("conll2000/test.txt", 2012, 47_377),
        pytest.param("wnut17/train.conll", 3394, 62_730, marks=pytest.mark.thorough),
        ("ud-chinese-gsdsimp/seg/dev.txt", 500, 20_000),
    ],
)
def test_public_corpora_have_their_known_sizes(name, sentences, tokens):
    examples = list(TaggedData().read(shared(name)))
    assert (len(examples), sum(len(example.source) for example in examples)) == (sentences, tokens)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "-DOCSTART- O\n\n# id = 1\n# B-X\n中 O\n\t\nb O"),
        ("a.tsv", "My corpus\n\ntoken\ttag\n#\tB-X\n中\tO\n\n\nb\tO\n"),
        ("a.csv", "tag,word\nB-X,#\nO,中\n\nO,b\n"),
        ("a.csv", "Sentence #,Word,Tag,POS,note\nSentence: 1,#,B-X,N,\n,中,O,N,a note\nSentence: 2,b,O,N,\n"),
        ("a.tsv", "sentence_id\tword\tlabel\n1\t#\tB-X\n1\t中\tO\n2\tb\tO\n"),
        ("a.csv", 'id;word;label\n1;#;B-X\n2;"中";O\n;;\n3;b;O\n'),
    ],
)
def test_columns_as_people_keep_them(name, text):
    assert read(text, name) == [("# 中", "B-X O"), ("b", "O")]


def test_iob1_counts_as_the_spans_that_it_means():
    nextword(*fit("a I-X\nb I-X\nc B-X\nd O\n\n" * 30, *LEARNED))
    assert load("run").predict(["a b c d"]) == [["B-X", "I-X", "B-X", "O"]]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a D O\nb N O\n\nc O\nd N O\n", {}, "train.txt, line 4"),
        (CONLLU + "1\tGo\tgo\n", {"format": "conllu"}, "train.txt, line 8"),
        ("a O\n\n" * 5, {"tag_column": 3}, "--data.tag_column"),
        ("a\n\n" * 5, {}, "line 1.*--data.tag_column"),
        ("Wort Label\nan O\nowl O\n", {}, "line 1.*--data.word_column"),
    ],
    ids=range(5),
)
def test_bad_rows_are_named_with_their_line(text, options, message):
    with pytest.raises(UserError, match=message):
        read(text, **options)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("a B-X\nb E-X\n\n" * 5 + "c O\nd E-X\n", "all.txt, line 17: E-X"),
        ("a B-X\nb O\n\n" * 20 + "c B_X\n", "all.txt, line 61: B_X"),
        ("a O\n", "all.txt"),
        ("\n", "all.txt"),
        (("a O\n" * 10_001 + "\n") * 3, "10,000"),
    ],
    ids=range(5),
)
def test_files_that_cannot_be_learned_from_are_named(text, named):
    assert named in refusal(*fit(text))


def test_a_tag_that_training_never_showed_is_named(trained):
    Path("other.txt").write_text("the B-NP\n\nthe B-NP\nowl I-PN\n")
    message = refusal("test", "--ckpt_path", trained("tagger"), "--data.path=other.txt")
    assert "other.txt, line 4" in message and "I-PN" in message


def test_missing_splits_are_cut_from_the_training_data():
    nextword(*fit("\n".join(map(chunked, sentences(40, 0)))))
    data = load("run").data
    parts = [{example.lines[0] for example in data.examples(name)} for name in ("train", "valid", "test")]
    assert (list(map(len, parts)), len(set.union(*parts))) == ([32, 4, 4], 40)


def test_pretrained_vectors_reach_words_that_training_never_showed():
    words = {f"{letter}{number}": sign for letter, sign in (("n", 1), ("v", -1)) for number in range(30)}
    Path("vectors.txt").write_text("".join(f"{word} {sign} 0.1\n" for word, sign in words.items()))
    text = "".join(f"{word} {'NOUN' if sign > 0 else 'VERB'}\n\n" for word, sign in words.items() if "7" not in word)
    nextword(*fit(text, *LEARNED, "--model.vectors=vectors.txt", "--model.characters=0", "--model.dropout=0"))
    Path("vectors.txt").unlink()
    assert load("run").predict(["n7", "v7", "N17", "V17"]) == [["NOUN"], ["VERB"]] * 2


@pytest.mark.thorough
@pytest.mark.parametrize(
    "start",
    [
        ("lstm",),
        pytest.param(
            ("transformer-xl", "--data.tokenizer=bpe", "--data.vocabulary_size=270"), marks=pytest.mark.thorough
        ),
    ],
)
def test_it_starts_from_a_language_model_and_then_stands_alone(start, trained):
    shutil.copy(trained(*start) / "best.ckpt", "lm.ckpt")
    nextword(
        *fit("\n".join(map(chunked, sentences(30, 0))), "--model.language_model=lm.ckpt", "--model.optimizer.lr=0")
    )
    ours, theirs = weights("run/best.ckpt"), weights("lm.ckpt")
    assert_identical({name: ours[f"features.context.{name}"] for name in theirs}, theirs)

    language_model, context = load("lm.ckpt").task, load("run").task.features["context"]
    Path("lm.ckpt").unlink()
    ids = torch.tensor([[language_model.tokenizer.eos, *language_model.tokenizer.encode("the red café")]])
    given = {name: torch.tensor(value)[None] for name, value in context.encode(["the", "red", "café"]).items()}
    torch.testing.assert_close(context(given)[0, -1], language_model.step(ids).hidden[0, -1])
    nextword("fit", "--ckpt_path=run", "--trainer.max_epochs=2", "--model.optimizer.lr=0.01")
    name = "features.context.lexicon.embedding.weight"
    assert not weights("run/last.ckpt")[name].equal(ours[name])


def test_counts_are_no_start(trained):
    start = f"--model.language_model={trained('kneser-ney')}"
    assert "KneserNey" in refusal(*fit("a O\n\n" * 9, start))
