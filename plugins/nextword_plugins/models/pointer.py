"""Merity et al. (2017), "Pointer Sentinel Mixture Models".

    a = softmax([q·k₀ + b₀, …, q·k_W + b_W, s·h])        over the last W tokens, and a sentinel
    p(w) = a_sentinel p_vocabulary(w) + Σ a_d · [the token d places back is w]

A word that has occurred is likely to occur again, however rare it is. Here a token's key comes from the states before
and after it, and b is a learned bias by distance. A lexicon sees one position at a time, so the pointer's weights and
tokens travel to it as more columns of `hidden`.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nextword import Backbone, LanguageModel, Lexicon, Output, State
from nextword.errors import require, require_positive
from nextword_plugins.architectures.lstm import LSTM
from nextword_plugins.kernels.cross_entropy import log_softmax
from nextword_plugins.kernels.products import Linear, matmul
from nextword_plugins.lexicons.softmax import FusedLossLexicon

BLOCK = 256  # queries at a time
SENTINEL_BIAS = 6  # so that the model starts by copying little


class Pointer(LanguageModel):
    """Any backbone and lexicon, with a trained pointer that copies recent tokens (Merity et al., 2017)."""

    def __init__(
        self,
        backbone: Callable[[int], Backbone] = LSTM,
        window: int = 256,
        key_width: int = 64,
        reach: int | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            backbone: The architecture. `nextword plugins` lists them.
            window: How many of the latest tokens it can copy.
            key_width: The width of its queries and keys.
            reach: Copy from this many tokens, in place of `window`. It can change after training, as `at_test` does.
        """
        super().__init__(backbone, **kwargs)
        require_positive(window=window, key_width=key_width, reach=reach)
        self.window = window
        self.key_width = key_width
        self.reach = reach

    def build_modules(self) -> None:
        super().build_modules()
        width = self.backbone.output_width or self.width
        require(width == self.width, f"Pointer needs a backbone that keeps the width of {self.width}, not {width}.")
        require(len(self.tokenizer) <= 1 << 24, "Pointer keeps ids in float32, which holds 16,777,216 of them.")
        reach = self.reach or self.window
        self.backbone = Pointing(self.backbone, width, self.window, self.key_width, reach)
        self.lexicon = Mixture(self.lexicon, width, reach)


class Pointing(Backbone):
    """Wraps a backbone, and appends the pointer's attention to its output.

    The input [B,T,D+1] has the token ids in its last column. The output [B,T,D+1+2W] holds the inner backbone's
    output, log a_sentinel, the other weights a, and their tokens.

    The state is the inner backbone's, the window's keys [B,W−1,K] and ids [B,W−1], and the next key's first half.
    """

    no_decay = ("by_distance",)

    def __init__(self, inner: Backbone, width: int, window: int, key_width: int, reach: int) -> None:
        super().__init__()
        self.inner = inner
        self.reach = reach
        self.output_width = width + 1 + 2 * reach
        self.project = Linear(width, 3 * key_width, bias=False)
        self.sentinel = nn.Parameter(torch.zeros(width))
        self.by_distance = nn.Parameter(torch.zeros((window**2).bit_length()))  # two for each doubling
        distances = range(reach, 0, -1)
        # Beyond the window, the bias is that of its farthest full bucket, and the weight falls as 1 / distance.
        buckets = [((distance if distance <= window else window - 1) ** 2).bit_length() - 1 for distance in distances]
        fading = [-math.log(max(1, distance / window)) for distance in distances]
        self.buckets: Tensor
        self.fading: Tensor
        self.register_buffer("buckets", torch.tensor(buckets), persistent=False)
        self.register_buffer("fading", torch.tensor(fading), persistent=False)

    def forward(self, x: Tensor, state: Any = None) -> Output:
        B, T, _ = x.shape
        W = self.reach
        output = self.inner(x[..., :-1], state[0] if state else None)
        h = output.extras.get("undropped", output.hidden)
        query, after, before = self.project(h).chunk(3, 2)  # [B,T,K] each
        K = query.size(2)
        if state:
            _, keys, ids, last = state
        else:
            keys = after.new_zeros(B, W - 1, K)
            ids = x.new_full((B, W - 1), -1)
            last = torch.zeros_like(before[:, :1])

        # A token's key is the sum of projections of the states before and after it.
        before = torch.cat([last, before], 1)  # [B,T+1,K]
        keys = torch.cat([keys, after + before[:, :-1]], 1)  # [B,W−1+T,K]
        ids = torch.cat([ids, x[..., -1].detach()], 1)
        blocks = enumerate((query / K**0.5).split(BLOCK, 1))
        scores = torch.cat([window_scores(block, keys[:, n * BLOCK :], W) for n, block in blocks], 1)  # [B,T,W]
        tokens = ids.unfold(1, W, 1)  # [B,T,W], oldest first; −1 is before the text's start
        scores = scores + (self.by_distance[self.buckets] + self.fading)
        scores = scores + ((ids < 0) * -1e4).unfold(1, W, 1)
        sentinel = (h * self.sentinel).sum(2, keepdim=True) + SENTINEL_BIAS
        log_a = log_softmax(torch.cat([sentinel, scores], 2))
        hidden = torch.cat([output.hidden, log_a[..., :1], log_a[..., 1:].exp(), tokens.clamp(min=0)], 2)
        state = output.state, keys[:, T:], ids[:, T:], before[:, T:]
        return replace(output, hidden=hidden, state=state, extras=output.extras | {"undropped": h})

    # The other methods delegate to the inner backbone.

    def collecting(self) -> Any:
        return self.inner.collecting()

    def carry(self, state: Any) -> State:
        return self.inner.carry(state[0]), *(tensor.detach() for tensor in state[1:])

    def refresh(self, state: Any) -> State:
        return state[0] if state[0] is None else self.inner.refresh(state[0]), *state[1:]

    def forgets(self, segment: int, length: int) -> str | None:
        return self.inner.forgets(segment, length)

    def protocol(self) -> dict[str, Any]:
        return self.inner.protocol()

    def recurrent_weights(self) -> dict[str, Tensor]:
        return {f"inner.{name}": weight for name, weight in self.inner.recurrent_weights().items()}

    def transitions(self) -> dict[str, Tensor]:
        return self.inner.transitions()


def window_scores(query: Tensor, keys: Tensor, W: int) -> Tensor:
    """Return the scores [B,T,W] of each query t [B,T,K] against the keys t to t + W − 1."""
    T = query.size(1)
    scores = matmul(query, keys[:, : T + W - 1].mT)  # [B,T,T+W−1]
    # Row t must move left by t. Reading the same memory in rows that are one longer does that.
    return F.pad(scores.flatten(1), (0, T)).unflatten(1, (T, T + W))[..., :W]


class Mixture(FusedLossLexicon):
    """Mixes another lexicon's probabilities with the pointer's."""

    def __init__(self, inner: Lexicon, width: int, window: int) -> None:
        super().__init__()
        self.inner = inner
        self.size = inner.size
        self.sizes = [width, 1, window, window]

    def embed(self, tokens: Tensor) -> Tensor:
        return torch.cat([self.inner.embed(tokens), tokens[..., None]], -1)

    def log_probs(self, hidden: Tensor) -> Tensor:
        h, gate, weights, tokens = hidden.split(self.sizes, -1)
        inner_log_probs = self.inner.log_probs(h)
        return mixed(gate + inner_log_probs, torch.zeros_like(inner_log_probs).scatter_add(-1, tokens.long(), weights))

    def logits(self, hidden: Tensor) -> Tensor:
        """Return scores with the inner lexicon's normaliser."""
        return self.log_probs(hidden) + self.inner.logits(self.representation(hidden)).logsumexp(-1, keepdim=True)

    def losses(self, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mixture's losses. To save time, the inner lexicon is trained as if there were no pointer."""
        h, gate, weights, tokens = hidden.split(self.sizes, 1)
        inner_nll, inner_total = self.inner.losses(h, targets)
        copied = (weights * (tokens == targets[:, None])).sum(1)
        nll = -mixed(gate[:, 0] - (inner_nll.detach() if self.training else inner_nll), copied)
        if self.training:  # the added terms are zero, and only carry the inner lexicon's gradient
            return nll + (inner_nll - inner_nll.detach()), nll.sum() + (inner_total - inner_total.detach())
        return nll, nll.sum()

    def word_vectors(self) -> Tensor | None:
        return self.inner.word_vectors()

    def representation(self, vectors: Tensor) -> Tensor:
        return vectors[..., : self.sizes[0]]


def mixed(log_generated: Tensor, copied: Tensor) -> Tensor:
    """Return log(exp(log_generated) + copied), with a finite gradient where nothing is copied."""
    return torch.logaddexp(log_generated, copied.clamp(min=1e-30).log()).where(copied > 1e-30, log_generated)
