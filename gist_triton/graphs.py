"""A validated batch of graphs."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gist_kernels.adjacency.cpu import pack
from gist_kernels.host.buffers import Array
from gist_triton.eager import eager
from gist_triton.indices import check_ends, check_sorted, integers
from gist_triton.limits import MAX_EDGES, MAX_NODES, require_memory, whole_number

_CPU = torch.device("cpu")


def _require_room(nodes: int, graphs: int, edges: int) -> None:
    whole_number("the number of nodes", nodes, 0, MAX_NODES)
    whole_number("the number of graphs", graphs, 0, MAX_NODES)
    whole_number("the number of edges", edges, 0, MAX_EDGES)
    require_memory(
        24 * nodes + 32 * graphs + 32 * edges,
        _CPU,
        f"{nodes:,} nodes and {edges:,} edges",
        "If the ids have gaps, renumber them from 0.",
    )


def _partition(ends: Array, num_nodes: int | None, batch: Any, ptr: Any) -> tuple[Array, Array]:
    """Fresh `node_ptr` [G + 1] and `batch` [N] arrays, from whichever arguments were given."""
    if batch is not None:
        batch = integers("batch", batch, "[N]")
        check_sorted("batch", batch, "Renumber the nodes so that each graph's are consecutive.")
        if len(batch) and batch[0] < 0:
            raise ValueError(f"batch must number the graphs from 0, but starts at {batch[0]}")
    if ptr is not None:
        node_ptr = integers("ptr", ptr, "[G + 1]").copy()
        if len(node_ptr) == 0 or node_ptr[0] != 0:
            raise ValueError("ptr must start at 0 and end at the number of nodes")
        check_sorted("ptr", node_ptr, "It holds the running total of the graphs' sizes.")
    elif batch is not None:
        graphs = int(batch[-1]) + 1 if len(batch) else 0
        _require_room(len(batch), graphs, 0)
        node_ptr = batch.searchsorted(np.arange(graphs + 1))
    else:
        nodes = int(ends.max(initial=-1)) + 1 if num_nodes is None else num_nodes
        node_ptr = np.array([0, whole_number("the number of nodes", nodes, 0, MAX_NODES)])
    if num_nodes is not None and num_nodes != node_ptr[-1]:
        raise ValueError(f"num_nodes is {num_nodes}, but batch or ptr describes {node_ptr[-1]} nodes")
    _require_room(int(node_ptr[-1]), len(node_ptr) - 1, ends.shape[1])
    graph_of_node = np.arange(len(node_ptr) - 1).repeat(node_ptr[1:] - node_ptr[:-1])
    if batch is not None and ptr is not None and not np.array_equal(batch, graph_of_node):
        raise ValueError("batch and ptr describe different graphs; pass only one of them")
    return node_ptr, graph_of_node


class Graphs:
    """A batch of simple undirected graphs, validated once and packed without padding.

    An edge listed one way, both ways or twice is one edge, and self loops are ignored. The inputs
    are copied, so later changes to them have no effect.

    Args:
        edge_index: [2, E] integers, in batch numbering. Its device is the device of all results.
        num_nodes: N; by default what `batch` or `ptr` says, or else the largest id plus one.
        batch: [N] sorted, each node's graph.
        ptr: [G + 1], each graph's first node, then N. With neither, there is one graph.
    """

    @eager
    def __init__(self, edge_index: Any, num_nodes: int | None = None, batch: Any = None, ptr: Any = None) -> None:
        ends = integers("edge_index", edge_index, "[2, E]")
        node_ptr, graph_of_node = _partition(ends, num_nodes, batch, ptr)
        check_ends("edge_index", ends, graph_of_node)
        # Launch sizes come from the host's copy, so that no op has to wait for a GPU.
        self.host = self.packed = pack(ends, node_ptr, graph_of_node)
        if isinstance(edge_index, Tensor) and not edge_index.is_cpu:
            self.packed = self.host.to(edge_index.device)
        self.num_graphs = len(node_ptr) - 1
        self.num_nodes = len(graph_of_node)
        self.num_pairs = int(self.host.pair_ptr.numpy()[-1])
        self.num_listed_edges: int = ends.shape[1]
        self.max_nodes = int((node_ptr[1:] - node_ptr[:-1]).max(initial=0))

    @classmethod
    def from_pyg(cls, data: Any) -> Graphs:
        """From a PyG `Data` or `Batch`."""
        edge_index = data.edge_index
        if edge_index is None:
            if "adj_t" in data or "adj" in data:
                raise ValueError("data has a sparse adjacency but no edge_index; leave out ToSparseTensor")
            device = next((value.device for _, value in data if isinstance(value, Tensor)), _CPU)
            edge_index = torch.empty((2, 0), dtype=torch.int64, device=device)
        ptr = getattr(data, "ptr", None)
        return cls(edge_index, data.num_nodes, data.batch if ptr is None else None, ptr)

    @classmethod
    def from_scipy(cls, matrix: Any) -> Graphs:
        """From a square SciPy sparse matrix, whose non-zero entries are the edges."""
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"an adjacency matrix must be square, not of shape {list(matrix.shape)}")
        return cls(np.stack(matrix.nonzero()), matrix.shape[0])

    @classmethod
    def from_networkx(cls, graphs: Any) -> Graphs:
        """From a networkx graph or a sequence of them. Nodes are numbered in the order of `graph.nodes`."""
        ends: list[tuple[int, int]] = []
        ptr = [0]
        for graph in [graphs] if hasattr(graphs, "edges") else graphs:
            number = {node: position for position, node in enumerate(graph, ptr[-1])}
            ends += [(number[u], number[v]) for u, v in graph.edges()]
            ptr.append(ptr[-1] + len(number))
        return cls(np.array(ends, dtype=np.int64).reshape(-1, 2).T, ptr=ptr)

    @property
    def device(self) -> torch.device:
        return self.packed.batch.device

    @property
    def node_ptr(self) -> Tensor:
        """[G + 1], each graph's first node. Like `pair_ptr` and `batch`, it is a copy."""
        return self.packed.node_ptr.clone()

    @property
    def pair_ptr(self) -> Tensor:
        """[G + 1]; pair (u, v) of graph g is row `pair_ptr[g] + u * n + v`."""
        return self.packed.pair_ptr.clone()

    @property
    def batch(self) -> Tensor:
        """[N], each node's graph."""
        return self.packed.batch.clone()

    @property
    def diagonal(self) -> Tensor:
        """[N], the row of each node's pair with itself."""
        node_ptr, pair_ptr, batch = self.packed[:3]
        own = torch.arange(batch.shape[0], device=self.device) - node_ptr[batch]
        return pair_ptr[batch] + own * (node_ptr.diff()[batch] + 1)

    def to(self, device: torch.device | str) -> Graphs:
        moved = copy.copy(self)
        moved.packed = self.host.to(torch.device(device))
        return moved

    def to_dense(self, values: Tensor, fill: float = 0, *, kind: str | None = None) -> tuple[Tensor, Tensor]:
        """Pad [N, ...] to [G, n, ...], or [P, ...] to [G, n, n, ...], where n is `max_nodes`.

        Also returns the mask of real entries, [G, n] or [G, n, n]. When no graph has two nodes, N
        equals P and `values` is taken for a node tensor, unless `kind` is "pair".
        """
        rows = {"node": self.num_nodes, "pair": self.num_pairs}
        kind = kind or ("node" if values.shape[0] == self.num_nodes else "pair")
        if kind not in rows or values.shape[0] != rows[kind]:
            raise ValueError(
                f'expected {self.num_nodes} rows of kind "node" or {self.num_pairs} of kind "pair", '
                f"not {values.shape[0]}"
            )
        node_ptr, n = self.packed.node_ptr, self.max_nodes
        sizes = node_ptr[1:] - node_ptr[:-1]
        mask = torch.arange(n, device=self.device) < sizes[:, None]
        if kind == "pair":
            mask = mask[:, :, None] & mask[:, None, :]
        places = torch.nonzero_static(mask.flatten(), size=values.shape[0]).squeeze(1)
        dense = values.new_full((mask.numel(), *values.shape[1:]), fill).index_copy(0, places, values)
        return dense.view(*mask.shape, *values.shape[1:]), mask

    def __repr__(self) -> str:
        edges = len(self.host.neighbour) // 2
        return f"Graphs(graphs={self.num_graphs}, nodes={self.num_nodes}, edges={edges}, device={self.device})"


def check_graphs(graphs: Any) -> None:
    if not isinstance(graphs, Graphs):
        raise TypeError(
            f"expected a Graphs, not a {type(graphs).__name__}; "
            "build one with Graphs(edge_index) or Graphs.from_pyg, from_scipy or from_networkx"
        )
