"""Graphs and oracles that several test files use."""

from pathlib import Path

import networkx as nx
import numpy as np
import pytest

import gist_triton as gt

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public data folder is missing")


def sparse(n, seed=0, degree=2.5):
    return nx.gnp_random_graph(n, degree / max(n, 1), seed=seed + n)


def awkward():
    """One node, no nodes, no edges, a hub, two components, and a clique."""
    two_parts = nx.disjoint_union(nx.cycle_graph(4), nx.path_graph(3))
    return [*map(nx.empty_graph, (1, 0, 3)), nx.star_graph(10), two_parts, nx.complete_graph(4)]


def edges(graph):
    return np.array(graph.edges(), dtype=np.int64).reshape(-1, 2).T


def pack(graphs, device="cpu"):
    return gt.Graphs.from_networkx(graphs).to(device)


def all_pairs(graphs):
    starts = np.cumsum([0, *map(len, graphs)])
    return np.hstack([np.indices((len(g), len(g))).reshape(2, -1) + at for g, at in zip(graphs, starts, strict=False)])


def by_graph(function, graphs, *args, **kwargs):
    return np.concatenate([function(edges(graph), len(graph), *args, **kwargs) for graph in graphs])


def numpy(tensor):
    return tensor.detach().cpu().double().numpy()
