"""A bag of subgraphs: one copy of a graph for each kept root."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gist_kernels.adjacency.arcs import Arcs
from gist_kernels.adjacency.cpu import sort_arcs
from gist_kernels.host.buffers import Array
from gist_kernels.packed import moved
from gist_kernels.sizes import offsets
from gist_kernels.subgraph_attention.problem import Axis
from gist_triton.eager import eager
from gist_triton.graphs import Graphs, check_graphs
from gist_triton.indices import check_sorted, integers
from gist_triton.limits import MAX_G_ROWS, MAX_NODES, require_memory, whole_number

PATTERNS = ("Gs", "Gv", "Ls", "Lv", "G")


def check_pattern(pattern: str) -> None:
    if pattern not in PATTERNS:
        raise ValueError(f"pattern must be one of {', '.join(PATTERNS)}; not {pattern!r}")


def _arcs_among(graphs: Graphs, kept: Array) -> Arcs:
    """The kept nodes' arcs and loops. `origin` is a column of the listed edges, or E plus a loop's node."""
    host, place = graphs.host, np.full(graphs.num_nodes, -1)
    place[kept] = np.arange(len(kept))
    ends, edge = place[host.arc_ends()], host.edge.numpy()
    if len(kept) < graphs.num_nodes:
        inside = ends.min(axis=0) >= 0
        ends, edge = ends[:, inside], edge[inside]
    arcs = sort_arcs(torch.from_numpy(ends), len(kept), len(kept), self_loops=True)
    origin = np.concatenate([edge, graphs.num_listed_edges + kept])[arcs.origin.numpy()]
    return Arcs(*(moved(tensor, graphs.device) for tensor in arcs._replace(origin=torch.from_numpy(origin))))


class Bag:
    """One copy of its graph for each root. Rows run graph by graph, root by root, node by node.

    Args:
        graphs: the batch.
        roots: [S] the kept roots, sorted, in batch numbering; None keeps all. A graph may keep none.
    """

    @eager
    def __init__(self, graphs: Graphs, roots: Any = None) -> None:
        check_graphs(graphs)
        nodes, node_ptr = np.arange(graphs.num_nodes), graphs.host.node_ptr.numpy()
        kept = nodes if roots is None else integers("roots", roots, "[S]").copy()
        check_sorted("roots", kept, "torch.unique gives both.", strictly=True)
        if len(kept) and (kept[0] < 0 or kept[-1] >= len(nodes)):
            raise ValueError(f"roots run from {kept[0]} to {kept[-1]}, out of range for {len(nodes)} nodes")
        root_ptr = kept.searchsorted(node_ptr)
        rows = np.diff(root_ptr) * np.diff(node_ptr)
        most_rows = whole_number("the rows of one graph's bag", int(rows.max(initial=0)), 0, MAX_NODES)
        self._allows_g = most_rows <= MAX_G_ROWS
        self.graphs, self.num_roots, self.num_rows = graphs, len(kept), int(rows.sum())
        require_memory(8 * self.num_rows, torch.device("cpu"), f"{self.num_rows:,} rows", "Use Bag.sample.")
        row_graph = np.arange(graphs.num_graphs).repeat(rows)
        self._host_roots = kept
        self._roots, self._root_ptr, self._row_ptr, self._root_graph, self._row_graph = (
            moved(torch.from_numpy(array), graphs.device)
            for array in (kept, root_ptr, offsets(rows), graphs.host.batch.numpy()[kept], row_graph)
        )
        self._node_arcs = _arcs_among(graphs, nodes)
        self._root_arcs = self._node_arcs if len(kept) == len(nodes) else _arcs_among(graphs, kept)

    @classmethod
    @eager
    def sample(cls, graphs: Graphs, share: float, generator: torch.Generator | None = None) -> Bag:
        """Keep max(1, round(share · n)) roots of each graph, drawn uniformly by torch's CPU `generator`."""
        check_graphs(graphs)
        return cls._lowest(graphs, share, torch.randperm(graphs.num_nodes, generator=generator, device="cpu").numpy())

    @classmethod
    @eager
    def seeded_sample(cls, graphs: Graphs, share: float, seed: int) -> Bag:
        """Like `sample`, but a graph's roots depend only on `seed` and its size, and not on the rest of the batch."""
        check_graphs(graphs)
        own_number = np.arange(graphs.num_nodes) - graphs.host.node_ptr.numpy()[graphs.host.batch.numpy()]
        return cls._lowest(graphs, share, np.random.default_rng(seed).random(graphs.max_nodes)[own_number])

    @classmethod
    def _lowest(cls, graphs: Graphs, share: float, keys: Array) -> Bag:
        if not 0 < share <= 1:
            raise ValueError(f"share must be above 0 and at most 1, not {share!r}")
        node_ptr, batch = graphs.host.node_ptr.numpy(), graphs.host.batch.numpy()
        wanted = np.maximum(1, np.round(share * np.diff(node_ptr)))
        return cls(graphs, np.sort(np.lexsort((keys, batch))[np.arange(len(batch)) - node_ptr[batch] < wanted[batch]]))

    @property
    def device(self) -> torch.device:
        return self._roots.device

    @property
    def roots(self) -> Tensor:
        """[S], in batch numbering. Like the other tensors here, it is a copy."""
        return self._roots.clone()

    @property
    def root_ptr(self) -> Tensor:
        """[G + 1], each graph's first place in `roots`."""
        return self._root_ptr.clone()

    @property
    def row_ptr(self) -> Tensor:
        """[G + 1]; node v under a graph's s-th kept root is row `row_ptr[g] + s * n + v`."""
        return self._row_ptr.clone()

    @property
    def batch(self) -> Tensor:
        """[R], each row's graph."""
        return self._row_graph.clone()

    def coordinates(self) -> tuple[Tensor, Tensor]:
        """Each row's subgraph, as a place in `roots`, and its node in batch numbering: both [R]."""
        graph, node_ptr = self._row_graph, self.graphs.packed.node_ptr
        within = torch.arange(graph.shape[0], device=graph.device) - self._row_ptr[graph]
        n = node_ptr.diff()[graph].clamp(min=1)  # compiled code also divides in lanes past the end
        return self._root_ptr[graph] + within // n, node_ptr[graph] + within % n

    def to(self, device: torch.device | str) -> Bag:
        return Bag(self.graphs.to(device), self._host_roots)

    def layout(self, pattern: str) -> tuple[Axis, Arcs | None]:
        """What the kernels need of a mask: the axis that it acts along, and a local mask's neighbour list."""
        check_pattern(pattern)
        if pattern == "G" and not self._allows_g:
            raise ValueError(f'the "G" mask takes up to {MAX_G_ROWS:,} rows a graph; use Bag.sample or another mask')
        packed, across = self.graphs.packed, pattern in ("Gv", "Lv")
        item_ptr = self._row_ptr if pattern == "G" else self._root_ptr if across else packed.node_ptr
        if pattern.startswith("G"):
            return Axis(self._row_ptr, item_ptr, self._row_graph, across), None
        owner, arcs = (self._root_graph, self._root_arcs) if across else (packed.batch, self._node_arcs)
        return Axis(self._row_ptr, item_ptr, owner, across), arcs

    def __repr__(self) -> str:
        return (
            f"Bag(graphs={self.graphs.num_graphs}, roots={self.num_roots}, rows={self.num_rows}, device={self.device})"
        )
