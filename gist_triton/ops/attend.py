"""The torch op behind `subgraph_attention` and the fused PyG layers."""

from typing import Any

from torch import Tensor

from gist_kernels.adjacency.arcs import Arcs
from gist_kernels.subgraph_attention.problem import Axis, Gradients, Problem
from gist_triton.ops.attention_inputs import accumulation_dtype, cast, dense_rows, dropout_seed, fresh
from gist_triton.ops.backend import kernels, uses_triton
from gist_triton.ops.registration import MaybeTensors, Outputs, define_attention

_OPTIONAL = ("v", "att", "terms", "seed", *Axis._fields[:3], *Arcs._fields)
_PARAMETERS = [
    "Tensor q",
    "Tensor k",
    *(f"Tensor? {name}" for name in _OPTIONAL),
    "bool across",
    "float factor",
    "float dropout_p",
]
_ARC_PTR = _PARAMETERS.index("Tensor? ptr")


def _problem(inputs: tuple[Any, ...]) -> Problem:
    q, k, v, att, terms, seed, row_ptr, item_ptr, owner, *arcs, across, factor, dropout_p = inputs
    return Problem(
        dense_rows(q),
        dense_rows(k),
        None if v is None else dense_rows(v),
        None if att is None else att.contiguous(),
        None if terms is None else dense_rows(terms),
        seed,
        None if row_ptr is None else Axis(row_ptr, item_ptr, owner, across),
        None if arcs[0] is None else Arcs(*arcs),
        factor,
        dropout_p,
    )


def _allocate(q: Tensor, k: Tensor, v: Tensor | None, *_: Any) -> Outputs:
    (rows, heads), value_width = q.shape[:2], (k if v is None else v).shape[2]
    return fresh(q, rows, heads, value_width), fresh(q, rows, heads, dtype=accumulation_dtype(q.dtype))


def _allocate_gradients(
    q: Tensor, k: Tensor, v: Tensor | None, att: Tensor | None, terms: Tensor | None, *_: Any
) -> MaybeTensors:
    d_terms = None if terms is None else q.new_zeros(terms.shape, dtype=accumulation_dtype(q.dtype))
    return fresh(q), fresh(k), None if v is None else fresh(v), None if att is None else fresh(att), d_terms


def _forward(inputs: tuple[Any, ...], outputs: Outputs) -> None:
    kernels("subgraph_attention", outputs[0].device).forward(_problem(inputs), *outputs)


def _backward(inputs: tuple[Any, ...], incoming: Outputs, outputs: Any, gradients: Any) -> None:
    launchers = kernels("subgraph_attention", outputs[1].device)
    launchers.backward(_problem(inputs), dense_rows(incoming[0]), *outputs, Gradients(*gradients))


def keeps_result(q: Tensor, arcs: Arcs | Tensor | None) -> bool:
    """Whether backward reads the result. If not, the result may be changed in place."""
    return arcs is None or uses_triton(q.device)


_attend = define_attention(
    "attend",
    _PARAMETERS,
    1,
    5,
    _allocate,
    _forward,
    _allocate_gradients,
    _backward,
    lambda inputs: keeps_result(inputs[0], inputs[_ARC_PTR]),
)


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    att: Tensor | None,
    terms: Tensor | None,
    axis: Axis | None,
    arcs: Arcs | None,
    factor: float,
    dropout_p: float,
) -> Tensor:
    """Arguments are as in `Problem`, and already checked."""
    return _attend(
        q,
        k,
        None if v is k else v,
        None if att is None else cast(att, accumulation_dtype(q.dtype)),
        terms,
        dropout_seed(dropout_p, q.device),
        *((None,) * 3 if axis is None else axis[:3]),
        *((None,) * len(Arcs._fields) if arcs is None else arcs),
        axis is not None and axis.across,
        float(factor),
        float(dropout_p),
    )[0]
