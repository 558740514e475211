"""What a text holds and its tokens do not. A model pays nothing for that, unless it is charged here."""

from collections import Counter
from pathlib import Path

import numpy as np

from nextword.data.cache import Split, cached
from nextword.data.source import Source
from nextword.data.tokenizers import Tokenizer
from nextword.errors import require


def spelling_costs(source: Source, split: Split, tokenizer: Tokenizer) -> np.ndarray:
    """Return the nats that it takes to spell each <unk> of a split. An <unk> that the text itself holds takes none.

    A word's bytes and its end are drawn one by one, each with its frequency in the vocabulary's entries, plus one.
    """
    if tokenizer.unk is None:
        return np.zeros(0)
    literal = tokenizer.tokens[tokenizer.unk]

    def write_costs(folder: Path) -> None:
        counts = np.bincount([*b"".join(map(_spelt, tokenizer.tokens))]) + 1
        byte_costs = -np.log(counts / counts.sum())
        pieces = (piece for block in source.blocks() for piece in tokenizer.unknown_pieces(block))
        costs = [0.0 if piece == literal else byte_costs[[*_spelt(piece)]].sum() for piece in pieces]
        np.save(folder / "costs.npy", costs)

    return np.load(cached("spelling", [split.fingerprint, tokenizer.key, len(split)], write_costs) / "costs.npy")


def _spelt(word: str) -> bytes:
    """Return a word's bytes, and for its end one that UTF-8 never uses."""
    return word.encode(errors="replace") + b"\xff"


def lost_in(source: Source, tokenizer: Tokenizer) -> list[str]:
    """Return which of "capitals", "characters" and "spacing" do not come back from a text's tokens.

    Refuse a text with a character of which nothing at all comes back.
    """
    lost = set()
    for block in source.blocks():
        text = block.encode(errors="ignore").decode().replace("\ufffd", "")  # `decode` gives no broken characters
        restored = Counter(tokenizer.decode(tokenizer.encode(text).tolist()))
        restored.update("".join(tokenizer.unknown_pieces(text)))
        original = Counter(text)
        if restored[" "] > original[" "]:
            lost.add("spacing")
        for character in original - restored:
            if character.isspace():
                lost.add("spacing")
                continue
            require(
                tokenizer.decode(tokenizer.encode(character).tolist()).strip(),
                f"The tokenizer drops the character {character!r} of {source}, so it would cost nothing. "
                "Remove it from the text, or train with a --data.tokenizer that has it, such as bpe.",
            )
            lost.add("characters" if character == character.lower() else "capitals")
    return sorted(lost)
