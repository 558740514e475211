"""What a tagger knows about each word. Each feature turns words into ids, and those into vectors [B,T,width]."""

from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np
import torch
from torch import Tensor, nn

from nextword import LanguageModel
from nextword.data.tokenizers import Tokenizer, is_unspaced

INITIAL_STD = 0.3  # of an embedding's entries


class Feature(nn.Module):
    """One kind of information about words. Its `forward` turns what `encode` gave into vectors [B,T,width]."""

    width: int

    def encode(self, words: Sequence[str]) -> dict[str, np.ndarray]:
        """Return this feature's entries of `batch.given` for a sentence, under names that no other feature uses."""
        raise NotImplementedError


class Words(Feature):
    """A learned embedding of each word."""

    def __init__(self, tokenizer: Tokenizer, width: int) -> None:
        super().__init__()
        self.tokenizer = tokenizer
        self.width = width
        self.embedding = small_embedding(len(tokenizer), width)

    def encode(self, words: Sequence[str]) -> dict[str, np.ndarray]:
        index = self.tokenizer.index
        unk = self.tokenizer.unk
        return {"words": np.array([index.get(self.tokenizer.fold(word), unk) for word in words])}

    def forward(self, given: dict[str, Tensor]) -> Tensor:
        return self.embedding(given["words"].clamp(min=0))


class Spelling(Feature):
    """A convolution over each word's characters, pooled by its maximum (Ma & Hovy, 2016)."""

    LETTERS = 16  # a longer word is known by its two ends
    EDGE = 0  # the id before and after a word's letters
    UNKNOWN = 1

    def __init__(self, alphabet: Sequence[str], width: int) -> None:
        super().__init__()
        self.index = {letter: number for number, letter in enumerate(alphabet, 2)}
        self.width = width
        self.embedding = small_embedding(len(alphabet) + 2, 32)
        self.convolution = nn.Linear(3 * 32, width)

    def encode(self, words: Sequence[str]) -> dict[str, np.ndarray]:
        ids = np.full((len(words), self.LETTERS + 2), -1, np.int32)
        half = self.LETTERS // 2
        for row, word in zip(ids, words, strict=True):
            letters = word[:half] + word[half:][-half:]
            row[: len(letters) + 2] = [self.EDGE, *(self.index.get(c, self.UNKNOWN) for c in letters), self.EDGE]
        return {"characters": ids}

    def forward(self, given: dict[str, Tensor]) -> Tensor:
        windows = given["characters"].flatten(0, 1).unfold(1, 3, 1)  # [BT,LETTERS,3]
        is_letter = windows[..., 2] >= 0
        scores = self.convolution(self.embedding(windows[is_letter]).flatten(1))  # [windows,width]
        words = is_letter.nonzero()[:, :1].expand_as(scores)
        pooled = scores.new_zeros(len(windows), self.width).scatter_reduce(0, words, scores, "amax", include_self=False)
        return pooled.view(*given["characters"].shape[:2], -1)


class Bigrams(Feature):
    """An embedding of each token together with the next, as segmenters use (Chen et al., 2015)."""

    def __init__(self, bigrams: Sequence[str], width: int) -> None:
        super().__init__()
        self.index = {bigram: number for number, bigram in enumerate(bigrams, 1)}
        self.width = width
        self.embedding = small_embedding(len(bigrams) + 1, width)

    @staticmethod
    def of(words: Sequence[str]) -> list[str]:
        """Return each token joined with the next. The last one is joined with an empty string."""
        return list(map("\t".join, pairwise([*words, ""])))

    def encode(self, words: Sequence[str]) -> dict[str, np.ndarray]:
        return {"bigrams": np.array([self.index.get(bigram, 0) for bigram in self.of(words)])}

    def forward(self, given: dict[str, Tensor]) -> Tensor:
        return self.embedding(given["bigrams"].clamp(min=0))


class Vectors(Feature):
    """Pretrained vectors. They stay fixed, so that words which training never shows still fit in with the others."""

    table: Tensor

    def __init__(self, words: Sequence[str], width: int) -> None:
        super().__init__()
        # Row 0 is for unknown words. Of a word that the file has twice, the first vector counts.
        self.index = {word: number for number, word in reversed(list(enumerate(words, 1)))}
        self.width = width
        self.register_buffer("table", torch.zeros(len(words) + 1, width))

    def fill(self, vectors: Tensor) -> None:
        """Store the vectors, scaled to the size of a fresh embedding's entries."""
        self.table[1:] = vectors * INITIAL_STD / vectors.square().mean().sqrt().clamp(min=1e-12)

    def encode(self, words: Sequence[str]) -> dict[str, np.ndarray]:
        return {"vectors": np.array([self.index.get(word) or self.index.get(word.lower(), 0) for word in words])}

    def forward(self, given: dict[str, Tensor]) -> Tensor:
        return self.table[given["vectors"].clamp(min=0)]


class Context(Feature):
    """A language model's output at each word's last token (Peters et al., 2017). It goes on learning."""

    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        self.tokenizer = model.tokenizer
        self.lexicon = model.lexicon
        self.backbone = model.backbone
        self.width = model.backbone.output_width or model.width

    def encode(self, words: Sequence[str]) -> dict[str, np.ndarray]:
        space = "" if is_unspaced("".join(words)) else " "
        pieces = self.tokenizer.encode_pieces([space + word if index else word for index, word in enumerate(words)])
        return {"pieces": np.array([self.tokenizer.bos, *chain(*pieces)]), "ends": np.cumsum(list(map(len, pieces)))}

    def forward(self, given: dict[str, Tensor]) -> Tensor:
        hidden = self.backbone(self.lexicon.embed(given["pieces"].clamp(min=0))).hidden
        # Its output layer is idle, and DDP wants a gradient for every parameter.
        idle = sum(parameter.flatten()[:1].sum() for parameter in self.lexicon.parameters())
        return hidden.take_along_dim(given["ends"].clamp(min=0)[..., None], 1) + 0 * idle


def small_embedding(size: int, width: int) -> nn.Embedding:
    return nn.Embedding.from_pretrained(torch.randn(size, width) * INITIAL_STD, freeze=False)
