"""The other public ops and layers. They are tracked, and have no baseline."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn
from torch_geometric.data import Data

import gist_triton as gt
from gist_triton.bench import workloads
from gist_triton.bench.contest import Case, Contest, Mode
from gist_triton.ops.encodings import laplacian_encoding, random_walk_encoding
from gist_triton.pyg import AddGIST, AddLinkGIST

DIM, HEADS, PAIRS = 64, 8, 1000
Build = Callable[[workloads.Workload, gt.Graphs, Mode], Callable[[], Any]]


def _data(work: workloads.Workload) -> Data:
    return Data(edge_index=work.edge_index, num_nodes=work.num_nodes, edge_label_index=work.random_pairs(PAIRS)[:, :20])


def _layer(layer: nn.Module, mode: Mode, *arguments: Any) -> Callable[[], Any]:
    def first_output(*_: Any) -> Any:
        outputs = layer(*arguments)
        return outputs[0] if isinstance(outputs, tuple) else outputs

    inputs = [*layer.to(mode.device).parameters(), *(x for x in arguments if getattr(x, "requires_grad", False))]
    return mode.passes(first_output, inputs, [mode.randn(*first_output().shape)])


def _on_bag(layer: nn.Module, graphs: gt.Graphs, mode: Mode) -> Callable[[], Any]:
    bag = gt.Bag(graphs)
    return _layer(layer, mode, mode.randn(bag.num_rows, DIM).requires_grad_(), bag)


def _gist_layer(graphs: gt.Graphs, mode: Mode) -> Callable[[], Any]:
    table, index = gt.gist_table(graphs)
    x, e = (mode.randn(rows, DIM).requires_grad_() for rows in (graphs.num_nodes, len(table)))
    return _layer(gt.nn.GISTAttention(DIM, HEADS), mode, x, e, graphs, index)


def _weights(graphs: gt.Graphs, mode: Mode) -> Callable[[], Any]:
    bag = gt.Bag(graphs)
    q = mode.randn(bag.num_rows, 1, HEADS)
    return partial(gt.subgraph_attention_weights, q, q, bag, "Ls")


_ON_MOLECULES: dict[str, Build] = {
    "Graphs": lambda work, graphs, mode: work.graphs,
    "Bag": lambda work, graphs, mode: partial(gt.Bag, graphs),
    "intersections": lambda work, graphs, mode: partial(gt.intersections, graphs),
    "random_walk_encoding": lambda work, graphs, mode: partial(random_walk_encoding, graphs, 16),
    "laplacian_encoding": lambda work, graphs, mode: partial(laplacian_encoding, graphs, 8),
    "subgraph_attention_weights": lambda work, graphs, mode: _weights(graphs, mode),
    "GISTEncoder": lambda work, graphs, mode: _layer(gt.nn.GISTEncoder(DIM), mode, graphs),
    "GISTAttention": lambda work, graphs, mode: _gist_layer(graphs, mode),
    "GISTBias": lambda work, graphs, mode: _layer(gt.nn.GISTBias(HEADS), mode, graphs),
    "SubgraphAttention": lambda work, graphs, mode: _on_bag(gt.nn.SubgraphAttention(DIM, 8, "Ls", 4), graphs, mode),
    "PointAggregation": lambda work, graphs, mode: _on_bag(gt.nn.PointAggregation("vv"), graphs, mode),
}
_ON_CORA: dict[str, Build] = {
    "Sketches": lambda work, graphs, mode: partial(gt.Sketches, graphs),
    "Sketches.gist": lambda work, graphs, mode: partial(gt.Sketches(graphs).gist, work.random_pairs(PAIRS)),
    "gist_blocks": lambda work, graphs, mode: lambda: deque(gt.gist_blocks(graphs), maxlen=0),
    "link_gist": lambda work, graphs, mode: partial(gt.link_gist, graphs, work.edge_index, folds=10),
    "AddGIST": lambda work, graphs, mode: partial(AddGIST().forward, _data(work)),
    "AddLinkGIST": lambda work, graphs, mode: partial(AddLinkGIST().forward, _data(work)),
}


def _alone(graphs: str, name: str, mode: Mode) -> Contest:
    work = workloads.load(graphs, mode)
    return Contest({**_ON_MOLECULES, **_ON_CORA}[name](work, work.graphs(), mode))


CASES: dict[str, Case] = {
    f"other-{name}-{graphs}": partial(_alone, graphs, name)
    for graphs, builds in (("zinc128", _ON_MOLECULES), ("cora", _ON_CORA))
    for name in builds
}
