"""Devices, and PyTorch's process-wide settings. Only the command line changes those permanently, with `tune`."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from nextword.errors import UserError

M_TRIM_THRESHOLD = -1  # the numbers of two options of glibc's `mallopt`
M_MMAP_THRESHOLD = -3
WITHOUT_FLOAT64 = {"mps"}  # types of device


def tune() -> None:
    """Speed up training on a CPU, by settings that hold for the rest of the process."""
    torch.set_flush_denormal(True)  # vanishing gradients would otherwise slow a CPU many times over
    if platform.libc_ver()[0] == "glibc":
        # By default each large tensor is fresh memory from the kernel, paid for page by page at every step.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 1 << 28)
        libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the device multiplies in bfloat16 natively. Emulation is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and any(map(torch.cpu.get_capabilities().get, ["avx512_bf16", "amx_bf16"]))


def float64_device(device: torch.device) -> torch.device:
    """Return where to sum a device's figures: on that device, or on the CPU if it has no float64."""
    return torch.device("cpu") if device.type in WITHOUT_FLOAT64 else device


def in_float64(tensor: torch.Tensor) -> torch.Tensor:
    """Return a tensor in float64, on the `float64_device` of its own."""
    return tensor.to(float64_device(tensor.device)).double()


def require_usable(device: str | torch.device) -> None:
    """Raise `UserError` unless the device exists."""
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise UserError(f"--device {device} cannot be used: {str(error).splitlines()[0][:200]}") from None


@contextmanager
def arithmetic(training: bool) -> Iterator[None]:
    """Fix the settings that decide a result's last bits (denormals and TF32) for one job, then restore them."""
    was_flushing = torch.tensor(1e-39).mul(1).item() == 0  # torch has no getter for this
    torch.set_flush_denormal(True)
    try:
        with float32(tf32=training and torch.cuda.is_available()):
            yield
    finally:
        torch.set_flush_denormal(was_flushing)


@contextmanager
def float32(tf32: bool = False) -> Iterator[None]:
    """Compute float32 in full precision, so that a figure does not depend on the device. With `tf32`, CUDA uses TF32.

    torch has two old global flags and a new flag for each operation. Reading an old flag raises an error if the new
    ones contradict it. Lightning and the compiler read the old flags, so both kinds are set.
    """
    backends: Any = torch.backends
    on_cuda = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    operations = [backends.cudnn, *on_cuda, backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]

    # Save the new flags, then reset them so that the old flags can be read, whichever kind the caller has set.
    saved_precisions = {operation: operation.fp32_precision for operation in operations}
    for operation in operations:
        operation.fp32_precision = "ieee"
    saved_matmul = torch.get_float32_matmul_precision()
    try:
        saved_cudnn = backends.cudnn.allow_tf32
    except RuntimeError:  # it contradicts "ieee", so it is true
        saved_cudnn = True

    try:
        torch.set_float32_matmul_precision("high" if tf32 else "highest")
        backends.cudnn.allow_tf32 = tf32
        for operation in operations:
            operation.fp32_precision = "tf32" if tf32 and operation in on_cuda else "ieee"
        yield
    finally:
        torch.set_float32_matmul_precision(saved_matmul)
        backends.cudnn.allow_tf32 = saved_cudnn
        for operation, precision in saved_precisions.items():
            operation.fp32_precision = "none"  # a flag that inherited its value should go on inheriting it
            if operation.fp32_precision != precision:
                operation.fp32_precision = precision
