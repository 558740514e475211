"""The encoder-decoder of Vaswani et al. (2017), "Attention Is All You Need", with a layer norm before each sublayer."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nextword import Backbone, Output, State
from nextword.types import Config
from nextword_plugins.architectures.block import Block
from nextword_plugins.encoders.transformer import TransformerEncoder, stack, with_positions
from nextword_plugins.kernels.dropout import Dropout
from nextword_plugins.tasks.translation.task import EncoderDecoder


class TransformerTranslator(EncoderDecoder):
    """The Transformer encoder-decoder, with one tied embedding for both languages (Vaswani et al., 2017)."""

    def __init__(
        self, layers: int = 3, heads: int = 4, inner: int | None = None, dropout: float = 0.1, **kwargs: Any
    ) -> None:
        """
        Args:
            layers: The number of blocks in the encoder, and in the decoder.
            heads: Attention heads. They must divide the width.
            inner: The width of the feed-forward layers. By default 4 × width.
            dropout: The rate on the input and within the blocks.
        """
        self.shape: Config = {"layers": layers, "heads": heads, "inner": inner, "dropout": dropout}
        super().__init__(backbone=partial(Decoder, **self.shape), **kwargs)

    def build_modules(self) -> None:
        self.encoder = TransformerEncoder(self.width, **self.shape)
        super().build_modules()


class Decoder(Backbone):
    """The decoder. Its state is the source's mask [B,S], and each layer's keys and values of source and past words.

    `extras["attention"]` [B,T,S] is the last layer's attention to the source, averaged over its heads.
    """

    attends = True

    def __init__(self, width: int, layers: int, heads: int, inner: int | None, dropout: float) -> None:
        super().__init__()
        self.blocks: Any = stack(DecoderBlock, width, layers, heads, inner, dropout)
        self.norm = nn.LayerNorm(width)
        self.dropout = Dropout(dropout)

    def begin(self, source: Tensor, mask: Tensor, summary: Tensor) -> State:
        encoded = tuple(block.by_head(block.source_key_value(source)) for block in self.blocks)  # [B,2n,S,e] each
        pasts = tuple(layer[:, :, :0] for layer in encoded)  # empty
        return mask, encoded, pasts

    def forward(self, x: Tensor, state: Any = None) -> Output:
        mask, encoded, pasts = state
        x = self.dropout(with_positions(x, pasts[0].size(2)))
        extended = []
        for block, source, past in zip(self.blocks, encoded, pasts, strict=True):
            x, past, attention = block(x, past, source, mask)
            extended.append(past)
        return Output(self.norm(x), (mask, encoded, tuple(extended)), {"attention": attention.mean(1)})


class DecoderBlock(Block):
    """Attention to the words so far, attention to the source, and a feed-forward layer."""

    def __init__(self, width: int, *settings: Any) -> None:
        super().__init__(width, *settings)
        self.source_query = nn.Linear(width, width, bias=False)
        self.source_merge = nn.Linear(width, width, bias=False)
        self.source_key_value = nn.Linear(width, 2 * width, bias=False)
        self.source_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, past: Tensor, source: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """x [B,T,D] after m words -> the output, all keys and values [B,2n,m+T,e], and the attention [B,n,T,S]."""
        normed = self.norm1(x)
        past_length = past.size(2)
        past = torch.cat([past, self.by_head(self.key_value(normed))], 2)
        visible = torch.ones(x.size(1), past.size(2), dtype=torch.bool, device=x.device).tril(past_length)
        key, value = past.chunk(2, 1)
        heads = F.scaled_dot_product_attention(self.by_head(self.query(normed)), key, value, visible)
        x = x + self.dropout(self.merge(heads.transpose(1, 2).flatten(2)))

        key, value = source.chunk(2, 1)
        query = self.by_head(self.source_query(self.source_norm(x))) * self.head_width**-0.5
        attention = (query @ key.mT).masked_fill(~mask[:, None, None], -math.inf).softmax(3)
        x = x + self.dropout(self.source_merge((attention @ value).transpose(1, 2).flatten(2)))
        return x + self.feed_forward(self.norm2(x)), past, attention
