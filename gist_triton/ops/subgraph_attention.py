"""Attention over a bag of subgraphs, under Subgraphormer's five masks."""

from typing import Any

import torch
from torch import Tensor

from gist_triton import reference
from gist_triton.bag import Bag
from gist_triton.limits import require_memory, whole_number
from gist_triton.ops.attend import attend
from gist_triton.ops.attention_inputs import checked, checked_qkv


def _checked(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bag: Bag,
    pattern: str,
    att: Tensor | None,
    edge_attr: Tensor | None,
    loop_attr: Tensor | None,
    scale: float | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """q, k and v after autocast, and the term [A, H, D] of each arc of the mask's list, if there are terms."""
    if not isinstance(bag, Bag):
        raise TypeError(f"expected a Bag, not a {type(bag).__name__}; build one with Bag(graphs)")
    arcs = bag.layout(pattern)[1]
    q, k, v = checked_qkv(q, k, v, "R", bag._row_graph)
    head_shape: dict[str, int | None] = {"H": q.shape[1], "D": q.shape[2]}
    if att is not None:
        # A float32 parameter may serve half-precision inputs.
        checked("att", att.to(q.dtype) if att.dtype == torch.float32 != q.dtype else att, head_shape, q)
        if scale is not None:
            raise ValueError("scale is for dot-product scores; with att, scale att itself")
    if edge_attr is None and loop_attr is None:
        return q, k, v, None
    if arcs is None:
        raise ValueError(f'edge_attr and loop_attr are for the local masks "Ls" and "Lv", not for {pattern!r}')
    parts = [
        q.new_zeros((rows, *q.shape[1:])) if given is None else checked(name, given, {label: rows, **head_shape}, q)
        for name, given, label, rows in (
            ("edge_attr", edge_attr, "E", bag.graphs.num_listed_edges),
            ("loop_attr", loop_attr, "N", bag.graphs.packed.batch.shape[0]),
        )
    ]
    return q, k, v, torch.cat(parts).index_select(0, arcs.origin)


def subgraph_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bag: Bag,
    pattern: str,
    *,
    att: Tensor | None = None,
    edge_attr: Tensor | None = None,
    loop_attr: Tensor | None = None,
    negative_slope: float = 0.2,
    scale: float | None = None,
    dropout_p: float = 0.0,
) -> Tensor:
    """[R, H, Dv]: each row's softmax-weighted sum of v over the rows that the mask allows.

    Args:
        q, k: [R, H, D], in the bag's row order.
        v: [R, H, Dv]; it may be k.
        pattern: row (s, v) attends within its subgraph ("Gs"), to its node in every subgraph ("Gv"),
            to itself and its node's neighbours ("Ls") or its root's ("Lv"), or to its whole graph ("G").
        att: [H, D] for GATv2's score, att · LeakyReLU(q + k). Without it the score is scale · q · k.
        edge_attr: [E, H, D], a row for each column of the graphs' `edge_index`, added to k in the
            score under "Ls" and "Lv".
        loop_attr: [N, H, D], the same for a row's attention to itself.
        scale: 1 / √D by default.
        dropout_p: applied after the softmax whenever it is above 0, so pass 0 for evaluation.
    """
    q, k, v, terms = _checked(q, k, v, bag, pattern, att, edge_attr, loop_attr, scale)
    factor = negative_slope if att is not None else q.shape[2] ** -0.5 if scale is None else scale
    return attend(q, k, v, att, terms, *bag.layout(pattern), factor, dropout_p)


def subgraph_attention_weights(
    q: Tensor,
    k: Tensor,
    bag: Bag,
    pattern: str,
    graph: int = 0,
    *,
    att: Tensor | None = None,
    edge_attr: Tensor | None = None,
    loop_attr: Tensor | None = None,
    negative_slope: float = 0.2,
    scale: float | None = None,
) -> Tensor:
    """[H, rows, rows] float64 on the CPU: one graph's weights, query by key. Slow, dense and without gradients."""
    _checked(q, k, k, bag, pattern, att, edge_attr, loop_attr, scale)
    host, graph = bag.graphs.host, whole_number("graph", graph, 0, bag.graphs.num_graphs - 1)
    nodes, rows, roots = (slice(*ptr[graph : graph + 2].tolist()) for ptr in (host.node_ptr, bag.row_ptr, bag.root_ptr))
    size = 8 * (rows.stop - rows.start) ** 2 * (q.shape[1] + 1)
    require_memory(size, torch.device("cpu"), "The weights", "Keep fewer roots of this graph.")
    arcs = slice(int(host.arc_ptr[nodes.start]), int(host.arc_ptr[nodes.stop]))
    edge_index = host.arc_ends()[:, arcs] - nodes.start

    def array(tensor: Tensor | None, index: slice | Tensor) -> Any:
        return None if tensor is None else tensor.detach().cpu()[index].double().numpy()

    weights = reference.subgraph_attention_weights(
        array(q, rows),
        array(k, rows),
        edge_index,
        nodes.stop - nodes.start,
        pattern,
        roots=bag.roots[roots].cpu().numpy() - nodes.start,
        att=array(att, slice(None)),
        edge_attr=array(edge_attr, host.edge[arcs]),
        loop_attr=array(loop_attr, nodes),
        negative_slope=negative_slope,
        scale=scale,
    )
    return torch.from_numpy(weights)
