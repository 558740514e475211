"""Converts our tokenizers to those of the `tokenizers` library."""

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
from nextword.types import Config
from nextword_plugins.tokenizers.bpe import BPE
from nextword_plugins.tokenizers.byte import Byte
from nextword_plugins.tokenizers.char import Char
from nextword_plugins.tokenizers.conventions import Conventions

PAD = "<|pad|>"
MASK = "[MASK]"
FINAL_SIGMA = r"\p{Cased}\p{Case_Ignorable}*\KΣ(?!\p{Case_Ignorable}*\p{Cased})"  # `str.lower` knows this rule


def conventions_of(tokenizer: Tokenizer) -> Conventions | None:
    """Return the chat template and the end tokens, if the tokenizer is an imported model's."""
    return getattr(tokenizer, "conventions", None)


def end_id(tokenizer: Tokenizer) -> int:
    """Return where generation stops: at a document's end if the model has one, and otherwise at a line's."""
    return tokenizer.eos if tokenizer.eod is None else tokenizer.eod


def goes_back_unchanged(tokenizer: Tokenizer) -> bool:
    """Return whether it is an imported tokenizer that must not get a BOS: a chat model's, or one that has none."""
    conventions = conventions_of(tokenizer)
    return bool(conventions and (conventions.chat_template or "bos_token" not in conventions.special_tokens))


def write_unchanged(tokenizer: Tokenizer, folder: Path, longest: int | None) -> tokenizers.Tokenizer:
    """Write the files of an imported tokenizer as it came, and return it."""
    conventions = conventions_of(tokenizer)
    assert conventions
    library = _convert(tokenizer)
    settings: Config = {"pad_token": tokenizer.eos_token, **conventions.special_tokens}
    if conventions.chat_template:
        settings["chat_template"] = conventions.chat_template
    if isinstance(conventions.chat_template, dict):
        settings["chat_template"] = [
            {"name": name, "template": text} for name, text in settings["chat_template"].items()
        ]
    _save(library, settings, folder, longest)
    return library


def write(
    tokenizer: Tokenizer,
    folder: Path,
    own_padding: bool,
    longest: int | None = None,
    mask: bool = False,
    closed: bool = False,
) -> None:
    """Write the files of a tokenizer that puts BOS before each text.

    With `own_padding`, padding is one more token after the vocabulary. Otherwise it is a token within it. With `mask`,
    the mask token comes between the vocabulary and the padding. With `closed`, a line's end follows each text.
    """
    library = _convert(tokenizer)
    if not own_padding and tokenizer.bos == tokenizer.eos:
        library = _with_padding(library)
    steps: list[normalizers.Normalizer] = [normalizers.NFC()]
    if tokenizer.lowercase:
        steps += [normalizers.Replace(Regex(FINAL_SIGMA), "ς"), normalizers.Lowercase()]
    if library.normalizer is not None:
        steps.append(library.normalizer)
    library.normalizer = normalizers.Sequence(steps)
    added = tokenizer.tokens[library.get_vocab_size() :]  # what we have added to a ready-made vocabulary
    library.add_tokens([AddedToken(token, normalized=False) for token in added])
    bos, eos = map(library.id_to_token, (tokenizer.bos, tokenizer.eos))
    # GPT-2's line feed is named Ċ, which in a text must remain a letter.
    misnamed = eos != "\n" and tokenizer.eos not in library.get_added_tokens_decoder()
    pad = str(eos) if not own_padding and library.token_to_id(PAD) is None else PAD
    special = {"bos_token": bos, "eos_token": library.id_to_token(end_id(tokenizer))}
    if mask:
        special["mask_token"] = _unused(MASK, library)
    special["pad_token"] = _unused(pad, library) if own_padding else pad
    # A mask stands for a token with its space, so it takes the space that is typed before it.
    library.add_special_tokens(
        [AddedToken(token, normalized=False, lstrip=name == "mask_token") for name, token in special.items()]
    )
    start = {"id": "start", "ids": [tokenizer.bos], "tokens": [bos]}
    end = {"id": "end", "ids": [tokenizer.eos], "tokens": [eos]}
    if closed:
        library.post_processor = processors.TemplateProcessing("start $A end", "start $A end $B end", [start, end])
    else:
        library.post_processor = processors.TemplateProcessing("start $A", "start $A start $B", [start])
    library.no_padding()
    library.no_truncation()
    _save(library, special | {"split_special_tokens": misnamed}, folder, longest)


def _unused(token: str, library: tokenizers.Tokenizer) -> str:
    while library.token_to_id(token) is not None:
        token = f"<{token}>"
    return token


def _save(library: tokenizers.Tokenizer, own_settings: Config, folder: Path, longest: int | None) -> None:
    library.save(str(folder / "tokenizer.json"))
    settings: Config = {
        "tokenizer_class": "PreTrainedTokenizerFast",  # the name that transformers 4 and 5 both know
        **own_settings,
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }
    if longest:
        settings["model_max_length"] = longest  # so that it warns of a longer text
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n")


def _with_padding(library: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    """Rename the byte 0xFF, which no UTF-8 text has, to a padding token.

    minicons skips padding when it counts a prefix, so padding must differ from BOS.
    """
    definition = json.loads(library.to_str())
    model = definition["model"]
    spare = "ÿ" if "ByteLevel" in json.dumps(definition["pre_tokenizer"]) else "<0xFF>"
    unused = model["type"] == "BPE" and not any(spare in "".join(merge) for merge in model["merges"])
    if unused and spare in model["vocab"] and library.token_to_id(PAD) is None:
        model["vocab"][PAD] = model["vocab"].pop(spare)
    return tokenizers.Tokenizer.from_str(json.dumps(definition))


def _convert(tokenizer: Tokenizer) -> tokenizers.Tokenizer:
    """Convert a tokenizer that has a `definition`, or that splits text exactly as a built-in one does."""
    if definition := getattr(tokenizer, "definition", None):
        return tokenizers.Tokenizer.from_str(definition)
    for kind, convert in (
        (Word, _convert_words),
        (Char, _convert_characters),
        (BPE, _convert_bytes),
        (Byte, _convert_bytes),
    ):
        if all(getattr(type(tokenizer), name) is getattr(kind, name) for name in ("split", "encode", "fold", "spell")):
            return convert(tokenizer)
    raise UserError(
        f"the tokenizer {type(tokenizer).__name__} needs a `definition`: the text of a tokenizer.json with its ids."
    )


def _convert_words(tokenizer: Any) -> tokenizers.Tokenizer:
    library = tokenizers.Tokenizer(models.WordLevel(tokenizer.index, UNK))
    library.pre_tokenizer = _findall(tokenizer._word_or_mark.pattern if tokenizer.split_punctuation else r"\S+")
    spaces = decoders.WordPiece(prefix=" ", cleanup=False)  # no word has that prefix, so each gets a space
    library.decoder = decoders.Sequence([spaces, decoders.Fuse(), decoders.Replace(Regex(" ?\n ?"), "\n")])
    return library


def _convert_characters(tokenizer: Tokenizer) -> tokenizers.Tokenizer:
    library = tokenizers.Tokenizer(models.WordLevel(tokenizer.index, UNK))
    library.pre_tokenizer = _findall(".|\n")
    library.decoder = decoders.Fuse()
    return library


def _convert_bytes(tokenizer: Tokenizer) -> tokenizers.Tokenizer:
    # GPT-2's alphabet moves the bytes that do not print to 256 and up. A line's end is a special token, and stays.
    printable = pre_tokenizers.ByteLevel.alphabet()
    moved = [byte for byte in range(256) if chr(byte) not in printable]
    alphabet = {byte: code for code, byte in enumerate(moved, 256) if chr(byte) != "\n"}
    index = {token.translate(alphabet): number for token, number in tokenizer.index.items()}
    merges = [(a.translate(alphabet), b.translate(alphabet)) for a, b in getattr(tokenizer, "merges", [])]
    library = tokenizers.Tokenizer(models.BPE(index, merges))
    chunks = [_findall(tokenizer._chunks.pattern)] if isinstance(tokenizer, BPE) else []
    spelling = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    library.pre_tokenizer = pre_tokenizers.Sequence([*chunks, spelling])
    library.decoder = decoders.ByteLevel()
    return library


def _findall(pattern: str) -> pre_tokenizers.Split:
    """Split as `re.findall` does. The library means other characters by \\w, \\d and \\s, so they are listed."""
    listed = re.sub(
        r"\\(.)", lambda escape: _character_class(escape[0]) if escape[1] in "wWdDsS" else escape[0], pattern
    )
    return pre_tokenizers.Split(Regex(listed), "removed", invert=True)


@cache
def _character_class(escape: str) -> str:
    """Return a character class that lists the ranges which Python matches with an escape such as \\w."""
    runs = re.finditer(escape.lower() + "+", "".join(map(chr, range(sys.maxunicode + 1))))
    ranges = "".join(rf"\x{{{run.start():x}}}-\x{{{run.end() - 1:x}}}" for run in runs)
    return f"[^{ranges}]" if escape.isupper() else f"[{ranges}]"
