import networkx as nx
import pytest
import torch

import gist_triton as gt
from tests.support import pack

GRAPHS = pack([nx.path_graph(n) for n in (1, 0, 3, 10)])


def test_rows_run_by_graph_root_and_node():
    bag = gt.Bag(GRAPHS, [0, 1, 3])
    assert (bag.num_roots, bag.num_rows) == (3, 7)
    assert bag.root_ptr.tolist() == [0, 1, 1, 3, 3]
    assert bag.row_ptr.tolist() == [0, 1, 1, 7, 7]
    assert bag.batch.tolist() == [0] + [2] * 6
    assert [part.tolist() for part in bag.coordinates()] == [[0, 1, 1, 1, 2, 2, 2], [0, 1, 2, 3, 1, 2, 3]]
    assert gt.Bag(GRAPHS).num_rows == GRAPHS.num_pairs


@pytest.mark.parametrize(
    ("share", "kept"), [(0.05, [1, 0, 1, 1]), (0.25, [1, 0, 1, 2]), (0.6, [1, 0, 2, 6]), (1, [1, 0, 3, 10])]
)
def test_sample_sizes(share, kept):
    assert gt.Bag.sample(GRAPHS, share).root_ptr.diff().tolist() == kept


def test_samples_are_seeded_and_uniform():
    first, second = (gt.Bag.sample(GRAPHS, 0.5, torch.Generator().manual_seed(3)).roots for _ in range(2))
    assert torch.equal(first, second)
    counts = torch.cat([gt.Bag.sample(GRAPHS, 0.5).roots for _ in range(400)]).bincount()
    assert (counts[4:] - 200).abs().max() < 40


@pytest.mark.parametrize(
    ("roots", "message"),
    [([2, 1], "sorted"), ([1, 1], "without repeats"), ([14], "out of range"), ([-1], "out of range"), ([[0]], "shape")],
)
def test_bad_roots(roots, message):
    with pytest.raises(ValueError, match=message):
        gt.Bag(GRAPHS, roots)


def test_bad_share():
    with pytest.raises(ValueError, match="share"):
        gt.Bag.sample(GRAPHS, 5)
