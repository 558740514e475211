"""Attention as Llama has it, with the rotary positions of Su et al. (2021), "RoFormer".

    output = W softmax(rotate(q) rotate(k)ᵀ / √e) v        q [B,n,T,e]; k, v [B,g,S,e], each shared by n / g heads

Rotating both by their positions leaves a product that depends on their distance alone. So keys are cached unrotated,
and positions count from the oldest visible key. Counted from the text's start, their angles would outgrow float32.
"""

from functools import partial
from math import ceil
from typing import Any

import torch
from torch import Tensor, nn

from nextword import Backbone, Output
from nextword.errors import require, require_positive
from nextword.machine import float64_device
from nextword_plugins.architectures.parts import RMSNorm, by_head, joined, projection
from nextword_plugins.kernels.aligned import aligned_attention
from nextword_plugins.kernels.window_attention import blocked_attention

WINDOW = 128  # the shortest default
BLOCK = 512  # queries at a time, so that memory grows with the text and not with its square


class SelfAttention(Backbone):
    """A layer for a Stack: rotary attention with grouped keys, over a window that slides across segments.

    Its state is the keys and the values [B,g,m,e] that the next token will see.
    """

    def __init__(
        self,
        width: int,
        heads: int = 4,
        key_heads: int | None = None,
        head_width: int | None = None,
        window: int | None = None,
        theta: float = 10_000.0,
        qk_norm: bool = False,
        eps: float = 1e-6,
    ) -> None:
        """
        Args:
            heads: Attention heads.
            key_heads: Heads of keys and values (Ainslie et al., 2023). They must divide `heads`, their default.
            head_width: The width of a head. By default width / heads, rounded up to an even number.
            window: How many tokens each one sees, itself included. By default --data.segment, and at least 128.
            theta: The slowest pair of channels rotates by about 1 / theta radians for each token.
            qk_norm: Normalise each head's queries and keys (Henry et al., 2020).
            eps: What those norms add to the mean square.
        """
        super().__init__()
        require_positive(heads=heads, key_heads=key_heads, head_width=head_width, window=window, theta=theta)
        self.heads = heads
        self.key_heads = key_heads or heads
        self.window = window or WINDOW
        self.theta = theta
        self.head_width = e = head_width or 2 * ceil(width / (2 * heads))
        require(heads % self.key_heads == 0, f"{key_heads} key_heads do not divide the {heads} heads.")
        require(e % 2 == 0, f"Rotary positions rotate pairs of channels, so head_width must be even, not {e}.")
        self.project = projection(width, (heads + 2 * self.key_heads) * e)
        self.query_norm, self.key_norm = (RMSNorm(e, eps) if qk_norm else nn.Identity() for _ in range(2))
        self.merge = projection(heads * e, width)

    @staticmethod
    def settle_options(options: dict[str, Any], segment: int | None) -> None:
        if options.get("window") is None:
            options["window"] = max(WINDOW, segment or 0)

    def forward(self, x: Tensor, state: tuple[Tensor, Tensor] | None = None) -> Output:
        hidden = []
        for block in x.split(BLOCK, 1):
            query, key, value = self.projections(block)
            if state:
                key = torch.cat([state[0], key], 2)
                value = torch.cat([state[1], value], 2)
            hidden.append(self.merge(joined(self.attend(query, key, value))))
            first = max(0, key.size(2) - self.window + 1)
            state = key[:, :, first:], value[:, :, first:]
        return Output(torch.cat(hidden, 1) if len(hidden) > 1 else hidden[0], state)

    def within(self, x: Tensor, visible: Tensor | None) -> Tensor:
        """Attend within whole rows x [B,T,D], in both directions. `visible` [B,1,T,T] says which keys a query sees."""
        query, key, value = self.projections(x)
        query, key = self.rotated(query, key)
        heads = aligned_attention(query, key, value, visible, scale=self.head_width**-0.5, enable_gqa=True)
        return self.merge(joined(heads))

    def projections(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Project x [B,T,D] to the queries [B,n,T,e], and the keys and the values [B,g,T,e]."""
        n = self.heads
        g = self.key_heads
        query, key, value = by_head(self.project(x), n + 2 * g).split([n, g, g], 1)
        return self.query_norm(query).to(value.dtype), self.key_norm(key).to(value.dtype), value

    def rotated(self, query: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
        """Rotate queries [B,n,T,e] and keys [B,g,S,e], of which the last T are at the queries' positions."""
        T = query.size(2)
        S = key.size(2)
        e = self.head_width
        device = float64_device(key.device)
        rates = self.theta ** -(torch.arange(0, e, 2, dtype=torch.float64, device=device) / e)
        angles = torch.arange(S, device=device)[:, None] * rates  # [S,e/2]
        cos = angles.cos().to(key.dtype).to(key.device)
        sin = angles.sin().to(key.dtype).to(key.device)
        return rotate(query, cos[-T:], sin[-T:]), rotate(key, cos, sin)

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Attend from each query to the keys in its window, which ends at its own position."""
        T = query.size(2)
        S = key.size(2)
        query, key = self.rotated(query, key)
        attend = partial(aligned_attention, query, key, value, scale=self.head_width**-0.5, enable_gqa=True)
        blocked = query.is_cpu and query.requires_grad
        if T == S <= self.window and not blocked:  # a GPU's fastest kernel takes no mask
            return attend(None, is_causal=True)
        positions = torch.arange(S, device=key.device)
        distance = positions[-T:, None] - positions  # [T,S]
        visible = (distance >= 0) & (distance < self.window)
        return blocked_attention(query, key, value, visible, self.window) if blocked else attend(visible)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotate the channels i and i + e/2 of x [B,n,T,e] as a pair, by the angles [T,e/2]."""
    return torch.addcmul(x * torch.cat([cos, cos], 1), x.roll(x.size(3) // 2, 3), torch.cat([-sin, sin], 1))
