"""One time step of ON-LSTM's gate arithmetic, forwards and backwards, compiled by Numba into vector loops.

A row of `gates` is [master input (K), master forget (K), o, g, i, f (H each)]. The forward step turns it from
sums into activations in place, the masters into their softmax. Arrays are time-major.
"""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import overload
from numpy import ndarray

kernel = numba.njit(cache=True, error_model="numpy", fastmath={"contract"}, nogil=True)
f32 = np.float32
ONE = np.float32(1)


def exp(x: Any) -> Any:  # Numba wants the same annotations here as in the overload below
    return math.exp(x)


@overload(exp, jit_options={"fastmath": {"contract"}, "forceinline": True})
def _vectorisable_exp(x: Any) -> Any:
    """Compute eˣ as 2ⁿ·eʳ with |r| ≤ ln 2 / 2, by a Taylor series for eʳ. A call to libm would keep a loop scalar."""
    if x != numba.float32:
        return exp

    def in_float32(x: Any) -> Any:
        x = f32(-80) if x < f32(-80) else x
        x = f32(80) if x > f32(80) else x
        n = np.floor(x * f32(1 / math.log(2)) + f32(0.5))
        r = x - n * f32(0.693359375) - n * f32(math.log(2) - 0.693359375)  # in two parts, the first exact
        series = f32(1 / 6) + r * (f32(1 / 24) + r * (f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040))))
        return (ONE + r * (ONE + r * (f32(0.5) + r * series))) * np.int32((np.int32(n) + 127) << 23).view(np.float32)

    return in_float32


@kernel
def activate(values: ndarray, added: ndarray, scale: float) -> None:
    """Set values = σ(values + added) for scale 1, and tanh(values + added) for scale 2."""
    for j in range(len(values)):
        values[j] = scale / (ONE + exp(-scale * (values[j] + added[j]))) - (scale - ONE)


@kernel
def expand_masters(masters: ndarray, write: ndarray, keep: ndarray) -> None:
    """Fill the master input gate `write` and forget gate `keep` [H] from the two cumulative softmaxes [2,K]."""
    C = len(write) // masters.shape[1]
    for k in range(masters.shape[1]):
        for j in range(k * C, k * C + C):
            write[np.uint64(j)] = ONE - masters[0, k]
            keep[np.uint64(j)] = masters[1, k]


@kernel
def forward(
    t: int, gates: ndarray, recurrent: ndarray, masters: ndarray, cells: ndarray, tanh_cells: ndarray, hidden: ndarray
) -> None:
    """Fill masters[t], cells[t + 1], tanh_cells[t] = tanh(cells[t + 1]) and hidden[t + 1]."""
    K = masters.shape[3]
    H = cells.shape[2]
    write = np.empty(H, gates.dtype)
    keep = np.empty(H, gates.dtype)
    for b in range(gates.shape[1]):
        z = gates[t, b]
        r = recurrent[b]
        for side in range(2):
            p = z[side * K : side * K + K]
            cumulative = masters[t, b, side]
            for k in range(K):
                p[k] += r[side * K + k]
            largest = p.max()
            for k in range(K):
                p[k] = exp(p[k] - largest)
            running = largest - largest  # a zero of the arrays' dtype
            norm = ONE / p.sum()
            for k in range(K):
                p[k] *= norm
                running += p[k]
                cumulative[k] = running
        expand_masters(masters[t, b], write, keep)

        for gate in range(4):
            part = slice(2 * K + gate * H, 2 * K + gate * H + H)
            activate(z[part], r[part], f32(2) if gate == 1 else ONE)
        o, g, i, f = z[2 * K :][:H], z[2 * K + H :][:H], z[2 * K + 2 * H :][:H], z[2 * K + 3 * H :]
        before = cells[t, b]
        c = cells[t + 1, b]
        tanh_c = tanh_cells[t, b]
        h = hidden[t + 1, b]
        for j in range(H):
            overlap = keep[j] * write[j]
            c[j] = (keep[j] + (f[j] - ONE) * overlap) * before[j] + (write[j] + (i[j] - ONE) * overlap) * g[j]
        for j in range(H):
            tanh_c[j] = f32(2) / (ONE + exp(f32(-2) * c[j])) - ONE
        for j in range(H):
            h[j] = o[j] * tanh_c[j]


@kernel
def backward(
    t: int,
    gates: ndarray,
    masters: ndarray,
    cells: ndarray,
    tanh_cells: ndarray,
    d_masters: ndarray,
    d_h: ndarray,
    d_c: ndarray,
    d_gates: ndarray,
) -> None:
    """Fill d_gates[t] from the gradients d_h and d_c [B,H] of step t's outputs, and move d_c one step back."""
    K = masters.shape[3]
    H = cells.shape[2]
    write = np.empty(H, gates.dtype)
    keep = np.empty(H, gates.dtype)
    d_master = np.empty((2, H), gates.dtype)
    for b in range(gates.shape[1]):
        z = gates[t, b]
        dz = d_gates[t, b]
        o, g, i, f = z[2 * K :][:H], z[2 * K + H :][:H], z[2 * K + 2 * H :][:H], z[2 * K + 3 * H :]
        do, dg, di, df = dz[2 * K :][:H], dz[2 * K + H :][:H], dz[2 * K + 2 * H :][:H], dz[2 * K + 3 * H :]
        before = cells[t, b]
        tanh_c = tanh_cells[t, b]
        dh = d_h[b]
        dc = d_c[b]
        d_unwritten = d_master[0]
        d_keep = d_master[1]
        expand_masters(masters[t, b], write, keep)
        # Short loops, because the compiler gives up on vectorising one that touches many arrays.
        for j in range(H):
            dc[j] += dh[j] * o[j] * (ONE - tanh_c[j] * tanh_c[j])
            do[j] = dh[j] * tanh_c[j] * o[j] * (ONE - o[j])
        for j in range(H):
            dg[j] = dc[j] * write[j] * (ONE + (i[j] - ONE) * keep[j]) * (ONE - g[j] * g[j])
            di[j] = dc[j] * g[j] * keep[j] * write[j] * i[j] * (ONE - i[j])
        for j in range(H):
            d_overlap = dc[j] * (before[j] * (f[j] - ONE) + g[j] * (i[j] - ONE))
            d_keep[j] = dc[j] * before[j] + d_overlap * write[j]
            d_unwritten[j] = -dc[j] * g[j] - d_overlap * keep[j]
        for j in range(H):
            df[j] = dc[j] * before[j] * keep[j] * write[j] * f[j] * (ONE - f[j])
            dc[j] *= keep[j] * (ONE + (f[j] - ONE) * write[j])

        for side in range(2):  # back through the cumulative sum, and then the softmax
            p = z[side * K : side * K + K]
            dp = dz[side * K : side * K + K]
            by_unit = d_master[side]
            running = mean = p[0] - p[0]  # zeros of the arrays' dtype
            for k in range(K - 1, -1, -1):
                chunk = d_masters[t, b, side, k]
                for j in range(k * (H // K), (k + 1) * (H // K)):
                    chunk += by_unit[np.uint64(j)]
                running += chunk
                dp[k] = running
                mean += running * p[k]
            for k in range(K):
                dp[k] = p[k] * (dp[k] - mean)
