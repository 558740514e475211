"""Faster modules that take the place of two in a `transformers` model. They compute the same functions."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nextword_plugins.kernels.products import FEW, linear, prefers_onednn

if TYPE_CHECKING:
    from transformers import PreTrainedModel

COLUMNS = 1024  # of the logits, in one product


class OutputLayer(nn.Linear):
    """On a CPU, one product with the whole vocabulary runs at two thirds of the speed of several narrower ones."""

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        is_plain = type(weight) is nn.Parameter and weight.is_cpu and weight.dtype == input.dtype == torch.float32
        rows = input.reshape(-1, input.size(-1))  # [N,H]
        if not is_plain or len(rows) < FEW or torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
            return F.linear(input, weight, self.bias)
        if prefers_onednn():
            return linear(input, weight, self.bias)
        logits = rows.new_empty(len(rows), len(weight))  # [N,V]
        for vectors, part in zip(weight.split(COLUMNS), logits.split(COLUMNS, 1), strict=True):
            torch.mm(rows, vectors.T, out=part)
        if self.bias is not None:
            logits += self.bias
        return logits.view(*input.shape[:-1], len(weight))


def speed_up(original: "PreTrainedModel") -> None:
    """Give a model the faster output layer, and torch's own kernel for GPT-2's GELU, which takes eight passes there."""
    from transformers.activations import NewGELUActivation

    output = original.get_output_embeddings()
    if type(output) is nn.Linear:
        output.__class__ = OutputLayer
    for module in original.modules():
        for name, child in module.named_children():
            # In 16 bits the two round differently.
            if type(child) is NewGELUActivation and original.dtype == torch.float32:
                setattr(module, name, nn.GELU("tanh"))
