"""Merity et al. (2017), "Pointer Sentinel Mixture Models".

    a = softmax([q·k₀ + b₀, …, q·k_W + b_W, s·h])        over the last W tokens, and a sentinel
    p(w) = a_sentinel p_vocabulary(w) + Σ a_d · [the token d places back is w]

A word that has occurred is likely to occur again, however rare it is. Here a token's key comes from the states before
and after it, and b is a learned bias by distance. A lexicon sees one position at a time, so the pointer's weights and
tokens travel to it as more columns of `hidden`.
"""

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

BLOCK = 256  # queries at a time


class Pointer(LanguageModel):
    """Any backbone and lexicon, with a trained pointer that copies recent tokens (Merity et al., 2017)."""

    def __init__(
        self, backbone: Callable[[int], Backbone] = LSTM, window: int = 256, key_width: int = 64, **kwargs: Any
    ) -> None:
        """
        Args:
            backbone: The architecture. `nextword plugins` lists them.
            window: How many of the latest tokens it can copy.
            key_width: The width of its queries and keys.
        """
        super().__init__(backbone, **kwargs)
        require_positive(window=window, key_width=key_width)
        self.window, self.key_width = window, key_width

    def build_modules(self) -> None:
        super().build_modules()
        width = self.backbone.output_width or self.width
        require(width == self.width, f"Pointer needs a backbone that keeps the width of {self.width}, not {width}.")
        require(len(self.tokenizer) <= 1 << 24, "Pointer keeps ids in float32, which holds 16,777,216 of them.")
        self.backbone = Pointing(self.backbone, width, self.window, self.key_width)
        self.lexicon = Mixture(self.lexicon, width, self.window)


class Pointing(Backbone):
    """[B,T,D+1], with the ids last -> [B,T,D+1+2W]: the states, log a_sentinel, the other a, and their tokens.

    Its state is the inner backbone's, the keys [B,W−1,K] and ids [B,W−1] in sight, and the next key's first half.
    """

    no_decay = ("by_distance",)

    def __init__(self, inner: Backbone, width: int, window: int, key_width: int) -> None:
        super().__init__()
        self.inner, self.window, self.output_width = inner, window, width + 1 + 2 * window
        self.project = Linear(width, 3 * key_width, bias=False)
        self.sentinel = nn.Parameter(torch.zeros(width))
        self.by_distance = nn.Parameter(torch.zeros((window**2).bit_length()))  # two for each doubling
        self.buckets: Tensor
        buckets = [(distance**2).bit_length() - 1 for distance in range(window, 0, -1)]
        self.register_buffer("buckets", torch.tensor(buckets), persistent=False)

    def forward(self, x: Tensor, state: Any = None) -> Output:
        (B, T, _), W = x.shape, self.window
        output = self.inner(x[..., :-1], state and state[0])
        h = output.extras.get("undropped", output.hidden)
        query, after, before = self.project(h).chunk(3, 2)  # [B,T,K] each
        K = query.size(2)
        keys, ids, last = state[1:] if state else (after.new_zeros(B, W - 1, K), x.new_full((B, W - 1), -1), None)
        before = torch.cat([torch.zeros_like(before[:, :1]) if last is None else last, before], 1)
        keys, ids = torch.cat([keys, after + before[:, :-1]], 1), torch.cat([ids, x[..., -1].detach()], 1)
        blocks = enumerate((query / K**0.5).split(BLOCK, 1))
        scores = torch.cat([in_window(q, keys[:, n * BLOCK :][:, : q.size(1) + W - 1]) for n, q in blocks], 1)
        tokens = ids.unfold(1, W, 1)  # [B,T,W], oldest first; −1 is before the text's start
        scores = scores + self.by_distance[self.buckets] + (tokens < 0) * -1e4
        sentinel = (h * self.sentinel).sum(2, keepdim=True) + 6  # so that it starts by copying little
        log_a = log_softmax(torch.cat([sentinel, scores], 2))
        hidden = torch.cat([output.hidden, log_a[..., :1], log_a[..., 1:].exp(), tokens.clamp(min=0)], 2)
        state = output.state, keys[:, T:], ids[:, T:], before[:, T:]
        return replace(output, hidden=hidden, state=state, extras=output.extras | {"undropped": h})

    # All else is the inner backbone's affair.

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


def in_window(query: Tensor, keys: Tensor) -> Tensor:
    """[B,T,K], [B,T+W−1,K] -> [B,T,W]. Row t must move left by t, as it does when rows are read one longer."""
    T, S = query.size(1), keys.size(1)
    return F.pad(matmul(query, keys.mT).flatten(1), (0, T)).unflatten(1, (T, S + 1))[..., : S - T + 1]


class Mixture(Lexicon):
    """Mixes another lexicon's probabilities with the pointer's."""

    def __init__(self, inner: Lexicon, width: int, window: int) -> None:
        super().__init__()
        self.inner, self.size, self.sizes = inner, inner.size, [width, 1, window, window]

    def embed(self, tokens: Tensor) -> Tensor:
        return torch.cat([self.inner.embed(tokens), tokens[..., None]], -1)

    def log_probs(self, hidden: Tensor) -> Tensor:
        h, gate, weights, tokens = hidden.split(self.sizes, -1)
        own = self.inner.log_probs(h)
        return mixed(gate + own, torch.zeros_like(own).scatter_add(-1, tokens.long(), weights))

    def nll(self, hidden: Tensor, targets: Tensor) -> Tensor:
        return self.losses(hidden.reshape(-1, hidden.size(-1)), targets.flatten())[0].view(targets.shape)

    def losses(self, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """In training the vocabulary learns from its own loss, as if there were no pointer, which is cheaper."""
        h, gate, weights, tokens = hidden.split(self.sizes, 1)
        own, total = self.inner.losses(h, targets)
        copied = (weights * (tokens == targets[:, None])).sum(1)
        nll = -mixed(gate[:, 0] - (own.detach() if self.training else own), copied)
        if self.training:  # the additions are zero, and bring the gradient
            return nll + (own - own.detach()), nll.sum() + (total - total.detach())
        return nll, nll.sum()

    def word_vectors(self) -> Tensor | None:
        return self.inner.word_vectors()

    def representation(self, vectors: Tensor) -> Tensor:
        return vectors[..., : self.sizes[0]]


def mixed(log_own: Tensor, copied: Tensor) -> Tensor:
    """log(exp(log_own) + copied), with a finite gradient where nothing is copied."""
    return torch.logaddexp(log_own, copied.clamp(min=1e-30).log()).where(copied > 1e-30, log_own)
