"""Exact GIST features from dense torch products and SciPy's sparse ones."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor


def _from_adjacency(joined: Tensor, k: int) -> Tensor:
    """[G, n, n, C] float32 from `joined` [G, n, n], which has ones on its diagonal."""
    count, n, _ = joined.shape
    ball, shells = joined, [joined]
    for _ in range(k - 1):
        outer = (ball @ joined).clamp_(max=1)
        shells.append(outer - ball)
        ball = outer
    stacked = torch.stack(shells, 2)
    rows = stacked.view(count, n * k, n)
    inner = (rows @ rows.mT).view(count, n, k, n, k)
    out = torch.empty((count, n, n, k + 2, k), device=joined.device)
    out[..., :k, :] = inner.transpose(2, 3)
    out[..., k, :] = (stacked.sum(3, keepdim=True) - sum(inner.unbind(4))).transpose(2, 3)
    out[..., k + 1, :] = out[..., k, :].transpose(1, 2)
    return out.flatten(3)


def _adjacency(edge_index: Tensor, ptr: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    sizes = ptr.diff()
    real = torch.arange(int(sizes.max()), device=ptr.device) < sizes[:, None]
    joined = torch.diag_embed(real.to(dtype))
    graph = torch.bucketize(edge_index[0], ptr, right=True) - 1
    u, v = edge_index - ptr[graph]
    joined[graph, u, v] = 1
    return joined, real


def padded(edge_index: Tensor, ptr: Tensor, k: int, dtype: torch.dtype = torch.float32) -> Tensor:
    joined, real = _adjacency(edge_index, ptr, dtype)
    dense = _from_adjacency(joined, k).flatten(0, 2)
    if len(real) == 1:
        return dense
    return dense.index_select(0, (real[:, :, None] & real[:, None, :]).flatten().nonzero().squeeze(1))


def looped(edge_index: Tensor, ptr: Tensor, k: int) -> Tensor:
    joined, _ = _adjacency(edge_index, ptr, torch.float32)
    sizes = ptr.diff().tolist()
    return torch.cat([_from_adjacency(joined[g : g + 1, :n, :n], k).flatten(0, 2) for g, n in enumerate(sizes)])


def _sparse_adjacency(edge_index: Tensor, n: int) -> scipy.sparse.csr_array:
    joined = scipy.sparse.csr_array((np.ones(edge_index.shape[1], bool), tuple(edge_index.numpy())), shape=(n, n))
    return joined + scipy.sparse.eye_array(n, dtype=bool, format="csr")


def _sparse_shells(first: scipy.sparse.csr_array, joined: scipy.sparse.csr_array, k: int) -> list:
    ball, shells = first, [first]
    for hop in range(1, k):
        shells.append((shells[-1] @ joined) > ball)
        if hop < k - 1:
            ball = ball + shells[-1]
    return shells


def sparse_products(edge_index: Tensor, n: int, k: int) -> Tensor:
    """Only non-zero counts are written, and each product also serves its transpose."""
    joined = _sparse_adjacency(edge_index, n)
    shells = [shell.astype(np.float32) for shell in _sparse_shells(joined, joined, k)]
    sizes = np.stack([np.diff(shell.indptr) for shell in shells], 1)
    of_u, of_v = np.zeros((2, n, k + 2, k), np.float32)
    of_u[:, k], of_v[:, k + 1] = sizes, sizes
    out = (torch.from_numpy(of_u)[:, None] + torch.from_numpy(of_v)).view(n * n, k + 2, k).numpy()
    for a in range(k):
        for b in range(a, k):
            product = (shells[a] @ shells[b]).tocoo()  # shell matrices are symmetric
            u, v = (index.astype(np.int64) for index in product.coords)
            for rows, i, j in [(u * n + v, a, b), (v * n + u, b, a)][: 1 + (a != b)]:
                out[rows, i, j] = product.data
                out[rows, k, i] -= product.data
                out[rows, k + 1, j] -= product.data
    return torch.from_numpy(out).flatten(1)


def sparse_rows(edge_index: Tensor, n: int, pairs: Tensor, k: int) -> Tensor:
    """Each distinct node's shells are found once."""
    joined = _sparse_adjacency(edge_index, n)
    nodes, places = np.unique(pairs.numpy(), return_inverse=True)
    # One matrix holds every shell, as 1, 2, ...; a single product of rows then gives all k² cells.
    hops: Any = sum(
        shell.astype(np.int8) * np.int8(a + 1) for a, shell in enumerate(_sparse_shells(joined[nodes], joined, k))
    )
    hops.sort_indices()
    blocks = []
    for u, v in np.array_split(places.reshape(2, -1), max(1, pairs.shape[1] // 256), axis=1):
        cells = hops[u] * np.int8(k + 1) + hops[v]
        keys = np.repeat(np.arange(len(u)) * (k + 1) ** 2, np.diff(cells.indptr)) + cells.data
        counts = np.bincount(keys, minlength=len(u) * (k + 1) ** 2).reshape(-1, k + 1, k + 1)
        blocks.append(np.hstack([counts[:, 1:, 1:].reshape(len(u), -1), counts[:, 1:, 0], counts[:, 0, 1:]]))
    return torch.from_numpy(np.vstack(blocks)).float()
