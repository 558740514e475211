"""Dropout that draws 16 random bits for each value. On a CPU, torch's draws 64, which can be 7% of a step."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEVELS = 1 << 16


def dropout(x: Tensor, rate: float, training: bool = True) -> Tensor:
    """Compute `F.dropout`, with the rate rounded to a multiple of 2⁻¹⁶."""
    if not (training and rate):
        return x
    if not x.is_cpu or torch.compiler.is_compiling():
        return F.dropout(x, rate)
    dropped = min(round(rate * LEVELS), LEVELS - 1)
    bits = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(1 << 63), None)  # four draws in each
    draws = bits.view(torch.int16)[: x.numel()].view(x.shape)  # uniform from −LEVELS / 2 up
    mask = torch.empty(x.shape, dtype=x.dtype)
    torch.ge(draws, dropped - LEVELS // 2, out=mask)
    return x * mask.mul_(LEVELS / (LEVELS - dropped))


class Dropout(nn.Module):
    """Dropout. When locked, each row of [B,T,D] keeps one mask for the whole segment (Gal & Ghahramani, 2016)."""

    def __init__(self, rate: float, locked: bool = False) -> None:
        super().__init__()
        self.rate = rate
        self.locked = locked

    def forward(self, x: Tensor) -> Tensor:
        if self.locked and self.training and self.rate:
            return x * dropout(torch.ones_like(x[:, :1]), self.rate)
        return dropout(x, self.rate, self.training)
