"""A Transformer-XL block for a single token of a single row, as in generation.

Each weight is used once, so the limit is how fast memory can be read. torch's products for one row reach half of
that speed, and the hundred small operations between them take as long again.
"""

from typing import Any

import numba
import numpy as np
import torch
from numba import njit, prange
from numpy import ndarray
from torch import Tensor

from nextword_plugins.kernels.append import append

OPTIONS = {"cache": True, "fastmath": {"reassoc", "contract"}}
ROWS = 64  # of a matrix, for each parallel task


def read_token(
    block: Any, x: Tensor, past: tuple[Tensor, Tensor], distance_key: Tensor, biases: Tensor, reach: int | None
) -> tuple[Tensor, ...]:
    """Return the output of a `Block` for x [1,1,D], its keys and its values [1,n,m+1,e].

    `biases` are the scaled u and v. The other arguments are those of `transformer_xl.attention`.
    """
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:  # Numba's first start resets the OpenMP pool that the two share
        torch.set_num_threads(threads)
    z = block.attention_input(x).contiguous().numpy()[0, 0]
    new = torch.from_numpy(_product(block.key_value.weight.numpy(), z).reshape(2, 1, block.heads, 1, -1))
    key = append(past[0], new[0])
    value = append(past[1], new[1])
    query = _product(block.query.weight.numpy(), z).reshape(block.heads, -1) * block.head_width**-0.5
    seen = slice(-reach if reach else 0, None)
    queries = query + biases.numpy()[:, 0, :, 0]  # [2,n,e]
    heads = _attend(queries, key.numpy()[0, :, seen], value.numpy()[0, :, seen], distance_key.numpy()[0])

    y = x.numpy()[0, 0] + _product(block.merge.weight.numpy(), heads.ravel())
    if block.pre_norm:
        y = y + _feed_forward(block, _norm(block.norm2, y))
    else:
        y = _norm(block.norm1, y)
        y = _norm(block.norm2, y + _feed_forward(block, y))
    return torch.from_numpy(y[None, None]), key, value


def _feed_forward(block: Any, x: ndarray) -> ndarray:
    inner = np.maximum(_product(block.expand.weight.numpy(), x) + block.expand.bias.numpy(), 0)
    return _product(block.contract.weight.numpy(), inner) + block.contract.bias.numpy()


def _norm(layer: torch.nn.LayerNorm, x: ndarray) -> ndarray:
    return _normalize(x, layer.weight.numpy(), layer.bias.numpy(), layer.eps)


@njit(**OPTIONS)
def _normalize(x: ndarray, gain: ndarray, bias: ndarray, eps: float) -> ndarray:
    return ((x - x.mean()) / np.sqrt(x.var() + eps) * gain + bias).astype(np.float32)


@njit(**OPTIONS)
def _multiply(matrix: ndarray, x: ndarray, out: ndarray) -> None:
    """Set out = matrix @ x. Reading four far-apart rows at a time uses more of the memory's bandwidth than one."""
    quarter = len(out) // 4
    for i in range(quarter):
        a = b = c = d = np.float32(0)
        for j in range(len(x)):
            a += matrix[i, j] * x[j]
            b += matrix[i + quarter, j] * x[j]
            c += matrix[i + 2 * quarter, j] * x[j]
            d += matrix[i + 3 * quarter, j] * x[j]
        out[i] = a
        out[i + quarter] = b
        out[i + 2 * quarter] = c
        out[i + 3 * quarter] = d
    for i in range(4 * quarter, len(out)):
        a = np.float32(0)
        for j in range(len(x)):
            a += matrix[i, j] * x[j]
        out[i] = a


@njit(parallel=True, **OPTIONS)
def _product(weight: ndarray, x: ndarray) -> ndarray:
    """Return weight @ x, computed on all threads."""
    out = np.empty(len(weight), np.float32)
    for task in prange((len(out) + ROWS - 1) // ROWS):
        first = ROWS * task
        _multiply(weight[first : first + ROWS], x, out[first : first + ROWS])
    return out


@njit(parallel=True, **OPTIONS)
def _attend(queries: ndarray, keys: ndarray, values: ndarray, distance_keys: ndarray) -> ndarray:
    """Return the heads' outputs [n,e] for queries [2,n,e], keys and values [n,S,e] and distance keys [n,R+1,e]."""
    out = np.empty(queries.shape[1:], np.float32)
    for head in prange(len(out)):
        _head(queries[0, head], queries[1, head], keys[head], values[head], distance_keys[head], out[head])
    return out


@njit(**OPTIONS)
def _head(u: ndarray, v: ndarray, keys: ndarray, values: ndarray, distance_keys: ndarray, out: ndarray) -> None:
    """Fill out [e] with one head's attention. The query u is for the keys' content, and v for their distances."""
    # These views of the caches are contiguous already, so this copies nothing; it lets the loops be vectorised.
    keys = np.ascontiguousarray(keys)
    values = np.ascontiguousarray(values)
    near = np.ascontiguousarray(distance_keys[max(0, len(distance_keys) - len(keys)) :])
    scores = np.empty(len(keys), np.float32)
    by_distance = np.empty(len(near), np.float32)
    _multiply(keys, u, scores)
    _multiply(near, v, by_distance)
    for i in range(len(keys)):
        scores[i] += by_distance[max(0, i - len(keys) + len(near))]
    largest = scores.max()
    total = np.float32(0)
    out[:] = 0
    for i in range(len(keys)):
        weight = np.exp(scores[i] - largest)
        total += weight
        for j in range(len(out)):
            out[j] += weight * values[i, j]
    for j in range(len(out)):
        out[j] /= total
