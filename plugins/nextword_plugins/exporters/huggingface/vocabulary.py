"""Our tokenizers in the terms of the `tokenizers` library."""

import json
import re
import sys
from functools import cache
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, processors

from nextword import Tokenizer, UserError
from nextword.data.tokenizers import UNK, Word
from nextword_plugins.tokenizers.bpe import BPE
from nextword_plugins.tokenizers.byte import Byte
from nextword_plugins.tokenizers.char import Char

PAD = "<|pad|>"
FINAL_SIGMA = r"\p{Cased}\p{Case_Ignorable}*\KΣ(?!\p{Case_Ignorable}*\p{Cased})"  # `str.lower` knows this rule


def write(tokenizer: Tokenizer, folder: Path, own_padding: bool, longest: int | None = None) -> None:
    """It puts BOS before each text. Padding is one more token after the vocabulary, or else one within it."""
    theirs = _translated(tokenizer)
    if not own_padding and tokenizer.bos == tokenizer.eos:
        theirs = _with_padding(theirs)
    lower = [normalizers.Replace(Regex(FINAL_SIGMA), "ς"), normalizers.Lowercase()] * tokenizer.lowercase
    own = [] if theirs.normalizer is None else [theirs.normalizer]
    theirs.normalizer = normalizers.Sequence([normalizers.NFC(), *lower, *own])
    beyond = tokenizer.tokens[theirs.get_vocab_size() :]  # what we have added to a ready-made vocabulary
    theirs.add_tokens([AddedToken(token, normalized=False) for token in beyond])
    bos, eos = map(theirs.id_to_token, (tokenizer.bos, tokenizer.eos))
    # GPT-2's line feed is named Ċ, which in a text must remain a letter.
    misnamed = eos != "\n" and tokenizer.eos not in theirs.get_added_tokens_decoder()
    pad = eos if not own_padding and theirs.token_to_id(PAD) is None else PAD
    while own_padding and theirs.token_to_id(pad) is not None:
        pad = f"<{pad}>"
    theirs.add_special_tokens([AddedToken(token, normalized=False) for token in (bos, eos, pad)])
    start = {"id": "start", "ids": [tokenizer.bos], "tokens": [bos]}
    theirs.post_processor = processors.TemplateProcessing("start $A", "start $A start $B", [start])
    theirs.no_padding()
    theirs.no_truncation()
    theirs.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",  # the name that transformers 4 and 5 both know
        "bos_token": bos,
        "eos_token": eos,
        "pad_token": pad,
        "split_special_tokens": misnamed,
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
        **({"model_max_length": longest} if longest else {}),  # so that it warns of a longer text
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n")


def _with_padding(theirs: Any) -> Any:
    """minicons skips padding when it counts a prefix, so that must not be BOS. No UTF-8 text has the byte 0xFF."""
    definition = json.loads(theirs.to_str())
    model, spare = definition["model"], "ÿ" if "ByteLevel" in json.dumps(definition["pre_tokenizer"]) else "<0xFF>"
    unused = model["type"] == "BPE" and not any(spare in "".join(merge) for merge in model["merges"])
    if unused and spare in model["vocab"] and theirs.token_to_id(PAD) is None:
        model["vocab"][PAD] = model["vocab"].pop(spare)
    return tokenizers.Tokenizer.from_str(json.dumps(definition))


def _translated(tokenizer: Any) -> Any:
    if definition := getattr(tokenizer, "definition", None):
        return tokenizers.Tokenizer.from_str(definition)
    for kind, translate in (Word, _words), (Char, _characters), (BPE, _bytes), (Byte, _bytes):
        if all(getattr(type(tokenizer), name) is getattr(kind, name) for name in ("split", "encode", "fold", "spell")):
            return translate(tokenizer)
    raise UserError(
        f"the tokenizer {type(tokenizer).__name__} needs a `definition`: the text of a tokenizer.json with its ids."
    )


def _words(tokenizer: Word) -> Any:
    theirs = tokenizers.Tokenizer(models.WordLevel(tokenizer.index, UNK))
    theirs.pre_tokenizer = _findall(tokenizer._word_or_mark.pattern if tokenizer.split_punctuation else r"\S+")
    spaces = decoders.WordPiece(prefix=" ", cleanup=False)  # no word has that prefix, so each gets a space
    theirs.decoder = decoders.Sequence([spaces, decoders.Fuse(), decoders.Replace(Regex(" ?\n ?"), "\n")])
    return theirs


def _characters(tokenizer: Char) -> Any:
    theirs = tokenizers.Tokenizer(models.WordLevel(tokenizer.index, UNK))
    theirs.pre_tokenizer, theirs.decoder = _findall(".|\n"), decoders.Fuse()
    return theirs


def _bytes(tokenizer: Byte) -> Any:
    # GPT-2's alphabet moves the bytes that do not print to 256 and up. A line's end is a special token, and stays.
    shown = pre_tokenizers.ByteLevel.alphabet()
    alphabet = {byte: 256 + n for n, byte in enumerate(b for b in range(256) if chr(b) not in shown)} | {10: 10}
    index = {token.translate(alphabet): number for token, number in tokenizer.index.items()}
    merges = [(a.translate(alphabet), b.translate(alphabet)) for a, b in getattr(tokenizer, "merges", [])]
    theirs = tokenizers.Tokenizer(models.BPE(index, merges))
    chunks = [_findall(tokenizer._chunks.pattern)] if isinstance(tokenizer, BPE) else []
    spelling = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    theirs.pre_tokenizer, theirs.decoder = pre_tokenizers.Sequence([*chunks, spelling]), decoders.ByteLevel()
    return theirs


def _findall(pattern: str) -> Any:
    """Cuts as `re.findall` does. The library means other characters by \\w, \\d and \\s, so they are listed."""
    listed = re.sub(r"\\(.)", lambda escape: _members(escape[0]) if escape[1] in "wWdDsS" else escape[0], pattern)
    return pre_tokenizers.Split(Regex(listed), "removed", invert=True)


@cache
def _members(escape: str) -> str:
    runs = re.finditer(escape.lower() + "+", "".join(map(chr, range(sys.maxunicode + 1))))
    ranges = "".join(rf"\x{{{run.start():x}}}-\x{{{run.end() - 1:x}}}" for run in runs)
    return f"[^{ranges}]" if escape.isupper() else f"[{ranges}]"
