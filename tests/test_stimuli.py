"""`score` on tables of words and regions, held to `score` on the whole texts and to brute force."""

import itertools
import random
from pathlib import Path

import openpyxl
import pandas
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import nextword as library
from helpers import built_model, mentions, nextword, read_table, refusal, sentences
from nextword import Model, UserError, diagnostics, load
from nextword.data.tokenizers import Word
from nextword.report.profiles import RegionProfile
from nextword.scoring.lines import joined
from nextword.scoring.spelling import Respelling
from nextword.surprisal import Scoring, Surprisal
from nextword_plugins.tokenizers.bpe import BPE
from nextword_plugins.tokenizers.char import Char

RUNS = [("kneser-ney",), *(("lstm", f"--data.tokenizer={kind}") for kind in ("char", "bpe"))]
TEXTS = sentences(4, 3)
WORDS = [[item, zone, word] for item, text in enumerate(TEXTS) for zone, word in enumerate(text.split(), 1)]
GROUPED = ["--column=word", "--group=item", "--order=zone"]
CHINESE = ["我们 在 这里 看 书 。", "他 的 书 在 那里 。", "一个 人 在 看 我们 的 书 。"]


def tsv(rows, header=("item", "zone", "word"), name="in.tsv"):
    Path(name).write_text("".join("\t".join(map(str, row)) + "\n" for row in [header, *rows]), "utf-8")
    return name


def score(run, path, *options):
    return read_table(nextword("score", "--ckpt_path", run, "--input", path, *options))


def bits(rows):
    return [float(row["surprisal"]) for row in rows]


def pieces(model, *texts, **options):
    return [*Surprisal(model.task, model.segment, Scoring(**options)).of_pieces(texts)]


def unigram(tokenizer, probabilities):
    task = built_model(size=len(tokenizer))
    task.tokenizer = tokenizer
    torch.nn.init.zeros_(task.lexicon.embedding.weight)
    task.lexicon.bias.data = torch.tensor(probabilities).log()
    return Model(task)


@pytest.mark.parametrize("run", RUNS, ids=" ".join)
def test_shuffled_rows_come_back_in_their_order_at_the_cost_of_their_words(run, trained):
    expected = [row.surprisal for row in load(trained(*run)).score(TEXTS) if row.word != "<eos>"]
    shuffled = random.Random(0).sample(range(len(WORDS)), len(WORDS))
    rows = score(trained(*run), tsv([WORDS[n] for n in shuffled]), *GROUPED)
    assert [[int(row["item"]), int(row["zone"]), row["word"]] for row in rows] == [WORDS[n] for n in shuffled]
    assert bits(rows) == pytest.approx([expected[n] for n in shuffled], abs=1e-4)
    assert bits(score(trained(*run), tsv(WORDS), *GROUPED[:2])) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("run", RUNS, ids=" ".join)
def test_regions_may_be_empty_padded_or_begin_with_punctuation(run, trained):
    model = load(trained(*run))
    the, owl, sees, a, fox, _ = (row.surprisal for row in model.score("the owl, sees a fox.", respell=False))
    (rows,) = pieces(model, ["", " the  owl ", "", ",", "sees\xa0a", "fox", ". "], respell=False)
    found = bits(rows)
    assert found[0] == found[2] == 0
    assert [found[1] + found[3], found[4], sum(found[5:])] == pytest.approx([the + owl, sees + a, fox], abs=1e-4)
    assert [row["spanning"] for row in rows] == [run == RUNS[0] and n in (1, 3, 5, 6) for n in range(7)]
    assert bits(pieces(model, ["", " "])[0]) == [0, 0]


def test_any_cutting_of_a_text_keeps_its_sum(trained):
    model = load(trained(*RUNS[2]))

    @given(st.lists(st.sampled_from(["the", "owl sees", "cafe\u0301", "猫", "在", "。", "", "é", "x"]), max_size=6))
    def check(text):
        whole = model.score(" ".join(filter(None, text)))[:-1]
        assert sum(bits(pieces(model, text)[0])) == pytest.approx(sum(row.surprisal for row in whole), abs=1e-3)

    check()


def test_a_token_that_spans_two_characters_is_charged_to_the_first():
    model = unigram(BPE(["a", "b", "ab", " ", "\n"], merges=[("a", "b")]), [1 / 8, 1 / 8, 1 / 4, 1 / 4, 1 / 4])
    rows = model.score(pandas.DataFrame({"text": ["abb"]}), column="text", unit="character")
    assert rows[["word", "spanning"]].values.tolist() == [["a", True], ["b", True], ["b", False], ["<eos>", False]]
    assert rows.surprisal.tolist() == pytest.approx([2, 0, 3 + 1, 1])
    tokens = model.score("abb a", unit="token")
    assert [row[1:4] for row in tokens] == [("ab", 0, 2), ("b", 2, 3), (" ", 3, 4), ("a", 4, 5), ("<eos>", 5, 5)]
    assert [row.surprisal for row in tokens] == pytest.approx([2, 3, 2, 3, 2])


def chinese(gap, tokenizer):
    Path("zh.txt").write_text("\n".join(line.replace(" ", gap) for line in CHINESE * 20), "utf-8")
    return library.fit("kneser-ney", {"data.path": "zh.txt", "data.tokenizer": tokenizer, "model.order": 3}).load()


def test_chinese_is_not_charged_for_spaces_that_the_model_never_saw():
    model, line = chinese("", "char"), CHINESE[0]
    each = [row.surprisal for row in model.score(line.replace(" ", ""), unit="token")]
    words = [each[0] + each[1], each[2], each[3] + each[4], *each[5:]]
    assert [row.surprisal for row in model.score(line.replace(" ", ""), unit="character")] == pytest.approx(each)
    assert [row.surprisal for row in model.score(line)] == pytest.approx(words)
    assert [row.word for row in model.score(line)][:-1] == line.split()
    assert bits(pieces(model, line.split())[0]) == pytest.approx(words[:-1])
    assert bits(pieces(model, line.split()[:3])[0]) == pytest.approx(words[:3])  # whatever comes next
    assert sum(row.surprisal for row in model.score(line, spaces=True)) > sum(words) + 20


@pytest.mark.parametrize("tokenizer", ["word", "char"])
def test_a_model_of_segmented_chinese_keeps_its_spaces(tokenizer):
    model = chinese(" ", tokenizer)
    expected = [row.surprisal for row in model.score(CHINESE[0], spaces=True)][:-1]
    assert bits(pieces(model, CHINESE[0].split())[0]) == pytest.approx(expected)
    assert sum(expected) < 12


def test_measures_worked_by_hand():
    model = unigram(Word(["a", "b", "<unk>", "\n"]), [1 / 2, 1 / 4, 3 / 16, 1 / 16])
    b, a = pieces(model, ["b", "a"], measures="probability,rank,top", top=2)[0]
    assert (b["probability"], b["rank"], a["rank"], a["top"]) == (pytest.approx(0.25), 2, 1, "a 0.5 | b 0.25")
    with pytest.raises(UserError, match="rank"):
        Scoring(measures="rnak")


def test_entropy_reduction_is_the_fall_in_entropy(trained):
    Path("in.txt").write_text(TEXTS[0], "utf-8")
    rows = score(trained("kneser-ney"), "in.txt", "--measures=entropy_reduction")
    falls = [float(one["entropy"]) - float(other["entropy"]) for one, other in itertools.pairwise(rows)]
    assert min(falls) < 0 < max(falls) and rows[-1]["entropy_reduction"] == ""
    assert [float(row["entropy_reduction"]) for row in rows[:-1]] == pytest.approx([max(0, x) for x in falls], abs=1e-5)


@pytest.mark.parametrize("carry", [False, True])
@pytest.mark.parametrize(
    "tokenizer",
    [
        Char(["a", "b", " ", "\n"]),
        BPE(["a", "b", "ab", " a", " b", " ", "\n"], merges=[("a", "b"), (" ", "a"), (" ", "b")]),
    ],
    ids=["char", "bpe"],
)
def test_the_top_words_are_those_that_brute_force_finds(tokenizer, carry):
    task = built_model(size=len(tokenizer))
    task.tokenizer = tokenizer
    torch.nn.init.normal_(task.lexicon.embedding.weight, std=2)
    model, candidates = Model(task), ["".join(w) for n in range(1, 5) for w in itertools.product("ab", repeat=n)]
    rows = model.score(pandas.DataFrame({"text": ["b", "ab a"]}), column="text", measures="top", top=4, carry=carry)
    for index, start in (2, ""), (3, "ab "):
        tried = {word: 2 ** -model.score(["b", start + word], carry)[index].surprisal for word in candidates}
        tried["<eos>"] = 2 ** -model.score(["b", start.strip()], carry, blank_lines=True)[index].surprisal
        best = sorted(tried, key=tried.get, reverse=True)[:4]
        found = dict(entry.split() for entry in rows.top[index].split(" | "))
        assert [*found] == best
        assert [*map(float, found.values())] == pytest.approx([tried[word] for word in best], rel=1e-3)


def test_a_subwords_rank_is_among_the_tokens_that_begin_a_word():
    model = unigram(BPE(["a", " a", " b", "b", " ", "\n"], merges=[(" ", "a"), (" ", "b")]), [9, 3, 2, 8, 1, 0.5])
    assert [row["rank"] for row in pieces(model, ["b", "b", "a"], measures="rank")[0]] == [2, 2, 1]


@pytest.mark.parametrize(
    ("known", "expected"),
    [
        ("mr. smith did n't 's pay N for the well-known owl $", "mr. smith did n't pay $ N for the <unk> owl 's"),
        (
            "Mr. Smith didn 't 's pay 1 @,@ 200 @-@ for the well fed owl $ \" , . —",
            "\" Mr. Smith didn 't pay $ 1 @,@ 200 , \" — for the well @-@ fed owl 's .",
        ),
    ],
    ids=["ptb", "wikitext"],
)
def test_raw_text_is_respelt_as_the_vocabulary_shows(known, expected):
    tokenizer = Word(["\n", "<unk>", *known.split()])
    respelt = Respelling(tokenizer)("“Mr. Smith didn’t pay $1,200,”—for The well-fed owl's.")
    assert tokenizer.decode(tokenizer.encode(respelt)) == expected


def test_the_treebanks_percent_and_cannot():
    assert Respelling(Word(["\n", "<unk>", "N", "can", "not"]))("Cannot 12%.") == "can not N N"


def test_respelt_rows_keep_the_words_as_typed(trained, capsys):
    run = trained("kneser-ney")
    Path("in.txt").write_text("“The owl,” - sees A fox!\n", "utf-8")
    rows, clean = score(run, "in.txt"), [row.surprisal for row in load(run).score("the owl sees a fox")]
    assert [row["word"] for row in rows] == ["“The", "owl,”", "-", "sees", "A", "fox!", "<eos>"]
    assert bits(rows) == pytest.approx([*clean[:2], 0, *clean[2:]], abs=1e-5)
    assert "unknown" not in capsys.readouterr().err
    score(run, "in.txt", "--respell=false")
    assert "respell" in capsys.readouterr().err


def test_several_models_give_one_long_table(trained):
    runs = [str(trained(*run)) for run in RUNS[:2]]
    for options in GROUPED, ["--column=word", "--accept=alone"]:
        rows = read_table(nextword("score", "--models", *runs, "--input", tsv(WORDS), *options))
        assert rows == [{"model": run} | row for run in runs for row in score(run, "in.tsv", *options)]
    assert "lost" in refusal("score", "--models", runs[0], "lost", "--input=in.tsv", *GROUPED)
    assert "--ckpt_path" in refusal("score", "--input=in.tsv")


def test_a_frame_in_and_a_frame_out(trained):
    run, frame = trained("kneser-ney"), pandas.DataFrame(WORDS, columns=["item", "zone", "word"])
    frame = frame.assign(surprisal=1.5).sample(frac=1, random_state=0)
    before, options = frame.copy(), {"column": "word", "group": "item", "order": ["zone"], "measures": ["rank"]}
    scored = load(run).score(frame, **options)
    expected = score(run, tsv(frame.values.tolist(), frame.columns), *GROUPED, "--measures=rank")
    assert [*scored.columns] == [*expected[0]] and scored.surprisal.tolist() == pytest.approx(bits(expected), abs=1e-6)
    pandas.testing.assert_frame_equal(scored.iloc[:, :4].set_axis(frame.columns, axis=1), before)
    pandas.testing.assert_frame_equal(frame, before)
    long = library.score(frame, [run, trained("lstm")], **options)
    assert long.model.tolist() == [str(run)] * len(frame) + [str(trained("lstm"))] * len(frame)
    assert long.surprisal.tolist()[: len(frame)] == scored.surprisal.tolist()
    with pytest.raises(UserError, match="column='text'"):
        load(run).score(frame, column="text")


def test_a_workbook_gives_what_its_table_gives(trained):
    run, rows = trained("kneser-ney"), [*WORDS, [9, 1, 'an "owl", too'], [9, 2, None], [9, 3, 1984]]
    expected = score(run, tsv([["" if cell is None else cell for cell in row] for row in rows]), *GROUPED)
    book = openpyxl.Workbook()
    for row in [["Experiment 1"], [], ["item", "zone", "word"], *rows[:3], [], *rows[3:]]:
        book.active.append([float(cell) if isinstance(cell, int) else cell for cell in row])
    book.create_sheet("Notes").append(["item", "zone", "word"])
    book["Notes"].append([1, 1, "=A1"])
    book.save("in.XLSX")
    ask = ["score", "--ckpt_path", run, *GROUPED]
    assert mentions(refusal(*ask, "--input=in.XLSX"), "Notes", "--sheet")
    assert score(run, "in.XLSX", *GROUPED, "--sheet=1") == expected
    assert "C2" in refusal(*ask, "--input=in.XLSX", "--sheet=notes")
    assert "Sheet, Notes" in refusal(*ask, "--input=in.XLSX", "--sheet=x")
    assert "old.xls" in refusal(*ask, "--input", tsv(WORDS, name="old.xls"))


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (WORDS, ["--group=story"], "--group"),
        ([*WORDS[:2], [0, "1.0", "x"]], [], "line 4: item 0"),
        ([*WORDS[:2], [0, "last", "x"]], [], "line 4: zone"),
        ([*WORDS[:2], ["", 12, "x"]], [], "line 4: item"),
        (WORDS, ["--plot=a.jpg"], ".pdf, .svg or .png"),
        (WORDS, ["--carry"], "--carry"),
        (WORDS, ["--totals"], "--totals"),
        (WORDS, ["--unit=token"], "--unit"),
        (WORDS, ["--top=2"], "--top"),
        (WORDS, ["--sheet=1"], "--sheet"),
        (WORDS, ["--region=zone"], "--region"),
    ],
)
def test_a_mistake_is_named_with_its_row(rows, options, message, trained):
    assert message in refusal("score", "--ckpt_path", trained("kneser-ney"), "--input", tsv(rows), *GROUPED, *options)


@pytest.mark.parametrize(
    ("rows", "options", "kind", "named"),
    [
        (WORDS, GROUPED[:1], "alone", "--group"),
        (WORDS, ["--column=word", "--carry"], "alone", "--group"),
        ([[0, 1, "the"], [1, 1, "a"], [0, 2, "fox"]], GROUPED[:2], "scattered", "--order"),
        ([["Full", 1, "the"], ["full", 1, "fox"]], GROUPED, "twins", '"item Full" and "item full"'),
        ([["1", 1, "the"], ["1.0", 2, "fox"]], GROUPED[:2], "twins", "line 3"),
        ([[0, 1, "the"], [0, 2, "fox"], [0, 1, "a"]], GROUPED[:2], "backward", "line 4: zone"),
        ([[0, 1, "the"], [0, 2, "NA"]], GROUPED, "NA", "line 3: NA"),
        ([[0, 1, "the fox"], [1, 1, "#NAME?"]], GROUPED[:1], "NA", "line 3"),
        ([[0, 1, "the"], [0, 2, ""], [0, 3, ""]], GROUPED, "empty", "--column"),
        ([[0, 2, "owl"], [0, 3, "sees"], [1, 2, "fox"]], GROUPED, "start", "line 2"),
        ([[0, 1, "the"], [0, "1,002", "fox"]], GROUPED, "decimals", "line 3: 1,002"),
    ],
)
def test_a_likely_slip_is_refused_until_it_is_accepted(rows, options, kind, named, trained):
    ask = ["score", "--ckpt_path", trained("kneser-ney"), "--input", tsv(rows), *options]
    assert mentions(refusal(*ask, "--accept=other"), named, f"--accept {kind}")
    scored = read_table(nextword(*ask, "--accept", kind))
    assert [row["word"] for row in scored if row["word"] != "<eos>"] == [
        word for *_, text in rows for word in text.split(" ")
    ]


def test_a_missing_cell_is_refused_and_an_empty_one_is_free(trained):
    run = trained("kneser-ney")
    frame = pandas.DataFrame({"item": 1, "word": ["the", None, "owl"]})
    with pytest.raises(UserError, match=r"row 1.*accept missing"):
        load(run).score(frame, column="word", group="item")
    frame.to_json("in.jsonl", orient="records", lines=True)
    assert mentions(refusal("score", "--ckpt_path", run, "--input=in.jsonl", *GROUPED[:2]), "line 2", "--accept")
    the, owl, _ = (row.surprisal for row in load(run).score("the owl"))
    for cells, accept in (frame, "missing"), (frame.fillna(""), None):
        scored = load(run).score(cells, column="word", group="item", accept=accept)
        assert scored.surprisal.tolist() == pytest.approx([the, 0, owl])


@pytest.mark.parametrize(("command", "option", "name"), [("score", "--plot", "a.svg"), ("embed", "--output", "a.npz")])
def test_an_output_never_replaces_the_input(command, option, name, trained):
    Path(name).write_text("the owl\n")
    assert option in refusal(command, "--ckpt_path", trained("kneser-ney"), "--input", name, option, f"./{name}")
    assert Path(name).read_text() == "the owl\n"


@pytest.mark.parametrize(
    ("rows", "options", "warning"),
    [
        ([[0, 1, "the"], [0, 2, "old"], [0, 4, "fox"]], GROUPED, "line 4: zone"),
        ([["junk", *WORDS[0][1:]], *WORDS[1:]], GROUPED, "line 3: item 0"),
    ],
)
def test_a_gap_or_one_late_start_gets_a_warning(rows, options, warning, trained):
    run = trained("kneser-ney")
    with diagnostics.collect() as warnings:
        score(run, tsv(rows), *options)
    assert any(warning in message for message in warnings)


def test_a_sound_request_gets_no_warning(trained):
    run = trained("kneser-ney")
    with diagnostics.collect() as warnings:
        score(run, tsv(WORDS), *GROUPED)
        score(trained(*RUNS[1]), "in.tsv", *GROUPED, "--respell=true")
    assert not warnings


def test_conditions_that_run_together_are_refused(trained):
    run = trained("kneser-ney")
    table = tsv([[1, "a", "the fox"], [1, "b", "the owl"]], ["item", "Condition", "word"])
    ask = ["score", "--ckpt_path", run, "--input", table, "--column=word"]
    assert mentions(refusal(*ask, "--group=item"), "line 3: Condition", "--group", "--accept condition")
    assert len(read_table(nextword(*ask, "--group=item,condition"))) == 2


@pytest.mark.parametrize(
    "cut", ['He said,| "no|"| and| "|yes|"|.', "The dog|'s bone| is|n't| (|here|)| 'mid| .5", '"|So,| "it" is|"| on']
)
def test_rows_are_joined_as_the_sentence_was_written(cut):
    assert joined([piece.strip() for piece in cut.split("|")])[0] == cut.replace("|", "")


def test_a_word_that_is_broken_at_a_hyphen_is_joined():
    cut = "a| well-|known| pre-| and| post-|war| state-|of-|the-|art| -| owl"
    assert joined([piece.strip() for piece in cut.split("|")])[0] == cut.replace("|", "")


def test_an_item_counts_once_in_a_figure_of_one_factor(trained, monkeypatch):
    drawn, figure = [], RegionProfile.figure
    monkeypatch.setattr(RegionProfile, "figure", lambda self, name: drawn.extend(self.rows()) or figure(self, name))
    rows = [[*cell, "the fox"] for cell in itertools.product("ab", "xy", (1, 2, 3))]
    table = tsv(rows, ["verb", "comma", "item", "word"])
    score(trained("kneser-ney"), table, "--column=word", "--group=verb,comma,item", "--condition=comma", "--plot=a.svg")
    assert [(row["condition"], row["items"]) for row in drawn] == [("x", 3), ("y", 3)]


def test_region_means_have_students_interval():
    profile = RegionProfile()
    for item, value in zip("abcc", [1, 2, 5, 7], strict=True):
        profile.add("", "a", ["NP", "NP", "verb", "NP"], [value, 1, 5, 7], item)
    first, *others = profile.rows()
    assert (first["low"], first["high"]) == pytest.approx(tuple(stats.ttest_1samp([2, 3, 7], 0).confidence_interval()))
    assert [(row["region"], row["mean"]) for row in others] == [("verb", 5), ("NP", 7)]


def test_plots(trained):
    cells = itertools.product((1, 2), ("甲", "easy"), enumerate(["the", "猫"]))
    rows = [[item, kind, n, f"part ${n}$", word] for item, kind, (n, word) in cells]
    run, table = trained("kneser-ney"), tsv(rows, ["item", "condition", "zone", "region", "word"])
    options = ["--column=word", "--group=condition,item", "--order=zone"]
    plain = score(run, table, *options)
    for kind, start in ("svg", b"<?xml"), ("pdf", b"%PDF"), ("png", b"\x89PNG"):
        assert score(run, table, *options, f"--plot=a.{kind}") == plain
        assert Path(f"a.{kind}").read_bytes().startswith(start)
    assert all(f">{x}<" in Path("a.svg").read_text("utf-8") for x in ("甲", "easy", "part $1$", "surprisal (bits)"))
    Path("in.txt").write_text("the 猫\n", "utf-8")
    nextword("score", "--models", run, trained("lstm"), "--input=in.txt", "--plot=b.svg", "--base=e")
    assert all(f">{text}<" in Path("b.svg").read_text("utf-8") for text in ("the", "猫", "surprisal (nats)"))
