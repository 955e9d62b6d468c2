"""Subgraphormer's point aggregations."""

import torch
from torch import Tensor

from gist_triton.bag import Bag

POINTS = ("sv", "vs", "ss", "vv")


def check_point(kind: str) -> None:
    if kind not in POINTS:
        raise ValueError(f"kind must be one of {', '.join(POINTS)}; not {kind!r}")


def point_rows(bag: Bag, kind: str) -> Tensor:
    """[R]: the row that `kind` spells for each row (s, v), or -1 where its subgraph was not kept."""
    check_point(kind)
    graph, roots, node_ptr = bag._row_graph, bag._roots, bag.graphs.packed.node_ptr
    subgraph, node = bag.coordinates()
    wanted = node if kind[1] == "v" else roots[subgraph]
    if kind[0] == "v":
        places = torch.arange(roots.shape[0], device=roots.device)
        subgraph = torch.full_like(bag.graphs.packed.batch, -1).index_copy(0, roots, places)[node]
    rows = bag._row_ptr[graph] + (subgraph - bag._root_ptr[graph]) * node_ptr.diff()[graph] + wanted - node_ptr[graph]
    return rows.masked_fill(subgraph < 0, -1)


def take_points(x: Tensor, bag: Bag, rows: Tensor) -> Tensor:
    """The `point_rows` of x [R, ...]. Layers that share a bag can share those rows."""
    if x.dim() == 0 or x.shape[0] != rows.shape[0]:
        raise ValueError(f"x must have the bag's {rows.shape[0]} rows, not shape {list(x.shape)}")
    if bag.num_roots == bag.graphs.num_nodes:
        return x.index_select(0, rows)
    return x.index_select(0, rows.clamp(min=0)).masked_fill_((rows < 0).view(-1, *[1] * (x.dim() - 1)), 0)


def point_aggregate(x: Tensor, bag: Bag, kind: str) -> Tensor:
    """For each row (s, v) of x [R, ...], the row that `kind` spells: its subgraph, then its node.

    "vs" and "vv" read the subgraph rooted at v, and give zeros where that was not kept.
    """
    return take_points(x, bag, point_rows(bag, kind))
