"""Which rows a program visits. The masks differ only here, in what a tile's slots are spread over.

ROWS    dense groups: the slots are neighbouring rows of one graph, and step through their groups together.
COPIES  a bag's neighbour list: the slots are copies of one item, so all follow the same arcs.
ARCS    a plain graph's list: the slots are arcs of one row, and are merged at the end.
HUBS    the same with many warps, for the rows that ARCS leaves out.
"""

import triton
import triton.language as tl

from gist_kernels.adjacency.arcs import HUB_DEGREE
from gist_kernels.device.attention import one_row
from gist_kernels.device.blocks import locate
from gist_kernels.device.launch import Bundle, Pointer, Value

ROWS, COPIES, ARCS, HUBS = (tl.constexpr(walk) for walk in range(4))
_HUB_DEGREE = tl.constexpr(HUB_DEGREE)


@triton.jit
def plan(
    row_ptr: Pointer,
    item_ptr: Pointer,
    owner: Pointer,
    graphs: Value,
    ptr: Pointer,
    hubs: Pointer,
    WALK: tl.constexpr,
    SLOTS: tl.constexpr,
) -> tuple:
    """The program's place, the range of its tiles, and the range of its steps within each tile."""
    program = tl.program_id(0)
    if WALK >= ARCS:
        named = tl.load(hubs + program).to(tl.int64) - 1 if WALK == HUBS else program.to(tl.int64)
        item = tl.maximum(named, 0)
        begin, end = tl.load(ptr + item).to(tl.int32), tl.load(ptr + item + 1).to(tl.int32)
        ours = ((end - begin > _HUB_DEGREE) == (WALK == HUBS)) & (named >= 0)
        return (item, item, item, item, item), 0, ours.to(tl.int32), begin, end
    else:
        if WALK == ROWS:
            graph, first_row, rows, start = locate(program, row_ptr, owner, 0, graphs, SLOTS)
        else:
            graph = tl.load(owner + program)
            first_row = tl.load(row_ptr + graph)
            rows = (tl.load(row_ptr + graph + 1) - first_row).to(tl.int32)
        first_item = tl.load(item_ptr + graph)
        length = (tl.load(item_ptr + graph + 1) - first_item).to(tl.int32)
        copies = rows // tl.maximum(length, 1)
        place = (program, first_row, first_item, length, copies)
        if WALK == ROWS:
            return place, start, tl.minimum(start + 1, rows), 0, length
        else:
            begin, end = tl.load(ptr + program).to(tl.int32), tl.load(ptr + program + 1).to(tl.int32)
            return place, tl.program_id(2) * SLOTS, copies, begin, end


@triton.jit
def own_rows(place: Bundle, start: Value, WALK: tl.constexpr, ACROSS: tl.constexpr, SLOTS: tl.constexpr) -> tuple:
    """A tile's own rows, which of them exist, and the line that they lie on: item j is row base + j * step."""
    item, first_row, first_item, length, copies = place
    if WALK >= ARCS:
        return one_row(item), one_row(item) >= 0, (item * 0, item * 0 + 1)
    else:
        slot = start + tl.arange(0, SLOTS)[:, None, None]
        copy = slot // length if WALK == ROWS else slot
        step = (copies if ACROSS else length * 0 + 1).to(tl.int64)
        base = first_row + (copy if ACROSS else copy * length)
        if WALK == ROWS:
            return base + slot % length * step, copy < copies, (base, step)
        else:
            return base + (item - first_item) * step, copy < copies, (base - first_item * step, step)


@triton.jit
def far_rows(
    line: Bundle, live: Value, other: Pointer, at: Value, end: Value, WALK: tl.constexpr, SLOTS: tl.constexpr
) -> tuple[Value, Value, Value]:
    """The rows met at step `at`, which of them exist, and their places in the group or list. `at` may be `end`."""
    base, step = line
    if WALK >= ARCS:
        arc = at + tl.arange(0, SLOTS)[:, None, None]
        return tl.load(other + arc, mask=arc < end, other=0).to(tl.int64), arc < end, arc.to(tl.int64)
    else:
        item = tl.load(other + at, mask=at < end, other=0) if WALK == COPIES else at
        return base + item * step, live & (tl.full((1, 1, 1), at, tl.int32) < end), one_row(at)
