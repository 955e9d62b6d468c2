import networkx as nx
import numpy as np
import pytest
import torch

import gist_triton as gt
from gist_triton.bag import PATTERNS
from tests.support import edges, pack

GATv2Conv = pytest.importorskip("torch_geometric.nn").GATv2Conv
GRAPH = nx.disjoint_union(nx.lollipop_graph(3, 1), nx.empty_graph(1))


@pytest.mark.parametrize("roots", [[0, 1, 2, 3, 4], [0, 2, 3]], ids=["full", "sampled"])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_reproduces_gatv2_on_the_product_graph(device, pattern, roots):
    local, sampled = pattern.startswith("L"), len(roots) < 5
    options = {"residual": True, "concat": False, "share_weights": True, "fill_value": "max"} if sampled else {}
    conv = GATv2Conv(3, 5, 2, edge_dim=2 if local else None, **options).to(device)
    layer = gt.nn.SubgraphAttention.from_gatv2(conv, pattern)
    assert layer.state_dict().keys() == conv.state_dict().keys()
    edge_index = np.hstack([edges(GRAPH), edges(GRAPH)[::-1]])
    x = torch.randn(5 * len(roots), 3, device=device, requires_grad=True)
    edge_attr = torch.randn(8, 2, device=device, requires_grad=True) if local else None
    i, j = gt.reference.subgraph_mask(edge_index, 5, pattern, roots).nonzero()
    column = np.zeros((5, 5), int)
    column[tuple(edge_index)] = np.arange(8)
    item = np.repeat(roots, 5) if pattern == "Lv" else np.tile(np.arange(5), len(roots))
    expected = conv(
        x, torch.tensor(np.stack([j, i]), device=device), edge_attr[column[item[j], item[i]]] if local else None
    )
    found = layer(x, gt.Bag(gt.Graphs(edge_index, 5).to(device), roots), edge_attr)

    def gradients(out, module):
        wanted = {"x": x, **({"edge_attr": edge_attr} if local else {}), **dict(module.named_parameters())}
        return dict(zip(wanted, torch.autograd.grad(out.square().sum(), list(wanted.values())), strict=True))

    torch.testing.assert_close(
        (found, gradients(found, layer)), (expected, gradients(expected, conv)), rtol=1e-4, atol=1e-4
    )


@pytest.mark.compiled
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("sv", [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]),
        ("vs", [1, 3, 2, 4, 5, 0, 8, 7, 0, 10]),
        ("ss", [1, 1, 4, 4, 5, 5, 5, 10, 10, 10]),
        ("vv", [1, 4, 1, 4, 5, 0, 10, 5, 0, 10]),
    ],
)
def test_point_aggregations(device, kind, expected):
    bag = gt.Bag(pack([nx.path_graph(2), nx.path_graph(3)], device), [0, 1, 2, 4])
    x = torch.arange(1.0, 11.0, device=device)[:, None]
    assert gt.point_aggregate(x, bag, kind).flatten().tolist() == expected
    layer = gt.nn.PointAggregation(kind).to(device)
    torch.nn.init.constant_(layer.eps, 0.5)
    assert (layer(x, bag) - 1.5 * x).flatten().tolist() == expected


def test_bad_input():
    bag = gt.Bag(pack(GRAPH))
    with pytest.raises(ValueError, match="local masks"):
        gt.nn.SubgraphAttention(3, 5, "Gs", edge_dim=2)
    with pytest.raises(ValueError, match="R=25"):
        gt.nn.SubgraphAttention(3, 5, "Ls")(torch.ones(5, 3), bag)
    with pytest.raises(ValueError, match="no edge_dim"):
        gt.nn.SubgraphAttention(3, 5, "Ls")(torch.ones(25, 3), bag, torch.ones(4, 2))
    with pytest.raises(ValueError, match="kind must be"):
        gt.nn.PointAggregation("uv")
