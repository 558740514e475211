import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import TOKENIZER_KINDS, sentences
from nextword.data.tokenizers import Word, restore, tokenizer_class
from nextword_plugins.tokenizers.bpe import BPE
from nextword_plugins.tokenizers.byte import Byte
from nextword_plugins.tokenizers.char import Char

TEXT = "\n".join(sentences(50, 0)) + "\n"
LOSSLESS = [cls.learn(lambda: [TEXT], 300, None) for cls in (Byte, BPE)]


def learn(cls, text, size=None, min_count=None, **settings):
    return cls.learn(lambda: [text], size, min_count, **settings)


def pieces(tokenizer, text):
    return [tokenizer.tokens[number] for number in tokenizer.encode(text)]


def test_rare_words_become_unk_and_ids_follow_frequency():
    tokenizer = learn(Word, "b a b\nb a b rare odd strange\n")
    assert tokenizer.tokens == ["b", "<unk>", "\n", "a"]
    assert pieces(tokenizer, "a rare  new\tb\n") == ["a", "<unk>", "<unk>", "b", "\n"]
    assert learn(Word, "b a b a b c c\n", size=3).tokens == ["<unk>", "b", "\n"]


def test_a_text_with_unk_keeps_all_its_words():
    assert set(learn(Word, "rare <unk> odd\n").tokens) == {"rare", "odd", "<unk>", "\n"}


def test_a_typed_eos_is_a_word_and_no_line_end():
    tokenizer = learn(Word, "a <eos> b\n", min_count=1)
    assert tokenizer.encode("a <eos> b\n").tolist().count(tokenizer.eos) == 1


def test_case_and_punctuation():
    text = "“The café’s re-opened,” said <unk> (U.S.).\n"
    tokenizer = learn(Word, text, lowercase=True, split_punctuation=True)
    assert " ".join(pieces(tokenizer, text)) == "“ the café’s re-opened , ” said <unk> ( u.s . ) . \n"


def test_unspaced_chinese_gets_advice():
    text = "今天天气很好，我们一起去公园散步吧。\n"
    assert "tokenizer char" in Word.objection(text)
    assert Word.objection("今天 天气 很 好\n") is None
    assert pieces(learn(Char, text * 2), "今天雨") == ["今", "天", "<unk>"]
    assert len(learn(Word, "今天 天气 很 好\n" * 2)) == 6


def test_bpe_merges_frequent_words_with_their_space():
    assert pieces(LOSSLESS[1], "the owl hunts\n") == ["the", " owl", " hunts", "\n"]
    assert len(LOSSLESS[0]) == 256 < len(LOSSLESS[1]) <= 300


@given(st.text())
def test_bytes_and_bpe_lose_nothing(text):
    for tokenizer in LOSSLESS:
        assert tokenizer.decode(tokenizer.encode(text)) == text
        assert tokenizer.encode(text).tolist().count(tokenizer.eos) == text.count("\n")


@pytest.mark.parametrize("kind", TOKENIZER_KINDS)
def test_a_tokenizer_is_repeatable_and_restored_from_its_settings(kind):
    tokenizer = learn(tokenizer_class(kind), TEXT, lowercase=True)
    for other in (restore(tokenizer.tokens, tokenizer.settings()), learn(tokenizer_class(kind), TEXT, lowercase=True)):
        assert other.encode("The Owl, 今天\n").tolist() == tokenizer.encode("the owl, 今天\n").tolist()
        assert other.fingerprint == tokenizer.fingerprint


SPACES = [character for character in map(chr, range(0x3001)) if character.isspace()]


@given(st.text(st.sampled_from([*"abA今\0\u200b\ufeff\u180e", "\n", "\n", *SPACES]), max_size=40))
def test_the_fast_path_for_long_texts_equals_the_plain_one(sample):
    plain, fast = (Word(["\n", "<unk>", "a", "b", "今"], lowercase=True) for _ in range(2))
    fast.long_text = 0
    for text in sample, sample.replace("\0", ""), "a".join(SPACES):
        assert fast.encode(text).tolist() == plain.encode(text).tolist()
        assert fast.count(lambda text=text: [text]) == plain.count(lambda text=text: [text])


@pytest.mark.parametrize("line", ["हिन्दी भाषा सुंदर है", "ที่นี่ น้ำ", "كَتَبَ الوَلَدُ", "می\u200cخواهم ශ්\u200dරී"])
def test_a_new_bpe_merges_across_marks_and_a_stored_one_does_not(line):
    new, old = learn(BPE, f"{line}\n" * 3), learn(BPE, f"{line}\n" * 3, marks=False)
    for tokenizer in new, restore(new.tokens, new.settings()), pickle.loads(pickle.dumps(new)):
        assert [tokenizer.decode([n]).strip() for n in tokenizer.encode(line)] == line.split()
    stored = restore(old.tokens, {"kind": "bpe", "lowercase": False, "merges": old.merges})
    assert stored.encode(line).tolist() == old.encode(line).tolist()
    assert len(stored.encode(line)) > 2 * len(line.split())


def test_bpe_on_text_without_marks_is_what_stored_runs_have():
    assert (LOSSLESS[1].fingerprint, LOSSLESS[1].key) == ("1a8adc30adf204f5", "67af2bfee64d4b76")
