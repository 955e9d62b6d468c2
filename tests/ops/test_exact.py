import networkx as nx
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import gist_triton as gt
from gist_kernels.exact import cpu_hops
from gist_triton.ops.backend import triton_on_cpu
from tests.support import DATA, all_pairs, awkward, by_graph, needs_data, numpy, pack, sparse

OPS = {"gist": (gt.gist, gt.reference.gist), "intersections": (gt.intersections, gt.reference.intersections)}


@pytest.mark.parametrize(
    ("graph", "pair", "k", "expected"),
    [
        (nx.path_graph(5), (0, 4), 3, "0 0 1 0 1 0 1 0 0 1 0 0 1 0 0"),
        (nx.path_graph(5), (0, 1), 3, "2 0 0 1 0 0 0 1 0 0 0 0 0 0 1"),
        (nx.cycle_graph(6), (0, 2), 2, "1 1 1 1 1 0 1 0"),
        (nx.petersen_graph(), (0, 1), 2, "2 2 2 4 0 0 0 0"),
        (nx.empty_graph(2), (0, 1), 1, "0 1 1"),
    ],
)
def test_known_rows(device, graph, pair, k, expected):
    graphs, row = pack(graph, device), [float(value) for value in expected.split()]
    assert gt.gist(graphs, k)[pair[0] * len(graph) + pair[1]].tolist() == row
    assert gt.gist(graphs, k, pairs=[[pair[0]], [pair[1]]]).tolist() == [row]


def test_counts_equal_networkx(device):
    graph = sparse(20)
    balls = [[set(nx.ego_graph(graph, u, hops)) for hops in (1, 2, 3)] for u in graph]
    expected = [[[len(a & b) for b in of_v] for a in of_u] for of_u in balls for of_v in balls]
    assert gt.intersections(pack(graph, device)).tolist() == expected
    assert by_graph(gt.reference.intersections, [graph]).tolist() == expected


@pytest.mark.parametrize("op", OPS)
def test_sizes_around_tile_edges(device, op):
    graphs = [sparse(n) for n in (1, 31, 33, 64, 65, 129)[: 6 if op == "gist" else 3]]
    ours, reference = OPS[op]
    assert_array_equal(numpy(ours(pack(graphs, device))), by_graph(reference, graphs))


@pytest.mark.parametrize(("op", "k"), [*(("gist", k) for k in range(1, 9)), ("intersections", 1), ("intersections", 5)])
def test_every_k_on_awkward_graphs(device, op, k):
    graphs = [*awkward(), nx.path_graph(12)]
    ours, reference = OPS[op]
    expected, chosen = by_graph(reference, graphs, k), np.random.default_rng(k).integers(0, 340, 70)
    assert_array_equal(numpy(ours(pack(graphs, device), k)), expected)
    assert_array_equal(numpy(ours(pack(graphs, device), k, pairs=all_pairs(graphs)[:, chosen])), expected[chosen])


@pytest.mark.parametrize(("op", "k"), [("gist", 3), ("gist", 4), ("intersections", 3), ("intersections", 1)])
@pytest.mark.sanitize
def test_large_graph_path_among_small_graphs(device, monkeypatch, op, k):
    monkeypatch.setattr(pytest.importorskip("gist_kernels.exact.gpu"), "LARGE", 30)
    graphs = [sparse(5), sparse(70), sparse(7), nx.star_graph(32)]
    ours, reference = OPS[op]
    expected = by_graph(reference, graphs, k)
    assert_array_equal(numpy(ours(pack(graphs, device), k)), expected)
    if op == "gist":
        assert_array_equal(numpy(torch.cat(list(gt.gist_blocks(pack(graphs, device), k, block_rows=2700)))), expected)


@pytest.mark.compiled
def test_a_dense_graph_beside_a_small_one(device):
    graphs = [sparse(9), nx.complete_bipartite_graph(100, 170)]
    assert_array_equal(numpy(gt.gist(pack(graphs, device))), by_graph(gt.reference.gist, graphs))


@pytest.mark.compiled
def test_large_graphs_with_hubs(device, threads):
    threads(3)
    graphs = [nx.barabasi_albert_graph(1100, 2, seed=0), sparse(9), nx.star_graph(600)]
    packed, expected = pack(graphs, device), by_graph(gt.reference.gist, graphs)
    assert_array_equal(numpy(gt.gist(packed)), expected)
    chosen = np.random.default_rng(0).integers(0, len(expected), 70_000)
    assert_array_equal(numpy(gt.gist(packed, pairs=all_pairs(graphs)[:, chosen])), expected[chosen])


@pytest.mark.compiled
@pytest.mark.parametrize("n", [255, 256, 700])
def test_counts_around_one_byte(device, n):
    graphs = [nx.complete_graph(n), nx.empty_graph(0), nx.complete_bipartite_graph(n // 2, n - n // 2)]
    assert_array_equal(numpy(gt.gist(pack(graphs, device))), by_graph(gt.reference.gist, graphs))


@pytest.mark.parametrize("op", OPS)
def test_the_cpu_counts_of_graphs_past_65535_nodes(monkeypatch, op):
    assert [np.iinfo(cpu_hops.count_type(n)).max >= n for n in (255, 256, 65_535, 65_536)] == [True] * 4
    monkeypatch.setattr(cpu_hops, "count_type", lambda _: np.int32)
    graphs, (ours, reference) = [*awkward(), nx.barabasi_albert_graph(600, 2, seed=0)], OPS[op]
    assert_array_equal(numpy(ours(pack(graphs))), by_graph(reference, graphs))


def test_listed_counts_past_one_byte(device):
    found = gt.gist(pack(nx.star_graph(300), device), 2, pairs=[[1, 0], [2, 1]])
    assert found.tolist() == [[1, 1, 1, 298, 0, 0, 0, 0], [2, 299, 0, 0, 0, 0, 0, 0]]


def test_renumbering_and_batch_order(device):
    graph, other = sparse(14), sparse(9)
    order = torch.randperm(14)
    renumbered = nx.empty_graph(14)
    renumbered.add_edges_from((int(order[u]), int(order[v])) for u, v in graph.edges)
    before = gt.gist(pack([graph, other], device)).cpu()
    after = gt.gist(pack([other, renumbered], device)).cpu()
    assert torch.equal(before[196:], after[:81])
    assert torch.equal(before[:196].view(14, 14, -1), after[81:].view(14, 14, -1)[order][:, order])


@pytest.mark.parametrize("method", ["exact", "sketch"])
def test_nothing_to_compute(device, method):
    for graphs in ([], [nx.empty_graph(0)]):
        assert gt.gist(pack(graphs, device), method=method).shape == (0, 15)
    assert gt.intersections(pack(sparse(4), device), pairs=[[], []], method=method).shape == (0, 3, 3)


@pytest.mark.parametrize("block_rows", [1, 50])
@pytest.mark.sanitize
def test_blocks_join_up(device, block_rows):
    graphs = awkward()
    packed, expected = pack(graphs, device), by_graph(gt.reference.gist, graphs)
    blocks = list(gt.gist_blocks(packed, block_rows=block_rows))
    assert max(map(len, blocks)) <= max(block_rows, 11)
    assert_array_equal(numpy(torch.cat(blocks)), expected)
    listed = gt.gist_blocks(packed, pairs=all_pairs(graphs)[:, :60], block_rows=block_rows + 30)
    assert_array_equal(numpy(torch.cat(list(listed))), expected[:60])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int64, torch.float16, torch.bfloat16, torch.float64])
def test_dtypes(device, dtype):
    graph = sparse(12)
    found = gt.gist(pack(graph, device), dtype=dtype)
    assert found.dtype == dtype
    assert_array_equal(numpy(found), by_graph(gt.reference.gist, [graph]))


@pytest.mark.compiled
@pytest.mark.parametrize(
    ("dtype", "n"), [(torch.int8, 128), (torch.uint8, 256), (torch.bfloat16, 257), (torch.float16, 2049)]
)
def test_a_count_that_does_not_fit_is_an_error(device, dtype, n):
    star = pack(nx.star_graph(n - 1), device)
    for pairs in (None, [[0], [0]]):
        with pytest.raises(ValueError, match=f"cannot hold the count {n} exactly"):
            gt.gist(star, 1, pairs=pairs, dtype=dtype)
    path = pack(nx.path_graph(n), device)
    assert torch.equal(gt.gist(path, 1, dtype=dtype).float(), gt.gist(path, 1))


def test_out_is_filled_and_returned(device):
    graphs = pack(sparse(9), device)
    out = torch.full((81, 15), torch.nan, device=device)
    assert gt.gist(graphs, out=out) is out
    assert torch.equal(out, gt.gist(graphs))


def test_a_batch_of_small_graphs_takes_two_launches(monkeypatch):
    launches = []
    monkeypatch.setattr(pytest.importorskip("gist_kernels.exact.gpu"), "launch", lambda *_, **__: launches.append(1))
    with triton_on_cpu():
        gt.gist(pack([sparse(n) for n in range(1, 129)]))
    assert len(launches) == 2


def test_column_names():
    assert gt.gist_columns(2) == ["I_1_1", "I_1_2", "I_2_1", "I_2_2", "T_u_1", "T_u_2", "T_v_1", "T_v_2"]
    assert gt.intersection_columns(2) == ["B_1_1", "B_1_2", "B_2_1", "B_2_2"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"k": 0}, ValueError, "k must be from 1 to 8"),
        ({"k": 9}, ValueError, "k must be from 1 to 8"),
        ({"k": 2.0}, TypeError, "k must be an integer"),
        ({"method": "fast"}, ValueError, '"exact" or "sketch"'),
        ({"dtype": torch.bool}, TypeError, "dtype must be one of"),
        ({"pairs": [[0], [6]]}, ValueError, "out of range"),
        ({"pairs": [[0], [4]]}, ValueError, "joins graph 0 to graph 1"),
        ({"pairs": [[0, 1]] * 3}, ValueError, "transpose"),
        ({"pairs": [[0.0], [1.0]]}, TypeError, "integers"),
        ({"out": torch.empty(18, 14)}, ValueError, "out must be"),
        ({"method": "sketch", "precision": 3}, ValueError, "precision must be from 4 to 16"),
        ({"method": "sketch", "num_hashes": 0}, ValueError, "num_hashes must be from 1"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        gt.gist(pack([nx.path_graph(3)] * 2), **options)


@pytest.mark.parametrize("method", ["exact", "sketch"])
def test_a_result_too_large_for_memory_is_refused(method):
    with pytest.raises(MemoryError, match="pairs="):
        gt.gist(gt.Graphs([[0], [1]], num_nodes=2_000_000), method=method)


@needs_data
@pytest.mark.compiled
def test_cora_totals(device):
    graphs = pack(nx.read_edgelist(DATA / "graphs" / "cora.cites"), device)
    totals = gt.gist(graphs, 2, dtype=torch.int32).sum(0).tolist()
    assert totals == [138978, 609031, 609031, 8574974, 35170903, 224603051, 35170903, 224603051]
