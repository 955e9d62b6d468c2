import networkx as nx
import pytest
import torch
from numpy.testing import assert_allclose

import gist_triton as gt
from tests.support import edges, numpy, pack

GRAPH = nx.lollipop_graph(3, 3)
EDGES = torch.from_numpy(edges(GRAPH))
KINDS = {
    "none": ({}, None),
    "categorical": ({"edge_categories": [3, 2]}, torch.tensor([[0, 1], [2, 0], [1, 1], [0, 0], [2, 1], [0, 1]])),
    "continuous": ({"edge_dim": 2}, torch.linspace(-1, 1, 12).view(6, 2)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_renumbering_permutes_the_output(device, kind):
    options, edge_attr = KINDS[kind]
    encoder, layer = gt.nn.GISTEncoder(8, 2, **options).to(device), gt.nn.GISTAttention(8, 2).to(device)

    def run(x, edge_index):
        graphs = gt.Graphs(edge_index.to(device))
        e, index = encoder(graphs, None if edge_attr is None else edge_attr.to(device))
        return layer(x.to(device), e, graphs, index)

    x, order = torch.randn(6, 8), torch.randperm(6)
    out = run(x, EDGES)
    torch.testing.assert_close(run(x[order], order.argsort()[EDGES]), out[order])
    out.square().sum().backward()
    assert all(parameter.grad.any() for parameter in (*encoder.parameters(), *layer.parameters()))


@pytest.mark.parametrize("kind", KINDS)
def test_encoder_is_structure_plus_edge(kind):
    options, edge_attr = KINDS[kind]
    encoder, graphs = gt.nn.GISTEncoder(8, 2, **options), pack(GRAPH)
    e, index = encoder(graphs, edge_attr)
    rest = (e[index] - encoder.structure(gt.gist(graphs, 2).log1p())).view(6, 6, 8)
    apart, same, joined = encoder.relation.weight
    for at, embedding in enumerate(encoder.edge.categories):
        joined = joined + embedding(edge_attr[:, at])
    if kind == "continuous":
        joined = joined + encoder.edge.continuous(edge_attr)
    torch.testing.assert_close((rest[0, 5], rest[4, 4], rest[EDGES[0], EDGES[1]]), (apart, same, joined.expand(6, 8)))


def test_layer_is_definition_4_1():
    layer, x, e = gt.nn.GISTAttention(8, 2, dropout=0.5).eval(), torch.randn(6, 8), torch.randn(36, 8)
    q, k, v = numpy(layer.qkv(x)).reshape(6, 3, 2, 4).swapaxes(0, 1)
    values, pair_values = (part.reshape(6, 8) for part in gt.reference.gist_attention(q, k, v, numpy(e)))
    w_o, w_e = map(numpy, layer.output.weight.chunk(2, 1))
    expected = values @ w_o.T + pair_values @ w_e.T + numpy(layer.output.bias)
    assert_allclose(numpy(layer(x, e, pack(GRAPH))), expected, atol=1e-5)
    assert abs(numpy(layer.train()(x, e, pack(GRAPH))) - expected).max() > 0.01


@pytest.mark.compiled
def test_sketched_features_under_compile_and_autocast(device):
    torch.compiler.reset()
    encoder, layer = gt.nn.GISTEncoder(8, method="sketch").to(device), gt.nn.GISTAttention(8, 2).to(device)

    def model(x, edge_index):
        graphs = gt.Graphs(edge_index)
        e, index = encoder(graphs)
        return layer(x, e, graphs, index)

    inputs = torch.randn(6, 8, device=device), EDGES.to(device)
    expected = model(*inputs)
    torch.testing.assert_close(torch.compile(model, backend="aot_eager")(*inputs), expected)
    with torch.autocast(device.type, torch.bfloat16):
        out = model(*inputs)
    out.sum().backward()
    assert out.dtype == torch.bfloat16
    torch.testing.assert_close(out.float(), expected, rtol=0, atol=0.05)


def test_edge_features_are_neither_ignored_nor_invented():
    with pytest.raises(ValueError, match="expected 0 edge features, not 1"):
        gt.nn.GISTEncoder(8)(pack(GRAPH), torch.ones(6))
    with pytest.raises(ValueError, match="expected 2 edge features, not 0"):
        gt.nn.GISTEncoder(8, edge_dim=2)(pack(GRAPH))
    with pytest.raises(TypeError, match="integers"):
        gt.nn.GISTEncoder(8, edge_categories=3)(pack(GRAPH), torch.ones(6))
