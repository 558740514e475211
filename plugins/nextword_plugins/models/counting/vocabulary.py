"""Prunes the unigrams. As in KenLM, a word that is dropped leaves the vocabulary, and is then read as <unk>."""

import numpy as np

from nextword import Tokenizer
from nextword.data.tokenizers import restore
from nextword.errors import require
from nextword_plugins import resident


def without_rare_words(tokenizer: Tokenizer, tokens: np.ndarray, threshold: int) -> tuple[Tokenizer, np.ndarray]:
    """Return a tokenizer of the words that occur over `threshold` times, and the `renumbering` of a `Problem`."""
    require(
        tokenizer.unk is not None and not tokenizer.fixed_vocabulary,
        f"The {tokenizer.kind} vocabulary cannot lose a token, so the first number of --model.prune must be 0.",
    )
    counts = np.zeros(len(tokenizer), np.int64)
    for chunk in resident.chunks(tokens):
        np.add.at(counts, chunk, 1)
    kept = counts > threshold
    markers = tokenizer.eos, tokenizer.bos, tokenizer.unk, tokenizer.eod
    kept[[marker for marker in markers if marker is not None]] = True
    renumbering = np.where(kept, kept.cumsum() - 1, kept.sum() + (~kept).cumsum()).astype(np.int32)
    words = [token for token, is_kept in zip(tokenizer.tokens, kept, strict=True) if is_kept]
    return restore(words, tokenizer.settings()), renumbering
