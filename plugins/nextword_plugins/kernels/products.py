"""Matrix products through oneDNN, at the shapes where that beats torch's default on a CPU. The results are torch's."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nextword_plugins.kernels.frozen import Frozen

FEW = 128  # rows
LARGE = 1 << 22  # multiplications; a smaller product does not repay oneDNN's time to start
# oneDNN compiles a kernel for each new shape, and batches of sentences have any number of rows. So a product whose
# rows are no multiple of ROUND must have HUGE multiplications.
ROUND = 16
HUGE = 1 << 27
LARGE_WEIGHT = 1 << 18  # entries of a matrix; from here on, oneDNN is faster for FEW rows
LARGE_RESULT = 3_000_000  # entries of a product; above this, oneDNN is faster for any number of rows
ONEDNN = hasattr(torch.ops.mkldnn, "_linear_pointwise")


@contextmanager
def through_onednn(wanted: bool = True) -> Iterator[None]:
    """Send float32 products to oneDNN. torch does so only if it may round to bfloat16, which happens only on AMX."""
    setting = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = setting.fp32_precision
    if wanted:
        setting.fp32_precision = "bf16"
    try:
        yield
    finally:
        setting.fp32_precision = before


@cache
def prefers_onednn() -> bool:
    """Return whether oneDNN is both faster and exact on this CPU. MKL leaves half of AMD's AVX-512 unused.

    This goes by the CPU's features and not by timing, so that a resumed run makes the same choice.
    """
    cpu = torch.cpu.get_capabilities()
    if "AMD" not in str(cpu.get("cpu_name")) or not cpu.get("avx512_bf16") or cpu.get("amx_bf16"):
        return False
    x = torch.full((256, 256), 1 + 2**-20, dtype=torch.float32, device="cpu")
    with through_onednn(), torch.autocast("cpu", enabled=False), torch.backends.mkldnn.flags(True, None, None, None):
        return torch.equal(x @ torch.eye(256, dtype=x.dtype, device="cpu"), x)  # every bit must survive


def _is_large(a: Tensor, columns: int) -> bool:
    """Return whether oneDNN should compute the product of `a` with a matrix of this many columns."""
    if torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"):
        return False
    threshold = HUGE if a.numel() % (ROUND * max(1, a.size(-1))) else LARGE
    return a.is_cpu and a.dtype == torch.float32 and a.numel() * columns >= threshold and prefers_onednn()


def fastest(a: Tensor, columns: int) -> AbstractContextManager[None]:
    """Return a context that picks the library for `a` times this many columns. It does not reach the backward pass."""
    return through_onednn(_is_large(a, columns))


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Return a [...,M,K] @ b [...,K,N]."""
    return _Product.apply(a, b, None) if _is_large(a, b.size(-1)) else a @ b


class _Product(torch.autograd.Function):
    """a @ b + bias, through oneDNN in both passes. Only a 2-D b can have a bias.

    The result is not a view, so that an activation can overwrite it without a copy.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
        with through_onednn():
            y = a @ b
        return y if bias is None else y.add_(bias)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])

    @staticmethod
    def backward(ctx: Any, d: Tensor) -> tuple[Tensor | None, ...]:
        a, b = ctx.saved_tensors
        needs_a, needs_b, needs_bias = ctx.needs_input_grad
        rows = d.shape[:-1]
        if b.dim() == 2:  # one product over all rows, and not one for each entry of the batch
            d = d.reshape(-1, d.size(-1))
            a = a.reshape(len(d), -1)
        d_a = d_b = None
        with through_onednn():
            if needs_a:
                d_a = (d @ b.mT).view(*rows, -1)
            if needs_b:  # b's gradient gets b's layout, which saves a copy
                d_b = a.mT @ d if b.stride(-1) == 1 else (d.mT @ a).mT
        return d_a, d_b, d.sum(0) if needs_bias else None


def _suits_onednn(weight: Tensor) -> bool:
    """Return whether oneDNN can be called directly. That records no gradient, so it serves only no-grad code."""
    plain = torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling()
    usable = ONEDNN and bool(torch.backends.mkldnn.enabled)
    return usable and not plain and weight.is_cpu and weight.dtype == torch.float32


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


def _pack(weight: Tensor) -> Tensor:
    """Return the weight in oneDNN's layout. With few rows, much of a product's time goes on that rearranging."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), FEW)


def _few_rows(x: Tensor, weight: Tensor) -> bool:
    return weight.numel() >= LARGE_WEIGHT and 0 < x.numel() <= FEW * x.size(-1)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `F.linear`. torch's reads a large matrix on one thread for a few rows, and passes twice over a result."""
    large_result = x.numel() // x.size(-1) * len(weight) > LARGE_RESULT
    if (large_result or _few_rows(x, weight)) and _suits_onednn(weight):
        return _onednn_linear(x, weight, bias)
    if not _is_large(x, len(weight)):
        return F.linear(x, weight, bias)
    return _Product.apply(x.contiguous(), weight.T, bias)


def repeated_linear(weight: Tensor, times: int) -> Callable[[Tensor], Tensor]:
    """Return a function x [rows,D] -> x @ weight.T. The weight is packed if `times` calls will repay that."""
    if times >= 16 and _suits_onednn(weight):
        return partial(_onednn_linear, weight=_pack(weight))
    return partial(linear, weight=weight)


class Linear(nn.Linear):
    """An `nn.Linear` that keeps a packed copy of its weight while it evaluates a few rows at a time."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__(inputs, outputs, bias)
        self.packed = Frozen()

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        if not self.training and _suits_onednn(weight) and _few_rows(input, weight):
            return _onednn_linear(input, self.packed.get(partial(_pack, weight), [weight]), self.bias)
        return linear(input, weight, self.bias)
