"""The distinct rows of a batch's GIST features."""

import torch
from torch import Tensor

from gist_triton.eager import eager
from gist_triton.graphs import Graphs, check_graphs
from gist_triton.limits import require_memory
from gist_triton.ops.backend import kernels
from gist_triton.ops.features import Method, gist
from gist_triton.ops.pair_rows import EXACT_UP_TO

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_SAME_NODE, _FIRST_EDGE = 1, 2


def _distinct(rows: Tensor, tags: Tensor | None = None) -> tuple[Tensor, Tensor]:
    return kernels("distinct", rows.device).distinct(rows.contiguous().view(_INTEGERS[rows.itemsize]), tags)


def _edge_classes(graphs: Graphs, edge_attr: Tensor) -> tuple[Tensor, Tensor]:
    """The features of each class of edge [K, F], and each listed edge's class [E]."""
    if edge_attr.dim() not in (1, 2) or len(edge_attr) != graphs.num_listed_edges or edge_attr.device != graphs.device:
        raise ValueError(
            f"edge_attr must have shape [E={graphs.num_listed_edges}] or [E, F] on {graphs.device}, "
            f"not {list(edge_attr.shape)} on {edge_attr.device}"
        )
    features = edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr
    if features.shape[1] == 0:
        return features[:1], features.new_zeros(len(features), dtype=torch.int64)
    if features.requires_grad:  # equal rows may still need different gradients
        return features, torch.arange(len(features), device=features.device)
    first, classes = _distinct(features)
    return features[first], classes


def _tags(graphs: Graphs, classes: Tensor) -> Tensor:
    """[P] int32: 0 for no edge, then _SAME_NODE, then the edge classes."""
    (*_, arc_ptr, neighbour, edge), diagonal = graphs.packed, graphs.diagonal
    tags = diagonal.new_zeros(graphs.num_pairs, dtype=torch.int32)
    tags[diagonal] = _SAME_NODE
    origin = diagonal - torch.arange(len(diagonal), device=graphs.device)
    arcs = origin.repeat_interleave(arc_ptr.diff(), output_size=len(neighbour)) + neighbour
    tags[arcs] = classes[edge].int() + _FIRST_EDGE
    return tags


@eager
def gist_table(
    graphs: Graphs,
    k: int = 3,
    *,
    edge_attr: Tensor | None = None,
    method: Method = "exact",
    num_hashes: int = 128,
    precision: int = 8,
    seed: int = 0,
    dtype: torch.dtype = torch.float32,
) -> tuple[Tensor, Tensor]:
    """The distinct rows of `gist`, [U, k² + 2k], in order of first appearance, and each pair's row, [P] int64.

    With `edge_attr`, [E] or [E, F] for the listed edges, a row has 2 + F more columns: whether u is
    v, whether they are joined, and the features of the edge from v to u, or zeros. F may be 0.
    Gradients reach `edge_attr`. The other options are those of `gist`.
    """
    check_graphs(graphs)
    stored = dtype
    if method == "exact" and graphs.max_nodes <= EXACT_UP_TO.get(dtype, 0):
        stored = next(narrow for narrow in _INTEGERS.values() if graphs.max_nodes <= EXACT_UP_TO[narrow])
    features, classes = (None, None) if edge_attr is None else _edge_classes(graphs, edge_attr)
    what = f"An index of {graphs.num_pairs:,} pairs"
    require_memory(32 * graphs.num_pairs, graphs.device, what, "Use fewer or smaller graphs in a batch.")
    rows = gist(graphs, k, method=method, num_hashes=num_hashes, precision=precision, seed=seed, dtype=stored)
    tags = None if classes is None else _tags(graphs, classes)
    first, index = _distinct(rows, tags)
    table = rows.index_select(0, first).to(dtype)
    if tags is None or features is None:
        return table, index
    converted = features.to(dtype)
    if (
        not (features.is_floating_point() and dtype.is_floating_point)
        and (converted.to(features.dtype) != features).any()
    ):
        raise ValueError(f"{dtype} cannot hold edge_attr exactly; choose a wider dtype")
    tag = tags[first]
    of_edges = torch.nn.functional.pad(converted, (0, 0, _FIRST_EDGE, 0)).index_select(0, tag)
    return torch.cat([table, torch.stack([tag == _SAME_NODE, tag >= _FIRST_EDGE], 1).to(dtype), of_edges], 1), index
