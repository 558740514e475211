"""The word vectors of a model as a `Space`: a run's own, or those of any model of the `transformers` library."""

import re

import numpy as np
import torch
from torch import Tensor, nn

from nextword import Tokenizer
from nextword.errors import require
from nextword_plugins.hub import Source
from nextword_plugins.probes.similarity import Space
from nextword_plugins.tokenizers.pretrained import HFTokenizer


def unsorted_space(tokenizer: Tokenizer, vectors: Tensor, text: np.ndarray | None = None) -> Space:
    """Return the space of a vocabulary whose ids are not sorted by frequency.

    Only the tokens in `text` get a rank. Ids that only pad the table are left out.
    """
    tokens = tokenizer.tokens
    labels = tokenizer.labels()
    if any(token == f"##{label}" for token, label in zip(tokens, labels, strict=True)):
        # WordPiece marks the pieces, and not the words. Without its mark, a piece would be rated as a word.
        labels = [token if token.isprintable() else label for token, label in zip(tokens, labels, strict=True)]
    kept = [n for n, token in enumerate(tokens[: len(vectors)]) if not re.fullmatch(r"<unused \d+>", token)]
    ranked = by_count(np.zeros(0, int) if text is None else text, np.array(kept))
    if len(kept) < len(vectors):
        vectors = vectors.detach().cpu()[kept]
    return Space([labels[n] for n in kept], vectors, torch.from_numpy(ranked))


def by_count(text: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Return the indices into `ids` of those that occur in the text, the most frequent first."""
    counts = np.zeros(len(ids), np.int64)
    for block in np.array_split(text, len(text) // (1 << 24) + 1):  # `bincount` copies its input as int64
        counts += np.bincount(block, minlength=ids.max() + 1)[ids]
    return np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]


def pretrained_space(name: str) -> Space:
    """Return a `transformers` model's output vectors, or its input vectors if it predicts no words."""
    files = Source(name)
    with torch.random.fork_rng(devices=[]):  # parts that the files lack are initialised at random
        table = _load_word_vectors(files)
    hf_tokenizer = files.tokenizer()
    tokenizer = HFTokenizer.of(hf_tokenizer.backend_tokenizer, len(table), eos_token=hf_tokenizer.eos_token)
    return unsorted_space(tokenizer, table)


def _load_word_vectors(files: Source) -> Tensor:
    files.file("config.json")  # a wrong name is refused before the slow import
    import transformers

    architectures = files.load(transformers.AutoConfig).architectures or []
    classes = (getattr(transformers, name) for name in architectures if hasattr(transformers, name))
    loader = next(classes, transformers.AutoModel)
    model, missing = files.load_with_report(loader)
    with files.explained():
        layer = model.get_output_embeddings() or model.get_input_embeddings()
    require(isinstance(layer, nn.Embedding | nn.Linear), f"{files.name} has no table of word vectors.")
    names = {name for name, weight in model.named_parameters(remove_duplicate=False) if weight is layer.weight}
    require(names - missing, f"The files of {files.name} lack its word vectors.")
    return layer.weight.detach().to(torch.float32, copy=True)
