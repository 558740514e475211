"""A model pays for spelling its unknown words, and a test records what else its tokenizer does not read."""

import itertools
import math
from pathlib import Path

import pytest
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers

from helpers import new_model, trainer, write_corpus
from nextword import TextData, UserError
from nextword.data.cache import tokenize
from nextword.data.information import lost_in, spelling_costs
from nextword.data.source import Source
from nextword.data.tokenizers import Word, tokenizer_class
from nextword_plugins.tokenizers.char import Char
from nextword_plugins.tokenizers.pretrained import HFTokenizer

KNOWN = ["\n", "<unk>", "ab", "a"]  # 9 bytes and 4 ends; with one more of each of 256 symbols, 269
A, B, OTHER, END = (-math.log(count / 269) for count in (3, 2, 1, 5))


def source_of(text):
    Path("text.txt").write_text(text, "utf-8")
    return Source((Path("text.txt"),))


def costs(text, tokenizer):
    source = source_of(text)
    return spelling_costs(source, tokenize(source, tokenizer), tokenizer).tolist()


def library_of(tokens, normalizer=None, **options):
    library = tokenizers.Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, [], **options))
    library.normalizer = normalizer
    library.decoder = decoders.Fuse()
    return library


def test_an_unknown_word_is_spelt_byte_by_byte_and_the_texts_own_unk_is_not():
    assert costs("ab ba <unk>\na é\n", Word(KNOWN)) == pytest.approx([B + A + END, 0, 2 * OTHER + END])
    assert costs("ab a\n", Word(KNOWN)) == []
    assert costs("AB BA\n", Word(KNOWN, lowercase=True)) == pytest.approx([B + A + END])


def test_unknown_characters_and_a_ready_made_vocabularys_words_are_spelt_too():
    assert costs("ab\n", Char(KNOWN)) == pytest.approx([B + END])
    library = tokenizers.Tokenizer(models.WordLevel({token: n for n, token in enumerate(KNOWN)}, "<unk>"))
    library.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    ready_made = HFTokenizer(KNOWN, definition=library.to_str())
    assert costs("ab ba <unk>\na é\n", ready_made) == pytest.approx([B + A + END, 0, 2 * OTHER + END])


def test_the_spellings_of_all_words_have_a_probability_of_at_most_one():
    words = ["".join(letters) for length in range(1, 9) for letters in itertools.product("xy", repeat=length)]
    total = sum(math.exp(-cost) for cost in costs(" ".join(words), Word(["\n", "<unk>", "xy" * 5000])))
    letter, end = 10_002 / 10_265, 4 / 10_265  # the chance of x or y, and of the end
    assert total == pytest.approx(sum(letter**length * end for length in range(1, 9)))


@pytest.mark.parametrize("options", [{"streams": 2}, {"context": "sentence"}])
def test_spelling_counts_in_every_figure_but_those_per_token(options):
    text = "ab ba <unk>\na\na é\n"
    model = new_model()
    model.build(Word(KNOWN))
    data = TextData(write_corpus("corpus", train=text, valid=text, test=text), **options)
    by_line = [B + A + END, 0, 2 * OTHER + END]
    for run in trainer().fit, trainer().test:
        run(model, datamodule=data)
        found = model.results
        nats = 9 * found["nll"] + sum(by_line)
        assert (found["tokens"], found["unknown"]) == (9, 3)
        assert found["perplexity"] == pytest.approx(math.exp(found["nll"]))
        assert found["bits_per_byte"] == pytest.approx(nats / math.log(2) / 19)
        assert found["bits_per_character"] == pytest.approx(nats / math.log(2) / 18)
    assert found["perplexity_per_word"] == pytest.approx(math.exp(nats / 9))
    assert model.outcome.lines[2].tolist() == pytest.approx(by_line)


@pytest.mark.parametrize(
    ("kind", "settings", "text", "lost"),
    [
        ("word", {}, "The owl, é\n", []),
        ("word", {}, "the  owl\n", ["spacing"]),
        ("word", {"split_punctuation": True}, "the owl,\n", ["spacing"]),
        ("word", {"lowercase": True}, "the owl\n", []),
        ("word", {"lowercase": True}, "The\tNew\n", ["capitals", "spacing"]),
        ("char", {}, "The\towl  é\n", []),
        ("bpe", {}, " The\t鸮 \ufffd\n", []),
        ("byte", {"lowercase": True}, "The owl\n", ["capitals"]),
    ],
)
def test_what_a_tokenizer_loses_is_found(kind, settings, text, lost):
    tokenizer = tokenizer_class(kind).learn(lambda: ["the owl\n" * 2], None, None, **settings)
    assert lost_in(source_of(text), tokenizer) == lost


def test_a_ready_made_tokenizer_may_change_a_character_but_not_drop_one():
    folding = normalizers.Sequence([normalizers.NFD(), normalizers.StripAccents(), normalizers.Lowercase()])
    tokenizer = HFTokenizer.of(library_of("ae \n", folding))
    assert lost_in(source_of("a e\n"), tokenizer) == []
    assert lost_in(source_of("A é\n"), tokenizer) == ["capitals", "characters"]
    with pytest.raises(UserError, match=r"z.*text\.txt.*--data\.tokenizer"):
        lost_in(source_of("a z\n"), tokenizer)
