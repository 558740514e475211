"""A linear layer and its cross-entropy, a few rows at a time, so that the batch's logits never exist at once.

The gradient of the summed loss is softmax − one-hot, so it is made while each chunk's logits are at hand.
That takes three matrix products, where recomputing the logits in the backward pass would take four.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from nextword_plugins.kernels.products import linear

CHUNK = 1 << 21  # logits at a time, which stay in a processor's cache
MIN_ROWS = 200  # with fewer, reading the weights costs more than the products


def log_softmax(logits: Tensor) -> Tensor:
    """In at least float32: in half precision the probabilities would not sum to one."""
    return logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))


def cross_entropy(hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """[N,H], [V,H], [V], [N] -> each row's loss [N], and their sum, whose gradient costs nothing more."""
    learning = torch.is_grad_enabled() and (hidden.requires_grad or weight.requires_grad or bias.requires_grad)
    return _CrossEntropy.apply(hidden, weight, bias, targets, learning)


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, learning: bool) -> Any:
        device = hidden.device.type
        low = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if low else weight.dtype
        inputs = hidden.to(dtype), weight.to(dtype), bias.to(dtype), targets
        nll, gradients = _sweep(*inputs, weight.dtype if learning else None)
        ctx.save_for_backward(*inputs, *gradients)
        ctx.set_materialize_grads(False)
        return nll, nll.sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_rows: Tensor | None, of_sum: Tensor | None) -> Any:
        hidden, weight, bias, targets, *gradients = ctx.saved_tensors
        if of_rows is not None:  # the rows count unequally, so the stored gradient is of no use
            shares = of_rows if of_sum is None else of_rows + of_sum
            return *_sweep(hidden, weight, bias, targets, gradients[1].dtype, shares)[1], None, None
        return *(None if of_sum is None else gradient * of_sum for gradient in gradients), None, None


def _sweep(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor,
    targets: Tensor,
    dtype: torch.dtype | None,
    shares: Tensor | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """The losses, and if there is a `dtype` for them, the gradients of Σ shares · losses."""
    nll = hidden.new_empty(len(hidden), dtype=torch.promote_types(hidden.dtype, torch.float32))
    gradients = [torch.empty(x.shape, dtype=dtype, device=x.device) for x in (hidden, weight, bias)] if dtype else []
    chunks = max(1, len(hidden) // max(MIN_ROWS, CHUNK // len(weight)))
    for chunk in range(chunks):
        rows = slice(chunk * len(hidden) // chunks, (chunk + 1) * len(hidden) // chunks)
        words = targets[rows, None]
        nll[rows], probs = _softmax(hidden[rows], weight, bias, words)
        if gradients:
            errors = probs.scatter_(1, words, (-nll[rows, None]).expm1())  # softmax − one-hot
            errors = errors if shares is None else errors.mul_(shares[rows, None])
            gradients[2] = errors.sum(0) + (gradients[2] if chunk else 0)
            errors = errors.to(weight.dtype)
            gradients[0][rows] = errors @ weight
            if dtype == weight.dtype:
                gradients[1].addmm_(errors.T, hidden[rows], beta=1 if chunk else 0)
            else:
                gradients[1] = (errors.T @ hidden[rows]).to(gradients[1].dtype) + (gradients[1] if chunk else 0)
    return nll, gradients


def _softmax(hidden: Tensor, weight: Tensor, bias: Tensor, words: Tensor) -> tuple[Tensor, Tensor]:
    """The loss of each of `words` [n,1], and all probabilities [n,V]."""
    if hidden.is_cpu and hidden.element_size() >= 4:  # one exponential, in place, unless a probability underflows
        logits = linear(hidden, weight, bias)
        own = torch.softmax(logits, 1, out=logits).gather(1, words)[:, 0]
        if not (own < 1e-30).any():
            return -own.log(), logits
    log_probs = log_softmax(linear(hidden, weight, bias))
    return -log_probs.gather(1, words)[:, 0], log_probs.exp_()
