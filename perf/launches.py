"""Calls of the public ops that between them launch every kernel, at its usual and extreme shapes."""

from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import networkx as nx
import torch

import gist_triton as gt
from gist_kernels.adjacency import cpu, gpu
from gist_kernels.adjacency.arcs import Arcs
from gist_triton.pyg import FusedGATConv, FusedGATv2Conv

pack = gt.Graphs.from_networkx
SMALL, LARGE = pack([nx.path_graph(5), nx.star_graph(40)]), pack(nx.path_graph(1030))
# Triton makes a constant of an integer argument that equals 1.
ONE = pack(nx.empty_graph(1))
PAIR = [[0], [0]]

LAUNCHES: dict[str, Callable[[], Any]] = {}
sizes: dict[str, Any]
arguments: tuple[Any, ...]
for label, op, k, dtype in [
    ("k3", gt.gist, 3, torch.float32),
    ("k8", gt.gist, 8, torch.int32),
    ("k1-balls", gt.intersections, 1, torch.float64),
]:
    graphs = ONE if k == 1 else SMALL
    LAUNCHES[f"exact-small-{label}"] = partial(op, graphs, k, dtype=dtype)
    LAUNCHES[f"exact-large-{label}"] = partial(op, LARGE, k, dtype=dtype)
    LAUNCHES[f"exact-listed-{label}"] = partial(op, graphs, k, pairs=PAIR, dtype=dtype)
    sizes = {} if k == 3 else {"num_hashes": 4096, "precision": 16} if k == 8 else {"num_hashes": 1, "precision": 4}
    LAUNCHES[f"sketch-all-{label}"] = partial(op, graphs, k, method="sketch", **sizes)
    LAUNCHES[f"sketch-listed-{label}"] = partial(op, graphs, k, pairs=PAIR, method="sketch", **sizes)


def backward(*outputs: torch.Tensor) -> None:
    torch.autograd.backward(outputs, [torch.ones_like(out) for out in outputs])


def subgraph(
    pattern: str, graphs: gt.Graphs, heads: int, width: int, value_width: int, dtype: torch.dtype, everything: bool
) -> None:
    """`everything` adds att, edge terms and dropout; without it the score is a dot product and v is k."""
    bag = gt.Bag(graphs)
    leaf = partial(torch.zeros, dtype=dtype, requires_grad=True)
    q, k, v = (leaf(bag.num_rows, heads, size) for size in (width, width, value_width))
    options: dict[str, Any] = {"att": leaf(heads, width), "dropout_p": 0.1} if everything else {}
    if everything and pattern.startswith("L"):
        options["loop_attr"] = leaf(graphs.num_nodes, heads, width)
    backward(gt.subgraph_attention(q, k, v if everything else k, bag, pattern, **options))


for label, arguments in {
    "Ls-4x8": ("Ls", SMALL, 4, 8, 8, torch.float32, True),
    "Lv-4x32": ("Lv", SMALL, 4, 32, 32, torch.bfloat16, True),
    "Lv-dot-12x128": ("Lv", SMALL, 12, 128, 128, torch.float32, False),
    "Ls-1x1": ("Ls", ONE, 1, 1, 1, torch.float32, True),
    "Gs-4x8": ("Gs", SMALL, 4, 8, 8, torch.float32, True),
    "Gv-3x5": ("Gv", SMALL, 3, 5, 100, torch.float16, True),
    "G-dot-4x32": ("G", ONE, 4, 32, 32, torch.float32, False),
}.items():
    LAUNCHES[f"subgraph-{label}"] = partial(subgraph, *arguments)


def gist_attention(
    graphs: gt.Graphs,
    heads: int,
    width: int,
    value_width: int,
    dtype: torch.dtype,
    table_rows: int | None,
    deterministic: bool,
    dropout_p: float,
) -> None:
    leaf = partial(torch.zeros, dtype=dtype, requires_grad=True)
    q, k, v = (leaf(graphs.num_nodes, heads, size) for size in (width, width, value_width))
    e = leaf(table_rows or graphs.num_pairs, heads, width)
    index = torch.zeros(graphs.num_pairs, dtype=torch.int64) if table_rows else None
    torch.use_deterministic_algorithms(deterministic)
    backward(*gt.gist_attention(q, k, v, e, graphs, index=index, dropout_p=dropout_p))
    torch.use_deterministic_algorithms(False)


for label, arguments in {
    "8x8": (SMALL, 8, 8, 8, torch.float32, 9, False, 0.0),
    "8x8-sorted": (SMALL, 8, 8, 8, torch.bfloat16, 9, True, 0.1),
    "3x128-pairs": (SMALL, 3, 128, 100, torch.float16, None, False, 0.1),
    "1x1-sorted": (ONE, 1, 1, 1, torch.float32, 1, True, 0.0),
}.items():
    LAUNCHES[f"gist-attention-{label}"] = partial(gist_attention, *arguments)
LAUNCHES["table-k3"] = partial(gt.gist_table, SMALL)
LAUNCHES["table-k8-edges"] = partial(
    gt.gist_table, SMALL, 8, edge_attr=torch.zeros(SMALL.num_listed_edges, 0), method="sketch"
)


def sort_with_a_hub(*arguments: Any, launchers: Callable[..., Arcs] = gpu.sort_arcs) -> Arcs:
    """The sort's kernels are only compiled, but the layer reads its results."""
    launchers(*arguments)
    hubs = torch.ones(1, dtype=torch.int64)
    return cpu.sort_arcs(*arguments)._replace(hubs=hubs, reverse_hubs=hubs)


@patch.object(gpu, "sort_arcs", sort_with_a_hub)
def fused_layer(kind: type, heads: int, width: int, edge_dim: int | None, dtype: torch.dtype) -> None:
    layer, edge_index = kind(3, width, heads, edge_dim=edge_dim, dropout=0.1).to(dtype), torch.zeros(2, 600).long()
    backward(layer(torch.zeros(4, 3, dtype=dtype), edge_index, edge_dim and torch.zeros(600, edge_dim, dtype=dtype)))


LAUNCHES["layer-gatv2-4x8"] = partial(fused_layer, FusedGATv2Conv, 4, 8, None, torch.float32)
LAUNCHES["layer-gatv2-4x64-edges"] = partial(fused_layer, FusedGATv2Conv, 4, 64, 2, torch.bfloat16)
LAUNCHES["layer-gat-8x8-edges"] = partial(fused_layer, FusedGATConv, 8, 8, 2, torch.float32)
