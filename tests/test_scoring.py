import math
from pathlib import Path

import pytest
import torch

from helpers import TINY, built_model, measure, nextword, quick, read_table, refusal, sentences
from nextword import Model, load
from nextword.scoring import scorer
from nextword_plugins.tokenizers.bpe import BPE
from nextword_plugins.tokenizers.char import Char

LINES = [*sentences(6, 5), "an  unheard owl ", " ".join(sentences(14, 6))]  # the last outruns every context
TOKENIZED = [("lstm", f"--data.tokenizer={kind}") for kind in ("char", "byte", "bpe")]
RUNS = [*TINY, *map(" ".join, TOKENIZED), "kneser-ney --data.tokenizer=bpe"]


@pytest.mark.parametrize(
    "run", quick(RUNS, "transformer", "transformer-xl", "maxent", "lstm --data.tokenizer=char", RUNS[-1])
)
def test_rows_sum_to_what_test_measures(run, trained, monkeypatch):
    monkeypatch.setattr(scorer, "READ_AHEAD", 20)
    monkeypatch.setattr(scorer, "BATCH", 30)
    Path("text.txt").write_text("\n".join(LINES), encoding="utf-8")
    folder = trained(*run.split())
    model = load(folder)
    for context in "sentence", "stream":
        result = measure(folder, "--data.path=text.txt", "--data.context", context)
        rows = model.score(LINES, carry=context == "stream", base=math.e)
        assert sum(row.surprisal for row in rows) == pytest.approx(result["nll"] * result["tokens"], rel=1e-6)
    alone = [row.surprisal for line in LINES for row in model.score(line)]
    assert [row.surprisal for row in model.score(LINES)] == pytest.approx(alone, abs=1e-4)


def test_a_uniform_model_gives_three_bits_to_every_row():
    model = built_model(size=8)
    torch.nn.init.zeros_(model.lexicon.embedding.weight)
    assert [tuple(row) for row in Model(model).score("\nw1 hunt")] == [
        (2, "w1", 0, 2, pytest.approx(3), pytest.approx(3), False),
        (2, "hunt", 3, 7, pytest.approx(3), pytest.approx(3), True),
        (2, "<eos>", 7, 7, pytest.approx(3), pytest.approx(3), False),
    ]


def test_the_boundary_is_paid_by_the_word_that_it_ends():
    model = built_model(size=4)
    model.tokenizer = Char(["a", "<unk>", " ", "\n"])
    torch.nn.init.zeros_(model.lexicon.embedding.weight)
    model.lexicon.bias.data = torch.tensor([0.5, 0.1, 0.3, 0.1]).log()  # a word ends with probability 0.4
    found = [2**-row.surprisal for row in Model(model).score("aa a")]
    assert found == pytest.approx([0.5 * 0.5 * 0.4, 0.3 / 0.4 * 0.5 * 0.4, 0.1 / 0.4])


@pytest.mark.parametrize(
    "options", [["--data.lowercase=true", "--data.split_punctuation=true"], ["--data.tokenizer=bpe"]]
)
def test_words_keep_their_spelling_and_offsets(options, trained):
    line, model = "The cafe\u0301 re-opened,\u00a0今天", load(trained("lstm", *options))
    rows = model.score(line)
    assert [row.word for row in rows] == ["The", "cafe\u0301", "re-opened,", "今天", "<eos>"]
    assert [line[row.start : row.end] for row in rows] == [*line.split(), ""]
    assert [row.unknown for row in rows[:2]] == [False, False]
    assert [row.surprisal for row in rows] == [row.surprisal for row in model.score(line.replace("e\u0301", "é"))]


@pytest.fixture
def score(trained):
    def run(content, *options, name="input.txt", ask=nextword):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return ask("score", "--ckpt_path", trained("kneser-ney"), "--input", name, *options)

    return run


def test_the_table(score, trained, launch):
    text = score("the owl\n\na fox\n")
    assert text.splitlines()[0] == "line\tword\tstart\tend\tsurprisal\tentropy\tunknown\tword_number"
    assert [(row["line"], row["word"]) for row in read_table(text)][2:4] == [("1", "<eos>"), ("3", "a")]
    assert score("the owl\r\n\r\na fox".encode("utf-16")) == text
    assert launch("score", "--ckpt_path", trained("kneser-ney"), input="the owl\n\na fox\n").stdout == text
    assert score("café".encode("cp1252"), "--encoding", "cp1252") == score("café")
    assert len(read_table(score("the owl\n\na fox\n", "--blank_lines"))) == 7


def test_totals_and_bases(score):
    bits = sum(float(row["surprisal"]) for row in read_table(score("an owl")))
    (total,) = read_table(score("an owl", "--totals", "--base=e"))
    assert (total["text"], total["words"], total["unknown"]) == ("an owl", "2", "1")
    assert float(total["surprisal"]) == pytest.approx(bits * math.log(2), abs=1e-5)


def test_a_table_keeps_its_other_columns(score):
    clean = score('item,sentence,word\n7,"the owl, too",x\n8,,y\n', "--column=sentence", name="a.csv")
    rows = read_table(clean)
    assert [(row["word"], row["item"], row["input_word"]) for row in rows[1::3]] == [("owl,", "7", "x"), ("", "8", "y")]
    assert rows[-1]["surprisal"] == ""
    semicolons = "Stimuli;;\r\n\r\nitem;Sentence;word\r\n7;the owl, too;x\r\n;;\r\n8;;y\r\n".encode("utf-8-sig")
    assert score(semicolons, "--column=sentence", name="b.csv") == clean
    assert score("item\tsentence\tword\n7\tthe owl, too\tx\n8\t\ty", "--column=sentence", name="c.tsv") == clean
    assert "--column" in score("item,sentence\n", name="d.csv", ask=refusal)
    assert "item, sentence" in score("item,sentence\n", "--column=text", name="d.csv", ask=refusal)


def test_users_text_stays_text(score):
    words = ['"Look', "=SUM(A1)", "@-@", "-5", "\x1b[2J"]
    shown = ['"Look', "'=SUM(A1)", "@-@", "-5", "\\x1b[2J"]
    assert [row["word"] for row in read_table(score(" ".join(words)))][:-1] == shown
    assert [row["word"] for row in read_table(score(" ".join(words), "--raw"))][:-1] == words


def test_scoring_streams(trained):
    def endless():
        while True:
            yield "the owl sees a fox " * 200

    model = load(trained("kneser-ney"))
    assert len(next(scorer.Scorer(model.task, model.segment)(endless()))) == 1001


@pytest.mark.parametrize("carry", [False, True])
@pytest.mark.parametrize("run", [("lstm",), *TOKENIZED, ("transformer-xl", "--data.tokenizer=char")], ids=" ".join)
def test_entropy_depends_on_the_context_alone(run, carry, trained):
    model = load(trained(*run))
    found = [model.score(["a fox", f"the owl{end}"], carry)[5].entropy for end in (" sees", " Zebra", "  鸮 x", "")]
    assert found == pytest.approx([found[0]] * 4, abs=1e-4)
    assert model.score(["a fox", "the old sees"], carry)[5].entropy != pytest.approx(found[0], abs=1e-6)


def test_a_subword_models_entropy_is_over_the_tokens_that_begin_a_word():
    model = built_model(size=4)
    model.tokenizer = BPE(["a", " a", " ", "\n"], merges=[(" ", "a")])
    torch.nn.init.zeros_(model.lexicon.embedding.weight)
    model.lexicon.bias.data = torch.tensor([0.5, 0.25, 0.125, 0.125]).log()
    assert [row.entropy for row in Model(model).score("a a")] == pytest.approx([1.75, 1.5, 1.5])
