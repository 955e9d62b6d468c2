"""Whole swapped GAT layers with 64 inputs and 4 heads: projections, sorting, forward and backward."""

import copy
from functools import partial

import torch
from torch import Tensor, nn
from torch_geometric.nn import GATConv, GATv2Conv

import gist_triton as gt
from perf import workloads
from perf.contest import Call, Case, Contest, forward_backward

INPUTS, HEADS = 64, 4


def swapped(kind: type[nn.Module], name: str, width: int, device: torch.device, small: bool) -> Contest:
    work, conv = workloads.load(name, device, small), kind(INPUTS, width, HEADS).to(device)
    x = torch.randn(work.num_nodes, INPUTS, device=device, requires_grad=True)
    incoming = torch.randn(work.num_nodes, HEADS * width, device=device)

    def call(layer: nn.Module, compiled: bool = False) -> Call:
        run = torch.compile(layer) if compiled else layer

        def forward(x: Tensor, *parameters: Tensor) -> Tensor:
            # A new tensor object each time, so that no call finds its edges already sorted.
            return run(x, work.edge_index.detach())

        return forward_backward(forward, [x, *layer.parameters()], [incoming])

    baselines = {"eager PyG": partial(call, conv), "compiled PyG": partial(call, conv, True)}
    return Contest(call(gt.accelerate(copy.deepcopy(conv))), {**baselines})


CASES: dict[str, Case] = {
    f"{label}-{name}-{HEADS}x{width}": partial(swapped, kind, name, width)
    for label, kind in (("gatv2", GATv2Conv), ("gat", GATConv))
    for name in ("cora", "facebook", "enron", "zinc128")
    for width in (8, 64)
}
