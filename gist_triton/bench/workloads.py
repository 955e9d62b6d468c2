"""Graphs to measure on: seeded synthetic ones, or the real ones when GIST_DATA names their folder."""

import itertools
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import torch
from torch import Tensor

import gist_triton as gt
from gist_triton.bench.contest import Mode
from gist_triton.data.read import read_graphs

BOND_TYPES = 3
# The file; then the mean and spread of a molecule's atoms, or a network's nodes and edges.
_MOLECULES = {"zinc": ("zinc_train.s6", 23, 0.19), "peptides": ("peptides_train_2048.s6", 151, 0.55)}
_NETWORKS = {
    "cora": ("cora.cites", 2708, 5278),
    "facebook": ("facebook_combined.txt", 4039, 88234),
    "enron": ("Email-Enron.txt.gz", 36692, 183831),
    "million": (None, 1_000_000, 10_000_000),
}
_SHAPES: dict[str, Callable[[int], Any]] = {
    "path": nx.path_graph,
    "star": nx.star_graph,
    "clique": nx.complete_graph,
    "grid": lambda nodes: nx.grid_2d_graph(math.isqrt(nodes), math.isqrt(nodes)),
    "powerlaw": lambda nodes: nx.barabasi_albert_graph(nodes, 3, seed=0),
    "crumbs": lambda count: [*map(nx.path_graph, (2, 3, 4)), nx.cycle_graph(5)] * (count // 4),
    "mixed": lambda nodes: (
        [nx.cycle_graph(10)] * 50 + [nx.random_labeled_tree(nodes, seed=0)] + [nx.path_graph(7)] * 50
    ),
}


@dataclass(frozen=True)
class Workload:
    edge_index: Tensor  # [2, E], each edge once in each direction
    ptr: Tensor  # [G + 1]

    @property
    def num_nodes(self) -> int:
        return int(self.ptr[-1])

    def graphs(self) -> gt.Graphs:
        return gt.Graphs(self.edge_index, ptr=self.ptr)

    def subset(self, kept: list[bool]) -> "Workload":
        chosen, sizes = torch.tensor(kept, device=self.ptr.device), self.ptr.diff()
        nodes = chosen.repeat_interleave(sizes)
        edge_index = (nodes.cumsum(0) - 1)[self.edge_index[:, nodes[self.edge_index[0]]]]
        return Workload(edge_index, torch.cat([self.ptr[:1], sizes[chosen].cumsum(0)]))

    def all_pairs(self) -> Tensor:
        nodes = torch.arange(self.num_nodes, device=self.ptr.device).split(self.ptr.diff().tolist())
        return torch.cat([torch.cartesian_prod(graph, graph) for graph in nodes]).T.contiguous()

    def bond_types(self) -> Tensor:
        """[E], the same in both directions."""
        return (self.edge_index.sum(0) % 5).clamp(max=BOND_TYPES - 1)

    def random_pairs(self, count: int) -> Tensor:
        return torch.randint(self.num_nodes, (2, count), generator=torch.Generator().manual_seed(0)).to(self.ptr.device)


def data_folder() -> Path | None:
    return Path(os.environ["GIST_DATA"]) if os.environ.get("GIST_DATA") else None


def _molecule(atoms: int, random: np.random.Generator) -> nx.Graph:
    """A chain with short branches and a ring every ten atoms."""
    graph = nx.Graph((atom, max(atom - random.choice([1, 1, 2]), 0)) for atom in range(1, atoms))
    graph.add_edges_from((atom, atom - 5) for atom in range(5, atoms, 10))
    return graph


def network(nodes: int, edges: int) -> gt.Graphs:
    """Random edges whose degrees have a heavy tail."""
    return gt.Graphs((np.random.default_rng(0).random((2, edges)) ** 2 * nodes).astype(np.int64), nodes)


@cache
def _graphs(name: str, count: int, small: bool) -> gt.Graphs:
    folder = None if small else data_folder()
    if name in _SHAPES:
        return gt.Graphs.from_networkx(_SHAPES[name](min(count, 9) if small else count))
    if name in _NETWORKS:
        file, nodes, edges = _NETWORKS[name]
        if folder and file:
            return read_graphs(folder / "graphs" / file).graphs()
        return network(60, 150) if small else network(nodes, edges)
    file, mean, spread = _MOLECULES[name]
    if folder:
        with open(folder / "topologies" / file, "rb") as lines:
            return gt.Graphs.from_networkx(
                [nx.from_sparse6_bytes(line.strip()) for line in itertools.islice(lines, count)]
            )
    random = np.random.default_rng(0)
    sizes = [7, 12, 9] if small else random.normal(mean, mean * spread, count).clip(8, 444).astype(int)
    return gt.Graphs.from_networkx([_molecule(atoms, random) for atoms in sizes])


def load(graphs: str | gt.Graphs, mode: Mode) -> Workload:
    """`graphs` may name a network ("cora"), a batch of molecules ("zinc128") or a shape and its size ("star500")."""
    if isinstance(graphs, str):
        kind = graphs.rstrip("0123456789")
        graphs = _graphs(kind, int(graphs.removeprefix(kind) or 1), mode.small)
    return Workload(torch.from_numpy(graphs.host.arc_ends()).to(mode.device), graphs.host.node_ptr.to(mode.device))
