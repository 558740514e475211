"""The mLSTM's cell at gates that float32 cannot hold."""

import pytest
import torch

from nextword_plugins.kernels.matrix_memory import matrix_memory


@pytest.mark.parametrize("chunk", [None, 4])
@pytest.mark.parametrize("gate", [-200.0, 200.0])
def test_gradients_stay_finite_when_the_gates_are_far_open_or_shut(gate, chunk):
    torch.manual_seed(0)
    q, k, v = (torch.randn(2, 1, 6, 3, requires_grad=True) for _ in range(3))
    gates = (gate + torch.randn(2, 6, 2)).requires_grad_()
    h, _ = matrix_memory(q, k, v, gates, (torch.zeros(2, 1, 3, 4), torch.zeros(2, 1)), chunk)
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(h.sum(), [q, k, v, gates]))
    assert (h.abs().max() < 1e-20) == (gate < 0)  # shut gates write nothing
