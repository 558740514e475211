"""Devices, and PyTorch's process-wide settings. Only the command line may change those for good, with `tune`."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from nextword.errors import UserError, require

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's names
NO_MPS = "Apple's MPS lacks the float64 in which nextword sums its figures, so use the CPU."


def tune() -> None:
    torch.set_flush_denormal(True)  # vanishing gradients would otherwise slow a CPU many times over
    if platform.libc_ver()[0] == "glibc":
        # By default each large tensor is fresh memory from the kernel, paid for page by page at every step.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 1 << 28)
        libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)


def has_bfloat16(device: torch.device) -> bool:
    """Whether it multiplies in bfloat16 itself. Where that is emulated, float32 is several times faster."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and any(map(torch.cpu.get_capabilities().get, ["avx512_bf16", "amx_bf16"]))


def require_usable(device: str | torch.device) -> None:
    try:
        if not (apple := torch.device(device).type == "mps"):
            torch.empty(0, dtype=torch.float64, device=device)
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise UserError(f"That --device cannot be used: {str(error).splitlines()[0][:200]}") from None
    require(not apple, NO_MPS)


@contextmanager
def arithmetic(training: bool) -> Iterator[None]:
    """The settings that decide a result's last bits, for the length of one job."""
    flushed = torch.tensor(1e-39).mul(1).item() == 0
    torch.set_flush_denormal(True)
    try:
        with float32(tf32=training and torch.cuda.is_available()):
            yield
    finally:
        torch.set_flush_denormal(flushed)


@contextmanager
def float32(tf32: bool = False) -> Iterator[None]:
    """Have float32 keep all its bits, so that a figure does not depend on the device. Or let CUDA use TF32.

    torch has two old flags and a new one for each operation, and refuses to read an old one that the new ones
    contradict. Lightning and the compiler read the old ones, so both kinds are set.
    """
    backends: Any = torch.backends
    on_cuda = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    operations = [backends.cudnn, *on_cuda, backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    before = [each.fp32_precision for each in operations]
    for each in operations:  # from here the old flags can be told, whichever kind the caller has set
        each.fp32_precision = "ieee"
    matmul = torch.get_float32_matmul_precision()
    try:
        cudnn = backends.cudnn.allow_tf32
    except RuntimeError:  # it contradicts "ieee"
        cudnn = True
    try:
        torch.set_float32_matmul_precision("high" if tf32 else "highest")
        backends.cudnn.allow_tf32 = tf32
        for each in operations:
            each.fp32_precision = "tf32" if tf32 and each in on_cuda else "ieee"
        yield
    finally:
        torch.set_float32_matmul_precision(matmul)
        backends.cudnn.allow_tf32 = cudnn
        for each, precision in zip(operations, before, strict=True):
            each.fp32_precision = "none"  # one that followed a more general flag goes on following it
            if each.fp32_precision != precision:
                each.fp32_precision = precision
