"""Pair features for link prediction that do not give the answer away."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gist_triton.eager import eager
from gist_triton.graphs import Graphs, check_graphs
from gist_triton.indices import check_ends, integers
from gist_triton.limits import whole_number
from gist_triton.ops.features import gist


@eager
def link_gist(graphs: Graphs, pairs: Any, k: int = 3, *, folds: int = 1, **options: Any) -> Tensor:
    """[Q, k² + 2k]: `gist` for `pairs` [2, Q], on the graphs without the edges among those pairs.

    An edge left in a graph shows in its own features, which would leak its label.

    Args:
        folds: split the pairs at random into this many groups, and leave out one group at a time.
            Use it when the pairs include most of the edges.
        options: `method`, `num_hashes`, `precision`, `seed` and `dtype`, as for `gist`.
    """
    check_graphs(graphs)
    folds, nodes, ends = whole_number("folds", folds, 1, 10_000), graphs.num_nodes, integers("pairs", pairs, "[2, Q]")
    check_ends("pairs", ends, graphs.host.batch.numpy())
    arcs = graphs.host.arc_ends()
    edges = arcs[:, arcs[0] < arcs[1]]
    # A pair and its reverse are one link, and so fall in one fold.
    links, link_of_pair = np.unique(ends.min(axis=0) * nodes + ends.max(axis=0), return_inverse=True)
    fold_of_link = np.random.default_rng(0).permutation(len(links)) % folds
    keys = edges[0] * nodes + edges[1]
    predicted = np.isin(keys, links)
    if folds == 1 and predicted.sum() > max(len(keys) / 2, 1):
        raise ValueError(
            f"the pairs include {predicted.sum():,} of the {len(keys):,} edges, so little of the graph would be left. "
            "Pass folds=10 to leave out a tenth at a time, or predict fewer edges in one call."
        )
    fold_of_edge = np.full(len(keys), -1)
    fold_of_edge[predicted] = fold_of_link[links.searchsorted(keys[predicted])]
    fold_of_pair, parts = fold_of_link[link_of_pair], []
    for fold in range(max(1, min(folds, len(links)))):
        rest = Graphs(edges[:, fold_of_edge != fold], ptr=graphs.host.node_ptr).to(graphs.device)
        parts.append(gist(rest, k, pairs=ends[:, fold_of_pair == fold], **options))
    return torch.cat(parts)[torch.from_numpy(fold_of_pair.argsort(kind="stable").argsort()).to(graphs.device)]
