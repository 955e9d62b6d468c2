"""A validated batch of graphs."""

from __future__ import annotations

import copy
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gist_kernels.adjacency import cpu, gpu_pack
from gist_kernels.host.buffers import Array
from gist_kernels.packed import Packed, Partition, moved
from gist_kernels.sizes import offsets
from gist_triton.eager import eager
from gist_triton.indices import check_ends, check_sorted, integers, plain_ends, stays_on_gpu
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


def _partition(ends: Array | Tensor, num_nodes: int | None, batch: Any, ptr: Any) -> tuple[Array, Array]:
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
        nodes = num_nodes if num_nodes is not None else max(int(ends.max()) + 1, 0) if ends.shape[1] else 0
        node_ptr = np.array([0, whole_number("the number of nodes", nodes, 0, MAX_NODES)])
    if num_nodes is not None and num_nodes != node_ptr[-1]:
        raise ValueError(f"num_nodes is {num_nodes}, but batch or ptr describes {node_ptr[-1]} nodes")
    _require_room(int(node_ptr[-1]), len(node_ptr) - 1, ends.shape[1])
    graph_of_node = np.arange(len(node_ptr) - 1).repeat(node_ptr[1:] - node_ptr[:-1])
    if batch is not None and ptr is not None and not np.array_equal(batch, graph_of_node):
        raise ValueError("batch and ptr describe different graphs; pass only one of them")
    return node_ptr, graph_of_node


def _pack(ends: Array | Tensor, partition: Partition) -> Packed:
    """On the device of `ends` [2, E]. Bad input always comes to the host, which says what is wrong with it."""
    if isinstance(ends, Tensor):
        there = Partition(*(moved(tensor, ends.device) for tensor in partition))
        if not gpu_pack.has_stray(ends, there.batch):
            return gpu_pack.pack(ends, there)
        ends = integers("edge_index", ends, "[2, E]")
    check_ends("edge_index", ends, partition.batch.numpy())
    return cpu.pack(ends, partition)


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
        ends = plain_ends(edge_index) if stays_on_gpu(edge_index) else integers("edge_index", edge_index, "[2, E]")
        node_ptr, graph_of_node = _partition(ends, num_nodes, batch, ptr)
        sizes = node_ptr[1:] - node_ptr[:-1]
        pair_ptr = offsets(sizes * sizes)
        # Launch sizes come from this copy on the host, so that no op has to wait for a GPU.
        self.partition = Partition(*map(torch.from_numpy, (node_ptr, pair_ptr, graph_of_node)))
        self.packed = _pack(ends, self.partition)
        if isinstance(edge_index, Tensor) and edge_index.device != self.device:
            self.host, self.packed = self.packed, self.packed.to(edge_index.device)
        self.num_graphs = len(node_ptr) - 1
        self.num_nodes = len(graph_of_node)
        self.num_pairs = int(pair_ptr[-1])
        self.num_listed_edges: int = ends.shape[1]
        self.max_nodes = int(sizes.max(initial=0))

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

    @cached_property
    def host(self) -> Packed:
        """`packed` on the CPU. A long edge list that was packed on a GPU is fetched only if this is read."""
        return self.packed.to(_CPU)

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
        twin, device = copy.copy(self), torch.device(device)
        if device.type == "cpu" or self.packed.batch.is_cpu:
            twin.host = self.host
        twin.packed = self.host if device.type == "cpu" else self.packed.to(device)
        return twin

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
        edges = len(self.packed.neighbour) // 2
        return f"Graphs(graphs={self.num_graphs}, nodes={self.num_nodes}, edges={edges}, device={self.device})"


def check_graphs(graphs: Any) -> None:
    if not isinstance(graphs, Graphs):
        raise TypeError(
            f"expected a Graphs, not a {type(graphs).__name__}; "
            "build one with Graphs(edge_index) or Graphs.from_pyg, from_scipy or from_networkx"
        )
