import pickle

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
import torch

import gist_triton as gt
from tests.support import pack

PATH = [[0, 1], [1, 2]]


def test_directions_repeats_and_loops_make_no_difference():
    messy = gt.Graphs(torch.tensor([[1, 0, 0, 2, 2], [0, 1, 1, 1, 2]], dtype=torch.int32))
    assert torch.equal(gt.gist(messy), gt.gist(gt.Graphs(PATH)))
    assert "edges=2" in repr(messy)


@pytest.mark.compiled
def test_long_lists_are_packed_and_checked_where_they_lie(device, monkeypatch):
    ends = torch.cat([torch.randint(9, (2, 20_000)), torch.randint(9, 400, (2, 500)).repeat(1, 30)], 1)
    ptr, attr = [0, 9, 9, 400, 402], torch.randn(35_000, device=device)
    expected = gt.Graphs(ends, ptr=ptr).to(device)
    expected = gt.gist(expected, pairs=ends), gt.gist_table(expected, edge_attr=attr), gt.Bag(expected).layout("Ls")
    if device.type == "cpu":
        for module in ("gist_triton.graphs", "gist_triton.ops.pair_rows"):
            monkeypatch.setattr(f"{module}.stays_on_gpu", torch.is_tensor)
    ends = ends.to(device, torch.int32)
    graphs = gt.Graphs(ends, ptr=ptr)
    assert "host" not in vars(graphs)
    assert torch.equal(gt.gist(graphs, pairs=ends), expected[0])
    assert torch.equal(gt.gist(graphs.to("cpu"), pairs=ends.cpu()), expected[0].cpu())
    torch.testing.assert_close(gt.gist_table(graphs, edge_attr=attr), expected[1], rtol=0, atol=0)
    assert torch.equal(gt.Bag(graphs).layout("Ls")[1].origin.sort()[0], expected[2][1].origin.sort()[0])
    assert gt.Graphs(ends).num_nodes == ends.max() + 1
    assert "edges=0" in repr(gt.Graphs(ends * 0))
    for column, message in (([0, 402], "out of range"), ([-1, 0], "out of range"), ([0, 9], "joins graph 0 to")):
        ends[:, 77] = torch.tensor(column)
        with pytest.raises(ValueError, match=rf"edge_index\[:, 77\].*{message}"):
            gt.Graphs(ends, ptr=ptr)
        with pytest.raises(ValueError, match=rf"pairs\[:, 77\].*{message}"):
            gt.gist(graphs, pairs=ends)


def test_batch_and_ptr_describe_the_same_graphs():
    for graphs in (gt.Graphs(PATH, batch=[0, 0, 0, 2, 2]), gt.Graphs(PATH, ptr=[0, 3, 3, 5])):
        assert graphs.node_ptr.tolist() == [0, 3, 3, 5]
        assert graphs.pair_ptr.tolist() == [0, 9, 9, 13]
        assert graphs.diagonal.tolist() == [0, 4, 8, 9, 12]
        assert graphs.batch.tolist() == [0, 0, 0, 2, 2]
        assert (graphs.num_graphs, graphs.num_nodes, graphs.num_pairs, graphs.max_nodes) == (3, 5, 13, 3)


def test_other_libraries():
    expected = gt.gist(gt.Graphs(PATH, num_nodes=4))
    named = nx.DiGraph([("a", "b"), ("b", "c")])
    named.add_node("d")
    matrix = scipy.sparse.coo_array(([1.0, 2.0, 0.0], ([0, 1, 2], [1, 2, 3])), shape=(4, 4))
    assert torch.equal(gt.gist(gt.Graphs.from_networkx(named)), expected)
    assert torch.equal(gt.gist(gt.Graphs.from_scipy(matrix)), expected)
    pyg = pytest.importorskip("torch_geometric.data")
    data = pyg.Data(edge_index=torch.tensor(PATH), num_nodes=4)
    assert torch.equal(gt.gist(gt.Graphs.from_pyg(data)), expected)
    assert torch.equal(gt.gist(gt.Graphs.from_pyg(pyg.Batch.from_data_list([data] * 2))), expected.repeat(2, 1))
    assert gt.Graphs.from_pyg(pyg.Data(x=torch.ones(2, 1))).num_pairs == 4


def test_later_changes_to_tensors_have_no_effect():
    edge_index, ptr = torch.tensor(PATH), torch.tensor([0, 3])
    graphs = gt.Graphs(edge_index, ptr=ptr)
    expected = gt.gist(graphs)
    for tensor in (edge_index, ptr, graphs.node_ptr, graphs.pair_ptr, graphs.batch):
        tensor.fill_(10**9)
    assert torch.equal(gt.gist(graphs), expected)
    assert torch.equal(gt.gist(pickle.loads(pickle.dumps(graphs))), expected)


@pytest.mark.compiled
def test_to_dense(device):
    graphs = pack([nx.path_graph(2), nx.empty_graph(0), nx.empty_graph(1)], device)
    dense, mask = graphs.to_dense(torch.tensor([1, 2, 3], device=device), fill=-1)
    assert dense.tolist() == [[1, 2], [-1, -1], [3, -1]]
    assert torch.equal(mask, dense > 0)
    pairs = torch.arange(1.0, 6.0, device=device)[:, None].requires_grad_()
    dense, mask = graphs.to_dense(pairs)
    assert dense[..., 0].tolist() == [[[1, 2], [3, 4]], [[0, 0], [0, 0]], [[5, 0], [0, 0]]]
    assert torch.equal(mask, dense[..., 0] > 0)
    assert torch.equal(torch.autograd.grad(dense.square().sum(), pairs)[0], 2 * pairs)
    with pytest.raises(ValueError, match="3 rows"):
        graphs.to_dense(torch.ones(4))
    assert pack(nx.empty_graph(1)).to_dense(torch.ones(1, 5), kind="pair")[0].shape == (1, 1, 1, 5)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"edge_index": PATH, "num_nodes": 2}, ValueError, r"edge_index\[:, 1\] is \(1, 2\), out of range"),
        ({"edge_index": [[0], [-1]]}, ValueError, "out of range"),
        ({"edge_index": np.zeros((5, 2), int)}, ValueError, "transpose"),
        ({"edge_index": [0, 1]}, ValueError, r"shape \[2, E\]"),
        ({"edge_index": torch.ones(2, 3)}, TypeError, "integers"),
        ({"edge_index": PATH, "batch": [0, 0, 1]}, ValueError, "joins graph 0 to graph 1"),
        ({"edge_index": PATH, "batch": [0, 1, 0]}, ValueError, "batch must be sorted"),
        ({"edge_index": PATH, "batch": [-1, 0, 0]}, ValueError, "from 0"),
        ({"edge_index": PATH, "ptr": [1, 3]}, ValueError, "ptr must start at 0"),
        ({"edge_index": PATH, "ptr": [0, 4, 3]}, ValueError, "ptr must be sorted"),
        ({"edge_index": PATH, "ptr": [0, 3], "num_nodes": 4}, ValueError, "num_nodes is 4"),
        ({"edge_index": PATH, "ptr": [0, 3, 4], "batch": [0, 0, 0, 0]}, ValueError, "different graphs"),
        ({"edge_index": [[0], [5 * 10**9]]}, ValueError, "number of nodes"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        gt.Graphs(**arguments)


def test_ops_ask_for_graphs():
    with pytest.raises(TypeError, match=r"Graphs\(edge_index\)"):
        gt.gist(torch.tensor(PATH))
