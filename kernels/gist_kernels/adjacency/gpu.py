"""Sorting arcs on a GPU. No size depends on the data until the one wait at the end, which a CUDA graph skips."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gist_kernels.adjacency.arcs import HUB_DEGREE, Arcs
from gist_kernels.device.launch import Pointer, Value, launch
from gist_kernels.sizes import ceil_div

_HUB_DEGREE = tl.constexpr(HUB_DEGREE)
_BLOCK = 256


@triton.jit(do_not_specialize=["edges", "arcs", "sources", "targets"])
def _list_arcs(
    ends: Pointer,
    source: Pointer,
    target: Pointer,
    stray: Pointer,
    edges: Value,
    arcs: Value,
    sources: Value,
    targets: Value,
    SELF_LOOPS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The edges and then the added loops. Strays, and the loops that are replaced, are sent past the last row."""
    arc = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    listed = arc < edges
    u = tl.where(listed, tl.load(ends + arc, mask=listed), arc - edges)
    v = tl.where(listed, tl.load(ends + edges + arc, mask=listed), arc - edges)
    outside = listed & ((u < 0) | (v < 0) | (u >= sources) | (v >= targets))
    tl.store(stray + arc * 0, 1, mask=outside)
    left_out = outside | (listed & (u == v) & SELF_LOOPS)
    tl.store(source + arc, tl.where(left_out, sources, u), mask=arc < arcs)
    tl.store(target + arc, tl.where(left_out, targets, v), mask=arc < arcs)


@triton.jit(do_not_specialize=["arcs", "rows", "halvings"], do_not_specialize_on_alignment=["hub_count"])
def _index_rows(
    ordered: Pointer,
    order: Pointer,
    other: Pointer,
    ptr: Pointer,
    hubs: Pointer,
    hub_count: Pointer,
    narrow_order: Pointer,
    ordered_other: Pointer,
    arcs: Value,
    rows: Value,
    halvings: Value,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    came_from = tl.load(order + at, mask=at < arcs, other=0)
    tl.store(narrow_order + at, came_from, mask=at < arcs)
    tl.store(ordered_other + at, tl.load(other + came_from, mask=at < arcs), mask=at < arcs)
    if tl.program_id(0).to(tl.int64) * BLOCK <= rows:
        low, high = at * 0, at * 0 + arcs
        for _ in range(halvings):
            middle = (low + high) >> 1
            before = tl.load(ordered + middle, mask=low < high, other=2**31 - 1) < at
            low, high = tl.where(before, middle + 1, low), tl.where(before, high, middle)
        tl.store(ptr + at, low, mask=at <= rows)
        is_hub = tl.load(ordered + low + _HUB_DEGREE, mask=(at < rows) & (low + _HUB_DEGREE < arcs), other=-1) == at
        tl.store(hubs + tl.atomic_add(hub_count + at * 0, 1, mask=is_hub, sem="relaxed"), at + 1, mask=is_hub)


def _group(keys: Tensor, other: Tensor, rows: int, hub_count: Tensor) -> tuple[Tensor, ...]:
    """Sort `keys` [A] and `other` [A] by the keys. Gives those, the order, offsets [rows + 1] and the hubs."""
    ordered, order = keys.sort(stable=True)
    arcs, narrow_order, ordered_other = keys.shape[0], torch.empty_like(keys), torch.empty_like(keys)
    ptr, hubs = order.new_empty(rows + 1), order.new_empty(arcs // HUB_DEGREE)
    tensors = ordered, order, other, ptr, hubs.zero_() if _is_captured(keys) else hubs, hub_count, narrow_order
    grid = (ceil_div(max(arcs, rows + 1), _BLOCK),)
    launch(_index_rows, grid, *tensors, ordered_other, arcs, rows, arcs.bit_length(), BLOCK=_BLOCK)
    return ordered, ordered_other, narrow_order, ptr, hubs


def _is_captured(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def sort_arcs(ends: Tensor, sources: int, targets: int, self_loops: bool) -> Arcs:
    """As `cpu.sort_arcs`."""
    edges, findings = ends.shape[1], ends.new_zeros(3)
    arcs, (stray, hub_count, reverse_hub_count) = edges + self_loops * min(sources, targets), findings.unbind()
    source, target = (ends.new_empty(arcs, dtype=torch.int32) for _ in range(2))
    arguments = ends.contiguous(), source, target, stray, edges, arcs, sources, targets
    launch(_list_arcs, (ceil_div(arcs, _BLOCK),), *arguments, SELF_LOOPS=self_loops, BLOCK=_BLOCK)
    target, source, origin, ptr, hubs = _group(target, source, targets, hub_count)
    _, reverse_target, arc, reverse_ptr, reverse_hubs = _group(source, target, sources, reverse_hub_count)
    if _is_captured(ends):
        torch._assert_async(stray == 0, "edge_index is out of range")
    else:
        strayed, found, reverse_found = findings.tolist()
        if strayed:
            raise IndexError
        hubs, reverse_hubs = hubs[:found], reverse_hubs[:reverse_found]
    return Arcs(ptr, source, hubs, reverse_ptr, reverse_target, reverse_hubs, arc, origin)
