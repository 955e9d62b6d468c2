"""A sequence of graphs packed into flat arrays, from which a batch is a few gathers."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gist_kernels.host.buffers import Array
from gist_kernels.packed import moved
from gist_kernels.sizes import offsets
from gist_triton.graphs import Graphs
from gist_triton.indices import integers

Inputs = tuple[Tensor | None, Graphs, Tensor | None]  # what a model is called with


def _array(values: Any) -> Array:
    return values.numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)


def _stacked(name: str, values: list[Any], rows: Iterable[int]) -> Array | None:
    """[Σ rows, F] from each graph's [rows] or [rows, F]. A graph without rows may leave them out."""
    if all(value is None for value in values):
        return None
    blocks = []
    for at, (value, count) in enumerate(zip(values, rows, strict=True)):
        block = np.empty(0) if value is None else _array(value)
        if block.ndim not in (1, 2) or len(block) != count:
            raise ValueError(f"graph {at}: {name} must have shape [{count}] or [{count}, F], not {list(block.shape)}")
        if count or block.ndim == 2:
            blocks.append(block[:, None] if block.ndim == 1 else block)
    blocks = [block for block in blocks if len(block)] or blocks[:1]
    if len(kinds := {(block.shape[1], block.dtype.kind == "f") for block in blocks}) > 1:
        raise ValueError(f"{name} must have one width and type in all graphs; (width, is float) varies: {kinds}")
    return np.concatenate(blocks) if blocks else None


def _ranges(ptr: Array, chosen: Array) -> tuple[Array, Array]:
    """The rows of the chosen graphs, and their offsets."""
    sizes = ptr[chosen + 1] - ptr[chosen]
    packed = offsets(sizes)
    return np.arange(packed[-1]) + (ptr[chosen] - packed[:-1]).repeat(sizes), packed


@dataclass(frozen=True)
class GraphSet:
    node_ptr: Array  # [G + 1]
    edge_ptr: Array  # [G + 1]
    ends: Array  # [2, E], in each graph's own numbering
    x: Array | None  # [N, F]
    edge_attr: Array | None  # [E, F]

    @classmethod
    def pack(cls, graphs: Sequence[Any]) -> "GraphSet":
        """From objects with the fields of a `Graph`."""
        sizes = np.array([graph.num_nodes for graph in graphs], np.int64)
        none = np.empty((2, 0), np.int64)
        edges = [none if g.edge_index is None else integers("edge_index", g.edge_index, "[2, E]") for g in graphs]
        counts, ends = np.array([own.shape[1] for own in edges], np.int64), np.hstack([none, *edges])
        if (stray := ((ends < 0) | (ends >= sizes.repeat(counts))).any(0)).any():
            at = offsets(counts).searchsorted(stray.argmax(), side="right") - 1
            raise ValueError(f"graph {at}: edge_index is out of range for its {sizes[at]} nodes")
        x = _stacked("x", [graph.x for graph in graphs], sizes)
        edge_attr = _stacked("edge_attr", [graph.edge_attr for graph in graphs], counts)
        return cls(offsets(sizes), offsets(counts), ends, x, edge_attr)

    def __len__(self) -> int:
        return len(self.node_ptr) - 1

    def features(self, chosen: Array) -> tuple[Array | None, Array | None]:
        """x and edge_attr of the `chosen` graphs."""
        return (
            None if self.x is None else self.x[_ranges(self.node_ptr, chosen)[0]],
            None if self.edge_attr is None else self.edge_attr[_ranges(self.edge_ptr, chosen)[0]],
        )

    def inputs(self, chosen: Array, device: torch.device) -> Inputs:
        (edges, edge_ptr), ptr = _ranges(self.edge_ptr, chosen), _ranges(self.node_ptr, chosen)[1]
        graphs = Graphs(self.ends[:, edges] + ptr[:-1].repeat(np.diff(edge_ptr)), ptr=ptr)
        x, edge_attr = (None if own is None else moved(torch.from_numpy(own), device) for own in self.features(chosen))
        return x, graphs if device.type == "cpu" else graphs.to(device), edge_attr

    def batches(self, order: Array, most_graphs: int, most_pairs: int, least_nodes: int = 0) -> list[Array]:
        """`order` cut into runs within both limits. Only `least_nodes`, or one large graph, can exceed them."""
        cuts, nodes, pairs = [0], 0, 0
        for at, n in enumerate(np.diff(self.node_ptr)[order].tolist()):
            if at > cuts[-1] and nodes >= least_nodes and (at - cuts[-1] >= most_graphs or pairs + n * n > most_pairs):
                cuts.append(at)
                nodes = pairs = 0
            nodes, pairs = nodes + n, pairs + n * n
        return np.split(order, cuts[1 : None if nodes >= least_nodes else -1]) if len(order) else []

    def digest(self, *others: Array) -> str:
        total = hashlib.sha256()
        for array in (*vars(self).values(), *others):
            total.update(b"" if array is None else array.tobytes())
        return total.hexdigest()


def labels_of(graphs: Sequence[Any]) -> Array:
    """[G, targets] float64."""
    rows = [np.empty(0) if graph.y is None else _array(graph.y).ravel() for graph in graphs]
    if len(widths := {len(row) for row in rows}) != 1 or 0 in widths:
        raise ValueError(f"every graph needs a y with one value for each target; their sizes are {sorted(widths)}")
    labels = np.array(rows, np.float64)
    if np.isinf(labels).any():
        raise ValueError(f"graph {np.isinf(labels).any(1).argmax()} has an infinite label; NaN marks a missing one")
    return labels
