"""ON-LSTM's kernel for GPUs, in Triton's interpreter and through its compiler. Neither needs a GPU."""

import importlib.util
import os
import subprocess
import sys

import pytest
import torch

from helpers import ROOT
from nextword_plugins.architectures.onlstm import recurrence
from test_fast_paths import assert_agree, leaves

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs nextword[triton]")


def in_a_process(function, interpret):
    """Triton decides between its interpreter and its compiler as it is imported."""
    environment = os.environ | {
        "TRITON_INTERPRET": interpret,
        "TRITON_CACHE_DIR": "cache",
        "PYTHONPATH": str(ROOT / "tests"),
    }
    command = [sys.executable, "-c", f"import test_triton; test_triton.{function.__name__}()"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


def interpreted():
    from nextword_plugins.kernels.onlstm_triton import triton_recurrence

    torch.manual_seed(0)
    for B, T, K, C, spread in (1, 1, 1, 1, 0.3), (3, 6, 7, 5, 0.3), (2, 3, 4, 8, 30):
        H, G = K * C, 2 * K + 4 * K * C
        inputs = leaves((B, T, 6), (B, H), (B, H), (G, 6), (G, H), dtype=torch.float32, scale=0.3)
        inputs += leaves((G,), dtype=torch.float32, scale=spread)
        assert_agree(triton_recurrence(*inputs, 0.7), recurrence(*inputs, 0.7), inputs, atol=2e-5, rtol=2e-5)


def compiled():
    import triton
    from triton.backends.compiler import GPUTarget

    from nextword_plugins.kernels import onlstm_triton

    shape = onlstm_triton.sizes(4830, 1150)  # the paper's
    for kernel in onlstm_triton.forward_step, onlstm_triton.backward_step:
        types = {
            name: "constexpr" if name in shape else "i32" if name in ("first", "B") else "*fp32"
            for name in kernel.arg_names
        }
        assert triton.compile(triton.compiler.ASTSource(kernel, types, shape), GPUTarget("cuda", 90, 32)).asm["cubin"]


@pytest.mark.thorough
def test_the_kernel_equals_the_reference_with_its_gradients():
    in_a_process(interpreted, "1")


@pytest.mark.thorough
def test_the_kernel_compiles_for_an_h100():
    in_a_process(compiled, "0")
