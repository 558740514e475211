"""A Transformer-XL block for a single token of a single row, as in generation.

Each weight is used once, so the limit is how fast memory can be read. torch's products for one row reach half of
that speed, and the hundred small operations between them take as long again.
"""

from typing import Any

import numba
import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from nextword_plugins.kernels.append import append

OPTIONS: Any = {"cache": True, "fastmath": {"reassoc", "contract"}}


def read_token(
    block: Any, x: Tensor, past: tuple[Tensor, Tensor], distance_key: Tensor, biases: Tensor, reach: int | None
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """x [1,1,D] -> the block's output, and its keys and values [1,n,m+1,e]. `biases` are the scaled u and v."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:  # Numba's first start resets the OpenMP pool that the two share
        torch.set_num_threads(threads)
    z = block.attention_input(x).contiguous().numpy()[0, 0]
    new = torch.from_numpy(_product(block.key_value.weight.numpy(), z).reshape(2, 1, block.heads, 1, -1))
    key, value = append(past[0], new[0]), append(past[1], new[1])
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
    return torch.from_numpy(y[None, None]), (key, value)


def _feed_forward(block: Any, x: np.ndarray) -> np.ndarray:
    expand, contract = block.expand, block.contract
    inner = np.maximum(_product(expand.weight.numpy(), x) + expand.bias.numpy(), 0)
    return _product(contract.weight.numpy(), inner) + contract.bias.numpy()


def _norm(layer: Any, x: np.ndarray) -> np.ndarray:
    return _normalize(x, layer.weight.numpy(), layer.bias.numpy(), layer.eps)


@njit(**OPTIONS)
def _normalize(x: np.ndarray, gain: np.ndarray, bias: np.ndarray, eps: float) -> np.ndarray:
    return ((x - x.mean()) / np.sqrt(x.var() + eps) * gain + bias).astype(np.float32)


@njit(**OPTIONS)
def _rows(matrix: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """out = matrix @ x. Reading four far-apart rows at a time keeps more of memory's bandwidth busy than one."""
    quarter = len(out) // 4
    for i in range(quarter):
        a = b = c = d = np.float32(0)
        for j in range(len(x)):
            a += matrix[i, j] * x[j]
            b += matrix[i + quarter, j] * x[j]
            c += matrix[i + 2 * quarter, j] * x[j]
            d += matrix[i + 3 * quarter, j] * x[j]
        out[i], out[i + quarter], out[i + 2 * quarter], out[i + 3 * quarter] = a, b, c, d
    for i in range(4 * quarter, len(out)):
        a = np.float32(0)
        for j in range(len(x)):
            a += matrix[i, j] * x[j]
        out[i] = a


@njit(parallel=True, **OPTIONS)
def _product(weight: np.ndarray, x: np.ndarray) -> np.ndarray:
    out = np.empty(len(weight), np.float32)
    for part in prange((len(out) + 63) // 64):
        _rows(weight[64 * part : 64 * part + 64], x, out[64 * part : 64 * part + 64])
    return out


@njit(parallel=True, **OPTIONS)
def _attend(queries: np.ndarray, keys: np.ndarray, values: np.ndarray, distance_keys: np.ndarray) -> np.ndarray:
    """[2,n,e], [n,S,e], [n,S,e], [n,R+1,e] -> [n,e]"""
    out = np.empty(queries.shape[1:], np.float32)
    for head in prange(len(out)):
        _head(queries[0, head], queries[1, head], keys[head], values[head], distance_keys[head], out[head])
    return out


@njit(**OPTIONS)
def _head(u: Any, v: Any, keys: Any, values: Any, distance_keys: Any, out: Any) -> None:
    # These windows on the caches are contiguous already, so this copies nothing; it lets the loops be vectorised.
    keys, values = np.ascontiguousarray(keys), np.ascontiguousarray(values)
    near = np.ascontiguousarray(distance_keys[max(0, len(distance_keys) - len(keys)) :])
    scores, by_distance = np.empty(len(keys), np.float32), np.empty(len(near), np.float32)
    _rows(keys, u, scores)
    _rows(near, v, by_distance)
    for i in range(len(keys)):
        scores[i] += by_distance[max(0, i - len(keys) + len(near))]
    top, total = scores.max(), np.float32(0)
    out[:] = 0
    for i in range(len(keys)):
        share = np.exp(scores[i] - top)
        total += share
        for j in range(len(out)):
            out[j] += share * values[i, j]
    for j in range(len(out)):
        out[j] /= total
