"""Subgraphormer's marks and encodings. They are computed on the host, and returned on the graphs' device."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from gist_kernels.distance.cpu import search_from_roots
from gist_kernels.packed import moved
from gist_triton.bag import Bag
from gist_triton.eager import eager
from gist_triton.graphs import Graphs
from gist_triton.limits import require_memory

# A connected graph's least non-zero eigenvalue is above 4 / n², so this suits graphs up to 60,000 nodes.
_ZERO_MODE = 1e-9


@eager
def root_distances(bag: Bag) -> Tensor:
    """[R] int64: the hops from each row's root to its node, or -1 where there is no path."""
    host, hops = bag.graphs.host, np.full(bag.num_rows, -1, np.int64)
    arrays = (tensor.numpy() for tensor in (host.node_ptr, host.batch, host.arc_ptr, host.neighbour))
    search_from_roots(*arrays, bag._host_roots, hops)
    return moved(torch.from_numpy(hops), bag.device)


def _adjacencies(graphs: Graphs) -> Iterator[tuple[Tensor, Tensor]]:
    """For each size n: the nodes [graphs, n] of the graphs of that size, and their adjacencies [graphs, n, n]."""
    require_memory(40 * graphs.num_pairs, torch.device("cpu"), "Dense encodings", "Use smaller graphs or batches.")
    node_ptr, ends = graphs.host.node_ptr, torch.from_numpy(graphs.host.arc_ends())
    sizes, graph = node_ptr.diff(), graphs.host.batch[ends[0]]
    u, v = ends - node_ptr[graph]
    for n in sizes[sizes > 0].unique().tolist():
        chosen = sizes == n
        joined, arcs = torch.zeros((int(chosen.sum()), n, n), dtype=torch.float64), chosen[graph]
        joined[chosen.cumsum(0)[graph[arcs]] - 1, u[arcs], v[arcs]] = 1
        yield node_ptr[:-1][chosen, None] + torch.arange(n), joined


@eager
def random_walk_encoding(graphs: Graphs, steps: int) -> Tensor:
    """[N, steps] float32: the chance that a walk of 1, 2, ... steps ends where it began; zero for an isolated node."""
    encoding = torch.zeros((graphs.num_nodes, steps), dtype=torch.float64)
    for nodes, joined in _adjacencies(graphs):
        # The symmetric form of the walk has the same diagonals, and one decomposition gives every power.
        scale = joined.sum(2).clamp(min=1).rsqrt()
        values, vectors = torch.linalg.eigh(scale[:, :, None] * joined * scale[:, None])
        encoding[nodes] = vectors.square() @ values[:, :, None].pow(torch.arange(1, steps + 1))
    return encoding.float().to(graphs.device)


@eager
def laplacian_encoding(graphs: Graphs, count: int) -> Tensor:
    """[N, count] float32: eigenvectors of D - A for its least non-zero eigenvalues, padded with zeros."""
    encoding = torch.zeros((graphs.num_nodes, count), dtype=torch.float64)
    for nodes, joined in _adjacencies(graphs):
        values, vectors = torch.linalg.eigh(torch.diag_embed(joined.sum(2)) - joined)
        columns = (values < _ZERO_MODE).sum(1)[:, None, None] + torch.arange(count)
        encoding[nodes] = torch.nn.functional.pad(vectors, (0, count)).take_along_dim(columns, 2)
    return encoding.float().to(graphs.device)
