"""Process-wide settings that make PyTorch faster. The command line applies them; a library must not do so unasked."""

import ctypes
import platform

import torch

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's names


def tune() -> None:
    torch.set_flush_denormal(True)  # vanishing gradients would otherwise slow a CPU many times over
    if platform.libc_ver()[0] == "glibc":
        # By default each large tensor is fresh memory from the kernel, paid for page by page at every step.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 1 << 28)
        libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)


def allow_tf32() -> None:
    """For training alone: a reported figure should not depend on the device."""
    if torch.cuda.is_available():
        torch.set_float32_matmul_precision("high")
