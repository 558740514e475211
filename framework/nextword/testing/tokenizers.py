"""Checks of tokenizers, and of corpora."""

import re

from nextword.data.tokenizers import Tokenizer, require_complete_settings
from nextword.testing.assertions import expect, save_and_load
from nextword.testing.context import CheckContext

TEXT = "the old owl sees a café\nA naïve hen, 12 owls\n\nowls see the hen\n"


def _learn_tokenizer(context: CheckContext) -> Tokenizer:
    return context.plugin.learn(lambda: [TEXT * 3], None, None, **context.settings)


def learns_a_vocabulary(context: CheckContext) -> None:
    tokenizer = _learn_tokenizer(context)
    ids = tokenizer.encode(TEXT + "Zebra 鸮")
    expect(len(set(tokenizer.tokens)) == len(tokenizer), "a token is in the vocabulary twice")
    expect(len(ids) and ids.min() >= 0 and ids.max() < len(tokenizer), "an id is outside the vocabulary")


def marks_each_lines_end(context: CheckContext) -> None:
    tokenizer = _learn_tokenizer(context)
    ids = tokenizer.encode(TEXT).tolist()
    expect(ids.count(tokenizer.eos) == TEXT.count("\n"), "`eos` must stand for each line's end, and for nothing else")
    expect(tokenizer.bos == tokenizer.eos or tokenizer.bos not in ids, "`encode` gives `bos`, which is never a target")


def reads_word_by_word_as_it_reads_the_whole(context: CheckContext) -> None:
    tokenizer = _learn_tokenizer(context)
    ids = []
    for line in TEXT.splitlines():
        for word_ids in tokenizer.encode_pieces(re.findall(r" *\S+", line)):
            ids += word_ids
        ids.append(tokenizer.eos)
    expect(ids == tokenizer.encode(TEXT).tolist(), "a token spans two words, so `score` would disagree with `test`")


def decodes_what_it_encodes(context: CheckContext) -> None:
    tokenizer = _learn_tokenizer(context)
    decoded = tokenizer.decode(tokenizer.encode(TEXT).tolist())
    expect(decoded.replace(" ", "") == tokenizer.fold(TEXT).replace(" ", ""), f"its text comes back as {decoded!r}")


def offsets_cover_the_text_in_order(context: CheckContext) -> None:
    tokenizer = _learn_tokenizer(context)
    spans = tokenizer.offsets(TEXT)
    expect(len(spans) == len(tokenizer.encode(TEXT)) and spans == sorted(spans), "each id needs one span, in order")
    covered = {index for start, end in spans for index in range(start, end)}
    not_spaces = {index for index, character in enumerate(TEXT) if character != " "}
    expect(covered >= not_spaces, "a character is in no span")


def comes_back_from_its_settings(context: CheckContext) -> None:
    tokenizer = _learn_tokenizer(context)
    require_complete_settings(tokenizer, context.settings)
    tokens, settings = save_and_load((tokenizer.tokens, tokenizer.settings()))
    del settings["kind"]
    copy = context.plugin(tokens, **settings)
    same = copy.encode(TEXT).tolist() == tokenizer.encode(TEXT).tolist()
    expect(same, "a tokenizer that is made from its vocabulary and `settings` gives other ids")


def makes_each_token_a_target_once(context: CheckContext) -> None:
    data = context.make(path=context.new_text().path, batch_size=3)
    for name, batches in ("train", data.training_batches(0, 1, 0)), ("valid", data.evaluation_batches("valid")):
        positions = sorted(position for batch in batches for position in batch.real(batch.positions).tolist())
        expect(positions == list(range(len(data.split(name)))), f"its {name} batches leave out or repeat a token")


def reads_the_token_before_each_target(context: CheckContext) -> None:
    for batch in context.make(path=context.new_text().path).training_batches(0, 1, 0):
        is_shifted = batch.inputs[:, 1:] == batch.targets[:, :-1]
        expect(is_shifted[batch.mask[:, 1:]].all(), "an input is not the target before it")


TOKENIZER_CHECKS = [
    marks_each_lines_end,
    reads_word_by_word_as_it_reads_the_whole,
    decodes_what_it_encodes,
    offsets_cover_the_text_in_order,
    comes_back_from_its_settings,
]
