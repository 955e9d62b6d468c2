"""The attention ops, in float64, with every weight written out."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gist_triton.reference.features import adjacency


def _softmax(scores: np.ndarray, axis: int) -> np.ndarray:
    powers = np.exp(scores - scores.max(axis=axis, keepdims=True))
    return powers / powers.sum(axis=axis, keepdims=True)


def subgraph_mask(edge_index: ArrayLike, n: int, pattern: str, roots: ArrayLike | None = None) -> np.ndarray:
    """[S n, S n] bool, query by key."""
    kept = np.arange(n) if roots is None else np.asarray(roots, dtype=np.int64)
    local, s = adjacency(edge_index, n) | np.eye(n, dtype=bool), len(kept)
    between_roots, between_nodes = {
        "Gs": (np.eye(s), np.ones((n, n))),
        "Gv": (np.ones((s, s)), np.eye(n)),
        "Ls": (np.eye(s), local),
        "Lv": (local[np.ix_(kept, kept)], np.eye(n)),
        "G": (np.ones((s, s)), np.ones((n, n))),
    }[pattern]
    return np.kron(between_roots > 0, between_nodes > 0)


def subgraph_attention_weights(
    q: np.ndarray,
    k: np.ndarray,
    edge_index: ArrayLike,
    n: int,
    pattern: str,
    *,
    roots: ArrayLike | None = None,
    att: np.ndarray | None = None,
    edge_attr: np.ndarray | None = None,
    loop_attr: np.ndarray | None = None,
    negative_slope: float = 0.2,
    scale: float | None = None,
) -> np.ndarray:
    """[H, S n, S n] from q and k [S n, H, D]; the options are those of `gist_triton.subgraph_attention`."""
    kept = np.arange(n) if roots is None else np.asarray(roots, dtype=np.int64)
    terms = np.zeros((n, n, *q.shape[1:]))  # by target, then source
    if edge_attr is not None:
        sources, targets = np.asarray(edge_index)
        # Later writes win: listed directions over reversed ones, and first repeats over later ones.
        for into, out_of in ((sources, targets), (targets, sources)):
            for column in reversed(range(len(sources))):
                terms[into[column], out_of[column]] = edge_attr[column]
    terms[np.arange(n), np.arange(n)] = 0 if loop_attr is None else loop_attr
    item = kept.repeat(n) if pattern == "Lv" else np.tile(np.arange(n), len(kept))
    weights = np.zeros((q.shape[1], len(q), len(q)))
    for i, allowed in enumerate(subgraph_mask(edge_index, n, pattern, kept)):
        keys = k[allowed] + terms[item[i], item[allowed]]
        if att is None:
            scores = (q[i] * keys).sum(-1) * (q.shape[2] ** -0.5 if scale is None else scale)
        else:
            scores = (att * np.where(q[i] + keys > 0, 1, negative_slope) * (q[i] + keys)).sum(-1)
        weights[:, i, allowed] = _softmax(scores, axis=0).T
    return weights


def subgraph_attention(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, edge_index: ArrayLike, n: int, pattern: str, **options: Any
) -> np.ndarray:
    """[S n, H, Dv] from v [S n, H, Dv]; the rest is as for `subgraph_attention_weights`."""
    return np.einsum("hij,jhd->ihd", subgraph_attention_weights(q, k, edge_index, n, pattern, **options), v)


def gist_attention(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, e: np.ndarray, scale: float | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """[n, H, Dv] and [n, H, D], from q and k [n, H, D], v [n, H, Dv] and e [n², H, D]."""
    z = (q[:, None].astype(np.float64) + k[None, :]) * e.reshape(len(q), *q.shape)
    weights = _softmax(z.sum(-1) * (q.shape[2] ** -0.5 if scale is None else scale), axis=1)
    return np.einsum("uvh,vhd->uhd", weights, v), np.einsum("uvh,uvhd->uhd", weights, z)
