"""The Transformer of Vaswani et al. (2017) as a language model, after Al-Rfou et al. (2019).

Positions are absolute, learned, and added at every layer. So nothing computed in one window can be
reused in the next: the model either starts afresh (segments) or encodes the overlap again (sliding window).
"""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nextword import Backbone, Output, State
from nextword.errors import require, require_fraction, require_positive
from nextword_plugins.architectures.block import Block, initializer
from nextword_plugins.kernels.dropout import Dropout

WINDOW = 64  # the default where the data has no segments
Caches = tuple[Tensor, ...]  # each layer's keys and values [B,2n,m,e]


class CausalBlock(Block):
    def forward(self, x: Tensor, cache: Tensor | None, visible: Tensor | None, rate: float) -> tuple[Tensor, Tensor]:
        """Read x [B,T,D] after the m positions in `cache`. Also return the keys and values [B,2n,m+T,e] of both."""
        z = self.attention_input(x)
        key_value = self.by_head(self.key_value(z))  # [B,2n,T,e]
        if cache is not None:
            key_value = torch.cat([cache, key_value], 2)
        key, value = key_value.chunk(2, 1)
        query = self.by_head(self.query(z))  # [B,n,T,e]
        heads = F.scaled_dot_product_attention(query, key, value, visible, rate, is_causal=visible is None)
        return self.finish(x, heads), key_value


class Transformer(Backbone):
    """The vanilla Transformer, evaluated by sliding window or by segments (Al-Rfou et al., 2019).

    Its state is the current window: the inputs [B,m,D], and each layer's keys and values [B,2n,m,e].
    """

    def __init__(
        self,
        width: int,
        layers: int = 4,
        heads: int = 4,
        inner: int | None = None,
        window: int | None = None,
        stride: int | Literal["half"] | None = "half",
        dropout: float = 0.1,
        attention_dropout: float = 0.0,
        pre_norm: bool = True,
        init_std: float = 0.02,
    ) -> None:
        """
        Args:
            layers: The number of blocks.
            heads: Attention heads. They must divide the width.
            inner: The width of the feed-forward layers. By default 4 × width.
            window: The number of positions. By default --data.segment, so that each of them is trained.
            stride: In evaluation, slide a full window by this many tokens, by default by half. 1 gives every token a
                full context, and null reads each segment on its own.
            dropout: The rate on the input, the output and within the blocks.
            attention_dropout: The rate on the attention weights.
            pre_norm: Normalise before each sublayer and at the top, not after each sublayer.
            init_std: The spread of the initial weights.
        """
        super().__init__()
        window = WINDOW if window is None else window
        stride = max(1, window // 2) if stride == "half" else stride
        require_positive(layers=layers, heads=heads, inner=inner, window=window, stride=stride)
        require_fraction(dropout=dropout, attention_dropout=attention_dropout)
        require(width % heads == 0, f"{heads} heads do not divide the width {width}.")
        require((stride or 1) <= window, f"A stride of {stride} would skip tokens: the window is {window}.")
        self.window = window
        self.stride = stride
        self.attention_dropout = attention_dropout
        self.roles = {"positions": "tables"}
        self.positions = nn.Parameter(torch.randn(layers, window, width) * init_std)
        self.blocks = nn.ModuleList(
            CausalBlock(width, heads, width // heads, inner or 4 * width, dropout, pre_norm) for _ in range(layers)
        )
        self.norm = nn.LayerNorm(width) if pre_norm else nn.Identity()
        self.dropout = Dropout(dropout)
        self.apply(initializer(init_std))

    @staticmethod
    def settle_options(options: dict[str, Any], segment: int | None) -> None:
        if options.get("window", WINDOW) is None:
            options["window"] = segment or WINDOW
        window = options.get("window", WINDOW)
        if options.get("stride") == "half":
            require(
                window <= (segment or window),
                f"--model.backbone.window {window} would slide over positions that segments of {segment} never train. "
                f"Give --data.segment {window}, or leave the window out.",
            )
            options["stride"] = max(1, window // 2)

    def forward(self, x: Tensor, state: tuple[Tensor, Caches | None] | None = None) -> Output:
        stride = self.stride if self.stride and not self.training else self.window
        x = self.dropout(x * x.size(-1) ** 0.5)
        seen, caches = state or (x[:, :0], None)
        hidden = []
        while x.size(1):
            if seen.size(1) == self.window:  # full: slide, and encode what stays at its new positions
                seen = seen[:, stride:]
                caches = None
            new, x = x.tensor_split([self.window - seen.size(1)], 1)
            seen = torch.cat([seen, new], 1)
            top, caches = self.encode(new if caches else seen, caches, new.size(1))
            hidden.append(top[:, -new.size(1) :])
        return Output(self.dropout(self.norm(torch.cat(hidden, 1))), (seen, caches))

    def encode(self, x: Tensor, caches: Caches | None, new: int | None = None) -> tuple[Tensor, Caches]:
        """Read x [B,T,D] after the m positions in `caches`. Only its last `new` positions have not been read before."""
        m = caches[0].size(2) if caches else 0
        T = x.size(1)
        visible = torch.ones(T, m + T, dtype=torch.bool, device=x.device).tril(m) if m else None
        rate = self.attention_dropout if self.training else 0.0
        extended = []
        for index, block in enumerate(self.blocks):
            if index:
                self.offer(index, x, new)
            x, key_value = block(x + self.positions[index, m : m + T], caches and caches[index], visible, rate)
            extended.append(key_value)
        return x, tuple(extended)

    def carry(self, state: State) -> State:
        return super().carry(state) if self.stride and not self.training else None

    def forgets(self, segment: int, length: int) -> str | None:
        kept = self.window if self.stride else min(self.window, segment)
        if length <= kept or (self.stride or self.window) < self.window:
            return None
        border = (
            "the size of its window"
            if kept == self.window
            else f"at each segment's end, within a window of {self.window}"
        )
        return (
            f"This Transformer starts afresh after {kept} tokens, {border}, but its input is longer. "
            f"Let the window slide with --model.backbone.stride {max(1, self.window // 2)}, "
            "or train with a larger --model.backbone.window and --data.segment."
        )
