import networkx as nx
import numpy as np
import torch
from numpy.testing import assert_allclose

import gist_triton as gt
from gist_triton.ops.encodings import laplacian_encoding, random_walk_encoding, root_distances
from tests.support import awkward, edges, pack, sparse

GRAPHS = [*awkward(), sparse(11), nx.path_graph(4)]
PACKED = pack(GRAPHS)


def test_distances_from_kept_roots():
    rows = [row for graph in GRAPHS for row in gt.reference.distances(edges(graph), len(graph))]
    bag = gt.Bag.sample(PACKED, 0.5)
    expected = np.concatenate([rows[root] for root in bag.roots])
    assert root_distances(bag).tolist() == np.nan_to_num(expected, posinf=-1).tolist()


def test_random_walks():
    for graph, found in zip(
        GRAPHS, random_walk_encoding(PACKED, 4).split(PACKED.node_ptr.diff().tolist()), strict=True
    ):
        joined = gt.reference.adjacency(edges(graph), len(graph))
        walk = joined / np.maximum(joined.sum(1, keepdims=True), 1)
        assert_allclose(
            found, np.stack([np.linalg.matrix_power(walk, t).diagonal() for t in range(1, 5)], 1), atol=1e-6
        )


def test_laplacian_columns_are_the_least_non_zero_eigenvectors():
    for graph, found in zip(GRAPHS, laplacian_encoding(PACKED, 4).split(PACKED.node_ptr.diff().tolist()), strict=True):
        joined = torch.from_numpy(gt.reference.adjacency(edges(graph), len(graph))).float()
        laplacian = joined.sum(1).diag() - joined
        values = torch.linalg.eigvalsh(laplacian)[nx.number_connected_components(graph) :][:4]
        values = torch.nn.functional.pad(values, (0, 4 - len(values)))
        assert_allclose(laplacian @ found, found * values, atol=1e-4)
        assert_allclose(found.T @ found, (values > 0).float().diag(), atol=1e-5)
