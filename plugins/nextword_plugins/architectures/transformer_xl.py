"""Dai et al. (2019), "Transformer-XL: Attentive Language Models Beyond a Fixed-Length Context".

Each layer attends over a memory of its own past inputs. Positions enter only as distances between a
query and a key, so that memory stays valid as it moves back, and can be longer at test time.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nextword import Backbone, Output, State
from nextword.errors import require, require_fraction, require_positive
from nextword_plugins.architectures.block import Block, initializer


class TransformerXL(Backbone):
    """A Transformer with segment recurrence and relative positions (Dai et al., 2019).

    Its state holds each layer's past inputs [B,m,D], oldest first.
    """

    def __init__(
        self,
        width: int,
        layers: int = 4,
        heads: int = 4,
        head_width: int | None = None,
        inner: int | None = None,
        memory: int = 64,
        same_length: bool = False,
        clamp: int | None = None,
        dropout: float = 0.1,
        attention_dropout: float = 0.0,
        pre_norm: bool = False,
        init_std: float = 0.02,
    ) -> None:
        """
        Args:
            layers: The number of blocks.
            heads: Attention heads.
            head_width: The width of a head. By default width / heads.
            inner: The width of the feed-forward layers. By default 4 × width.
            memory: Positions that are kept from one segment to the next.
            same_length: Let every token see exactly `memory` positions, wherever in its segment it stands.
            clamp: Treat greater distances as this one.
            dropout: The rate on the input, the positions, the output and within the blocks.
            attention_dropout: The rate on the attention weights.
            pre_norm: Normalise before each sublayer, not after it.
            init_std: The spread of the initial weights.
        """
        super().__init__()
        require_positive(layers=layers, heads=heads, head_width=head_width, inner=inner, clamp=clamp)
        require_fraction(dropout=dropout, attention_dropout=attention_dropout)
        require(width % 2 == 0, f"Sinusoid positions need an even width, not {width}.")
        require(head_width or width % heads == 0, f"{heads} heads do not divide the width {width}; set head_width.")
        require(memory >= same_length, f"memory must be at least {int(same_length)}, not {memory}.")
        head_width = head_width or width // heads
        self.memory, self.same_length, self.clamp = memory, same_length, clamp
        self.attention_dropout = attention_dropout
        self.blocks = nn.ModuleList(
            Block(width, heads, head_width, inner or 4 * width, dropout, pre_norm) for _ in range(layers)
        )
        self.distance_keys = nn.ModuleList(nn.Linear(width, heads * head_width, bias=False) for _ in range(layers))
        self.content_bias = nn.Parameter(torch.randn(heads, head_width) * init_std)  # the paper's u
        self.distance_bias = nn.Parameter(torch.randn(heads, head_width) * init_std)  # the paper's v
        self.dropout = nn.Dropout(dropout)
        self.apply(initializer(init_std))

    def forward(self, x: Tensor, state: Any = None) -> Output:
        memories = state or (x[:, :0],) * len(self.blocks)
        m, T = memories[0].size(1), x.size(1)
        places = torch.arange(m + T, device=x.device)
        distance = places[m:, None] - places  # [T,m+T] from each query back to each key
        hidden_keys = (distance < 0) | (distance >= self.memory) if self.same_length else distance < 0
        sinusoids = self.dropout(self.sinusoids(places.flip(0), x))  # [1,m+T,D], the farthest first

        x = self.dropout(x * x.size(-1) ** 0.5)
        extended = []
        block: Any
        for block, distance_key, memory in zip(self.blocks, self.distance_keys, memories, strict=True):
            extended.append(torch.cat([memory, x], 1))
            z = block.attention_input(extended[-1])  # [B,m+T,D]
            query = block.by_head(block.query(z[:, m:]))  # [B,n,T,e]
            key, value = block.by_head(block.key_value(z)).chunk(2, 1)  # [B,n,m+T,e] each

            scaled = (query + self.distance_bias[:, None]) * block.head_width**-0.5
            by_distance = torch.einsum("bnte,nse->bnts", scaled, block.by_head(distance_key(sinusoids))[0])
            bias = shift(by_distance).masked_fill(hidden_keys, -torch.inf)
            rate = self.attention_dropout * self.training
            heads = F.scaled_dot_product_attention(query + self.content_bias[:, None], key, value, bias, rate)
            x = block.finish(x, heads)
        return Output(self.dropout(x), tuple(extended))

    def sinusoids(self, distances: Tensor, like: Tensor) -> Tensor:
        """[S] -> [1,S,D]: all sines, then all cosines. Half precision could not tell far distances apart."""
        dtype, width = torch.promote_types(like.dtype, torch.float32), like.size(-1)
        frequencies = 10000 ** -(torch.arange(0, width, 2, dtype=dtype, device=like.device) / width)
        angles = (distances.clamp(max=self.clamp) if self.clamp else distances)[:, None] * frequencies
        return torch.cat([angles.sin(), angles.cos()], -1).to(like.dtype)[None]

    def carry(self, state: Any) -> State:
        return tuple(inputs[:, max(0, inputs.size(1) - self.memory) :].detach() for inputs in state)


def shift(scores: Tensor) -> Tensor:
    """[...,T,S] by falling distance -> [...,T,S] by key. Entries for future keys are left meaningless.

    Row i must move left by T − 1 − i. Padding each row by one and reading the memory back S at a time does that.
    """
    T, S = scores.shape[-2:]
    return F.pad(scores, (1, 0)).flatten(-2)[..., T:].unflatten(-1, (T, S))
