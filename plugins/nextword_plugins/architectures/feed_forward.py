"""Shazeer (2020), "GLU Variants Improve Transformer", and the squared ReLU of So et al. (2021), "Primer".

swiglu: W₂ (silu(W₁ x) ⊙ W₃ x)        relu2: W₂ relu(W₁ x)²        x [B,T,D]
"""

from math import ceil
from typing import Literal

from torch import Tensor
from torch.nn import functional as F

from nextword import Backbone, Output, State
from nextword.errors import require_positive
from nextword_plugins.architectures.parts import projection


class FeedForward(Backbone):
    """A layer for a Stack that works on each token alone: SwiGLU (Shazeer, 2020) or a squared ReLU."""

    def __init__(self, width: int, inner: int | None = None, activation: Literal["swiglu", "relu2"] = "swiglu") -> None:
        """
        Args:
            inner: The inner width. By default it has as many weights as a plain layer of 4 × width.
            activation: A gated unit, or the square of a ReLU.
        """
        super().__init__()
        require_positive(inner=inner)
        self.gated = activation == "swiglu"
        inner = inner or (8 * ceil(width / 3) if self.gated else 4 * width)
        self.expand = projection(width, 2 * inner if self.gated else inner)
        self.contract = projection(inner, width)

    def forward(self, x: Tensor, state: State = None) -> Output:
        z = self.expand(x)
        if self.gated:
            gate, value = z.chunk(2, 2)  # [B,T,inner] each
            return Output(self.contract(F.silu(gate) * value))
        return Output(self.contract(z.relu().square()))
