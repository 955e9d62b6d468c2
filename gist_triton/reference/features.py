"""Exact counts, from distances."""

import numpy as np
from numpy.typing import ArrayLike


def adjacency(edge_index: ArrayLike, n: int) -> np.ndarray:
    """[n, n] bool, symmetric and without loops, from `edge_index` [2, E]."""
    u, v = np.asarray(edge_index, dtype=np.int64)
    joined = np.zeros((n, n), dtype=bool)
    joined[u, v] = joined[v, u] = True
    np.fill_diagonal(joined, False)
    return joined


def distances(edge_index: ArrayLike, n: int) -> np.ndarray:
    """[n, n] hops along a shortest path; infinite where there is none."""
    joined = adjacency(edge_index, n).astype(np.float32)
    hops = np.full((n, n), np.inf)
    frontier, hop = np.eye(n, dtype=bool), 0
    while frontier.any():
        hops[frontier] = hop
        frontier, hop = (frontier @ joined > 0) & np.isinf(hops), hop + 1
    return hops


def _overlap(of_u: np.ndarray, of_v: np.ndarray) -> np.ndarray:
    """[n²]: the size of each intersection of a row of `of_u` [n, n] with a row of `of_v` [n, n]."""
    return (of_u.astype(np.float64) @ of_v.T).astype(np.int64).ravel()


def intersections(edge_index: ArrayLike, n: int, k: int = 3) -> np.ndarray:
    """[n², k, k] int64: the sizes of the balls' intersections."""
    hops = distances(edge_index, n)
    balls = [hops <= a for a in range(1, k + 1)]
    return np.stack([_overlap(a, b) for a in balls for b in balls], axis=1).reshape(n * n, k, k)


def gist(edge_index: ArrayLike, n: int, k: int = 3) -> np.ndarray:
    """[n², k² + 2k] int64: I, T_u and T_v."""
    hops = np.maximum(distances(edge_index, n), 1)  # shell 1 includes the node itself
    shells, beyond = [hops == a for a in range(1, k + 1)], hops > k
    inner = [_overlap(a, b) for a in shells for b in shells]
    of_u, of_v = [_overlap(a, beyond) for a in shells], [_overlap(beyond, b) for b in shells]
    return np.stack(inner + of_u + of_v, axis=1)
