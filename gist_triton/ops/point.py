"""Subgraphormer's point aggregations."""

import torch
from torch import Tensor

from gist_triton.bag import Bag

POINTS = ("sv", "vs", "ss", "vv")


def check_point(kind: str) -> None:
    if kind not in POINTS:
        raise ValueError(f"kind must be one of {', '.join(POINTS)}; not {kind!r}")


def point_aggregate(x: Tensor, bag: Bag, kind: str) -> Tensor:
    """For each row (s, v) of x [R, ...], the row that `kind` spells: its subgraph, then its node.

    "vs" and "vv" read the subgraph rooted at v, and give zeros where that was not kept.
    """
    check_point(kind)
    graph, roots, node_ptr = bag._row_graph, bag._roots, bag.graphs.packed.node_ptr
    if x.dim() == 0 or x.shape[0] != graph.shape[0]:
        raise ValueError(f"x must have the bag's {graph.shape[0]} rows, not shape {list(x.shape)}")
    if kind == "sv":
        return x
    subgraph, node = bag.coordinates()
    wanted = node if kind == "vv" else roots[subgraph]
    if kind != "ss":
        places = torch.arange(roots.shape[0], device=roots.device)
        subgraph = torch.full_like(bag.graphs.packed.batch, -1).index_copy(0, roots, places)[node]
    rows = bag._row_ptr[graph] + (subgraph - bag._root_ptr[graph]) * node_ptr.diff()[graph] + wanted - node_ptr[graph]
    missing = subgraph < 0
    return x.index_select(0, rows.masked_fill(missing, 0)).masked_fill_(missing.view(-1, *[1] * (x.dim() - 1)), 0)
