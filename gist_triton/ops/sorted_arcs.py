"""Sorting an `edge_index` once for all the layers that use it."""

from contextlib import nullcontext
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from gist_kernels.adjacency.arcs import HUB_DEGREE, Arcs
from gist_triton.limits import MAX_EDGES, MAX_NODES
from gist_triton.ops.backend import kernels, uses_triton
from gist_triton.ops.registration import define

# For each live edge_index: a copy of what it held, and its sorts. A version counter would miss
# writes through NumPy or `.data`, so the contents are compared instead.
_SORTED = WeakIdKeyDictionary()


def _fresh_sort(edge_index: Tensor, sources: int, targets: int, self_loops: bool) -> Arcs:
    try:
        return kernels("adjacency", edge_index.device).sort_arcs(edge_index.long(), sources, targets, self_loops)
    except IndexError:
        for side, nodes in enumerate((sources, targets)):
            lowest, highest = map(int, edge_index[side].aminmax())
            if lowest < 0 or highest >= nodes:
                message = f"edge_index[{side}] runs from {lowest} to {highest}, out of range for {nodes} nodes"
                raise IndexError(message) from None
        raise


def _same(first: Tensor, second: Tensor) -> bool:
    if first.is_cpu and second.is_cpu:  # NumPy's comparison is vectorised, and torch's is not
        return np.array_equal(first.numpy(), second.numpy())
    return first.device == second.device and torch.equal(first, second)


def _sort(edge_index: Tensor, sources: int, targets: int, self_loops: bool) -> Arcs:
    if edge_index.is_cuda and torch.cuda.is_current_stream_capturing():
        # A CUDA graph is replayed on new edges, so it must hold the sort.
        return _fresh_sort(edge_index, sources, targets, self_loops)
    # Tensors made in inference mode could not be saved by a later training step.
    with torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext():
        entry = _SORTED.get(edge_index)
        if entry is None or not _same(entry[0], edge_index):
            entry = _SORTED[edge_index] = edge_index.clone(memory_format=torch.contiguous_format), {}
        (ends, sorts), key = entry, (sources, targets, self_loops, uses_triton(edge_index.device))
        if key not in sorts:
            sorts[key] = _fresh_sort(ends, sources, targets, self_loops)
        return sorts[key]


def _room_for_hubs(edge_index: Tensor, arcs: int) -> int:
    return arcs // HUB_DEGREE if uses_triton(edge_index.device) else 0


def _copy_of_sort(edge_index: Tensor, sources: int, targets: int, self_loops: bool) -> tuple[Tensor, ...]:
    """Compiled code reuses the memory of an op's outputs, and knows their sizes beforehand."""
    arcs = _sort(edge_index, sources, targets, self_loops)
    room = _room_for_hubs(edge_index, arcs.source.shape[0])
    return tuple(
        torch.nn.functional.pad(tensor, (0, room - len(tensor))) if name.endswith("hubs") else tensor.clone()
        for name, tensor in zip(Arcs._fields, arcs, strict=True)
    )


def _fake_sort(edge_index: Tensor, sources: int, targets: int, self_loops: bool) -> tuple[Tensor, ...]:
    arcs = cast(int, edge_index.shape[1] + (torch.sym_min(sources, targets) if self_loops else 0))

    def one_direction(rows: int) -> tuple[Tensor, Tensor, Tensor]:
        hubs = _room_for_hubs(edge_index, arcs)
        return tensor(rows + 1, torch.int64), tensor(arcs, torch.int32), tensor(hubs, torch.int64)

    def tensor(size: int, dtype: torch.dtype) -> Tensor:
        return edge_index.new_empty(size, dtype=dtype)

    return *one_direction(targets), *one_direction(sources), tensor(arcs, torch.int32), tensor(arcs, torch.int32)


define(
    "sort_arcs",
    "(Tensor edge_index, SymInt sources, SymInt targets, bool self_loops)"
    f" -> ({', '.join(['Tensor'] * len(Arcs._fields))})",
    _copy_of_sort,
    _fake_sort,
    torch.Tag.cudagraph_unsafe,
)


def sorted_arcs(edge_index: Tensor, sources: int, targets: int, self_loops: bool) -> Arcs:
    """The neighbour lists of `edge_index` [2, E]. `self_loops` replaces its loops by one for each node."""
    if edge_index.dim() != 2 or edge_index.shape[0] != 2 or edge_index.dtype not in (torch.int32, torch.int64):
        raise ValueError(f"edge_index must be [2, E] int64 or int32, not {list(edge_index.shape)} {edge_index.dtype}")
    if edge_index.shape[1] > MAX_EDGES or max(sources, targets) > MAX_NODES - MAX_EDGES:
        raise ValueError(f"the fused layers take up to {MAX_EDGES:,} edges and {MAX_NODES - MAX_EDGES:,} nodes")
    if torch.compiler.is_compiling():
        return Arcs(*torch.ops.gist_triton.sort_arcs(edge_index, sources, targets, self_loops))
    return _sort(edge_index, sources, targets, self_loops)
