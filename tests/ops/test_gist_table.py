import networkx as nx
import pytest
import torch

import gist_triton as gt
from gist_triton.ops.backend import kernels
from tests.support import awkward, pack, sparse


def assert_table_of(rows, table, index):
    assert torch.equal(table[index], rows)
    assert len(table) == len(rows.unique(dim=0))
    assert torch.equal(index.cummax(0).values.unique(), torch.arange(len(table), device=index.device))


@pytest.mark.sanitize
@pytest.mark.parametrize(
    "options", [{}, {"dtype": torch.int64}, {"method": "sketch", "num_hashes": 16, "precision": 4}], ids=str
)
def test_distinct_rows_in_order_of_appearance(device, options):
    graphs = pack(awkward(), device)
    assert_table_of(gt.gist(graphs, 2, **options), *gt.gist_table(graphs, 2, **options))


@pytest.mark.compiled
def test_many_distinct_rows_and_counts_past_one_byte(device):
    graphs = pack([nx.barabasi_albert_graph(300, 2, seed=0), nx.star_graph(299)], device)
    assert_table_of(gt.gist(graphs), *gt.gist_table(graphs))
    with pytest.raises(ValueError, match="cannot hold"):
        gt.gist_table(graphs, dtype=torch.int8)


def test_colliding_hashes_do_not_merge_rows(device, monkeypatch):
    gpu = pytest.importorskip("gist_kernels.distinct.gpu")
    leaders, masks = gpu._leaders, iter([0, 3, -1])
    monkeypatch.setattr(gpu, "_leaders", lambda hashes: leaders(hashes & next(masks)))
    # On the CPU, rows this many share slots all the time. They differ in one bit of a high word.
    rows = torch.zeros(3000, 3, dtype=torch.int64, device=device)
    rows[:, 1] = torch.arange(3000) % 1000 << 40
    first, index = kernels("distinct", device).distinct(rows, None)
    assert_table_of(rows, rows[first], index)


@pytest.mark.parametrize("learned", [False, True])
def test_edge_features_follow_the_listing(device, learned):
    # Both ways; one way; a repeat; a loop. The second graph repeats the first edge.
    graphs = gt.Graphs([[0, 1, 1, 1, 2, 4], [1, 0, 2, 2, 2, 3]], ptr=[0, 3, 5]).to(device)
    edge_attr = torch.tensor([10, 11, 12, 13, 14, 10], device=device)
    edge_attr = edge_attr.float().requires_grad_() if learned else edge_attr
    table, index = gt.gist_table(graphs, 1, edge_attr=edge_attr)
    assert torch.equal(table[index, :3], gt.gist(graphs, 1))
    assert table[index, 3:].T.tolist() == [
        [1, 0, 0, 0, 1, 0, 0, 0, 1, 1, 0, 0, 1],
        [0, 1, 0, 1, 0, 1, 0, 1, 0, 0, 1, 1, 0],
        [0, 11, 0, 10, 0, 12, 0, 12, 0, 0, 10, 10, 0],
    ]
    if learned:
        assert torch.autograd.grad(table[index].sum(), edge_attr)[0].tolist() == [1, 1, 2, 0, 0, 2]
    else:
        assert_table_of(table[index], table, index)


def test_no_pairs_and_no_edges(device):
    assert [part.shape for part in gt.gist_table(pack([], device))] == [(0, 15), (0,)]
    table, index = gt.gist_table(pack(nx.empty_graph(2), device), 1, edge_attr=torch.ones(0, 2, device=device))
    assert table[index].tolist()[:2] == [[1, 0, 0, 1, 0, 0, 0], [0, 1, 1, 0, 0, 0, 0]]


def test_bad_edge_features():
    with pytest.raises(ValueError, match="edge_attr must have shape"):
        gt.gist_table(pack(sparse(9)), edge_attr=torch.ones(500))
    with pytest.raises(ValueError, match="cannot hold edge_attr"):
        gt.gist_table(pack(nx.path_graph(2)), edge_attr=torch.tensor([2**24 + 1]))
