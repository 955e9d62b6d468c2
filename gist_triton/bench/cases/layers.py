"""Whole swapped GAT layers with 64 inputs: projections, sorting, forward and backward."""

import copy
from functools import partial

import torch
from torch import Tensor, nn
from torch_geometric.nn import GATConv, GATv2Conv

import gist_triton as gt
from gist_triton.bench import workloads
from gist_triton.bench.contest import Call, Case, Contest, Mode

INPUTS = 64
KINDS = {"gatv2": GATv2Conv, "gat": GATConv}


def swapped(kind: str, graphs: str | gt.Graphs, mode: Mode, heads: int = 4, width: int = 8) -> Contest:
    work, conv = workloads.load(graphs, mode), KINDS[kind](INPUTS, width, heads).to(mode.device, mode.dtype)
    x, incoming = mode.randn(work.num_nodes, INPUTS).requires_grad_(), mode.randn(work.num_nodes, heads * width)

    def call(layer: nn.Module, compiled: bool = False) -> Call:
        run = torch.compile(layer) if compiled else layer

        def forward(x: Tensor, *parameters: Tensor) -> Tensor:
            # A new tensor object each time, so that no call finds its edges already sorted.
            return run(x, work.edge_index.detach())

        return mode.passes(forward, [x, *layer.parameters()], [incoming])

    baselines = {"eager PyG": partial(call, conv), "compiled PyG": partial(call, conv, True)}
    return Contest(call(gt.accelerate(copy.deepcopy(conv))), {**baselines})


CASES: dict[str, Case] = {
    f"{kind}-{name}-4x{width}": partial(swapped, kind, name, width=width)
    for kind in KINDS
    for name in ("cora", "facebook", "enron", "zinc128")
    for width in (8, 64)
}
