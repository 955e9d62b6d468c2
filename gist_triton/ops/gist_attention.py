"""GIST attention (the paper's Definition 4.1), without a vector for each pair."""

from typing import Any

import torch
from torch import Tensor

from gist_kernels.gist_attention.problem import Problem
from gist_triton.graphs import Graphs, check_graphs
from gist_triton.ops.attention_inputs import accumulation_dtype, checked, checked_qkv, dense_rows, dropout_seed, fresh
from gist_triton.ops.backend import kernels
from gist_triton.ops.registration import Outputs, define_attention

_PARAMETERS = [
    *(f"Tensor {name}" for name in "qkve"),
    "Tensor? index",
    "Tensor? seed",
    *(f"Tensor {name}" for name in ("node_ptr", "pair_ptr", "batch")),
    "float scale",
    "float dropout_p",
]


def _problem(inputs: tuple[Any, ...]) -> Problem:
    q, k, v, e = map(dense_rows, inputs[:4])
    return Problem(q, k, v, e, None if inputs[4] is None else inputs[4].contiguous(), *inputs[5:])


def _allocate(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> Outputs:
    return fresh(v), fresh(q), fresh(q, *q.shape[:2], dtype=accumulation_dtype(q.dtype))


def _allocate_gradients(q: Tensor, k: Tensor, v: Tensor, e: Tensor, index: Tensor | None, *_: Any) -> Outputs:
    e_dtype = e.dtype if index is None else accumulation_dtype(e.dtype)
    return fresh(q), fresh(k), fresh(v), fresh(e, dtype=e_dtype)


def _forward(inputs: tuple[Any, ...], outputs: Outputs) -> None:
    kernels("gist_attention", outputs[0].device).forward(_problem(inputs), outputs)


def _backward(inputs: tuple[Any, ...], incoming: Outputs, outputs: Outputs, gradients: Outputs) -> None:
    incoming = tuple(grad.contiguous() for grad in incoming)
    kernels("gist_attention", outputs[0].device).backward(_problem(inputs), incoming, outputs, gradients)


_attend = define_attention("gist_attention", _PARAMETERS, 2, 4, _allocate, _forward, _allocate_gradients, _backward)


def _check_index(index: Tensor, graphs: Graphs, e: Tensor) -> None:
    if not isinstance(index, Tensor) or index.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"index must be an int32 or int64 tensor, not {getattr(index, 'dtype', type(index).__name__)}")
    if index.dim() != 1 or index.shape[0] != graphs.num_pairs:
        raise ValueError(f"index must have shape [P={graphs.num_pairs}], not {list(index.shape)}")
    if index.device != e.device:
        raise ValueError(f"index is on {index.device} but e is on {e.device}; move them to one device")
    if e.shape[0] == 0 and index.shape[0] > 0:
        raise IndexError("index is out of range, since e has no rows")


def gist_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    e: Tensor,
    graphs: Graphs,
    *,
    index: Tensor | None = None,
    scale: float | None = None,
    dropout_p: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Σ A[u, w] v[w], [N, H, Dv], and Σ A[u, w] z[u, w], [N, H, D], over the nodes w of u's graph.

    Here z[u, w] = (q[u] + k[w]) ⊙ e[u, w], and A[u, ·] is the softmax of scale · Σ_d z[u, ·, d].

    Args:
        q, k: [N, H, D].
        v: [N, H, Dv].
        e: [P, H, D], a row for each pair; or with `index`, a table [U, H, D].
        index: [P], each pair's row of the table, as from `gist_table`. A value out of range is an
            error on the CPU; on a GPU it is not read, and its query's results are NaN.
        scale: 1 / √D by default.
        dropout_p: applied to A whenever it is above 0, so pass 0 for evaluation.
    """
    check_graphs(graphs)
    q, k, v = checked_qkv(q, k, v, "N", graphs.packed.batch)
    rows: dict[str, int | None] = {"P": graphs.num_pairs} if index is None else {"U": None}
    e = checked("e", e, {**rows, "H": q.shape[1], "D": q.shape[2]}, q)
    if index is not None:
        _check_index(index, graphs, e)
    seed, scale = dropout_seed(dropout_p, q.device), q.shape[2] ** -0.5 if scale is None else scale
    values, pair_values, _ = _attend(q, k, v, e, index, seed, *graphs.packed[:3], float(scale), float(dropout_p))
    return values, pair_values
