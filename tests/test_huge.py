"""Offsets beyond 2³¹ elements. These run with `pytest --huge`, and in the GPU check."""

import networkx as nx
import pytest
import torch

import gist_triton as gt
from gist_triton.bag import PATTERNS
from tests.support import pack, sparse

pytestmark = [pytest.mark.huge, pytest.mark.compiled]
PAST = 2**31


def copies(graph, count, device):
    edges = torch.tensor(list(graph.edges)).T[:, None] + len(graph) * torch.arange(count)[:, None]
    return gt.Graphs(edges.flatten(1).to(device), ptr=len(graph) * torch.arange(count + 1))


def test_features_of_many_graphs(device):
    graph = sparse(200)
    features = gt.gist(copies(graph, 3600, device), dtype=torch.uint8)
    assert features.numel() > PAST
    assert torch.equal(features[-(200**2) :], gt.gist(pack(graph, device), dtype=torch.uint8))


@pytest.mark.parametrize("method", ["exact", "sketch"])
def test_features_of_one_graph(device, method):
    n = 12_000
    graphs, last = pack(nx.cycle_graph(n), device), torch.stack([torch.full((n,), n - 1), torch.arange(n)])
    features = gt.gist(graphs, method=method)
    assert features.numel() - 15 * n > PAST
    torch.testing.assert_close(features[-n:], gt.gist(graphs, method=method, pairs=last))


def attend(op, graphs, q, k, v, e):
    if op == "gist":
        index = torch.arange(graphs.num_pairs, device=graphs.device) % len(e)
        return gt.gist_attention(q, k, v, e, graphs, index=index)[0]
    return gt.subgraph_attention(q, k, v, gt.Bag(graphs), op)


@pytest.mark.parametrize("op", [*PATTERNS, "gist"])
def test_attention_reads_rows_far_apart(device, op):
    """Forward and backward. The memory between the rows is never touched."""
    graphs = pack([nx.path_graph(3), nx.cycle_graph(4)], device)
    rows = graphs.num_nodes if op == "gist" else graphs.num_pairs
    far = torch.empty(rows, PAST // (rows - 2), dtype=torch.bfloat16, device=device)[:, :32].view(rows, 4, 8)
    near, found = torch.randn_like(far, memory_format=torch.contiguous_format), []
    for x in (near.clone(), far.copy_(near)):
        out = attend(op, graphs, *[x.requires_grad_()] * 4)
        found.append((out, *torch.autograd.grad(out, x, near)))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("op", ["Ls", "Gv", "gist"])
def test_attention_writes_a_result_that_large(device, op):
    graph, row = nx.path_graph(2), torch.randn(1, 32, 128, dtype=torch.bfloat16, device=device)
    rows = PAST // row.numel() + 8
    graphs = copies(graph, rows // (2 if op == "gist" else 4), device)
    narrow = torch.randn(rows, 32, 1, dtype=torch.bfloat16, device=device)
    out = attend(op, graphs, narrow, narrow, row.expand(rows, -1, -1), narrow[:4])
    torch.testing.assert_close(out[-8:], row.expand(8, -1, -1))
