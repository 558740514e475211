"""Process-wide settings that make PyTorch faster. The command line applies them; a library must not do so unasked."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's names


def tune() -> None:
    torch.set_flush_denormal(True)  # vanishing gradients would otherwise slow a CPU many times over
    if platform.libc_ver()[0] == "glibc":
        # By default each large tensor is fresh memory from the kernel, paid for page by page at every step.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 1 << 28)
        libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)


@contextmanager
def arithmetic(training: bool) -> Iterator[None]:
    """The settings that decide a result's last bits, for the length of one job."""
    flushed, precision = torch.tensor(1e-39).mul(1).item() == 0, torch.get_float32_matmul_precision()
    torch.set_flush_denormal(True)
    if training and torch.cuda.is_available():  # TF32 is for training alone: a figure should not depend on the device
        torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_flush_denormal(flushed)
        torch.set_float32_matmul_precision(precision)
