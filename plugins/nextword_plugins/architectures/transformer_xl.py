"""Dai et al. (2019), "Transformer-XL: Attentive Language Models Beyond a Fixed-Length Context".

Each layer attends over a memory of its own past inputs. Positions enter only as distances between a
query and a key, so that memory stays valid as it moves back, and can be longer at test time.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from nextword import Backbone, Output, State
from nextword.contracts import map_state
from nextword.errors import require, require_fraction, require_positive
from nextword_plugins.architectures.block import Block, initializer
from nextword_plugins.kernels.aligned import aligned_attention
from nextword_plugins.kernels.append import append
from nextword_plugins.kernels.compiled import compiled
from nextword_plugins.kernels.dropout import Dropout
from nextword_plugins.kernels.frozen import Frozen
from nextword_plugins.kernels.products import Linear
from nextword_plugins.kernels.relative_attention import blocked_attention

Memory = tuple[tuple[Tensor, ...], tuple[tuple[Tensor, Tensor], ...] | None]  # by layer: inputs, keys and values
FUSED_WIDTH = 256  # a narrower model generates a sample in less time than the one-token kernel takes to load


class RelativeBlock(Block):
    def forward(
        self,
        x: Tensor,
        past: tuple[Tensor, ...],
        distance_key: Tensor,
        biases: Tensor,
        attend: Callable[..., Tensor],
        join: Callable[[Tensor, Tensor], Tensor],
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Read x [B,T,D] after the keys and values in `past`. Also return those of both, [B,n,m+T,e] each."""
        z = self.attention_input(x)
        key, value = map(join, past, self.keys_and_values(z))
        query = self.by_head(self.query(z))  # [B,n,T,e]
        content, position = torch.add(biases, query, alpha=self.head_width**-0.5).unbind()  # q + u and q + v, scaled
        return self.finish(x, attend(content, position, key, value, distance_key)), key, value


class TransformerXL(Backbone):
    """A Transformer with segment recurrence and relative positions (Dai et al., 2019).

    Its state holds each layer's past inputs [B,m,D], oldest first. While the weights do not change, it also
    caches their keys and values [B,n,m,e].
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
        reference: bool = False,
        untied_biases: bool = False,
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
            reference: Cache nothing, and use the plain attention below.
            untied_biases: Give each layer its own u and v, as the authors' `untie_r` does. By default they share them.
        """
        super().__init__()
        require_positive(layers=layers, heads=heads, head_width=head_width, inner=inner, clamp=clamp)
        require_fraction(dropout=dropout, attention_dropout=attention_dropout)
        require(width % 2 == 0, f"Sinusoid positions need an even width, not {width}.")
        require(head_width or width % heads == 0, f"{heads} heads do not divide the width {width}; set head_width.")
        require(memory >= same_length, f"memory must be at least {int(same_length)}, not {memory}.")
        head_width = head_width or width // heads
        self.memory = memory
        self.same_length = same_length
        self.clamp = clamp
        self.attention_dropout = attention_dropout
        self.reference = reference
        self.distance_cache = Frozen()
        self.blocks = nn.ModuleList(
            RelativeBlock(width, heads, head_width, inner or 4 * width, dropout, pre_norm) for _ in range(layers)
        )
        self.distance_keys = nn.ModuleList(Linear(width, heads * head_width, bias=False) for _ in range(layers))
        self.roles = {"content_bias": "rest", "distance_bias": "rest"}
        shape = (layers, heads, head_width) if untied_biases else (heads, head_width)
        self.content_bias = nn.Parameter(torch.randn(shape) * init_std)  # the paper's u
        self.distance_bias = nn.Parameter(torch.randn(shape) * init_std)  # the paper's v
        self.dropout = Dropout(dropout)
        self.apply(initializer(init_std))

    def forward(self, x: Tensor, state: Memory | None = None) -> Output:
        memories, caches = state or ((x[:, :0],) * len(self.blocks), None)
        frozen = not (self.reference or self.training or torch.is_grad_enabled())
        farthest = min(memories[0].size(1) + x.size(1), self.clamp or sys.maxsize)
        project = self.cached_distance_keys if frozen else self.project_distances
        distance_keys = project(farthest, x)
        plain = self.reference or not x.is_cpu or torch.compiler.is_compiling()  # a GPU fuses the plain attention
        join = append if frozen and not torch.compiler.is_compiling() else concatenate
        reach = self.memory if self.same_length else None
        rate = self.attention_dropout if self.training else 0.0
        attend = partial(attention if plain else blocked_attention, reach=reach, rate=rate)
        scale = self.content_bias.size(-1) ** -0.5
        scaled = torch.stack([self.content_bias, self.distance_bias], -3)[..., None, :, None, :] * scale
        layer_biases = scaled.unbind() if scaled.dim() == 6 else [scaled] * len(self.blocks)  # [2,1,n,1,e] each

        x = self.dropout(x * x.size(-1) ** 0.5)
        kernel = compiled("one_token") if frozen and not plain and is_one_wide_token(x) else None
        inputs = []
        keys_values = []
        block: Any
        for index, (block, memory, biases) in enumerate(zip(self.blocks, memories, layer_biases, strict=True)):
            if index:
                self.offer(index, x)
            past = caches[index] if frozen and caches else block.keys_and_values(block.attention_input(memory))
            inputs.append(join(memory, x))
            if kernel:
                x, key, value = kernel.read_token(block, x, past, distance_keys[index], biases, reach)
            else:
                x, key, value = block(x, past, distance_keys[index], biases, attend, join)
            keys_values.append((key, value))
        return Output(self.dropout(x), (tuple(inputs), tuple(keys_values) if frozen else None))

    def project_distances(self, farthest: int, like: Tensor) -> list[Tensor]:
        """Return each layer's keys [1,n,farthest+1,e] for the distances from `farthest` down to 0."""
        sinusoids = self.dropout(self.sinusoids(torch.arange(farthest, -1, -1, device=like.device), like))
        blocks: Any = self.blocks
        return [block.by_head(layer(sinusoids)) for block, layer in zip(blocks, self.distance_keys, strict=True)]

    @torch.compiler.disable
    def cached_distance_keys(self, farthest: int, like: Tensor) -> list[Tensor]:
        """Like `project_distances`, but cut from a cached table that is long enough to be rarely recomputed."""
        length = min(1 << max(farthest, self.memory).bit_length(), self.clamp or sys.maxsize)
        precision = like.dtype, torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled("cuda")

        def project() -> list[Tensor]:
            return [key.contiguous() for key in self.project_distances(length, like)]

        keys = self.distance_cache.get(project, self.distance_keys.parameters(), length, precision)
        return [key[:, :, -farthest - 1 :] for key in keys]

    def sinusoids(self, distances: Tensor, like: Tensor) -> Tensor:
        """Encode distances [S] as [1,S,D]: sines, then cosines. Half precision could not tell far distances apart."""
        dtype = torch.promote_types(like.dtype, torch.float32)
        width = like.size(-1)
        frequencies = 10000 ** -(torch.arange(0, width, 2, dtype=dtype, device=like.device) / width)
        angles = distances[:, None] * frequencies
        return torch.cat([angles.sin(), angles.cos()], -1).to(like.dtype)[None]

    def carry(self, state: Memory) -> State:
        start = max(0, state[0][0].size(1) - self.memory)
        return map_state(lambda tensor: tensor[..., start:, :].detach(), state)

    def forgets(self, segment: int, length: int) -> str | None:
        if self.memory or length <= segment:
            return None
        return (
            f"Without a memory this Transformer-XL starts afresh after {segment} tokens, but its input is longer. "
            f"Give it a memory with --model.backbone.memory {segment}, or raise --data.segment."
        )

    def refresh(self, state: Memory) -> State:
        return state[0], None


def is_one_wide_token(x: Tensor) -> bool:
    """Return whether x [B,T,D] is a single float32 token that is wide enough for the one-token kernel."""
    return x.numel() == x.size(2) >= FUSED_WIDTH and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def concatenate(past: Tensor, new: Tensor) -> Tensor:
    return torch.cat([past, new], -2)


def attention(
    content: Tensor, position: Tensor, key: Tensor, value: Tensor, distance_key: Tensor, reach: int | None, rate: float
) -> Tensor:
    """Attend from the scaled queries q + u and q + v [B,n,T,e] to keys [B,n,S,e], which end at the same position.

    `distance_key` [1,n,R+1,e] is for the distances R down to 0; greater ones count as R. Only distances below
    `reach` are seen.
    """
    T = content.size(2)
    S = key.size(2)
    R = distance_key.size(2) - 1
    positions = torch.arange(S, device=key.device)
    distance = positions[-T:, None] - positions  # [T,S] from each query back to each key
    by_distance = position @ distance_key.mT  # [B,n,T,R+1]
    bias = by_distance.gather(3, (R - distance.clamp(0, R)).expand(*by_distance.shape[:3], S))
    bias = bias.masked_fill((distance < 0) | (distance >= (reach or S)), -torch.inf)
    return aligned_attention(content, key, value, bias, rate, scale=1)
