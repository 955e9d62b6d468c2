"""Sorting arcs on a GPU. No size depends on the data, so nothing waits and CUDA graphs can capture it."""

import torch
from torch import Tensor

from gist_kernels.adjacency.arcs import HUB_DEGREE, Arcs


def _group(keys: Tensor, rows: int) -> tuple[Tensor, Tensor, Tensor]:
    """Offsets [rows + 1], the order that sorts `keys` [A], and the rows that could be hubs."""
    ordered, order = keys.sort(stable=True)
    ptr = torch.searchsorted(ordered, torch.arange(rows + 1, dtype=keys.dtype, device=keys.device))
    return ptr, order, ptr.diff().topk(min(rows, len(keys) // HUB_DEGREE), sorted=False).indices


def sort_arcs(ends: Tensor, sources: int, targets: int, self_loops: bool) -> Arcs:
    """As `cpu.sort_arcs`."""
    source, target = ends.int()
    if self_loops:
        # The listed loops are sent past the last row.
        loops, listed = torch.arange(min(sources, targets), dtype=torch.int32, device=ends.device), source == target
        source = torch.cat([source.masked_fill(listed, sources), loops])
        target = torch.cat([target.masked_fill(listed, targets), loops])
    ptr, origin, hubs = _group(target, targets)
    source, target = source[origin], target[origin]
    reverse_ptr, arc, reverse_hubs = _group(source, sources)
    return Arcs(ptr, source, hubs, reverse_ptr, target[arc], reverse_hubs, arc.int(), origin.int())
