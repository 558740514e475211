"""A linear layer and its cross-entropy, a few rows at a time, so that the batch's logits never exist at once.

The gradient of the summed loss is softmax − one-hot, so it is made while each chunk's logits are at hand.
That takes three matrix products, where recomputing the logits in the backward pass would take four.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from nextword_plugins.kernels.products import ROUND, fastest, linear

CHUNK = 1 << 21  # logits at a time, which stay in a processor's cache
GPU_CHUNK = 1 << 27  # there each operation costs a launch, so blocks are as large as memory easily allows
MIN_ROWS = 200  # with fewer, reading the weights costs more than the products


def log_softmax(logits: Tensor) -> Tensor:
    """Return the log-softmax in at least float32: in half precision the probabilities would not sum to one."""
    return logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))


def cross_entropy(hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's loss [N], and the sum of the losses, whose gradient costs nothing more.

    The shapes are hidden [N,H], weight [V,H], bias [V] and targets [N].
    """
    needs_grad = torch.is_grad_enabled() and (hidden.requires_grad or weight.requires_grad or bias.requires_grad)
    return _CrossEntropy.apply(hidden, weight, bias, targets, needs_grad)


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, needs_grad: bool
    ) -> tuple[Tensor, Tensor]:
        device = hidden.device.type
        autocast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if autocast else weight.dtype
        inputs = hidden.to(dtype), weight.to(dtype), bias.to(dtype), targets
        nll, gradients = _losses_and_gradients(*inputs, weight.dtype if needs_grad else None)
        ctx.save_for_backward(*inputs, *gradients)
        ctx.set_materialize_grads(False)
        return nll, nll.sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_nll: Tensor | None, d_total: Tensor | None) -> tuple[Tensor | None, ...]:
        hidden, weight, bias, targets, *gradients = ctx.saved_tensors
        if d_nll is not None:  # the rows count unequally, so the stored gradient is of no use
            row_weights = d_nll if d_total is None else d_nll + d_total
            _, gradients = _losses_and_gradients(hidden, weight, bias, targets, gradients[1].dtype, row_weights)
            return *gradients, None, None
        return *(None if d_total is None else gradient * d_total for gradient in gradients), None, None


def _losses_and_gradients(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor,
    targets: Tensor,
    dtype: torch.dtype | None,
    row_weights: Tensor | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """Return the losses [N], and the gradients of Σ row_weights · losses for hidden, weight and bias.

    The gradients have this `dtype`. If it is None, they are not computed.
    """
    N = len(hidden)
    with_onednn = hidden.is_cpu and bool(torch.backends.mkldnn.enabled)  # it is off while FLOPs are counted
    if with_onednn and N > ROUND and N % ROUND:  # oneDNN makes and keeps a kernel for each new shape
        hidden = F.pad(hidden, (0, 0, 0, -N % ROUND))
        targets = F.pad(targets, (0, -N % ROUND))
    nll = hidden.new_empty(len(hidden), dtype=torch.promote_types(hidden.dtype, torch.float32))
    if dtype:
        d_hidden, d_weight, d_bias = (x.new_empty(x.shape, dtype=dtype) for x in (hidden, weight, bias))
    logits_at_once = CHUNK if hidden.is_cpu else GPU_CHUNK
    chunks = max(1, len(hidden) // max(MIN_ROWS, logits_at_once // len(weight)))
    size = ROUND * max(1, -(-len(hidden) // (chunks * ROUND)))  # rows in a chunk, rounded up
    for first in range(0, max(N, 1), size):
        rows = slice(first, first + size)
        words = targets[rows, None]
        nll[rows], probs = _softmax(hidden[rows], weight, bias, words, bool(dtype))
        if not dtype:
            continue
        d_logits = probs.scatter_(1, words, (-nll[rows, None]).expm1().to(probs.dtype))  # softmax − one-hot
        d_logits[N - first :] = 0  # the padding
        if row_weights is not None:
            d_logits[: N - first].mul_(row_weights[rows, None])
        d_bias = d_logits.sum(0).to(dtype) + (d_bias if first else 0)
        d_logits = d_logits.to(weight.dtype)
        with fastest(d_logits, weight.size(1)):
            d_hidden[rows] = d_logits @ weight
            if dtype == weight.dtype:  # the first chunk overwrites d_weight, and the others add to it
                d_weight.addmm_(d_logits.T, hidden[rows], beta=1 if first else 0)
            elif first:
                d_weight += d_logits.T @ hidden[rows]
            else:
                d_weight.copy_(d_logits.T @ hidden[rows])
    return nll[:N].clone(), [d_hidden[:N], d_weight, d_bias] if dtype else []


def _softmax(hidden: Tensor, weight: Tensor, bias: Tensor, words: Tensor, needs_grad: bool) -> tuple[Tensor, Tensor]:
    """Return the loss of each of `words` [n,1], and all probabilities [n,V]. In training, bfloat16 suffices."""
    precise_enough = hidden.element_size() >= 4 or (needs_grad and hidden.dtype == torch.bfloat16)
    if hidden.is_cpu and precise_enough:  # one exponential, in place, unless a probability underflows
        logits = linear(hidden, weight, bias)
        target_probs = torch.softmax(logits, 1, out=logits).gather(1, words)[:, 0]
        if not (target_probs < 1e-30).any():
            return -target_probs.to(torch.promote_types(target_probs.dtype, torch.float32)).log(), logits
    log_probs = log_softmax(linear(hidden, weight, bias))
    return -log_probs.gather(1, words)[:, 0], log_probs.exp_()
