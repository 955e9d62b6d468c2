import networkx as nx
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import gist_triton as gt
from tests.support import all_pairs, awkward, edges, numpy, pack, sparse


def reference_sketches(graphs, k, **options):
    parts = [gt.reference.sketches(edges(graph), len(graph), k, **options) for graph in graphs]
    return [np.concatenate(part) for part in zip(*parts, strict=True)]


def assert_estimates(found, expected):
    # Features are differences of float32 estimates as large as the graph.
    assert_allclose(numpy(found), expected, rtol=0, atol=2e-6 * np.abs(expected).max() + 1e-5)


def check_against_reference(graphs, device, k, **options):
    sketches, pairs = gt.Sketches(pack(graphs, device), k, **options), all_pairs(graphs)
    minima, registers = reference_sketches(graphs, k, **options)
    assert_array_equal(sketches.minima.cpu(), minima)
    assert_array_equal(sketches.registers.cpu(), registers)
    expected = gt.reference.sketch_gist(minima, registers, pairs)
    assert_estimates(sketches.gist(), expected)
    assert_estimates(sketches.gist(pairs[:, -70:]), expected[-70:])
    balls = gt.reference.sketch_intersections(minima, registers, pairs[:, -70:])
    assert_estimates(sketches.intersections(pairs[:, -70:]), balls)


@pytest.mark.sanitize
def test_default_sketches_equal_the_reference(device):
    check_against_reference(awkward(), device, 3)


@pytest.mark.parametrize(("k", "num_hashes", "precision", "seed"), [(1, 1, 4, 1), (2, 40, 10, 2**40), (8, 16, 5, 3)])
def test_other_sizes_equal_the_reference(device, k, num_hashes, precision, seed):
    check_against_reference([nx.path_graph(9)], device, k, num_hashes=num_hashes, precision=precision, seed=seed)


def test_sizes_around_tile_edges(device):
    check_against_reference([sparse(n) for n in (1, 31, 33)], device, 1, num_hashes=16, precision=4)


@pytest.mark.compiled
def test_larger_sizes_around_tile_edges(device, threads):
    threads(3)
    check_against_reference([sparse(n) for n in (64, 65, 129)], device, 2, num_hashes=256, precision=6)


def test_batch_order_blocks_and_entry_points_agree(device):
    first, second, options = sparse(10), sparse(5), {"num_hashes": 16, "precision": 4, "seed": 7}
    graphs = pack([first, second], device)
    features = gt.gist(graphs, 1, method="sketch", **options)
    assert torch.equal(features, gt.Sketches(graphs, 1, **options).gist())
    assert torch.equal(features, gt.gist(pack([second, first], device), 1, method="sketch", **options).roll(-25, 0))
    blocks = gt.gist_blocks(graphs, 1, method="sketch", block_rows=35, **options)
    assert_estimates(torch.cat(list(blocks)), numpy(features))
    balls = gt.intersections(graphs, 1, method="sketch", **options)
    assert_estimates(balls.flatten(), numpy(features[:, 0]))


def test_one_node_counts_as_one(device):
    assert gt.intersections(pack(nx.empty_graph(1), device), method="sketch").flatten().tolist() == pytest.approx(
        [1] * 9, abs=0.01
    )


@pytest.mark.compiled
@pytest.mark.parametrize(("only_u", "shared", "only_v"), [(3, 4, 3), (100, 200, 100), (3000, 500, 3000), (0, 3, 3000)])
def test_bias_and_variance_over_seeds(device, only_u, shared, only_v):
    """Nodes 0 and 1 are joined, so both are among the shared. The last case has balls of 1:1000."""
    union, seeds = only_u + shared + only_v, 600
    leaves = np.arange(2, union)
    ends = [(0, 1), *((0, w) for w in leaves[: only_u + shared - 2]), *((1, w) for w in leaves[only_u:])]
    graphs = gt.Graphs(torch.tensor(ends).T).to(device)
    estimates = [gt.Sketches(graphs, 1, seed=seed).intersections([[0], [1]]).item() for seed in range(seeds)]
    bound = shared * (union - shared) / 128 + 1.08 * shared**2 / 256
    assert abs(np.mean(estimates) - shared) < 3.5 * np.sqrt(bound / seeds) + 0.005 * shared
    # A variance from 600 draws has a standard error of about 8% in the most skewed case.
    assert 0.5 * bound < np.var(estimates) < 1.25 * bound


@pytest.mark.compiled
def test_narrow_dtypes_round_and_refuse_overflow(device):
    sketches = gt.Sketches(pack(nx.karate_club_graph(), device))
    assert torch.equal(sketches.gist(dtype=torch.int16), sketches.gist().round().short())
    assert torch.equal(sketches.gist(dtype=torch.float16), sketches.gist().half())
    assert sketches.gist().min() < -0.5  # estimates are not clamped
    with pytest.raises(ValueError, match="cannot hold the estimate -"):
        sketches.gist(dtype=torch.uint8)
