"""Touvron et al. (2023), "LLaMA: Open and Efficient Foundation Language Models".

    x ← x + SelfAttention(RMSNorm(x))
    x ← x + SwiGLU(RMSNorm(x))

The Transformer as it is built today: no biases, a norm before each layer, and positions that are relative, so that
keys stay valid from one segment to the next. The two layers are in self_attention.py and feed_forward.py.
"""

from functools import partial

from nextword.errors import require_positive
from nextword_plugins.architectures.feed_forward import FeedForward
from nextword_plugins.architectures.self_attention import SelfAttention
from nextword_plugins.architectures.stack import Stack


class Llama(Stack):
    """A Transformer with rotary positions, RMSNorm, SwiGLU and a sliding window (Touvron et al., 2023)."""

    settle_options = staticmethod(SelfAttention.settle_options)

    def __init__(
        self,
        width: int,
        layers: int = 2,
        heads: int = 4,
        key_heads: int | None = None,
        head_width: int | None = None,
        inner: int | None = None,
        window: int | None = None,
        theta: float = 10_000.0,
        qk_norm: bool = False,
        dropout: float = 0.0,
        eps: float = 1e-6,
    ) -> None:
        """
        Args:
            layers: The number of blocks, each of attention and a feed-forward layer.
            heads: Attention heads.
            key_heads: Heads of keys and values. They must divide `heads`, their default.
            head_width: The width of a head. By default width / heads, rounded up to an even number.
            inner: The width of the feed-forward layers. By default 8/3 × width.
            window: How many tokens each one sees in each layer, itself included. By default --data.segment, and at
                least 128.
            theta: The base of the rotary positions.
            qk_norm: Normalise each head's queries and keys.
            dropout: The rate on the input, the output and what each layer adds.
            eps: What each RMSNorm adds to the mean square.
        """
        require_positive(layers=layers)

        def attention(width: int) -> SelfAttention:
            return SelfAttention(width, heads, key_heads, head_width, window, theta, qk_norm, eps)

        super().__init__(width, [attention, partial(FeedForward, inner=inner)], layers, dropout, eps=eps)
