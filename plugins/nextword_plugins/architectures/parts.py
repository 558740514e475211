"""Small parts that the layers of a `Stack` share."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nextword_plugins.kernels.norm import rms_norm
from nextword_plugins.kernels.products import Linear


def projection(inputs: int, outputs: int) -> Linear:
    """Return a linear layer with small initial weights and no bias, as in Llama."""
    layer = Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=0.02)
    return layer


class RMSNorm(nn.Module):
    """x / √(mean x² + eps) · gain, over the last dimension (Zhang & Sennrich, 2019)."""

    no_decay = ("weight",)

    def __init__(self, width: int, eps: float = 1e-6) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x.to(self.weight.dtype), self.weight, self.eps)


class ShortConvolution(nn.Module):
    """Mixes each channel's last few values, and applies SiLU. Its state is the inputs that it will need again."""

    def __init__(self, channels: int, size: int, bias: bool) -> None:
        super().__init__()
        self.roles = {"weight": "rest"}
        self.weight = nn.Parameter(torch.empty(size, channels).uniform_(-(size**-0.5), size**-0.5))  # oldest first
        self.bias = nn.Parameter(torch.zeros(channels)) if bias else None

    def forward(self, x: Tensor, last_inputs: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the output for x [B,T,C], and the new `last_inputs` [B,size−1,C]."""
        B, T, C = x.shape
        size = len(self.weight)
        seen = torch.cat([x.new_zeros(B, size - 1, C) if last_inputs is None else last_inputs, x], 1)
        image = seen[:, None].permute(0, 3, 1, 2)  # [B,C,1,S]; the kernel is fastest with the channels last in memory
        mixed = F.conv2d(image, self.weight.T[:, None, None], self.bias, groups=C).permute(0, 2, 3, 1).view(B, T, C)
        return F.silu(mixed), seen[:, T:].clone()


class Decay(nn.Module):
    """Mamba-2's forgetting. Each head takes a step Δ = softplus(x + bias), and keeps exp(−A Δ) of its memory."""

    no_decay = ("log_rate", "bias")

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.log_rate = nn.Parameter(torch.empty(heads).uniform_(1, 16).log())  # log A
        steps = torch.empty(heads).uniform_(math.log(0.001), math.log(0.1)).exp()
        self.bias = nn.Parameter(steps.expm1().log())  # so that Δ starts at these steps

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """For x [B,T,n], return Δ and the logarithm of the share that is kept, [B,n,T] each."""
        step = F.softplus(x + self.bias)
        return step.mT, (-self.log_rate.exp() * step).mT


def by_head(x: Tensor, heads: int) -> Tensor:
    """Split into heads: [B,T,n·e] -> [B,n,T,e]."""
    return x.unflatten(2, (heads, -1)).transpose(1, 2)


def joined(heads: Tensor) -> Tensor:
    """Join the heads: [B,n,T,e] -> [B,T,n·e]."""
    return heads.transpose(1, 2).flatten(2)
