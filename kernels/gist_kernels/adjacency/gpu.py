"""Sorting arcs on a GPU. No size depends on the data, so nothing waits and CUDA graphs can capture it."""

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
    edges: Value,
    arcs: Value,
    sources: Value,
    targets: Value,
    SELF_LOOPS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The edges and then the added loops. The loops that those replace are sent past the last row."""
    arc = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    listed = arc < edges
    u = tl.where(listed, tl.load(ends + arc, mask=listed), arc - edges)
    v = tl.where(listed, tl.load(ends + edges + arc, mask=listed), arc - edges)
    replaced = listed & (u == v) & SELF_LOOPS
    tl.store(source + arc, tl.where(replaced, sources, u), mask=arc < arcs)
    tl.store(target + arc, tl.where(replaced, targets, v), mask=arc < arcs)


@triton.jit(do_not_specialize=["arcs", "rows", "halvings"])
def _index_rows(
    ordered: Pointer,
    order: Pointer,
    other: Pointer,
    ptr: Pointer,
    hubs: Pointer,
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
    # A hub holds the last arc of at least one stretch of HUB_DEGREE arcs, and the first such stretch names it.
    stretch = at < arcs // _HUB_DEGREE
    row = tl.load(ordered + (at + 1) * _HUB_DEGREE - 1, mask=stretch)
    previous = tl.load(ordered + at * _HUB_DEGREE - 1, mask=stretch & (at > 0), other=-1)
    tl.store(hubs + at, tl.where((row != previous) & (row < rows), row, -1), mask=stretch)


def _group(keys: Tensor, other: Tensor, rows: int) -> tuple[Tensor, ...]:
    """Sort `keys` [A] and `other` [A] by the keys. Gives those, the order, offsets [rows + 1] and possible hubs."""
    ordered, order = keys.sort(stable=True)
    arcs, narrow_order, ordered_other = len(keys), torch.empty_like(keys), torch.empty_like(keys)
    ptr, hubs = order.new_empty(rows + 1), order.new_empty(arcs // HUB_DEGREE)
    tensors = ordered, order, other, ptr, hubs, narrow_order, ordered_other
    launch(_index_rows, (ceil_div(max(arcs, rows + 1), _BLOCK),), *tensors, arcs, rows, arcs.bit_length(), BLOCK=_BLOCK)
    return ordered, ordered_other, narrow_order, ptr, hubs


def sort_arcs(ends: Tensor, sources: int, targets: int, self_loops: bool) -> Arcs:
    """As `cpu.sort_arcs`."""
    edges = ends.shape[1]
    arcs = edges + self_loops * min(sources, targets)
    source, target = (ends.new_empty(arcs, dtype=torch.int32) for _ in range(2))
    arguments = ends.contiguous(), source, target, edges, arcs, sources, targets
    launch(_list_arcs, (ceil_div(arcs, _BLOCK),), *arguments, SELF_LOOPS=self_loops, BLOCK=_BLOCK)
    target, source, origin, ptr, hubs = _group(target, source, targets)
    _, reverse_target, arc, reverse_ptr, reverse_hubs = _group(source, target, sources)
    return Arcs(ptr, source, hubs, reverse_ptr, reverse_target, reverse_hubs, arc, origin)
