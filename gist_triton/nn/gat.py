"""The steps that every GAT-style layer shares. `layer` has the attributes that PyG's layers have."""

from typing import Any

import torch
from torch import Tensor

from gist_kernels.adjacency.arcs import Arcs
from gist_kernels.subgraph_attention.problem import Axis
from gist_triton.ops.attend import attend, keeps_result
from gist_triton.ops.attention_inputs import autocast, cast
from gist_triton.ops.registration import unobserved

_REDUCTIONS = {"add": "sum", "sum": "sum", "mean": "mean", "min": "amin", "max": "amax", "mul": "prod"}
_untracked_view = torch.ops.aten._unsafe_view.default


def arc_features(edge_attr: Tensor, edges: int, arcs: Arcs, fill_value: float | Tensor | str | None) -> Tensor:
    """[A, F] from `edge_attr` [E] or [E, F]. Added loops get `fill_value`, as in PyG's `add_self_loops`."""
    if edge_attr.dim() not in (1, 2) or edge_attr.shape[0] != edges:
        raise ValueError(f"edge_attr must have shape [E={edges}] or [E, F], not {list(edge_attr.shape)}")
    edge_attr = edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr
    targets, width = arcs.ptr.shape[0] - 1, edge_attr.shape[1]
    listed = torch.nn.functional.pad(edge_attr, (0, 0, 0, 1)).index_select(0, arcs.origin.clamp(max=edges))
    is_loop = (arcs.origin >= edges)[:, None]
    if not isinstance(fill_value, (str, Tensor)):
        return listed.masked_fill(is_loop, 1.0 if fill_value is None else fill_value)
    # Arcs past the last offset belong to no row, and land in a spare one.
    # The offsets stay whole, since on a GPU torch 2.11's compiler ignores where a slice of them starts.
    target = torch.bucketize(torch.arange(arcs.origin.shape[0], device=edge_attr.device), arcs.ptr, right=True) - 1
    if isinstance(fill_value, Tensor):
        fill = fill_value.to(listed)
        if fill.dim() == 2 and fill.shape[0] > 1:  # a row for each node
            fill = fill.index_select(0, target.clamp(max=fill.shape[0] - 1))
    else:
        if fill_value not in _REDUCTIONS:
            raise ValueError(
                f"fill_value must be a number, a tensor or one of {', '.join(_REDUCTIONS)}; not {fill_value!r}"
            )
        into = target[:, None].masked_fill(is_loop, targets).expand(-1, width)
        # A maximum shares its gradient with a starting value that it ties with, and NaN ties with nothing.
        start = listed.new_full((targets + 1, width), torch.nan if fill_value in ("min", "max") else 0)
        reduced = start.scatter_reduce(0, into, listed, _REDUCTIONS[fill_value], include_self=False)
        alone = torch.nn.functional.pad(arcs.ptr.diff() <= 1, (0, 1), value=True)[:, None]
        fill = reduced.masked_fill(alone, float(fill_value == "mul")).index_select(0, target)
    return torch.where(is_loop, fill, listed)


def attend_and_combine(
    layer: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    att: Tensor,
    terms: Tensor | None,
    axis: Axis | None,
    arcs: Arcs | None,
    residual: Tensor | None,
) -> Tensor:
    """Attention, then the heads joined or averaged, the residual and the bias."""
    key = autocast(k)
    value, terms = key if v is k else autocast(v), None if terms is None else terms.to(key.dtype)
    out = attend(autocast(q), key, value, att, terms, axis, arcs, layer.negative_slope, layer.dropout * layer.training)
    # Whether `out` must stay as it is. The caller may change what we return in place.
    watched = torch.compiler.is_compiling() or not unobserved((out,))  # selective checkpointing may hold it
    kept = layer.concat and (watched or (out.requires_grad and keeps_result(out, arcs)))
    if not layer.concat:
        out = out.mean(1)
    elif kept:
        out = out.flatten(1)
    else:  # autograd would copy the gradient of a view that is changed in place
        out = _untracked_view(out, (out.shape[0], out.shape[1] * out.shape[2]))
    # Under autocast PyG's layers also return the parameters' type.
    out = cast(out, att.dtype)
    for extra in (residual, layer.bias):
        if extra is not None:
            out, kept = out + extra if kept else out.add_(extra), False
    return out.clone() if kept else out
