"""Stimuli are scored and embedded as they are typed, with no option."""

import pytest

from helpers import new_model
from nextword import Model, diagnostics
from nextword.data.tokenizers import Word
from nextword.scoring.spelling import Respelling
from nextword_plugins.tokenizers.bpe import BPE
from nextword_plugins.tokenizers.char import Char


def model_of(tokenizer):
    task = new_model()
    task.build(tokenizer)
    return Model(task.eval())


def words(known, **settings):
    return Word(["\n", "<unk>", *known.split()], **settings)


def bits(model, text, **options):
    return [row.surprisal for row in model.score(text, **options)]


def test_a_model_of_preprocessed_text_gets_the_text_as_its_vocabulary_spells_it():
    model = model_of(words("the owl sees a fox"))
    assert bits(model, "“The owl,” sees A zebra!") == pytest.approx(bits(model, "the owl sees a <unk>"))
    assert bits(model, "The owl", respell=False) == bits(model, "<unk> owl")
    for unit in "word", "character", "token":
        assert model.score("the owl", unit=unit) == model.score("the owl", unit=unit, respell=False)


@pytest.mark.parametrize("tokenizer", [words("The the owl fox,"), words("The the owl ,", split_punctuation=True)])
def test_a_model_of_raw_text_reads_it_as_test_does(tokenizer):
    model = model_of(tokenizer)
    assert model.score("Owl, the owl!") == model.score("Owl, the owl!", respell=False)
    assert not any(row.unknown for row in model.score("Owl, the owl!", respell=True))


def test_respelling_drops_no_symbol_and_no_vowel_sign():
    assert Respelling(words("the क"))("the € का,") == "the <unk> का"


def test_a_no_break_space_is_a_plain_one():
    model = model_of(Char(["\n", "<unk>", " ", "a", "b"]))
    assert bits(model, "a\xa0b\u202fa") == bits(model, "a b a")


@pytest.mark.parametrize("text", ["今天天气很好，我们去公园。", "你好。"])
def test_unspaced_text_gets_a_row_for_each_character(text):
    model = model_of(Char(["\n", "<unk>", *dict.fromkeys(text)]))
    with diagnostics.collect() as warnings:
        assert [row.word for row in model.score(text)] == [*text, "<eos>"]
        assert bits(model, text) == bits(model, text, unit="character")
        assert model.embed(text, unit="word")["word"].tolist() == [*text]
        assert model.score(f"{text[:2]} {text[-1]}", spaces=False)[0].word == text[:2]
    assert not warnings


def test_characters_that_share_a_token_share_a_row():
    model = model_of(BPE.learn(lambda: ["我们\n" * 9], None, None))
    text = "我们去NASA看我们"
    assert [row.word for row in model.score(text)] == ["我们", "去", "NASA", "看", "我们", "<eos>"]
    assert sum(bits(model, text)) == pytest.approx(sum(bits(model, text, unit="token")))
